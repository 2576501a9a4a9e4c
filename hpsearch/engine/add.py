"""Add one trial with parameters that the user specifies."""

import json
import math
from dataclasses import replace
from typing import Any

from hpsearch.core.errors import NoTrialSucceeded, UserError, format_list, format_suggestion
from hpsearch.core.job import Job, JobResult
from hpsearch.core.search_space import CategoricalParameter, NumericParameter, Parameter, SearchSpace
from hpsearch.core.search_space.space import is_parameter_active
from hpsearch.core.trial import Params, Trial
from hpsearch.engine.repeats import apply_repeats
from hpsearch.engine.session import Policy, Session
from hpsearch.samplers.random import get_start_values
from hpsearch.storage.history import History


def complete_params(history: History, user_params: Params) -> Params:
    """Return `user_params` with a value for every other active parameter of the run in `history`.

    An omitted parameter takes its value from the best trial that has the parameter. If there is no such trial, the
    value is the parameter's `start`, or else the midpoint of its range.

    Raises:
        UserError: If a name or value is not in the run's space, a parameter is inactive, or a constraint is violated.
    """
    space = history.compute_union_space()
    parameters = space.parameters_by_name
    _check_parameter_names(space, user_params)
    params = get_start_values(space)
    for trial in reversed(history.rank_trials()):
        if trial.score is not None:
            params |= trial.params
    params |= {name: _validate_value(parameters[name], value) for name, value in user_params.items()}
    params = space.resolve_params({name: params[name] for name in parameters})
    for name in user_params:
        _check_parameter_is_active(parameters[name], params)
    if not space.satisfies_constraints(params):
        raise UserError(f"The parameters {params} must satisfy the constraints: {format_list(space.constraints)}.")
    return params


def _check_parameter_names(space: SearchSpace, user_params: Params) -> None:
    for name in user_params.keys() - space.parameters_by_name.keys():
        if name in space.derived_expressions:
            explanation = "It is derived from the other parameters."
        else:
            explanation = format_suggestion(name, space.parameters_by_name)
        raise UserError(f"There is no parameter '{name}' to set. {explanation}")


def _check_parameter_is_active(parameter: Parameter, params: Params) -> None:
    if not is_parameter_active(parameter, params):
        conditions = [f"{parent} is {format_list(values)}" for parent, values in parameter.conditions.items()]
        raise UserError(f"'{parameter.name}' is active only where {' and '.join(conditions)}. Set that too.")


def _validate_value(parameter: Parameter, value: Any) -> Any:
    """Return the canonical form of `value` for `parameter`. Raise UserError if `value` is not in its domain."""
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if isinstance(parameter, CategoricalParameter):
        return _find_category(parameter, value)
    if not parameter.contains_value(value):
        raise UserError(
            f"{parameter.name} must be {_describe_range(parameter)} in this run, got {value!r}. "
            "To exceed that range, widen it in the config and run that with --from."
        )
    return parameter.canonicalize_value(value)


def _find_category(parameter: CategoricalParameter, value: Any) -> Any:
    """Return the category of `parameter` that equals `value`, or else one with the same string or JSON form."""
    for category in parameter.values:
        if CategoricalParameter("", [category]).contains_value(value):
            return category
    for category in parameter.values:
        if str(value) == str(category) or json.dumps(category) == json.dumps(value, default=repr):
            return category
    raise UserError(f"{parameter.name} must be one of {format_list(parameter.values)} in this run, got {value!r}.")


def _describe_range(parameter: NumericParameter) -> str:
    bounds = f"from {parameter.canonicalize_value(parameter.low)} to {parameter.canonicalize_value(parameter.high)}"
    if parameter.scale == "power_of_two":
        return f"{bounds} in powers of two"
    return f"{bounds} in steps of {parameter.effective_step:g}" if parameter.effective_step else bounds


class AddTrialPolicy(Policy):
    """Trains one trial with `params` to its last epoch, outside every round's budget."""

    def __init__(self, session: Session, params: Params) -> None:
        self._session = session
        job = session.study.issue_user_trial(params)
        directory = session.run.get_trial_directory(job.number).absolute()
        self._next_job: Job | None = replace(job, directory=str(directory), max_model_loss=math.inf)
        self._trial = job.create_trial()

    def train_trial(self) -> Trial:
        """Train and return the trial. On a retryable failure, raise NoTrialSucceeded and record nothing."""
        self._session.run_policy(apply_repeats(self._session, self))
        return self._trial

    def get_next_job(self) -> Job | None:
        job, self._next_job = self._next_job, None
        return job

    def handle_result(self, result: JobResult) -> None:
        session, trial = self._session, result.trial
        if trial.is_retryable_failure:
            raise NoTrialSucceeded(f"The trial with {trial.params} failed, and the run is unchanged.\n\n{trial.error}")
        self._trial = trial
        trial.finished_at = session.run.history.elapsed_seconds
        session.save_model(result, session.run.get_model_path(trial))
        session.study.tell(trial)
        session.reporter.report_trial(trial)
