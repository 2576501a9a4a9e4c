"""Convert between in-memory events and stored records, field by field, so that a rename cannot change the format."""

from typing import assert_never

from msgspec import UNSET

from hpsearch.core.search_space import CategoricalParameter, NumericParameter, Parameter, SearchSpace
from hpsearch.core.trial import Trial, TrialState
from hpsearch.objectives.supervised import ModelEvaluation
from hpsearch.storage import events
from hpsearch.storage.records import journal as records

STORED_STATUSES: dict[TrialState, records.StoredStatus] = {
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "stopped",
    TrialState.STOPPED_AT_LIMIT: "stopped",
    TrialState.TRUNCATED: "stopped",
    TrialState.DIVERGED: "failed",
    TrialState.FAILED: "failed",
    TrialState.TIMED_OUT: "timeout",
}


def encode_event(event: events.AnyEvent) -> records.AnyRecord:
    """Return the journal record that stores `event`."""
    match event:
        case events.RoundOpened():
            return records.RoundOpenedRecord(
                round=event.round,
                space=_encode_space(event.space),
                trials=event.max_trials,
                time=event.time_limit,
                began=event.started_at,
            )
        case events.RoundEnded():
            return records.RoundEndedRecord(round=event.round, why=event.reason, at=event.ended_at)
        case events.TrialFinished():
            return records.TrialFinishedRecord(
                trial=_encode_trial(event.trial),
                step=event.step,
                round=records.UNPLANNED_ROUND if event.step and event.round is None else event.round,
                informed_by=event.last_observed_step,
            )
        case events.TrialAsked():
            return records.AskedRecord(trial=_encode_trial(event.trial), at=event.asked_at)
        case events.SeedFinished():
            return records.SeedFinishedRecord(trial=_encode_trial(event.trial))
        case events.FailuresRequeued():
            return records.FailuresRequeuedRecord(trials=event.trial_numbers)
        case events.FailuresAccepted():
            return records.FailuresAcceptedRecord()
        case events.TrialRescored():
            return records.RescoredRecord(
                trial=event.trial_number, score=event.score, metrics=event.metrics, curve=event.curve
            )
        case events.SourcesRecorded():
            return records.SourcesRecord(digests=event.digests)
        case events.ChangesAccepted():
            return records.ChangesAcceptedRecord(changed=event.changed_files)
        case events.RepeatFinished():
            return records.RepeatRecord(trial=_encode_trial(event.trial))
        case events.FinalistsConfirmed():
            return _encode_confirmation(event)
        case events.TrialsReused():
            return records.ReusedRecord(
                trials=list(map(_encode_trial, event.trials)),
                repeats=list(map(_encode_trial, event.repeats)),
                confirmation=_encode_confirmation(event.confirmation) if event.confirmation else None,
            )
        case events.ModelEvaluated():
            return records.TestedRecord(
                trial=event.trial_number,
                score=event.score,
                assessment=_encode_evaluation(event.evaluation),
                stage=event.stage_number,
                model=event.model_hash,
                ensemble=event.ensemble,
            )
        case events.StageFinished():
            return records.StageRecord(
                stage=event.number,
                parent=event.parent_number,
                asked=event.requested_epochs,
                why=event.reason,
                trial=_encode_trial(event.trial),
                train_curve=event.train_curve,
                nudged=event.perturbed_parameter,
            )
        case events.StageRolledBack():
            return records.RolledBackRecord(stage=event.stage_number)
        case events.StagesRequested():
            return records.RequestRecord(steps=event.arguments, after=event.previous_stage_count)
        case _:
            assert_never(event)


