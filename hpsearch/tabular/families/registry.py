"""The registry of model families, and the selection of a family from a search space's parameter names."""

from collections.abc import Iterable

from hpsearch.tabular.families.base import ModelFamily
from hpsearch.tabular.families.combined import FAMILY_PARAMETER, CombinedFamily
from hpsearch.tabular.families.lightgbm.family import LightGBMFamily
from hpsearch.tabular.families.mlp.family import MLPFamily

# The first family is the default.
MODEL_FAMILIES: dict[str, ModelFamily] = {family.name: family for family in [MLPFamily(), LightGBMFamily()]}


def select_family(parameter_names: Iterable[str] = ()) -> ModelFamily:
    """Return the family that declares the most of `parameter_names`. A tie selects the first registered family.

    A misspelled name is therefore validated against the family with the most matching names. FAMILY_PARAMETER selects
    the combination of all families.
    """
    names = set(parameter_names)
    if FAMILY_PARAMETER in names:
        return CombinedFamily(dict(MODEL_FAMILIES))
    return max(MODEL_FAMILIES.values(), key=lambda family: len(names & family.parameter_specs.keys()))


def preload_families() -> None:
    """Preload the libraries of every family, because the fork server starts before the config selects a family."""
    for family in MODEL_FAMILIES.values():
        family.preload_libraries()
