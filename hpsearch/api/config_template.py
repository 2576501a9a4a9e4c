"""The `init` and `schema` functions, which generate a config template and the config's JSON Schema."""

import os
from pathlib import Path
from typing import Any

from hpsearch.api.configs import SETTINGS_CLASSES, prepare_config, resolve_config
from hpsearch.api.options import ColumnNames, reject_table_options
from hpsearch.config.schema import build_config_schema
from hpsearch.core.errors import UserError
from hpsearch.core.files import StrPath
from hpsearch.tabular.config_template import render_table_config_template
from hpsearch.usercode.config_template import generate_script_template, generate_sweep_template


def init(
    source: StrPath | None = None,
    *,
    target: str | None = None,
    task: str | None = None,
    ignore: ColumnNames | None = None,
    group: str | None = None,
    order_by: str | None = None,
    metric: str | None = None,
    output: StrPath | None = None,
) -> Path:
    """Write a commented config for `source`.

    Args:
        source: A table, a Python script or a W&B sweep file. The default is the bundled digits table.
        target: The table's column to predict.
        task: "classification" or "regression". By default it is inferred from the target.
        ignore: The column or columns of the table that are not features.
        group: The column whose equal values keep rows on one side of the split.
        order_by: The column by which the latest rows are held out.
        metric: The metric to optimize. For a table, the prefix "val_" is optional.
        output: The file to write. By default it is named after `source`.

    Returns:
        The path of the config.

    Raises:
        UserError: If the output file exists, if `source` cannot be read, or if an argument does not apply to it.
    """
    source_path = Path(source or "digits")
    is_sweep = source_path.suffix.lower() in (".yaml", ".yml")
    output_path = Path(output or source_path.name.split(".")[0] + ("-hpsearch.yaml" if is_sweep else ".yaml"))
    if output_path.exists():
        raise UserError(f"{output_path} exists already. Remove it, or choose another file with --output.")
    relative_path = os.path.relpath(source_path, output_path.parent) if source_path.exists() else str(source_path)
    options: dict[str, Any] = {"target": target, "task": task, "ignore": ignore, "group": group, "order_by": order_by}
    if is_sweep:
        reject_table_options(options, f"{source_path} is read as a W&B sweep")
        if metric:
            raise UserError(f"--metric applies only to a table or a script, but {source_path} is read as a W&B sweep.")
        text = generate_sweep_template(source_path, os.path.relpath(source_path.parent, output_path.parent))
    elif source_path.suffix == ".py":
        reject_table_options(options, f"{source_path} is a script")
        text = generate_script_template(source_path, relative_path, metric)
    else:
        config = resolve_config({"trainer": {"data": source_path}}, metric=metric, **options)
        text = render_table_config_template(prepare_config(config), relative_path)
    output_path.write_text(text, encoding="utf-8")
    return output_path


def schema() -> dict[str, Any]:
    """Return the JSON Schema of the config, as a dict."""
    return build_config_schema(SETTINGS_CLASSES)
