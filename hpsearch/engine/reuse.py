"""Implement `--from`: select and import the trials of another run that are valid for a config."""

from dataclasses import replace

from hpsearch.config.loader import PreparedConfig
from hpsearch.core.errors import UserError, format_list
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.search_space.space import is_parameter_active
from hpsearch.core.trial import Params, Trial
from hpsearch.engine.confirm import compare_finalists
from hpsearch.engine.study import Study
from hpsearch.source_tracking.tracker import find_changed_inputs
from hpsearch.storage.artifacts import ArtifactStore
from hpsearch.storage.history import History
from hpsearch.storage.manifest import list_identity_differences
from hpsearch.storage.run import Run


def select_reusable_trials(source_run: Run, prepared: PreparedConfig, accept_changes: bool) -> list[Trial]:
    """Return the trials of `source_run` that lie in the space of `prepared` and have its required metrics.

    Failed and truncated trials are excluded, so that their points can be trained again.

    Raises:
        UserError: If the objective differs, or if its code was edited and `accept_changes` is False.
    """
    _check_same_objective(source_run, prepared)
    changed_inputs = find_changed_inputs(source_run.history, prepared)
    if changed_inputs and not accept_changes:
        raise UserError(
            f"The scores of {source_run.directory} cannot be reused: {format_list(changed_inputs, 5)} changed. "
            "Omit --from, or add --accept-changes."
        )
    space, implicit_params = prepared.config.space, infer_implicit_params(source_run, prepared)
    required_metrics = set(prepared.config.ranking.required_metrics)
    reusable_trials = []
    for trial in sorted(source_run.history.trials.values(), key=lambda trial: trial.number):
        if trial.is_retryable_failure or trial.is_truncated:
            continue
        params = _add_implicit_params(trial.params, implicit_params, space)
        if (trial.score is None or required_metrics <= trial.metrics.keys()) and space.contains_params(params):
            has_outdated_code = trial.has_outdated_code or bool(changed_inputs)
            reusable_trials.append(replace(trial, params=params, has_outdated_code=has_outdated_code))
    return reusable_trials


def _check_same_objective(source_run: Run, prepared: PreparedConfig) -> None:
    differences = list_identity_differences(source_run.manifest.objective, prepared.get_objective_identity())
    if differences or source_run.history.stages:
        reason = f"{format_list(differences)} changed" if differences else "it is a babysit run"
        raise UserError(f"The scores of {source_run.directory} cannot be reused: {reason}. Omit --from.")


def infer_implicit_params(source_run: Run, prepared: PreparedConfig) -> Params:
    """Return the value that the trials of `source_run` used for each parameter that `prepared` adds to the space.

    That value is the objective's default, or else the parameter's `start`.
    """
    source_space, implicit_params = source_run.history.compute_union_space(), {}
    for parameter in prepared.config.space.parameters:
        name = parameter.name
        if name in source_space.parameters_by_name or name in source_space.derived_expressions:
            continue
        if name in prepared.objective.default_params:
            implicit_params[name] = prepared.objective.default_params[name]
        elif parameter.initial_value is not None:
            implicit_params[name] = parameter.initial_value
        elif not parameter.conditions:
            prepared.config.document.raise_error(
                ("space", name),
                f"{source_run.directory} lacked it, and its default is not known. "
                "Give the value that it had as 'start:'.",
            )
    return implicit_params


def _add_implicit_params(params: Params, implicit_params: Params, space: SearchSpace) -> Params:
    """Return `params` merged with the entries of `implicit_params` that are active in `space`."""
    merged_params = implicit_params | params
    for parameter in space.topological_order:
        if parameter.name in implicit_params and not is_parameter_active(parameter, merged_params):
            del merged_params[parameter.name]
    return merged_params


def import_trials(
    study: Study, artifacts: ArtifactStore, source_run: Run, trials: list[Trial], has_code_changed: bool
) -> None:
    """Add `trials` of `source_run` to the empty `study`, with their confirmed means and the best trial's files.

    `has_code_changed` is True if the code has been edited since `source_run` was trained.
    """
    new_numbers = study.assign_import_numbers(trials)
    renumbered = [replace(trial, number=new_numbers[trial.number], round=None, finished_at=0.0) for trial in trials]
    repeats = {
        new_numbers[number]: [
            replace(repeat, number=new_numbers[number], has_outdated_code=repeat.has_outdated_code or has_code_changed)
            for repeat in row
        ]
        for number, row in _get_confirmed_repeats(source_run.history).items()
        if number in new_numbers
    }
    # The finalists are compared again, since some may lie outside the new space, or the constraints may differ.
    previous, confirmation = source_run.history.confirmation, None
    if previous and repeats:
        ranking = study.history.ranking
        confirmation = compare_finalists(repeats, ranking, previous.significance_level, previous.is_unseeded)
    study.record_imported_trials(renumbered, [repeat for row in repeats.values() for repeat in row], confirmation)
    artifacts.import_outputs(source_run, {new_numbers[trial.number]: trial for trial in trials})


def _get_confirmed_repeats(history: History) -> dict[int, list[Trial]]:
    """Return the repeats of the last confirmation in `history`, keyed by the finalist's trial number.

    A finalist is omitted if any of its repeats is missing from the journal.
    """
    if not (confirmation := history.confirmation):
        return {}
    keys = {
        finalist["trial"]: [(finalist["trial"], seed) for seed in confirmation.seed_values]
        for finalist in confirmation.finalists
    }
    repeats = history.confirmed_repeats
    return {number: [repeats[key] for key in row] for number, row in keys.items() if repeats.keys() >= set(row)}
