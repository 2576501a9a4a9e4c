"""A scheduler for an optimization loop that the caller controls: ask and tell, Optuna and scikit-learn."""

import copy
import itertools
from collections.abc import Iterator

import numpy as np

from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Params, derive_seed, make_params_key
from hpsearch.pruners.base import Pruner
from hpsearch.samplers.base import Sampler
from hpsearch.samplers.random import RandomSampler
from hpsearch.schedulers.base import StudyView, TrialScheduler, TrialSuggestion


class AsynchronousScheduler(TrialScheduler):
    """Suggests trials from the results received so far, without waiting for pending results.

    This scheduler neither pauses nor resumes trials. Its pruner only estimates the final losses of the trials that the
    caller has pruned.
    """

    def __init__(self, sampler: Sampler, pruner: Pruner, round_number: int, max_trials: int | None) -> None:
        super().__init__(sampler, pruner, round_number, max_trials)
        self._observed_numbers: set[int] = set()
        self._observed_keys: set[str] = set()

    def suggest_trial(self, study: StudyView) -> TrialSuggestion | None:
        if self._is_budget_exhausted(study):
            return None
        self._observe_new_trials(study)
        number, pending_params = study.find_free_number(), [trial.params for trial in study.pending_trials]
        params = self._select_new_candidate(number, pending_params, self.sampler.space)
        self.is_space_exhausted = params is None
        return None if params is None else TrialSuggestion(number, params)

    def suggest_in_subspace(
        self, study: StudyView, number: int, pending_params: list[Params], subspace: SearchSpace
    ) -> Params:
        """Return the best candidate for trial `number` in `subspace`, without refitting the sampler's model.

        The candidate equals a finished trial or one of `pending_params` only if `subspace` is exhausted.
        """
        self._observe_new_trials(study)
        params = self._select_new_candidate(number, pending_params, subspace)
        if params is None:
            params = next(self._generate_candidates(number, [], subspace), None)
        if params is None:
            rng = np.random.default_rng([self.sampler.seed, number])
            params = subspace.decode_points(rng.random((1, len(subspace.tunable_parameters))))[0]
        return params

    def _is_budget_exhausted(self, study: StudyView) -> bool:
        if not self.max_trials:
            return False
        issued_trials = itertools.chain(study.finished_trials.values(), study.pending_trials)
        issued_count = sum(trial.round == self.round_number and not trial.is_user_added for trial in issued_trials)
        return issued_count >= self.max_trials

    def _observe_new_trials(self, study: StudyView) -> None:
        trials = study.finished_trials
        for number in itertools.filterfalse(self._observed_numbers.__contains__, trials):
            self._observed_numbers.add(number)
            self._observed_keys.add(make_params_key(trials[number].params))
            self._report_result(trials[number], can_resume=False)

    def _select_new_candidate(self, number: int, pending_params: list[Params], subspace: SearchSpace) -> Params | None:
        """Return the best candidate that is neither observed nor in `pending_params`, or None if there is none."""
        excluded_keys = self._observed_keys | set(map(make_params_key, pending_params))
        candidates = self._generate_candidates(number, pending_params, subspace)
        return next((params for params in candidates if make_params_key(params) not in excluded_keys), None)

    def _generate_candidates(
        self, number: int, pending_params: list[Params], subspace: SearchSpace
    ) -> Iterator[Params]:
        if subspace == self.sampler.space:
            return self.sampler.generate_candidates(number, pending_params)
        sampler = copy.copy(self.sampler)  # The shallow copy shares the surrogate model.
        sampler.space = subspace
        # With one seed, different parameters and concurrent trials would get the same row of the initial design.
        parameter_names = [parameter.name for parameter in subspace.tunable_parameters]
        sampler.seed = derive_seed(sampler.seed, repr(parameter_names), number)
        # The sampler's last candidates are random points of its original space, so `fallback` replaces them.
        fallback = RandomSampler(subspace, sampler.full_space, sampler.seed, sampler.priors)
        candidates = sampler.generate_candidates(number, pending_params)
        return itertools.chain(itertools.takewhile(subspace.contains_params, candidates), fallback.generate_points())
