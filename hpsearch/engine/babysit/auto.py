"""Implement `babysit --auto`: sweep the learning rate, then keep each perturbation that lowers the loss."""

import math
from contextlib import suppress
from itertools import takewhile

import numpy as np

from hpsearch.core.errors import NoTrialSucceeded
from hpsearch.core.search_space import NumericParameter
from hpsearch.core.trial import Params
from hpsearch.engine.babysit.stages import Babysitter
from hpsearch.engine.session import JobGenerator
from hpsearch.storage.events import StageReason

BUDGET_IN_TRIALS = 4  # the epoch budget, as a multiple of `epochs`
SWEEP_FACTOR = 4  # the ratio of adjacent learning rates in the sweep
MAX_SWEEP_EXPONENT = 8
RATE_DECAY_DIVISOR = 4  # the learning rate is divided by this value on a plateau
MAX_PLATEAU_STAGES = 2  # stages without improvement before the learning rate is reduced
MAX_FAILED_ATTEMPTS = 2  # consecutive learning rates without improvement before a branch ends
MIN_RELATIVE_IMPROVEMENT = 0.002
PERTURBATION_SIZE = 0.25  # as a fraction of a parameter's range, on the parameter's scale


class _BudgetExhaustedError(Exception):
    """Raised when no epochs remain in the epoch budget."""


