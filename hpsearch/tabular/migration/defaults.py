"""Detect which settings of a run of format 1 or 2 were defaults. Those formats store only the resolved values."""

from pathlib import Path
from typing import Any

from hpsearch.config.yaml_document import read_document
from hpsearch.storage.file_names import CONFIG_FILE
from hpsearch.storage.records.table import DefaultsRecord, TableOriginRecord
from hpsearch.storage.run import read_manifest

FORMAT_1_VERSIONS = ("0.1.0", "0.2.0")
THRESHOLD_METRICS = ("val_f1", "val_balanced_accuracy")  # format 1 computed these metrics at a threshold of 0.5
ENSEMBLE_EPOCHS = 16
# These constants define the default search space of format 2: the bounds or values of its fixed entries, and the names
# of its data-dependent entries.
FIXED_ENTRIES = {
    "learning_rate": (1e-3, 0.03),
    "beta1": (0.8, 0.95),
    "hidden_units": (32, 256),
    "layers": (1, 4),
    "dropout": (0, 0.4),
    "activation": ["relu", "silu"],
    "lasso": (0, 0.6),
    "input_noise": (0, 0.4),
    "input_limit": 3,
    "averaging": 0.35,
    "lr_schedule": "cosine",
    "beta2": 0.99,
    "bn_momentum": 0.7,
}
DATA_DEPENDENT_ENTRIES = {
    *("batch_size", "weight_decay", "passes", "bins", "embedding_size"),
    *("categories", "target_codes", "link", "huber_delta"),
}


def recover_origin(run_directory: Path) -> TableOriginRecord:
    """Return the declared task and the default settings of the run in `run_directory`, from its manifest and config."""
    manifest = read_manifest(run_directory)
    summary, identity, search = manifest.data, manifest.objective, manifest.search
    assert summary
    space = dict(search["space"])
    is_default_space = _is_default_space(space)
    has_tradeoffs = search["others"] or search["require"] or identity["metric"] == "weights"
    if is_default_space and (identity["trainer"].get("ensemble") or has_tradeoffs):
        default_epochs = ENSEMBLE_EPOCHS
    else:
        default_epochs = 40 if summary["rows"] < 5000 else max(3, min(30, round(3_000_000 / summary["rows"])))
    has_outliers = any("ranked by val_mae" in note for note in summary["notes"])
    default_metric = "val_loss" if summary["classes"] else "val_mae" if has_outliers else "val_rmse"
    has_fixed_threshold = (
        manifest.versions.get("hpsearch") in FORMAT_1_VERSIONS
        and summary["classes"] == 2
        and identity["metric"] in THRESHOLD_METRICS
    )
    defaults = DefaultsRecord(
        metric=default_metric if default_metric == identity["metric"] else None,
        epochs=default_epochs if default_epochs == identity["epochs"] else None,
        space=space if is_default_space else None,
        threshold=0.5 if has_fixed_threshold else None,
    )
    return TableOriginRecord(declared_task=_read_declared_task(run_directory), frame_digests={}, defaults=defaults)


def _is_default_space(space: dict[str, Any]) -> bool:
    return {
        name: (entry.get("min"), entry.get("max")) if isinstance(entry, dict) else entry
        for name, entry in space.items()
        if name not in DATA_DEPENDENT_ENTRIES
    } == FIXED_ENTRIES


def _read_declared_task(run_directory: Path) -> Any:
    path = run_directory / CONFIG_FILE
    match read_document(path).data if path.exists() else None:
        case {"trainer": {"task": "classification" | "regression" as task}}:
            return task
    return None
