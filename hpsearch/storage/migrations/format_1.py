"""Upgrade the manifest and the journal of format 1 to format 2."""

import re
from typing import Any

from hpsearch.core.digests import compute_json_digest

# Format 1 used descriptions as identity keys and as stage reasons. These tables map them to the names of format 2.
IDENTITY_KEYS = {
    "the objective": "kind",
    "the data": "data",
    "the trainer's settings": "trainer",
    "the split's seed": "split_seed",
    "the function": "function",
    "the command": "command",
    "the space": "space",
    "the way of searching": "mode",
    "--from": "reused_from",
}
STAGE_REASONS = {
    "asked for": "asked",
    "auto: start": "start",
    "auto: sweep": "sweep",
    "auto: go on": "go_on",
    "auto: lower the rate": "slow_down",
}


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the format 1 `manifest` in format 2."""
    objective, search = (
        {IDENTITY_KEYS.get(key, key): manifest[section][key] for key in manifest[section]}
        for section in ("objective", "search")
    )
    search["mode"] = "search" if search["mode"] == "run" else "babysit"
    objective.pop("the script", None)
    objective["repeats"] = 1
    search |= {"cost": "", "others": [], "require": []}
    inputs = {}
    if manifest["data"]:
        objective["split"] = {"classes": manifest["data"]["classes"], "rebalanced": False}
        objective["columns"] = compute_json_digest(
            [manifest["data"][column_type] for column_type in ("numeric", "dates", "categorical")]
        )
        objective["threshold"] = 0.5
        inputs = {f"<{name}>": digest for name, digest in objective["data"].items() if _is_hash(digest)}
    if _is_hash(objective.get("function")):
        objective["function"] = "<callable>"
    if "command" in objective:
        objective["command"] = compute_json_digest(objective["command"])
    return manifest | {"objective": objective, "search": search, "inputs": inputs}


def upgrade_journal(records: list[dict[str, Any]], manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the format 1 `records` in format 2. `manifest` is the stored manifest of format 1."""
    # The journal was upgraded, but a kill preceded the upgrade of the manifest.
    if records and records[0]["event"] == "code":
        return records
    objective = manifest["objective"]
    function_digests = {"<the function>": objective["the function"]} if _is_hash(objective.get("the function")) else {}
    upgraded_records = [{"event": "code", "digests": objective.get("the script", {}) | function_digests}]
    trial_numbers: list[int] = []
    for record in records:
        match record:
            case {"event": "ended", "why": "failures"}:
                continue
            case {"event": "trial"}:
                trial_numbers.append(record["trial"]["number"])
            case {"event": "reused"}:
                trial_numbers += [trial["number"] for trial in record["trials"]]
            case {"event": "failures_set_aside"}:
                record["trials"], trial_numbers = trial_numbers, []
            case {"event": "test"}:
                record["assessment"] = {key: record.pop(key) for key in ("metrics", "classes", "confusion")}
            case {"event": "stage"}:
                reason, _, perturbed_parameter = record["why"].partition(", nudge ")
                record |= (
                    {"why": "nudge", "nudged": perturbed_parameter}
                    if perturbed_parameter
                    else {"why": STAGE_REASONS[reason]}
                )
        upgraded_records.append(record)
    return upgraded_records


def _is_hash(value: Any) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", str(value)))
