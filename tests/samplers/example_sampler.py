"""A minimal adaptive sampler, which shows that a new sampler needs only one module and a registry entry."""

import math

import numpy as np

from hpsearch.samplers.base import Sampler
from hpsearch.samplers.random import RandomSampler


class HillClimbingSampler(Sampler):
    """Proposes Gaussian perturbations of the best observed point, followed by random points."""

    IS_ADAPTIVE = True

    def __init__(self, space, full_space, seed, priors):
        super().__init__(space, full_space, seed, priors)
        self._best_loss, self._best_params = math.inf, None

    @property
    def predetermined_trial_count(self):
        return 1

    def observe_trial(self, trial, estimate):
        if estimate.loss < self._best_loss:
            self._best_loss, self._best_params = estimate.loss, trial.params

    def generate_candidates(self, number, pending):
        if self._best_params is not None:
            center = np.nan_to_num(self.space.encode_params([self._best_params]), nan=0.5)
            steps = np.random.default_rng([self.seed, number]).normal(0, 0.1, (10, center.shape[1]))
            neighbors = self.space.decode_points(np.clip(center + steps, 0, 1))
            yield from filter(self.space.satisfies_constraints, neighbors)
        yield from RandomSampler(self.space, self.full_space, self.seed, self.priors).generate_points()
