"""The default search space of the trees, their portfolio of initial points, and the cost of a trial."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpsearch.core.trial import Params
from hpsearch.tabular.families.base import DatasetStatistics
from hpsearch.tabular.families.lightgbm.forest import compute_tree_cost
from hpsearch.tabular.families.lightgbm.hyperparameters import TreeHyperparameters
from hpsearch.tabular.families.lightgbm.inputs import OPERATION_COUNT, PAIRED_COLUMN_COUNT

MAX_SHRINKAGE_RATE = 0.3
MIN_ITERATION_COUNT = 32
TYPICAL_TOTAL_SHRINKAGE = 25  # the shrinkage rate times the number of iterations at which boosting converges
MAX_INFERENCE_FRACTION = 0.7  # of the inference limit, for one entry of the portfolio
# The seconds that one tree takes per row; per row, column and level; per leaf; and per leaf, column and bin.
ROW_SECONDS, CELL_SECONDS, LEAF_SECONDS, BIN_SECONDS = 5e-8, 9e-10, 2.6e-6, 6e-9


class TreePortfolioEntry(NamedTuple):
    """The parameters of one initial trial of the default search."""

    shrinkage_rate: float
    num_leaves: int
    min_data_in_leaf: int
    feature_fraction_bynode: float
    extra_trees: bool
    arithmetic_features: bool
    max_cat_to_onehot: int
    tree_link: str
    bagging_fraction: float
    lambda_l2: float
    max_bin: int
    num_iterations: int = 1000


# `python -m benchmarks.tables.tree_portfolio` selects these entries by their gain per second beside the networks.
TREE_PORTFOLIO = (
    TreePortfolioEntry(0.08, 40, 20, 0.5, False, False, 4, "log", 1.0, 0.1, 63),
    TreePortfolioEntry(0.15, 8, 2, 0.3, False, True, 4, "identity", 1.0, 5.0, 63),
    TreePortfolioEntry(0.15, 40, 2, 0.3, False, False, 4, "log", 0.8, 0.1, 255),
    TreePortfolioEntry(0.06, 20, 5, 0.3, False, True, 256, "identity", 0.8, 0.1, 255),
    TreePortfolioEntry(0.15, 12, 2, 0.3, False, False, 4, "log", 0.8, 1.0, 255),
    TreePortfolioEntry(0.12, 40, 5, 0.5, False, True, 256, "identity", 0.8, 5.0, 255),
    TreePortfolioEntry(0.15, 8, 2, 0.15, True, True, 256, "identity", 1.0, 1.0, 255),
    TreePortfolioEntry(0.15, 80, 2, 0.15, True, False, 4, "identity", 0.8, 0.1, 255),
    TreePortfolioEntry(0.06, 40, 5, 0.15, False, False, 4, "log", 1.0, 5.0, 255),
)


@dataclass(frozen=True, kw_only=True)
class TreePortfolioOptions:
    """The initial points of the trees, and the limit on the cost of the first trials."""

    portfolio: tuple[TreePortfolioEntry, ...] = TREE_PORTFOLIO
    initial_seconds_limit: float = 4.0  # for all iterations of the first entry
    seconds_limit_growth: float = 1.6  # the factor by which the limit increases with each entry


def get_default_space(statistics: DatasetStatistics) -> dict[str, Any]:
    """Return the default search space for a table with `statistics`, without the parameters that have no effect."""
    entries = {
        "shrinkage_rate": {"min": 0.015, "max": MAX_SHRINKAGE_RATE, "scale": "log"},
        "num_leaves": {"min": 3, "max": 256, "scale": "log"},
        "min_data_in_leaf": {"min": 1, "max": 100, "scale": "log"},
        "feature_fraction_bynode": {"min": 0.1, "max": 1.0},
        "extra_trees": [False, True],
        "arithmetic_features": [False, True] if statistics.feature_layout.numeric_count > 1 else None,
        "max_cat_to_onehot": [4, 256] if statistics.feature_layout.max_category_count > 4 else None,
        "tree_link": ["identity", "log"] if statistics.has_skewed_target and not statistics.is_ranked_by_mae else None,
        "bagging_fraction": {"min": 0.5, "max": 1.0},
        "lambda_l2": {"min": 0.01, "max": 50.0, "scale": "log"},
        "max_bin": [31, 63, 255],
        "num_iterations": {"min": MIN_ITERATION_COUNT, "max": 3000, "scale": "log"},
    }
    return {name: entry for name, entry in entries.items() if entry is not None}


def estimate_training_seconds(
    hyperparameters: TreeHyperparameters, iteration_count: int, statistics: DatasetStatistics
) -> float:
    """Return the time of `iteration_count` iterations on all folds of a table with `statistics`, on one core."""
    inputs, row_count = statistics.feature_layout, statistics.training_row_count
    pair_count = math.comb(min(inputs.numeric_count, PAIRED_COLUMN_COUNT), 2) * hyperparameters.arithmetic_features
    column_count = inputs.width + OPERATION_COUNT * pair_count
    leaf_count = min(hyperparameters.num_leaves, max(2, row_count / hyperparameters.min_data_in_leaf / 2))
    bin_count = min(hyperparameters.max_bin, row_count / 3) * hyperparameters.feature_fraction_bynode
    tree_seconds = row_count * (ROW_SECONDS + CELL_SECONDS * column_count * np.log2(leaf_count))
    tree_seconds += leaf_count * (LEAF_SECONDS + BIN_SECONDS * column_count * bin_count)
    return float(tree_seconds * _count_outputs(statistics) * iteration_count * statistics.fold_count)


def iter_portfolio(statistics: DatasetStatistics, options: TreePortfolioOptions) -> Iterator[Params]:
    """Yield the parameters of each entry of `options.portfolio`, for a table with `statistics`.

    An entry that would exceed its time limit or the inference limit gets fewer, larger steps, so that the first trials
    on a large table end early. It is omitted if too few steps remain, as with dozens of classes.
    """
    for index, entry in enumerate(options.portfolio):
        hyperparameters = TreeHyperparameters(**entry._asdict())
        seconds_limit = options.initial_seconds_limit * options.seconds_limit_growth**index
        iteration_cost = _count_outputs(statistics) * compute_tree_cost(np.array([entry.num_leaves]))
        iteration_count = int(
            min(
                entry.num_iterations,
                seconds_limit / estimate_training_seconds(hyperparameters, 1, statistics),
                MAX_INFERENCE_FRACTION * statistics.max_inference_cost / iteration_cost,
            )
        )
        if iteration_count >= MIN_ITERATION_COUNT:
            shrinkage_rate = np.clip(
                TYPICAL_TOTAL_SHRINKAGE / iteration_count, entry.shrinkage_rate, MAX_SHRINKAGE_RATE
            )
            yield entry._replace(
                shrinkage_rate=round(float(shrinkage_rate), 3), num_iterations=iteration_count
            )._asdict()


def _count_outputs(statistics: DatasetStatistics) -> int:
    return statistics.class_count if statistics.class_count > 2 else 1
