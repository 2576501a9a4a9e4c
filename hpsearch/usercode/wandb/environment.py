"""Start a trial as W&B's agent does, so that `wandb.config` holds its parameters and `wandb.log` is recorded."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from hpsearch.core.digests import compute_json_digest
from hpsearch.core.errors import format_list
from hpsearch.core.job import Job
from hpsearch.core.task import AmbiguousMetricError
from hpsearch.core.trial import Params
from hpsearch.usercode.wandb.events import TRANSACTION_LOG_PATTERN

EVENT_FILE = "wandb-events.jsonl"
STARTUP_DIRECTORY = str(Path(__file__).with_name("startup"))
SWEEP_ID = "hpsearch"
# If inherited from an enclosing W&B run or job, these variables would replace the trial's config, or redirect or
# disable its logging.
CONFLICTING_VARIABLE = re.compile(r"WANDB_(DISABLED|LAUNCH.*|CONFIG(_\d+)?|RESUME.*|FORK_FROM|SERVICE|ROOT_DIR)")


def build_wandb_config(params: Params) -> Params:
    """Return `params`, with each dotted name also as nested dicts unless one of its prefixes is a parameter too."""
    config: Params = {}
    for name, value in params.items():
        *sections, key = name.split(".")
        if not any(name.startswith(f"{other_name}.") for other_name in params):
            parent = config
            for section in sections:
                parent = parent.setdefault(section, {})
            parent[key] = value
    return config | params


def prepare_wandb_process(
    job: Job, argv: list[str], environment: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """Write the parameter files of `job`, and return the `argv` and `environment` that start its command."""
    config_json = json.dumps(build_wandb_config(job.params))
    json_path, sweep_path = Path(job.directory, "wandb-config.json"), Path(job.directory, "wandb-sweep-params.yaml")
    json_path.write_text(config_json)
    entries = {name: {"value": value} for name, value in json.loads(config_json).items()}
    sweep_path.write_text(yaml.safe_dump({"wandb_version": 1} | entries, sort_keys=False))
    inherited_variables = {
        name: value for name, value in environment.items() if not CONFLICTING_VARIABLE.fullmatch(name)
    }
    # `env PYTHONPATH=src python train.py` would otherwise remove the startup directory.
    argv = [
        f"PYTHONPATH={_prepend_startup_directory(match[1])}"
        if (match := re.fullmatch(r"PYTHONPATH=(\S*)", item))
        else item
        for item in argv
    ]
    return argv, inherited_variables | {
        "PYTHONPATH": _prepend_startup_directory(environment.get("PYTHONPATH")),
        "HPSEARCH_WANDB_CONFIG": str(json_path),
        "HPSEARCH_WANDB_LOG": os.path.join(job.directory, EVENT_FILE),
        "HPSEARCH_YAML_PATH": str(Path(yaml.__file__).parent.parent),
        "WANDB_SWEEP_PARAM_PATH": str(sweep_path),
        "WANDB_SWEEP_ID": SWEEP_ID,
        "WANDB_RUN_ID": compute_json_digest([job.directory, job.seed])[:8],
        "WANDB_DIR": job.directory,
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_QUIET": "true",  # omits the rounded summary that wandb prints at exit, which must not become a score
    }


def check_config_delivery(job: Job, parameter_names: list[str]) -> None:
    """Raise `AmbiguousMetricError` if `job` started no wandb run, but needs one to receive `parameter_names`."""
    directory = Path(job.directory)
    if parameter_names and not (directory / EVENT_FILE).exists() and not any(directory.glob(TRANSACTION_LOG_PATTERN)):
        raise AmbiguousMetricError(
            f"The command did not receive {format_list(parameter_names)}: it has no such arguments and never called "
            "wandb.init(). Read wandb.config, or add ${args} to the sweep's command ({args} in a config)."
        )


def _prepend_startup_directory(python_path: str | None) -> str:
    return os.pathsep.join(filter(None, [STARTUP_DIRECTORY, python_path]))
