"""Select the columns of a table that are not features, from the settings and from their values."""

import numpy as np

from hpsearch.tabular.data.feature_selection import IDENTIFIER_REASON, get_exclusion_reason, refine_column_type
from hpsearch.tabular.data.request import DatasetRequest, is_array_data
from hpsearch.tabular.io.table import Table, require_column

GROUP_REASON = "groups the rows"


def select_ignored_columns(
    request: DatasetRequest, table: Table, target: str, declared_names: set[str], labels: np.ndarray, source_name: str
) -> dict[str, str]:
    """Return the exclusion reason of each column of `table` that is neither a feature nor `target`, by name.

    The type of each column that is not in `declared_names` is refined in place, to categorical codes or text. The
    `order_by` column is a feature, even if it resembles a row index.
    """
    roles = dict.fromkeys(table.index_columns, "the frame's index")
    if request.group_column:
        roles[require_column(request.group_column, table.columns, source_name)] = GROUP_REASON
    order_name = request.order_by and require_column(request.order_by, table.columns, source_name)
    reasons = {
        require_column(name, table.columns, source_name): "ignored in the config"
        for name, kind in request.column_kinds.items()
        if kind == "ignore"
    }
    for name in [name for name in table.columns if name != target and name not in declared_names]:
        reason = roles.get(name)
        if not reason and name != order_name and not is_array_data(request.data):
            table.columns[name] = refine_column_type(name, table.columns[name])
            reason = get_exclusion_reason(name, table.columns[name], labels)
        elif (
            name in table.index_columns and get_exclusion_reason(name, table.columns[name], labels) == IDENTIFIER_REASON
        ):
            reason = IDENTIFIER_REASON
        if reason:
            reasons[name] = reason
    return {name: reasons[name] for name in table.columns if name in reasons and name != target}
