"""The hyperparameters of the trees. They have LightGBM's names, except where the network uses a name already."""

from dataclasses import dataclass

from hpsearch.core.search_space.distributions import NumericDomain
from hpsearch.tabular.families.parameter_specs import collect_specs, declare_hyperparameter

FRACTION_DOMAIN = NumericDomain(False, 0.01, 1, "must be from 0.01 to 1.")


@dataclass(frozen=True)
class TreeHyperparameters:
    """The hyperparameters of one trial, in order of importance."""

    shrinkage_rate: float = declare_hyperparameter(
        0.08,
        NumericDomain(False, 1e-4, 1, "must be from 0.0001 to 1."),
        aliases=("learning_rate", "eta"),
        description="the learning rate of boosting",
    )
    num_leaves: int = declare_hyperparameter(
        24, NumericDomain(True, 2, 4096, "must be a whole number from 2 to 4,096.")
    )
    min_data_in_leaf: int = declare_hyperparameter(
        10, NumericDomain(True, 1, 10**6, "must be a whole number, at least 1."), aliases=("min_child_samples",)
    )
    feature_fraction_bynode: float = declare_hyperparameter(
        0.5,
        FRACTION_DOMAIN,
        aliases=("feature_fraction", "colsample_bytree"),
        description="of the columns, for each split",
    )
    extra_trees: bool = declare_hyperparameter(False, (False, True), description="one random threshold per column")
    arithmetic_features: bool = declare_hyperparameter(
        False,
        (False, True),
        affects_architecture=True,
        description="differences, ratios and products of the most useful numbers",
    )
    max_cat_to_onehot: int = declare_hyperparameter(
        4,
        NumericDomain(True, 1, 10**6, "must be a whole number, at least 1."),
        description="a column of up to so many categories is split by one at a time",
    )
    tree_link: str = declare_hyperparameter(
        "identity",
        ("identity", "log"),
        affects_architecture=True,
        is_regression_only=True,
        description="log suits a skewed target",
    )
    bagging_fraction: float = declare_hyperparameter(
        1.0, FRACTION_DOMAIN, aliases=("subsample",), description="of the rows, for each tree"
    )
    lambda_l2: float = declare_hyperparameter(
        1.0, NumericDomain(False, 0, None, "must be 0 or more."), aliases=("reg_lambda",)
    )
    max_bin: int = declare_hyperparameter(255, NumericDomain(True, 2, 4096, "must be a whole number from 2 to 4,096."))
    num_iterations: int = declare_hyperparameter(
        1000,
        NumericDomain(True, 1, 100_000, "must be a whole number from 1 to 100,000."),
        aliases=("n_estimators",),
        description="the maximum; a trial ends when its validation loss stops falling",
    )

    def count_iterations(self, completed_epochs: int, epoch_count: int) -> int:
        """Return the boosting iterations after `completed_epochs` of `epoch_count`. Later epochs are longer."""
        return max(completed_epochs, round(self.num_iterations * (completed_epochs / epoch_count) ** 2))


TREE_HYPERPARAMETER_SPECS = collect_specs(TreeHyperparameters)
