"""Problems that use YAHPO Gym's surrogate networks, which predict the results of real training runs."""

from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.search.problem import BenchmarkProblem, TrainingResult, build_range_entry

TREE_CONDITION = {"booster": ["gbtree", "dart"]}
DART_CONDITION = {"booster": ["dart"]}
BOOSTERS = ["dart", "gblinear", "gbtree"]
# These are indices into the outputs of the XGBoost surrogate.
LOG_LOSS_INDEX, TRAINING_TIME_INDEX = 5, 6


@cache
def _load_session(model_path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model_path, options)


def _predict_outputs(model_path: Path, category_codes: list[int], rows: list[list[float]]) -> np.ndarray:
    inputs = {"x_cat": np.array([category_codes] * len(rows), np.int32), "x_cont": np.array(rows, np.float32)}
    return _load_session(model_path).run(None, inputs)[0]


class LCBench(BenchmarkProblem):
    TUNING_TASKS = (2, 7, 11, 15, 19, 23, 27, 31)
    HELD_OUT_TASKS = (4, 9, 13, 17, 21, 25, 29, 33, 34)
    EPOCHS = 52
    SCORE_AGGREGATION = "last"
    REGRET_SAMPLE_COUNT = 50_000
    UNIT_REGRET_QUANTILE = 0.5
    SPACE = {
        "batch_size": build_range_entry(16, 512, "log", "int"),
        "learning_rate": build_range_entry(1e-4, 0.1, "log"),
        "momentum": build_range_entry(0.1, 0.99),
        "weight_decay": build_range_entry(1e-5, 0.1),
        "num_layers": build_range_entry(1, 5, value_type="int"),
        "max_units": build_range_entry(64, 1024, "log", "int"),
        "max_dropout": build_range_entry(0, 1),
    }

    def predict_errors(self, points: list[dict], epochs: list[int]) -> list[float]:
        """Return the validation error, in percent, of each of `points` after each of `epochs`."""
        rows = [[epoch, *(params[name] for name in LCBench.SPACE)] for params in points for epoch in epochs]
        return (100 - _predict_outputs(self.data_directory / "lcbench/model.onnx", [self.task], rows)[:, 1]).tolist()

    def train_model(self, params: dict, seed: int) -> TrainingResult:
        return TrainingResult(self.predict_errors([params], list(range(1, self.EPOCHS + 1))))

    def compute_final_losses(self, points: list[dict]) -> list[float]:
        return self.predict_errors(points, [self.EPOCHS])


class XGBoost(BenchmarkProblem):
    TUNING_TASKS = tuple(range(2, 119, 8))
    HELD_OUT_TASKS = tuple(range(4, 119, 12))
    SPACE = {
        "booster": {"values": BOOSTERS},
        "nrounds": build_range_entry(7, 2981, "log", "int"),
        "eta": build_range_entry(1e-3, 1, "log", when=TREE_CONDITION),
        "gamma": build_range_entry(5e-5, 7, "log", when=TREE_CONDITION),
        "lambda": build_range_entry(1e-3, 1e3, "log"),
        "alpha": build_range_entry(1e-3, 1e3, "log"),
        "subsample": build_range_entry(0.1, 1),
        "max_depth": build_range_entry(1, 15, value_type="int", when=TREE_CONDITION),
        "min_child_weight": build_range_entry(2.72, 148, "log", when=TREE_CONDITION),
        "colsample_bytree": build_range_entry(0.01, 1, when=TREE_CONDITION),
        "colsample_bylevel": build_range_entry(0.01, 1, when=TREE_CONDITION),
        "rate_drop": build_range_entry(0, 1, when=DART_CONDITION),
        "skip_drop": build_range_entry(0, 1, when=DART_CONDITION),
    }

    def train_model(self, params: dict, seed: int) -> TrainingResult:
        category_codes = [self.task, BOOSTERS.index(params["booster"]) + 1, 2]
        numeric_values = [params.get(name, 0) for name in list(self.SPACE)[1:]]
        [outputs] = _predict_outputs(
            self.data_directory / "xgboost/model.onnx", category_codes, [[*numeric_values, 1, 10]]
        ).tolist()
        return TrainingResult([outputs[LOG_LOSS_INDEX]], outputs[TRAINING_TIME_INDEX])
