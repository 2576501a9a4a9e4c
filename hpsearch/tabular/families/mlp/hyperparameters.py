"""The MLP's hyperparameters.

Config validation, the schema, babysit and `init` are all derived from the declarations in `MLPHyperparameters`.
"""

from dataclasses import dataclass

from hpsearch.core.search_space.distributions import NumericDomain
from hpsearch.tabular.data.preprocessing import MAX_BIN_COUNT
from hpsearch.tabular.families.parameter_specs import ParameterCondition, collect_specs, declare_hyperparameter

LINK_NAMES = ("identity", "log")
MLP_OPTIMIZERS = ("sgd", "momentum", "rmsprop", "adam")
ACTIVATIONS = ("relu", "tanh", "sigmoid", "silu")
SCHEDULES = ("inverse", "exponential", "cosine")
BATCH_NORM_EPSILON = 1e-8

DECAY_RATE_DOMAIN = NumericDomain(False, 0, 0.999999, "must be at least 0 and below 1. Try 0.999 as the highest.")
NON_NEGATIVE_DOMAIN = NumericDomain(False, 0, None, "must be 0 or more.")

HAS_HIDDEN_LAYERS = ParameterCondition("layers", tuple(range(1, 101)))
HAS_BATCH_NORM = ParameterCondition("batch_norm", (True, "all"))
HAS_DECAY_SCHEDULE = ParameterCondition("lr_schedule", ("inverse", "exponential"))
USES_ADAM = ParameterCondition("optimizer", ("adam",), is_strict=True)
USES_ADAPTIVE_OPTIMIZER = ParameterCondition("optimizer", ("rmsprop", "adam"), is_strict=True)
USES_MOMENTUM = ParameterCondition("optimizer", ("momentum",), is_strict=True, hint="With adam, use beta1 instead.")


@dataclass(frozen=True)
class MLPHyperparameters:
    """The hyperparameters of one trial, in order of importance."""

    learning_rate: float = declare_hyperparameter(
        0.003,
        NumericDomain(False, 1e-12, 1e30, "must be above 0. Try 1e-4 to 1, with 'scale: log'."),
        aliases=("lr", "alpha"),
        description="matters most",
    )
    beta1: float = declare_hyperparameter(
        0.9, DECAY_RATE_DOMAIN, condition=USES_ADAM, aliases=("beta",), description="momentum, under Adam"
    )
    hidden_units: int | list[int] = declare_hyperparameter(
        64,
        NumericDomain(True, 1, 16384, "must be a whole number from 1 to 16,384."),
        condition=HAS_HIDDEN_LAYERS,
        accepts_list=True,
        affects_architecture=True,
        description="the width of each hidden layer",
    )
    batch_size: int = declare_hyperparameter(64, NumericDomain(True, 2, 10**9, "must be a whole number, at least 2."))
    layers: int = declare_hyperparameter(
        2,
        NumericDomain(True, 0, 100, "must be a whole number from 0 to 100."),
        affects_architecture=True,
        description="hidden layers",
    )
    weight_decay: float = declare_hyperparameter(0.0, NON_NEGATIVE_DOMAIN, aliases=("l2",))
    dropout: float = declare_hyperparameter(
        0.0,
        NumericDomain(False, 0, 0.99, "must be from 0 to 0.99: it is the fraction of units dropped."),
        condition=HAS_HIDDEN_LAYERS,
    )
    passes: float = declare_hyperparameter(
        1.0,
        NumericDomain(False, 1e-6, 100, "must be above 0 and at most 100: it is the number of passes per epoch."),
        description="over the training rows, in each epoch",
    )
    bins: int = declare_hyperparameter(
        0,
        NumericDomain(True, 0, MAX_BIN_COUNT, f"must be a whole number from 0 to {MAX_BIN_COUNT}."),
        affects_architecture=True,
        needs_rich_encoder=True,
        description="of each number's learned embedding",
    )
    categories: str = declare_hyperparameter(
        "one_hot",
        ("one_hot", "embedding"),
        affects_architecture=True,
        needs_rich_encoder=True,
        description="for columns of many values",
    )
    target_codes: bool = declare_hyperparameter(
        False,
        (False, True),
        affects_architecture=True,
        needs_rich_encoder=True,
        description="for columns of many repeated values",
    )
    embedding_size: int = declare_hyperparameter(
        4, NumericDomain(True, 1, 256, "must be a whole number from 1 to 256."), affects_architecture=True
    )
    link: str = declare_hyperparameter(
        "identity",
        LINK_NAMES,
        affects_architecture=True,
        is_regression_only=True,
        description="log suits a skewed target",
    )
    huber_delta: float = declare_hyperparameter(
        4.0,
        NumericDomain(False, 1e-6, None, "must be above 0."),
        is_regression_only=True,
        description="larger errors, in deviations, pull no harder",
    )
    lasso: float = declare_hyperparameter(0.0, NON_NEGATIVE_DOMAIN, description="shrinks useless inputs away")
    input_noise: float = declare_hyperparameter(0.0, NON_NEGATIVE_DOMAIN, description="in the inputs' deviations")
    input_limit: float = declare_hyperparameter(
        0.0,
        NON_NEGATIVE_DOMAIN,
        affects_architecture=True,
        description="fixed: numbers are bent to stay within so many deviations",
    )
    averaging: float = declare_hyperparameter(
        0.0,
        NumericDomain(
            False, 0, 1, "must be from 0 to 1: it is the fraction of the steps that the weights are averaged over."
        ),
        description="fixed: the weights are averaged over this share of the steps",
    )
    lr_schedule: str = declare_hyperparameter(
        "inverse", SCHEDULES, description="fixed: the rate falls to 0 over the epochs"
    )
    lr_decay: float = declare_hyperparameter(0.0, NON_NEGATIVE_DOMAIN, condition=HAS_DECAY_SCHEDULE)
    optimizer: str = declare_hyperparameter("adam", MLP_OPTIMIZERS)
    momentum: float = declare_hyperparameter(0.9, DECAY_RATE_DOMAIN, condition=USES_MOMENTUM)
    activation: str = declare_hyperparameter("relu", ACTIVATIONS, condition=HAS_HIDDEN_LAYERS)
    batch_norm: bool | str = declare_hyperparameter(True, (True, False, "all"), affects_architecture=True)
    bn_momentum: float = declare_hyperparameter(0.9, DECAY_RATE_DOMAIN, condition=HAS_BATCH_NORM)
    beta2: float = declare_hyperparameter(0.999, DECAY_RATE_DOMAIN, condition=USES_ADAPTIVE_OPTIMIZER)
    epsilon: float = declare_hyperparameter(
        1e-8,
        NumericDomain(False, 1e-15, 1e3, "must be at least 1e-15 and at most 1000."),
        condition=USES_ADAPTIVE_OPTIMIZER,
    )

    def get_layer_widths(self, input_width: int, output_count: int) -> list[int]:
        """Return the layer widths: `input_width`, the width of each hidden layer, and `output_count`."""
        hidden_widths = self.hidden_units if isinstance(self.hidden_units, list) else [self.hidden_units] * self.layers
        return [input_width, *hidden_widths, output_count]


MLP_HYPERPARAMETER_SPECS = collect_specs(MLPHyperparameters)
DEFAULT_MLP_PARAMS = {name: spec.default for name, spec in MLP_HYPERPARAMETER_SPECS.items()}
