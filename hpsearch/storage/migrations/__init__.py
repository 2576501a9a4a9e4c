"""Upgrade the manifest and the journal of a released format, as plain JSON data, one format at a time."""

from typing import Any

from hpsearch.storage.migrations import format_1, format_2


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return `manifest` in the current format. The `format` key retains the format number on disk."""
    if manifest["format"] <= 1:
        manifest = format_1.upgrade_manifest(manifest)
    if manifest["format"] <= 2:
        manifest = format_2.upgrade_manifest(manifest)
    return manifest


def upgrade_journal(records: list[dict[str, Any]], manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """Return `records` in the current format, given the `manifest` as it is stored.

    Each step is idempotent, because a kill may occur between the upgrade of the journal and that of the manifest.
    """
    if manifest["format"] <= 1:
        records = format_1.upgrade_journal(records, manifest)
    if manifest["format"] <= 2:
        records = format_2.upgrade_journal(records, manifest)
    return records
