"""Problems that look up the recorded results of real training runs."""

from functools import cached_property

import numpy as np
from hpo_benchmarks import HPOLib, NASBench201

from benchmarks.search.problem import BenchmarkProblem, TrainingResult, build_range_entry


class FCNet(BenchmarkProblem):
    """The HPOLib lookup table, in which the loss of a configuration is the mean over the recorded seeds."""

    TUNING_TASKS = ("naval_propulsion", "protein_structure")
    HELD_OUT_TASKS = ("parkinsons_telemonitoring", "slice_localization")
    BENCHMARK_CLASS = HPOLib
    SPACE = {name: {"values": values} for name, values in HPOLib.search_space.items()}

    @cached_property
    def results_by_key(self) -> dict:
        """The recorded results, by a key that has one digit per parameter: the index of that parameter's value."""
        # The public API returns only the result of one randomly chosen seed.
        return self.BENCHMARK_CLASS(self.task)._dataset

    def get_row(self, params: dict) -> dict:
        key = "".join(str(entry["values"].index(params[name])) for name, entry in self.SPACE.items())
        return self.results_by_key[key]

    def compute_mean_loss(self, params: dict) -> float:
        return float(np.mean(self.get_row(params)["val_loss"]))

    def train_model(self, params: dict, seed: int) -> TrainingResult:
        return TrainingResult([self.compute_mean_loss(params)], float(np.mean(self.get_row(params)["train_time"])))


class NoisyFCNet(FCNet):
    """A variant of `FCNet` in which a trial observes the loss of one seed. The true loss is the mean over all seeds."""

    def train_model(self, params: dict, seed: int) -> TrainingResult:
        losses = self.get_row(params)["val_loss"]
        return TrainingResult([float(losses[seed % len(losses)])])

    def compute_true_loss(self, params: dict, losses: list[float]) -> float:
        return self.compute_mean_loss(params)


class NASBench(FCNet):
    TUNING_TASKS = ("cifar10",)
    HELD_OUT_TASKS = ("cifar100", "imagenet")
    BENCHMARK_CLASS = NASBench201
    SPACE = {name: {"values": values} for name, values in NASBench201.search_space.items()}

    def compute_mean_loss(self, params: dict) -> float:
        return 100 - float(np.mean(self.get_row(params)["val_acc"]))


class TaskSet(BenchmarkProblem):
    """A problem that returns, for each configuration, the learning curve of the nearest of 1,000 recorded runs."""

    TUNING_TASKS = ("patch128_LSTM128_bs64", "patch32_IRNN64_relu_avg_bs128", "patch32_VRNN128_tanh_bs128")
    HELD_OUT_TASKS = ("patch32_GRU128_bs128", "patch32_LSTM128_E128_bs128", "patch32_VRNN64_tanh_avg_bs128")
    EPOCHS = 50
    SPACE = {
        "learning_rate": build_range_entry(1e-8, 10, "log"),
        "one_minus_beta1": build_range_entry(1e-4, 1, "log"),
        "one_minus_beta2": build_range_entry(1e-6, 1, "log"),
        "epsilon": build_range_entry(1e-10, 1e3, "log"),
        "l1": build_range_entry(1e-8, 10, "log"),
        "l2": build_range_entry(1e-8, 10, "log"),
        "linear_decay": build_range_entry(1e-7, 1e-4, "log"),
        "exponential_decay": build_range_entry(1e-6, 1e-3, "log"),
    }
    LOG_RANGE_WIDTHS = np.log([entry["max"] / entry["min"] for entry in SPACE.values()])

    @cached_property
    def _recorded_trainings(self) -> tuple[np.ndarray, np.ndarray]:
        """The normalized log-scale coordinates and the learning curves of the recorded training runs."""
        with np.load(self.data_directory / f"taskset/{self.task}.npz") as archive:
            settings, curves = archive["settings"].astype(float), archive["val_loss"]
        settings[:, 1:3] = 1 - settings[:, 1:3]
        return np.log(settings) / self.LOG_RANGE_WIDTHS, curves

    def train_model(self, params: dict, seed: int) -> TrainingResult:
        recorded_points, curves = self._recorded_trainings
        point = np.log([params[name] for name in self.SPACE]) / self.LOG_RANGE_WIDTHS
        return TrainingResult(curves[((recorded_points - point) ** 2).sum(axis=1).argmin()].tolist())