def decode_event(record: records.AnyRecord) -> events.AnyEvent:
    """Return the event that the journal `record` stores."""
    match record:
        case records.RoundOpenedRecord():
            return events.RoundOpened(
                round=record.round,
                space=_decode_space(record.space),
                max_trials=record.trials,
                time_limit=record.time,
                started_at=record.began,
            )
        case records.RoundEndedRecord():
            return events.RoundEnded(round=record.round, reason=record.why, ended_at=record.at)
        case records.TrialFinishedRecord():
            return events.TrialFinished(
                trial=_decode_trial(record.trial),
                step=record.step,
                round=None if record.round == records.UNPLANNED_ROUND else record.round,
                last_observed_step=record.informed_by,
            )
        case records.AskedRecord():
            return events.TrialAsked(trial=_decode_trial(record.trial), asked_at=record.at)
        case records.SeedFinishedRecord():
            return events.SeedFinished(trial=_decode_trial(record.trial))
        case records.FailuresRequeuedRecord():
            return events.FailuresRequeued(trial_numbers=record.trials)
        case records.FailuresAcceptedRecord():
            return events.FailuresAccepted()
        case records.RescoredRecord():
            return events.TrialRescored(
                trial_number=record.trial, score=record.score, metrics=record.metrics, curve=record.curve
            )
        case records.SourcesRecord():
            return events.SourcesRecorded(digests=record.digests)
        case records.ChangesAcceptedRecord():
            return events.ChangesAccepted(changed_files=record.changed)
        case records.RepeatRecord():
            return events.RepeatFinished(trial=_decode_trial(record.trial))
        case records.ConfirmedRecord():
            return _decode_confirmation(record)
        case records.ReusedRecord():
            return events.TrialsReused(
                trials=list(map(_decode_trial, record.trials)),
                repeats=list(map(_decode_trial, record.repeats)),
                confirmation=_decode_confirmation(record.confirmation) if record.confirmation else None,
            )
        case records.TestedRecord():
            return events.ModelEvaluated(
                trial_number=record.trial,
                score=record.score,
                evaluation=_decode_evaluation(record.assessment),
                stage_number=record.stage,
                model_hash=record.model,
                ensemble=record.ensemble,
            )
        case records.StageRecord():
            return events.StageFinished(
                number=record.stage,
                parent_number=record.parent,
                requested_epochs=record.asked,
                reason=record.why,
                trial=_decode_trial(record.trial),
                train_curve=record.train_curve,
                perturbed_parameter=record.nudged,
            )
        case records.RolledBackRecord():
            return events.StageRolledBack(stage_number=record.stage)
        case records.RequestRecord():
            return events.StagesRequested(arguments=record.steps, previous_stage_count=record.after)
        case _:
            assert_never(record)


def _encode_trial(trial: Trial) -> records.TrialRecord:
    return records.TrialRecord(
        number=trial.number,
        round=records.REUSED_ROUND if trial.round is None else trial.round,
        params=trial.params,
        seed=trial.seed,
        status=STORED_STATUSES[trial.state],
        score=trial.score,
        epochs=trial.epoch_count,
        seconds=trial.duration_seconds,
        finished_at=trial.finished_at,
        metrics=trial.metrics,
        curve=trial.curve,
        error=trial.error,
        diverged=trial.has_diverged,
        cut=trial.is_truncated,
        at_epoch_limit=trial.state is TrialState.STOPPED_AT_LIMIT,
        scored_line=trial.scored_line,
        older_code=trial.has_outdated_code,
        resumed_at=trial.resume_epochs,
        by_seed=trial.seed_results,
        added=trial.is_user_added,
        measures_improved=trial.has_improved_secondary_metrics,
        confirmed=trial.confirmed_result,
    )


def _decode_trial(record: records.TrialRecord) -> Trial:
    return Trial(
        number=record.number,
        round=None if record.round == records.REUSED_ROUND else record.round,
        params=record.params,
        seed=record.seed,
        state=_decode_state(record),
        score=record.score,
        epoch_count=record.epochs,
        duration_seconds=record.seconds,
        finished_at=record.finished_at,
        metrics=record.metrics,
        curve=record.curve,
        error=record.error,
        scored_line=record.scored_line,
        has_outdated_code=record.older_code,
        resume_epochs=record.resumed_at,
        seed_results=record.by_seed,
        is_user_added=record.added,
        has_improved_secondary_metrics=record.measures_improved,
        confirmed_result=record.confirmed,
    )


def _decode_state(record: records.TrialRecord) -> TrialState:
    match record.status:
        case "complete":
            return TrialState.COMPLETE
        case "stopped" if record.cut:
            return TrialState.TRUNCATED
        case "stopped":
            return TrialState.STOPPED_AT_LIMIT if record.at_epoch_limit else TrialState.PRUNED
        case "failed":
            return TrialState.DIVERGED if record.diverged else TrialState.FAILED
        case "timeout":
            return TrialState.TIMED_OUT


