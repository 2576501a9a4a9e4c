"""Define search spaces, and the mapping between parameter values and the unit cube."""

from hpsearch.core.search_space.distributions import CategoricalParameter, NumericParameter, Parameter
from hpsearch.core.search_space.space import SearchSpace

__all__ = ["CategoricalParameter", "NumericParameter", "Parameter", "SearchSpace"]
