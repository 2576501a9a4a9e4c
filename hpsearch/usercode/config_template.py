"""Generate the config that `init` writes for a Python script or a W&B sweep file. The script is parsed, never run."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpsearch.config.yaml_document import format_commented_line, format_yaml, read_document
from hpsearch.core.errors import UserError
from hpsearch.source_tracking.python_syntax import parse_file
from hpsearch.source_tracking.static_scan import scan_sources
from hpsearch.usercode.flag_parsers import UNKNOWN_VALUE, Flag, Script, read_script_flags
from hpsearch.usercode.template_heuristics import infer_epoch_count, infer_goal, infer_metric, infer_space_entry
from hpsearch.usercode.wandb.sweep_config import convert_sweep, is_sweep

# These are hyperparameters of the Hugging Face `TrainingArguments`, whose source is not read, with their defaults.
HUGGING_FACE_FLAGS = [
    Flag("learning_rate", "--learning_rate", default=5e-5),
    Flag("weight_decay", "--weight_decay", default=0.0),
    Flag("per_device_train_batch_size", "--per_device_train_batch_size", default=8),
]


def generate_sweep_template(path: Path, sweep_directory: str) -> str:
    """Return the text of a config that is equivalent to the sweep file at `path`.

    Args:
        path: The path of the sweep file.
        sweep_directory: The directory of the sweep file, relative to the directory of the new config.

    Raises:
        UserError: The file is not a valid sweep file.
    """
    document = read_document(path)
    if not isinstance(document.data, dict) or not is_sweep(document.data):
        raise UserError(f"{path} is not a W&B sweep file, which must have the keys 'method' and 'parameters'.")
    notes = convert_sweep(document)
    project_directory = sweep_directory
    if working_directory := document.data.pop("folder", None):
        relative_directory = os.path.relpath(working_directory, os.path.dirname(os.path.abspath(path)))
        project_directory = os.path.normpath(os.path.join(sweep_directory, relative_directory))
    directory_setting = {} if project_directory == "." else {"folder": project_directory}
    return format_yaml(directory_setting | document.data, "\n".join([f"From {path.name}.", *notes]))


def generate_script_template(path: Path, relative_path: str, metric: str | None = None) -> str:
    """Return the text of a config that tunes the flags of the Python script at `path`.

    Args:
        path: The path of the script.
        relative_path: The path of the script, relative to the directory of the new config.
        metric: The metric to optimize. By default it is inferred from the script.

    Raises:
        UserError: The script cannot be parsed, or declares no flags.
    """
    if not parse_file(path):
        raise UserError(f"{path} does not exist, or cannot be parsed as Python.")
    sources = [path.parent / name for name in scan_sources([path], path.parent, []).digests]
    script = read_script_flags(sources)
    uses_hugging_face = script.library == "dataclass" and "TrainingArguments" in path.read_text(errors="replace")
    flags = _collect_flags(path, script, uses_hugging_face)
    seed_flag = next((flag for flag in flags if re.fullmatch(r"(\w+\.)*seed", flag.name)), None)
    command_parts = ["python", shlex.quote(relative_path), "{args}"]
    if seed_flag:
        command_parts.append(f"{seed_flag.option}={{seed}}")
    if uses_hugging_face:
        command_parts.append("--output_dir={directory} --eval_strategy=epoch")
    metric = metric or ("eval_loss" if uses_hugging_face else infer_metric(filter(None, map(parse_file, sources))))
    metric_comment = "the name that the script prints before its score" + ("" if metric else "; a guess")
    metric = metric or "val_loss"
    goal = infer_goal(metric)
    epochs_comment = "how many the script trains; lets poor trials be pruned"
    lines = [
        "# A draft: the ranges are guesses from the flags' names and defaults.",
        "# Check it with: hpsearch run THIS_FILE --dry-run",
        format_commented_line("command", " ".join(command_parts)),
        format_commented_line("metric", metric, metric_comment),
        format_commented_line("goal", goal or "maximize", "" if goal else "a guess"),
        "# " + format_commented_line("epochs", infer_epoch_count(flags), epochs_comment),
        *_format_space([flag for flag in flags if flag is not seed_flag]),
        "search:",
        format_commented_line("trials", 30, indent=2),
    ]
    return "\n".join(lines) + "\n"


def _collect_flags(path: Path, script: Script, uses_hugging_face: bool) -> list[Flag]:
    """Return one flag per name for the `script` at `path`. Raise `UserError` if the script has no flags."""
    flags = script.flags
    if script.hydra_config:
        config_directory, config_name = script.hydra_config
        flags = list(_read_hydra_flags(path.parent / config_directory, config_name, ""))
    if uses_hugging_face:
        flags = [*HUGGING_FACE_FLAGS, *flags]
    if not flags:
        raise UserError(
            f"{path} has no flags of argparse, click, typer, fire, a dataclass or Hydra to generate a config from. "
            "docs/your-code.md shows configs for other code."
        )
    return list({flag.name: flag for flag in flags}.values())


def _format_space(flags: list[Flag]) -> list[str]:
    """Return the lines of the section `space`, with the tuned `flags` before the untuned `flags`."""
    tuned_lines, untuned_lines = [], []
    for flag in flags:
        if entry := infer_space_entry(flag):
            tuned_lines.append(format_commented_line(flag.name, entry, indent=2))
        else:
            untuned_lines.append(_format_untuned_flag(flag))
    comment = "" if tuned_lines else "  # no flag looks like a hyperparameter: uncomment some, and give them ranges"
    return [f"space:{comment}", *tuned_lines, *untuned_lines]


def _format_untuned_flag(flag: Flag) -> str:
    """Return a line with a dummy value if `flag` is required, or else a commented-out line with its default."""
    if flag.required:
        return format_commented_line(flag.name, "FILL_ME_IN", "required", 2)
    default = None if flag.default is UNKNOWN_VALUE else flag.default
    entry = {"value": list(default)} if isinstance(default, list | tuple | set) else default
    return "  # " + format_commented_line(flag.name, entry)


def _read_hydra_flags(directory: Path, config_name: str, prefix: str) -> Iterator[Flag]:
    """Yield a flag for each key of the Hydra config `config_name`, and of the configs in its `defaults` list."""
    path = directory / (config_name if config_name.endswith((".yaml", ".yml")) else f"{config_name}.yaml")
    content = read_document(path).data if path.is_file() else None
    if not isinstance(content, dict):
        return
    for default in content.pop("defaults", None) or ():
        for group, option in (default if isinstance(default, dict) else {"": default}).items():
            if isinstance(option, str) and option != config_name and not str(group).startswith("override"):
                group_prefix = f"{prefix}{group.replace('/', '.')}." if group else prefix
                yield from _read_hydra_flags(directory / group, option, group_prefix)
    content.pop("hydra", None)
    yield from _create_leaf_flags(content, prefix)


def _create_leaf_flags(section: dict[str, Any], prefix: str) -> Iterator[Flag]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _create_leaf_flags(value, f"{prefix}{key}.")
        elif not key.startswith("_"):
            yield Flag(prefix + key, prefix + key, default=value, required=value == "???")
