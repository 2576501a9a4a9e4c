"""Classify the learning curves of a babysit run, and suggest a parameter change."""

from itertools import takewhile
from typing import Literal, NamedTuple

from hpsearch.core.trial import Params
from hpsearch.engine.babysit.stages import Babysitter
from hpsearch.storage.events import StageFinished

# The thresholds for a significant change of the validation loss, as fractions of the lowest loss.
MIN_RELATIVE_IMPROVEMENT = 0.005
MIN_RELATIVE_DEGRADATION = 0.02
# The training loss is improving if it is below this fraction of its earlier minimum.
TRAIN_IMPROVEMENT_RATIO = 0.99
# The training loss is diverging if it exceeds DIVERGENCE_FACTOR * its minimum + DIVERGENCE_MARGIN.
DIVERGENCE_FACTOR = 1.5
DIVERGENCE_MARGIN = 0.05
# The suggested learning rate is the current rate divided by the divisor for the diagnosed state.
DIVERGING_RATE_DIVISOR = 10
STALLED_RATE_DIVISOR = 3


class Diagnosis(NamedTuple):
    state: Literal["diverging", "overfitting", "stalled", "improving"]
    advice: str
    command: str  # the prompt command that applies `advice`


def diagnose_training(babysitter: Babysitter) -> Diagnosis:
    """Return the `Diagnosis` of the current branch of `babysitter`, which must have at least one stage."""
    stages, ranking = babysitter.stages, babysitter.history.ranking
    branch, latest_stage = stages.get_current_branch(), stages[len(stages)]
    has_diverged = latest_stage.trial.has_diverged
    params = latest_stage.trial.params if has_diverged else babysitter.get_stage_params(stages.head)
    if (has_diverged and latest_stage.parent_number == stages.head) or _is_train_loss_diverging(branch, babysitter):
        command = _format_rate_reduction(babysitter, params, DIVERGING_RATE_DIVISOR)
        return Diagnosis("diverging", "The loss is growing. Lower the learning rate.", command)

    losses = [ranking.to_loss(score) for stage in branch for score in stage.trial.curve]
    window = max(2, babysitter.stage_epoch_count)
    earlier_losses, recent_losses = losses[:-window], losses[-window:]
    if not earlier_losses or min(earlier_losses) - min(recent_losses) > MIN_RELATIVE_IMPROVEMENT * abs(min(losses)):
        return Diagnosis("improving", "Go on as you are.", "")

    train_losses = [loss for stage in branch for loss in stage.train_curve]
    is_validation_worse = min(recent_losses) > min(losses) + MIN_RELATIVE_DEGRADATION * abs(min(losses))
    has_train_curve = len(train_losses) == len(losses)
    is_train_improving = has_train_curve and train_losses[-1] < TRAIN_IMPROVEMENT_RATIO * min(train_losses[:-window])
    if is_validation_worse and is_train_improving:
        regularization = babysitter.rules.suggest_regularization(params)
        assignments = "".join(f" {name}={value:.2g}" for name, value in regularization.items())
        advice = "Training improves while validation worsens. Go back to the best stage and regularise."
        return Diagnosis("overfitting", advice, f"back {stages.find_best_stage(ranking)}{assignments}")
    command = _format_rate_reduction(babysitter, params, STALLED_RATE_DIVISOR)
    return Diagnosis("stalled", "The last stage brought no gain. Lower the learning rate.", command)


def _format_rate_reduction(babysitter: Babysitter, params: Params, divisor: float) -> str:
    """Return the command that divides the learning rate by `divisor`, or "" if `params` has no learning rate."""
    name = babysitter.find_learning_rate_name(params)
    return f"{name}={params[name] / divisor:.3g}" if name else ""


def _is_train_loss_diverging(branch: list[StageFinished], babysitter: Babysitter) -> bool:
    """Return whether the last training loss of `branch` exceeds the divergence threshold.

    Only stages since the last change of a regularizer are compared, because stronger regularization is expected to
    raise the training loss.
    """

    def get_regularizer_values(stage: StageFinished) -> list[object]:
        return [stage.trial.params.get(name) for name in babysitter.rules.REGULARIZER_NAMES]

    def has_current_regularizers(stage: StageFinished) -> bool:
        return get_regularizer_values(stage) == get_regularizer_values(branch[-1])

    comparable_stages = list(takewhile(has_current_regularizers, reversed(branch)))
    losses = [loss for stage in reversed(comparable_stages) for loss in stage.train_curve]
    return len(losses) > 1 and losses[-1] > DIVERGENCE_FACTOR * min(losses) + DIVERGENCE_MARGIN