class AutoBabysitter:
    """Selects the parent and the parameters of each stage of `babysitter` automatically.

    The selection depends only on scores, so an interrupted run is resumed by replaying its recorded stages.
    """

    def __init__(self, babysitter: Babysitter) -> None:
        self._babysitter, self._stages = babysitter, babysitter.stages
        self._remaining_epochs = BUDGET_IN_TRIALS * babysitter.epoch_count
        automatic_stages = takewhile(lambda stage: stage.reason != "asked", reversed(self._stages.values()))
        self._recorded_stages = list(automatic_stages)[::-1]
        self._root_stage = self._recorded_stages[0].parent_number if self._recorded_stages else self._stages.head
        self._rate_name = babysitter.find_learning_rate_name(babysitter.get_stage_params(self._root_stage))
        self._scored_stages: list[int] = []

    def generate_jobs(self) -> JobGenerator[None]:
        """Yield stage jobs until no perturbation lowers the loss or the epoch budget is exhausted.

        The stage with the lowest loss then becomes the head.
        """
        with suppress(_BudgetExhaustedError):
            yield from self._optimize_params()
        if not self._scored_stages:
            raise NoTrialSucceeded("Every stage diverged. Set a different 'start:' for the learning rate.")
        self._babysitter.set_head(min(self._scored_stages, key=self._get_loss))

    def _train_stage(
        self, parent_number: int, params: Params, epoch_count: int, reason: StageReason, perturbed_parameter: str = ""
    ) -> JobGenerator[int]:
        """Train a child of stage `parent_number` with `params` for at most `epoch_count` epochs, and return its number.

        If a recorded stage remains to be replayed, its number is returned without training.
        """
        epoch_count = min(epoch_count, self._remaining_epochs)
        if epoch_count < 1:
            raise _BudgetExhaustedError
        if self._recorded_stages:
            stage = self._recorded_stages.pop(0)
        else:
            stage = yield from self._babysitter.train_stage(
                parent_number, params, epoch_count, reason, perturbed_parameter
            )
        self._remaining_epochs -= max(1, stage.trial.epoch_count)
        if not stage.trial.has_diverged:
            self._scored_stages.append(stage.number)
        return stage.number

    def _get_loss(self, stage_number: int) -> float:
        return self._babysitter.history.ranking.compute_loss(self._stages[stage_number].trial)

    def _optimize_params(self) -> JobGenerator[None]:
        """Run a coordinate search over the parameters, starting from the best learning rate of the sweep."""
        epoch_count = self._babysitter.stage_epoch_count
        first_stage = yield from self._sweep_learning_rate()
        params = self._babysitter.get_stage_params(first_stage)
        best_stage = yield from self._train_until_plateau(first_stage)
        # Regularization cannot repair a model that has overfitted, so each perturbation starts from the root stage.
        for name, direction in self._list_perturbations(params):
            while (candidate := self._perturb_params(params, name, direction)) != params:
                first_stage = yield from self._train_stage(self._root_stage, candidate, epoch_count, "nudge", name)
                last_stage = yield from self._train_until_plateau(first_stage)
                if self._get_loss(last_stage) >= self._get_loss(best_stage):
                    break
                params, best_stage = candidate, last_stage

    def _sweep_learning_rate(self) -> JobGenerator[int]:
        """Train one epoch at each learning rate of a geometric sequence, and return the best stage's number.

        Adjacent rates differ by `SWEEP_FACTOR`. The sweep ends when the loss stops decreasing.
        """
        babysitter, root_stage = self._babysitter, self._root_stage
        # `_train_until_plateau` decays the learning rate, so a schedule with a fixed length is removed.
        params = babysitter.rules.remove_finite_schedule(babysitter.get_stage_params(root_stage))
        if not (name := self._rate_name):
            return (yield from self._train_stage(root_stage, params, babysitter.stage_epoch_count, "start"))

        def train_one_epoch(exponent: int) -> JobGenerator[int]:
            rate = _round_learning_rate(params[name] * SWEEP_FACTOR**exponent)
            return self._train_stage(root_stage, params | {name: rate}, 1, "sweep")

        higher_rate_stage = yield from train_one_epoch(1)
        initial_rate_stage = yield from train_one_epoch(0)
        if self._get_loss(higher_rate_stage) < self._get_loss(initial_rate_stage):
            best_stage, exponent, direction = higher_rate_stage, 1, 1
        else:
            best_stage, exponent, direction = initial_rate_stage, 0, -1
        while abs(exponent) < MAX_SWEEP_EXPONENT:
            next_stage = yield from train_one_epoch(exponent + direction)
            best_loss = self._get_loss(best_stage)
            if best_loss <= self._get_loss(next_stage) and best_loss < math.inf:
                break
            best_stage, exponent = next_stage, exponent + direction
        return best_stage

    def _train_until_plateau(self, best_stage: int) -> JobGenerator[int]:
        """Train from `best_stage` while the loss decreases, and return the number of the stage with the lowest loss.

        On a plateau, training rolls back to the best stage and continues at a lower learning rate.
        """
        failure_count, params = 0, self._babysitter.get_stage_params(best_stage)
        while failure_count < MAX_FAILED_ATTEMPTS and self._get_loss(best_stage) < math.inf:
            reason: StageReason = "slow_down" if failure_count else "go_on"
            if improved_stage := (yield from self._find_improved_stage(best_stage, params, reason)):
                best_stage, failure_count = improved_stage, 0
            elif name := self._rate_name:
                params = params | {name: _round_learning_rate(params[name] / RATE_DECAY_DIVISOR)}
                failure_count += 1
            else:
                break
        return best_stage

    def _find_improved_stage(self, start_stage: int, params: Params, reason: StageReason) -> JobGenerator[int | None]:
        """Train from `start_stage` with `params`, and return the number of the first improved stage, or None.

        An improved stage lowers the loss of `start_stage` by more than the fraction `MIN_RELATIVE_IMPROVEMENT`.
        """
        stage, start_loss = start_stage, self._get_loss(start_stage)
        for _ in range(MAX_PLATEAU_STAGES if reason == "go_on" else 1):
            stage = yield from self._train_stage(stage, params, self._babysitter.stage_epoch_count, reason)
            if self._get_loss(stage) < start_loss - MIN_RELATIVE_IMPROVEMENT * abs(start_loss):
                return stage
            if self._get_loss(stage) == math.inf:
                break
        return None

    def _list_perturbations(self, params: Params) -> list[tuple[str, int]]:
        """Return (name, direction) pairs for the tunable `params`, excluding the architecture parameters.

        Direction 1 precedes direction -1, and within each direction the regularizers come first.
        """
        rules = self._babysitter.rules
        names = [
            parameter.name
            for parameter in self._babysitter.space.tunable_parameters
            if parameter.name in params and parameter.name not in rules.architecture_parameters
        ]
        names.sort(key=lambda name: (name not in rules.REGULARIZER_NAMES, name != self._rate_name))
        return [(name, direction) for direction in (1, -1) for name in names]

    def _perturb_params(self, params: Params, name: str, direction: int) -> Params:
        """Return `params` with parameter `name` changed by one step in `direction`, which is 1 or -1.

        `params` is returned unchanged if the parameter is unordered or out of range, or if the step would violate a
        constraint.
        """
        space = self._babysitter.space
        parameter = space.parameters_by_name[name]
        is_ordered = isinstance(parameter, NumericParameter) or parameter.is_ordinal
        if not (is_ordered and parameter.contains_value(params[name])):
            return params
        step = max(PERTURBATION_SIZE, 1 / parameter.value_count)
        unit_values = parameter.encode_values([params[name]]) + direction * step
        candidate = params | {name: parameter.decode_values(np.clip(unit_values, 0, 1))[0]}
        return candidate if space.satisfies_constraints(candidate) else params


def _round_learning_rate(rate: float) -> float:
    return float(f"{rate:.3g}")
