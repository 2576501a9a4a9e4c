"""Build the search space of the model families that `trainer.models` names."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from hpsearch.core.errors import UserError
from hpsearch.core.search_space import SearchSpace
from hpsearch.tabular.families.base import DatasetStatistics
from hpsearch.tabular.families.combined import FAMILY_PARAMETER, select_statistics
from hpsearch.tabular.families.registry import MODEL_FAMILIES, select_family

DEFAULT_ENSEMBLE_FAMILIES = ("mlp", "lightgbm")


def list_default_families(uses_ensemble: bool) -> list[str]:
    """Return the default value of `trainer.models`, without any family that this machine cannot load."""
    names = []
    for name in DEFAULT_ENSEMBLE_FAMILIES if uses_ensemble else [select_family().name]:
        try:
            MODEL_FAMILIES[name].check_availability()
            names.append(name)
        except UserError as error:
            logging.getLogger("hpsearch").warning(f"Note: this search leaves out {name}. {error}")
    return names


def build_default_space(family_names: Sequence[str], statistics: DatasetStatistics) -> dict[str, Any]:
    """Return the default space of `family_names` as config entries. `statistics` are those of the combined family."""
    entries = _create_family_entry(family_names)
    for family in map(MODEL_FAMILIES.__getitem__, family_names):
        entries |= family.get_default_space(select_statistics(statistics, family))
    return entries


def list_missing_families(space: SearchSpace, family_names: Sequence[str]) -> list[str]:
    """Return those of `family_names` of which `space` has no parameter."""
    return [
        name
        for name in family_names
        if space.parameters_by_name.keys().isdisjoint(MODEL_FAMILIES[name].parameter_specs)
    ]


def complete_space(
    space: SearchSpace, family_names: Sequence[str], default_entries: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `space` as config entries for exactly `family_names`, with `default_entries` for each family it lacks.

    If `space` has FAMILY_PARAMETER, the parameters of other families are removed. Otherwise they are kept, so that
    validation rejects them.
    """
    entries = space.to_dict()
    if entries.pop(FAMILY_PARAMETER, None):
        names = {name for family_name in family_names for name in MODEL_FAMILIES[family_name].parameter_specs}
        entries = {name: entry for name, entry in entries.items() if name in names}
        for entry in entries.values():
            if isinstance(entry, dict) and "when" in entry:
                entry["when"] = {
                    name: values for name, values in entry["when"].items() if name != FAMILY_PARAMETER
                } or None
    for family_name in list_missing_families(space, family_names):
        specs = MODEL_FAMILIES[family_name].parameter_specs
        entries |= {name: entry for name, entry in default_entries.items() if name in specs}
    has_other_family = not entries.keys() <= select_family().parameter_specs.keys()
    return (
        {FAMILY_PARAMETER: list(family_names)} if has_other_family else _create_family_entry(family_names)
    ) | entries


def _create_family_entry(family_names: Sequence[str]) -> dict[str, Any]:
    """Return the entry of FAMILY_PARAMETER for `family_names`, which the default family alone does not need."""
    return {} if list(family_names) == [select_family().name] else {FAMILY_PARAMETER: list(dict.fromkeys(family_names))}