def _encode_space(space: SearchSpace) -> records.SpaceRecord:
    return records.SpaceRecord(
        parameters=list(map(_encode_parameter, space.parameters)),
        constraints=space.constraints,
        derived=space.derived_expressions,
    )


def _decode_space(record: records.SpaceRecord) -> SearchSpace:
    return SearchSpace(
        parameters=list(map(_decode_parameter, record.parameters)),
        constraints=record.constraints,
        derived_expressions=record.derived,
    )


def _encode_parameter(parameter: Parameter) -> records.ParameterRecord:
    if isinstance(parameter, CategoricalParameter):
        return records.ParameterRecord(
            name=parameter.name, values=parameter.values, start=parameter.initial_value, when=parameter.conditions
        )
    return records.ParameterRecord(
        name=parameter.name,
        low=parameter.low,
        high=parameter.high,
        scale=parameter.scale,
        integer=parameter.is_integer,
        step=parameter.step,
        points=parameter.grid_point_count,
        zero=parameter.zero_probability,
        floor=parameter.lower_limit,
        ceiling=parameter.upper_limit,
        start=parameter.initial_value,
        when=parameter.conditions,
    )


def _decode_parameter(record: records.ParameterRecord) -> Parameter:
    if record.values is not UNSET:
        return CategoricalParameter(
            name=record.name, values=record.values, initial_value=record.start, conditions=record.when
        )
    return NumericParameter(
        name=record.name,
        low=record.low,
        high=record.high,
        scale=record.scale,
        is_integer=record.integer,
        step=record.step,
        grid_point_count=record.points,
        zero_probability=record.zero,
        lower_limit=record.floor,
        upper_limit=record.ceiling,
        initial_value=record.start,
        conditions=record.when,
    )


def _encode_confirmation(event: events.FinalistsConfirmed) -> records.ConfirmedRecord:
    return records.ConfirmedRecord(
        finalists=event.finalists,
        seeds=event.seed_count,
        level=event.significance_level,
        given_no_seed=event.is_unseeded,
        unmoved=event.has_constant_scores,
        metrics=event.metrics,
        seeds_left_out=event.excluded_seed_count,
        means=event.mean_results,
        seed_values=event.seed_values,
    )


def _decode_confirmation(record: records.ConfirmedRecord) -> events.FinalistsConfirmed:
    return events.FinalistsConfirmed(
        finalists=record.finalists,
        seed_count=record.seeds,
        significance_level=record.level,
        is_unseeded=record.given_no_seed,
        has_constant_scores=record.unmoved,
        metrics=record.metrics,
        excluded_seed_count=record.seeds_left_out,
        mean_results=record.means,
        seed_values=record.seed_values,
    )


def _encode_evaluation(evaluation: ModelEvaluation) -> records.AssessmentRecord:
    return records.AssessmentRecord(
        metrics=evaluation.metrics,
        intervals=evaluation.confidence_intervals,
        baseline=evaluation.baseline_metrics,
        standing=evaluation.baseline_comparison,
        winner_alone=evaluation.best_trial_metrics,
        classes=evaluation.class_labels,
        confusion=evaluation.confusion_matrix,
        points=evaluation.prediction_samples,
        threshold=evaluation.threshold,
        columns=evaluation.feature_importances,
        columns_by=evaluation.importance_metric,
        secondary_metrics=evaluation.secondary_metrics,
        refit_row_count=evaluation.refit_row_count,
        steadier_estimate=evaluation.steadier_estimate,
    )


def _decode_evaluation(record: records.AssessmentRecord) -> ModelEvaluation:
    return ModelEvaluation(
        metrics=record.metrics,
        confidence_intervals=record.intervals,
        baseline_metrics=record.baseline,
        baseline_comparison=record.standing,
        best_trial_metrics=record.winner_alone,
        class_labels=record.classes,
        confusion_matrix=record.confusion,
        prediction_samples=record.points,
        threshold=record.threshold,
        feature_importances=record.columns,
        importance_metric=record.columns_by,
        secondary_metrics=record.secondary_metrics,
        refit_row_count=record.refit_row_count,
        steadier_estimate=record.steadier_estimate,
    )
