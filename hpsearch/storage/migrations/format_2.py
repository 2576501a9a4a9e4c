"""Upgrade format 2 to format 3.

Format 3 stores relative paths, masks secrets, records the seeds of each confirmation, and has an inventory of the
directories that hpsearch created.
"""

import json
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from hpsearch.core.secrets import SecretMasker, mask_choices
from hpsearch.core.trial import derive_seed
from hpsearch.storage.inventory import DirectoryInventory
from hpsearch.storage.journal import decode_tagged_value, encode_tagged_value
from hpsearch.storage.records.manifest import DirectoryRecord

CREATED_DIRECTORY_PATTERN = re.compile(
    r"trials/\d+(-seed-\d+|-(cut|paused)-at-\d+)?|repeats/\d+-\d+|stages/(\d+|training)|check", re.ASCII
)

SecretChoices = dict[str, tuple[list[Any], list[Any]]]


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the format 2 `manifest` in format 3."""
    project, run_path = manifest.get("project", ""), manifest.get("within_project", "")
    inputs = {
        os.path.relpath(path, project) if project and os.path.isabs(path) else path: digest
        for path, digest in manifest.get("inputs", {}).items()
    }
    if run_path:  # Otherwise format 2 did not record the run's path relative to its project.
        project = "/".join([".."] * len(PurePosixPath(run_path).parts))
    search = dict(manifest["search"])
    if "space" in search:
        search["space"] = [[name, _mask_space_entry(name, entry)] for name, entry in search["space"]]
    return manifest | {"project": project, "inputs": inputs, "search": search}


def _mask_space_entry(name: str, entry: Any) -> Any:
    """Mask the config `entry` of parameter `name`: a list of choices, a fixed value, or a mapping with either."""
    if isinstance(entry, list):
        return _mask_tagged_choices(name, entry)
    if not isinstance(entry, dict):
        return mask_choices(name, [entry])[0]
    if "value" in entry:
        return entry | {"value": _mask_tagged_choices(name, [entry["value"]])[0]}
    if "values" in entry:
        masked_values = _mask_tagged_choices(name, entry["values"])
        start = {"start": _get_masked_value(entry["start"], entry["values"], masked_values)} if "start" in entry else {}
        return entry | {"values": masked_values} | start
    return entry


def _mask_tagged_choices(name: str, values: list[Any]) -> list[Any]:
    return list(
        encode_tagged_value(mask_choices(name, json.loads(json.dumps(values), object_hook=decode_tagged_value)))
    )


def _get_masked_value(value: Any, values: list[Any], masked_values: list[Any]) -> Any:
    return masked_values[values.index(value)] if masked_values != values and value in values else value


def upgrade_journal(records: list[dict[str, Any]], manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """Upgrade `records` in place and return them. `manifest` provides the seed of the run."""
    secret_choices = _find_secret_choices(records)
    masker = SecretMasker()
    for record in records:
        if record["event"] == "confirmed":
            run_seed = manifest["search"]["seed"][0]
            record["seed_values"] = [derive_seed(run_seed, "confirm", index) for index in range(record["seeds"])]
        if record["event"] == "round":
            _mask_parameters(record["space"]["parameters"], secret_choices)
        for trial in record["trials"] if record["event"] == "reused" else [record.get("trial")]:
            if isinstance(trial, dict):
                _mask_trial(trial, secret_choices, masker)
    return records


def _find_secret_choices(records: list[dict[str, Any]]) -> SecretChoices:
    """Return the unmasked and masked values of each parameter with a secret in the first round of `records`."""
    first_round = next((record for record in records if record["event"] == "round"), None)
    parameters = first_round["space"]["parameters"] if first_round else []
    choices = {parameter["name"]: parameter["values"] for parameter in parameters if "values" in parameter}
    return {
        name: (values, masked_values)
        for name, values in choices.items()
        if (masked_values := mask_choices(name, values)) != values
    }


def _mask_parameters(parameters: list[dict[str, Any]], secret_choices: SecretChoices) -> None:
    for parameter in parameters:
        if choices := secret_choices.get(parameter["name"]):
            parameter["values"] = [_get_masked_value(value, *choices) for value in parameter["values"]]
            parameter["start"] = _get_masked_value(parameter.get("start"), *choices)


def _mask_trial(trial: dict[str, Any], secret_choices: SecretChoices, masker: SecretMasker) -> None:
    for name in trial["params"].keys() & secret_choices.keys():
        trial["params"][name] = _get_masked_value(trial["params"][name], *secret_choices[name])
    if trial.get("error"):
        trial["error"] = masker.mask_text(trial["error"])


def create_inventory(run_directory: Path) -> None:
    """Record each directory in `run_directory` whose name exactly matches one that formats 1 and 2 created."""
    inventory = DirectoryInventory(run_directory)
    paths = [*run_directory.glob("*"), *run_directory.glob("*/*")]
    names = [path.relative_to(run_directory).as_posix() for path in paths if path.is_dir(follow_symlinks=False)]
    names = list(filter(CREATED_DIRECTORY_PATTERN.fullmatch, names))
    for name in names:
        inventory.record_contents(name)
    # If only some trials have output files, the `keep` setting has deleted the outputs of the remaining trials.
    records = [record for name in names if name.startswith("trials/") and (record := inventory.get_record(name))]
    if any(record.files for record in records):
        for record in records:
            if not record.files:
                inventory.save_record(DirectoryRecord(record.directory, "pruned"))
