"""Problems with 25 parameters of which 4 are relevant: two standard test functions, and two LCBench tasks."""

import numpy as np

from benchmarks.search.families.surrogates import LCBench
from benchmarks.search.problem import BenchmarkProblem, TrainingResult, build_range_entry

RELEVANT_PARAMETERS = ("x3", "x10", "x16", "x22")
HARTMANN_DEPTHS = np.array([1.0, 1.2, 3.0, 3.2])
HARTMANN_WIDTHS = np.array([[10, 3, 17, 3.5], [0.05, 10, 17, 0.1], [3, 3.5, 1.7, 10], [17, 8, 0.05, 10]])
HARTMANN_CENTERS = (
    np.array([[1312, 1696, 5569, 124], [2329, 4135, 8307, 3736], [2348, 1451, 3522, 2883], [4047, 8828, 8732, 5743]])
    / 1e4
)


def _compute_branin_loss(u: float, v: float) -> float:
    x, y = 15 * u - 5, 15 * v
    return (y - 5.1 / (4 * np.pi**2) * x**2 + 5 / np.pi * x - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10


class SparseProblem(BenchmarkProblem):
    """A problem whose `task` is a test function's name, or the index of an LCBench task with 3 parameters fixed."""

    TUNING_TASKS = ("hartmann", 7)
    HELD_OUT_TASKS = ("branin", 9)
    SPACE = {f"x{index}": build_range_entry(0, 1) for index in range(25)}

    def train_model(self, params: dict, seed: int) -> TrainingResult:
        a, b, c, d = point = [params[name] for name in RELEVANT_PARAMETERS]
        if self.task == "hartmann":
            loss = -HARTMANN_DEPTHS @ np.exp(-(HARTMANN_WIDTHS * (point - HARTMANN_CENTERS) ** 2).sum(axis=1))
        elif self.task == "branin":
            loss = _compute_branin_loss(a, b) + _compute_branin_loss(c, d)
        else:
            tuned_params = {"batch_size": 16 * 32**a, "learning_rate": 1e-4 * 1000**b, "max_units": 64 * 16**c}
            fixed_params = {"momentum": 0.9, "weight_decay": 0.01, "num_layers": 3}
            [loss] = LCBench(self.data_directory, self.task).compute_final_losses(
                [tuned_params | fixed_params | {"max_dropout": d}]
            )
        return TrainingResult([float(loss)])
