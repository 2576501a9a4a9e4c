"""The model families that a table search can train.

`base` and `trainer` define the interfaces, and `registry` lists the implementations.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from hpsearch.tabular.families.combined import FAMILY_PARAMETER as FAMILY_PARAMETER
    from hpsearch.tabular.families.registry import MODEL_FAMILIES as MODEL_FAMILIES
    from hpsearch.tabular.families.registry import select_family as select_family

# These names load on first use, so that a search without a table imports no family.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__, submod_attrs={"combined": ["FAMILY_PARAMETER"], "registry": ["MODEL_FAMILIES", "select_family"]}
)
