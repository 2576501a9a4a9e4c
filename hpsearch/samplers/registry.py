"""The registry of samplers, keyed by the values that `search.method` accepts."""

from hpsearch.samplers.base import Sampler
from hpsearch.samplers.gp.sampler import CoarseToFineSampler
from hpsearch.samplers.random import GridSampler, RandomSampler, SobolSampler

SAMPLERS: dict[str, type[Sampler]] = {
    "coarse_to_fine": CoarseToFineSampler,
    "grid": GridSampler,
    "random": RandomSampler,
    "sobol": SobolSampler,
}
