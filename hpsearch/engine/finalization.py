"""Write the final outputs of a command: the best trials' files, the final model and best.yaml."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from hpsearch.core.errors import SearchStopped
from hpsearch.core.files import compute_file_hash
from hpsearch.core.search_space import CategoricalParameter, Parameter, SearchSpace
from hpsearch.core.trial import Trial
from hpsearch.engine.refit import run_refit
from hpsearch.engine.saved_configs import save_config
from hpsearch.engine.session import JobGenerator, Session
from hpsearch.objectives.supervised import FinalModel, SupervisedObjective
from hpsearch.storage import events
from hpsearch.storage.artifacts import select_model_trials
from hpsearch.storage.file_names import BEST_CONFIG_FILE, NEXT_MODEL_FILE
from hpsearch.storage.final_model import find_final_model, install_final_model
from hpsearch.storage.history import History
from hpsearch.storage.run import Run


def save_final_outputs(session: Session) -> None:
    """Restore the best trials' missing files, and save the final model and best.yaml, if the run has a best trial.

    Raises:
        SearchStopped: If a best trial's files cannot be restored.
    """
    run, history = session.run, session.run.history
    if not history.get_best_trial():
        return
    install_final_model(run)  # an interrupted command may have left a model that is not installed yet
    session.run_generator(_restore_missing_files(session))
    if not (best_trial := history.get_best_trial()):
        return
    if isinstance(session.objective, SupervisedObjective):
        _save_final_model(session, session.objective, best_trial)
    if not history.stages:
        run.sync_journal()  # the best trial must be durably recorded before other trials' files are deleted
        session.artifacts.apply_policy()
        _write_best_config(session, best_trial)


def _write_best_config(session: Session, best_trial: Trial) -> None:
    """Write best.yaml, the config that retrains `best_trial`."""
    config = session.config.replace_settings(
        name=f"{session.config.settings.name}-best",
        trial_seed=best_trial.seed,
        stop_after=best_trial.progress if best_trial.is_partial else None,
        workers=None,
        cluster=None,
        tls=None,
    )
    config = config.replace_search_settings(method="random", trials=1, time=None, early_stopping=False, window=None)
    space = _create_constant_space(session.config.space, best_trial, session.objective.requires_all_parameters)
    comment = _describe_best_trial(session.run, best_trial)
    save_config(replace(config, space=space), session.run.directory / BEST_CONFIG_FILE, comment)


def _describe_best_trial(run: Run, trial: Trial) -> str:
    """Return the header comment of best.yaml, which states the number and score of `trial`, the best trial of `run`."""
    score = f"{run.metric} {run.history.best_score:.6g}"
    if confirmation := run.history.get_valid_confirmation():
        seed_count = confirmation.seed_count - confirmation.excluded_seed_count
        lines = [
            f"The winner: trial {trial.number}, with a mean {score} on {seed_count} fresh seeds.",
            "This trains it again on its first seed; without trial_seed, on another.",
        ]
    else:
        lines = [f"The winner: trial {trial.number}, with {score}. This trains it again."]
    if trial.is_truncated:
        lines.append("The time limit cut it short. To train it whole, remove stop_after.")
    if trial.has_outdated_code:
        lines.append("It was trained before the code last changed, so its score may now differ.")
    return "\n".join(lines)


def _create_constant_space(space: SearchSpace, trial: Trial, keeps_inactive: bool) -> SearchSpace:
    """Return a space whose only point is the parameters of `trial`.

    With `keeps_inactive`, the parameters of `space` that `trial` lacks remain, disabled by their conditions.
    """
    parameters: list[Parameter] = [
        CategoricalParameter(name, [value])
        for name, value in trial.params.items()
        if name not in space.derived_expressions
    ]
    if keeps_inactive:
        parameters += [
            CategoricalParameter(parameter.name, parameter.decode_values(np.zeros(1)), conditions=parameter.conditions)
            for parameter in space.parameters
            if parameter.name not in trial.params
        ]
    derived_expressions = {
        name: expression
        for name, expression in space.derived_expressions.items()
        if keeps_inactive or name in trial.params
    }
    return SearchSpace(parameters, derived_expressions=derived_expressions)


def _list_best_trials(history: History) -> list[Trial]:
    """Return the best trial of `history`, followed by the Pareto front if there are several objectives."""
    if not (best_trial := history.get_best_trial()):
        return []
    return [best_trial, *history.compute_pareto_front()] if history.ranking.secondary_objectives else [best_trial]


def _restore_missing_files(session: Session) -> JobGenerator[None]:
    """Retrain each best or Pareto-optimal trial whose files are missing or whose model does not reproduce its score."""
    history, checked_numbers, retrained_numbers = session.run.history, set[int](), set[int]()
    # Retraining may change a score, so the list of best trials is recomputed in every iteration.
    while trial := next((trial for trial in _list_best_trials(history) if trial.number not in checked_numbers), None):
        if _verify_trial_files(session, trial):
            checked_numbers.add(trial.number)
        elif history.stages or trial.number in retrained_numbers:
            raise SearchStopped(
                f"Model {session.run.get_model_path(trial)} does not reproduce the score {trial.score} "
                f"that trial {trial.number} recorded."
            )
        elif trial.has_outdated_code:
            checked_numbers.add(trial.number)
            session.reporter.log_warning(
                f"The files of trial {trial.number} were deleted while it ranked lower, and the code has changed. "
                "To train its parameters on the current code, run best.yaml."
            )
        else:
            retrained_numbers.add(trial.number)
            yield from _retrain_trial(session, trial)


def _verify_trial_files(session: Session, trial: Trial) -> bool:
    """Return whether the output files of `trial` exist and its model, if any, reproduces the recorded score.

    A missing model is first restored from the final model if possible.
    """
    if not isinstance(session.objective, SupervisedObjective):
        return not session.artifacts.is_missing_outputs(trial)
    path = session.run.get_model_path(trial)
    if not path.parent.exists() and not session.run.history.stages:
        _restore_from_final_model(session, trial)
    return path.exists() and session.objective.reproduces_score(path, trial, session.executor.shared_data_file.fileno())


def _restore_from_final_model(session: Session, trial: Trial) -> None:
    """Copy the final model to the model path of `trial`, if the final model is that trial's own model.

    The copy avoids retraining, which could produce a different model.
    """
    if not (final_model := find_final_model(session.run)):
        return
    evaluation, path = final_model.evaluation_event, session.run.get_model_path(trial)
    if evaluation.trial_number == trial.number and not (evaluation.ensemble or evaluation.evaluation.refit_row_count):
        session.artifacts.reserve_directory(path.parent)
        path.parent.mkdir()
        shutil.copy(final_model.path, path)
        session.artifacts.record_directory(path.parent)


def _retrain_trial(session: Session, trial: Trial) -> JobGenerator[None]:
    """Retrain `trial` with its original seed and epoch count, to regenerate its output files."""
    directory = session.run.find_trial_directory(trial)
    output_name = "model" if isinstance(session.objective, SupervisedObjective) else "files"
    session.reporter.log_info(f"Training trial {trial.number} again, to keep its {output_name}.")
    overrides = {"last_epoch": trial.progress} if trial.is_partial else {}
    result = yield session.study.create_job(trial, directory, max_model_loss=math.inf, **overrides)
    if result.trial.score is None:
        session.artifacts.mark_directory_incomplete(directory)
        raise SearchStopped(
            f"Trial {trial.number} is in the result, but retraining it for its files failed:\n\n{result.trial.error}"
        )
    _reconcile_scores(session, trial, result.trial, directory)
    session.save_model(result, session.run.get_model_path(trial))


def _reconcile_scores(session: Session, trial: Trial, retrained: Trial, directory: Path) -> None:
    """Log a warning if the result of `retrained` differs from the result recorded for `trial`.

    For a `SupervisedObjective`, the new score also replaces the recorded score.
    """
    recorded_score = trial.seed_results[0][0] if trial.seed_results else trial.score
    difference = f"Trial {trial.number} scores {retrained.score:.6g} when trained again, not {recorded_score:.6g}"
    has_new_metrics = any(retrained.metrics.get(name) != value for name, value in trial.primary_seed_metrics.items())
    if has_new_metrics and isinstance(session.objective, SupervisedObjective):
        session.reporter.log_warning(
            f"{difference}: the machine or its libraries differ. It is ranked by the new score, which is its model's."
        )
        session.study.record_new_score(retrained)
    elif retrained.score != recorded_score:
        session.reporter.log_warning(f"{difference}: its code is not deterministic. {directory} has the new files.")


def _save_final_model(session: Session, objective: SupervisedObjective, best_trial: Trial) -> None:
    """Build a final model from `best_trial` and the other ensemble candidates, and replace the previous model."""
    run, previous_model = session.run, find_final_model(session.run)
    if previous_model and _is_up_to_date(run.history, objective, previous_model.evaluation_event):
        return
    candidates = _list_candidate_models(run, best_trial, objective.uses_ensemble)

    def restore_model(trial: Trial) -> None:
        session.run_generator(_retrain_trial(session, trial))

    model = objective.build_final_model(candidates, restore_model, session.executor.shared_data_file.fileno())
    if previous_model and not _should_replace(run, objective, model, previous_model.evaluation_event):
        _keep_final_model(run.history, previous_model.evaluation_event, model, best_trial)
    else:
        _replace_final_model(session, model, best_trial)


def _is_up_to_date(history: History, objective: SupervisedObjective, previous: events.ModelEvaluated) -> bool:
    """Return whether the model of `previous` was built from the current trials, under equivalent settings."""
    if history.has_new_trials or previous is not history.get_evaluation_event():
        return False
    if objective.uses_refit != bool(previous.evaluation.refit_row_count):
        return False
    if not previous.ensemble:
        return objective.uses_refit  # without a refit, the model is rebuilt at no cost
    return objective.allows_ensemble(previous.ensemble) and not previous.ensemble.get("limit_penalty")


def _list_candidate_models(run: Run, best_trial: Trial, uses_ensemble: bool) -> list[tuple[Trial, Path]]:
    """Return (trial, model path) pairs for `best_trial` and, if `uses_ensemble`, every other scored trial of `run`."""
    trials = run.history.trials.values()
    candidates = select_model_trials(trials, run.history.ranking, len(trials) if uses_ensemble else 0)
    other_trials = [trial for trial in candidates if trial.number != best_trial.number]
    return [(trial, run.get_model_path(trial)) for trial in (best_trial, *other_trials)]


def _should_replace(
    run: Run, objective: SupervisedObjective, model: FinalModel, previous: events.ModelEvaluated
) -> bool:
    """Return whether `model` should replace the final model of `run`, whose evaluation is `previous`.

    An ensemble is replaced only by one with a lower validation loss, unless the settings of the final model have
    changed. A single model follows the best trial.
    """
    if objective.uses_refit != bool(previous.evaluation.refit_row_count):
        return True
    if not model.ensemble or not previous.ensemble:
        return not objective.uses_refit or previous is not run.history.get_evaluation_event()
    if model.ensemble != previous.ensemble and not objective.allows_ensemble(previous.ensemble):
        return True
    to_loss = run.history.ranking.to_loss
    return to_loss(model.ensemble["metrics"][run.metric]) < to_loss(previous.ensemble["metrics"][run.metric])


def _replace_final_model(session: Session, model: FinalModel, best_trial: Trial) -> None:
    """Refit and save `model`, evaluate it unless an identical model was evaluated, and install it in the run."""
    if isinstance(session.objective, SupervisedObjective) and session.objective.uses_refit:
        session.reporter.log_info("Retraining the final model with the held-out rows.")
    for refit in model.iter_refits():
        if not run_refit(session, refit):
            break
    run = session.run
    history, path = run.history, run.directory / NEXT_MODEL_FILE
    model.save_model(path)
    model_hash, event = compute_file_hash(path), history.get_evaluation_event()
    if not event or event.model_hash != model_hash:
        evaluation = model.evaluate_model(run.directory, history.elapsed_seconds)
        history.record_event(
            events.ModelEvaluated(
                best_trial.number, best_trial.score, evaluation, history.best_stage, model_hash, model.ensemble
            )
        )
    install_final_model(run)


def _keep_final_model(
    history: History, event: events.ModelEvaluated, rejected_model: FinalModel, best_trial: Trial
) -> None:
    """Record in `history` that the model of `event` remains the final model, with `best_trial` as the best trial."""
    if history.get_evaluation_event() is event:
        return
    evaluation = replace(event.evaluation, best_trial_metrics=rejected_model.evaluate_best_trial())
    history.record_event(
        msgspec.structs.replace(event, trial_number=best_trial.number, score=best_trial.score, evaluation=evaluation)
    )
