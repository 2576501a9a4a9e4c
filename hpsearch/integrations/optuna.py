"""An Optuna sampler: `optuna.create_study(sampler=hpsearch.integrations.optuna.Sampler())`."""

import secrets
import threading
from dataclasses import dataclass, field
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study
from optuna.trial import FrozenTrial

from hpsearch.integrations.optuna_model import StudyModel
from hpsearch.integrations.optuna_space import Distributions, convert_distribution, encode_value, merge_distributions

MAX_CACHED_STUDIES = 16


@dataclass
class _Proposal:
    """The joint suggestion for one running trial."""

    params: dict[str, Any] = field(default_factory=dict)
    distributions: Distributions = field(default_factory=dict)  # the distributions that `params` were sampled from
    relative_names: frozenset[str] = frozenset()  # parameters whose values Optuna has already received
    inferred_names: frozenset[str] = frozenset()  # the result of `infer_relative_search_space`
    fixed_params: dict[str, Any] = field(default_factory=dict)  # fixed by a wrapper such as PartialFixedSampler

    def is_valid(self, trial: FrozenTrial, name: str, distribution: BaseDistribution) -> bool:
        """Return whether `params[name]` lies in `distribution` and the proposal is consistent with `trial.params`.

        `distribution` must also lie within the distribution that `params[name]` was sampled from.
        """
        if name not in self.params:
            return False
        if any(key not in self.params or self.params[key] not in [value] for key, value in trial.params.items()):
            return False
        proposal_distribution = self.distributions.get(name)
        if (
            proposal_distribution is None
            or merge_distributions(proposal_distribution, distribution) != proposal_distribution
        ):
            return False
        return convert_distribution(name, distribution).contains_value(encode_value(self.params[name], distribution))


@dataclass
class _StudyState:
    model: StudyModel
    proposals: dict[int, _Proposal] = field(default_factory=dict)  # by the number of a running trial
    requested_distributions: Distributions = field(default_factory=dict)  # from the trials sampled by this sampler


class Sampler(BaseSampler):
    """Bayesian optimization (coarse_to_fine) that infers the search space and its conditions from the trials.

    Args:
        seed: The seed that makes a sequential study reproducible. By default it is random.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._seed = secrets.randbits(31) if seed is None else seed
        self._lock = threading.Lock()  # serializes sampling when n_jobs > 1
        self._states: dict[Any, _StudyState] = {}  # least recently used first

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self._seed,)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        """Return the distributions of `study` that are stable and that the objective has requested from this sampler.

        Added trials and earlier processes may have used other distributions, so their parameters are deferred to
        `sample_independent`, which receives the actual distribution.
        """
        with self._lock:
            state = self._synchronize_state(study)
            search_space = {
                name: history.latest_distribution
                for name, history in state.model.infer_stable_histories().items()
                if history.latest_distribution == state.requested_distributions.get(name)
                and not history.latest_distribution.single()
            }
            state.proposals[trial.number] = _Proposal(inferred_names=frozenset(search_space))
            return search_space

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: Distributions) -> dict[str, Any]:
        if not search_space:
            return {}
        with self._lock:
            state = self._synchronize_state(study)
            proposal = state.proposals.setdefault(trial.number, _Proposal())
            # PartialFixedSampler removes its parameters from `search_space` without passing their values.
            proposal.fixed_params = state.model.get_latest_params(proposal.inferred_names - search_space.keys())
            _update_proposal(state, trial, search_space, required_name=None)
            proposal.relative_names = frozenset(proposal.params.keys() & search_space.keys())
            return {name: value for name, value in proposal.params.items() if name in search_space}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Return the suggested value of `param_name` in `param_distribution`, conditional on `trial.params`."""
        with self._lock:
            state = self._synchronize_state(study)
            proposal = state.proposals.setdefault(trial.number, _Proposal())
            if not proposal.is_valid(trial, param_name, param_distribution):
                _update_proposal(state, trial, {param_name: param_distribution}, required_name=param_name)
            return proposal.params[param_name]

    def _synchronize_state(self, study: Study) -> _StudyState:
        # HyperbandPruner passes a subclass whose `get_trials` hides the trials of other brackets.
        trials = Study.get_trials(study, deepcopy=False)
        # `study_name` is not unique: the name may be reused after a deletion, or in another storage.
        key = study.study_name, tuple(study.directions), trials[0].datetime_start if trials else None
        state = self._states.pop(key, None)
        if state is None or not state.model.is_consistent_with(trials):
            state = _StudyState(StudyModel(study.directions, self._seed))
        self._states[key] = state
        if len(self._states) > MAX_CACHED_STUDIES:
            del self._states[next(iter(self._states))]
        state.model.update_trials(trials)
        for number in sorted(state.proposals):
            if number < len(trials):
                state.requested_distributions |= trials[number].distributions
        running_numbers = {trial.number for trial in state.model.running_trials}
        state.proposals = {number: state.proposals[number] for number in running_numbers & state.proposals.keys()}
        return state


def _update_proposal(
    state: _StudyState, trial: FrozenTrial, distributions: Distributions, required_name: str | None
) -> None:
    """Optimize the parameters of `trial` that are not enqueued, already suggested or already passed to Optuna."""
    proposal = state.proposals[trial.number]
    fixed_params = proposal.fixed_params | trial.system_attrs.get("fixed_params", {})
    suggested_params = {name: proposal.params[name] for name in proposal.relative_names} | trial.params
    if required_name is not None:
        fixed_params.pop(required_name, None)
        suggested_params.pop(required_name, None)
    # A trial on another thread may not have requested all of its proposed parameters yet.
    pending_params = [
        state.proposals.get(running_trial.number, _Proposal()).params | running_trial.params
        for running_trial in state.model.running_trials
        if running_trial.number != trial.number
    ]
    proposal.params, proposal.distributions = state.model.suggest_params(
        trial.number, trial.distributions | distributions, fixed_params, suggested_params, pending_params, required_name
    )
