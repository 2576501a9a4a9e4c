"""Validate the config of a command objective, and build its task, its identity and its list of source files.

The command is never run here.
"""

import os
import re
import shlex
from itertools import pairwise
from pathlib import Path

from hpsearch.config.loader import Config, PreparedConfig
from hpsearch.core.digests import compute_json_digest
from hpsearch.objectives.base import Objective, SourceFiles
from hpsearch.source_tracking.startup.sitecustomize import SETTINGS_SUFFIXES, has_isolation_flag, is_python_executable
from hpsearch.source_tracking.static_scan import (
    DATA_SUFFIXES,
    SCRIPT_SUFFIXES,
    SHELL_SCRIPT_SUFFIXES,
    add_python_path_digest,
    find_module_files,
    parse_python_path,
    scan_sources,
    select_data_suffixes,
)
from hpsearch.usercode.arguments import ALL_PARAMETER_PLACEHOLDERS, PLACEHOLDER, VARIABLE
from hpsearch.usercode.command import find_program
from hpsearch.usercode.flag_checks import prepare_arguments
from hpsearch.usercode.placeholder_checks import check_placeholders, find_placeholders, find_unpassed_parameters
from hpsearch.usercode.prepare import RELATIVE_PATH_HINT, build_task_fields, find_data_references, find_watched_files
from hpsearch.usercode.settings import CommandSettings
from hpsearch.usercode.task import CommandTask

SHELL_OPERATORS = ("|", "||", "&&", ";", ">", ">>", "<", "2>&1", "&")
PYTHON_PATH_REPLACEMENT = re.compile(r"\bPYTHONPATH=(?!.*\$\{?PYTHONPATH)|\bunset\s+PYTHONPATH")

IDENTITY_SETTINGS = ("flags", "switches", "env", "pattern")
# These settings are part of the identity only when they are set, so that runs which predate them keep their identity.
OPTIONAL_IDENTITY_SETTINGS = ("line", "metrics_from", "wandb")
# A run stores no digest for a variable whose name matches this pattern, because rotating a credential does not change
# the scores. The pattern is part of the stored format: changing it would change the digests of existing runs, which
# could then not be resumed. It is therefore separate from `core.secrets.is_secret_name`, which selects the values to
# mask and may change.
DIGEST_EXEMPT_VARIABLE_NAME = re.compile("key|token|secret|passw|auth|credential", re.I)


def prepare_command(config: Config) -> PreparedConfig:
    """Return `config` with the objective that runs its command.

    Raises:
        UserError: The command cannot run, or would not receive every parameter with its configured value.
    """
    settings = config.settings
    assert isinstance(settings, CommandSettings)
    argv = _parse_command_argv(config, settings)
    placeholders = find_placeholders(settings, argv)
    check_placeholders(config, settings, argv, placeholders)
    _check_metric_settings(config, settings)

    variables = _resolve_variables(config, [*settings.env.values(), *(argv if settings.wandb else [])])
    variable_digests = _compute_variable_digests(settings, variables)
    source_digests, source_files = _find_command_sources(config, settings, argv, variable_digests)
    sources = [config.project_directory / name for name in source_digests]
    argument_setup = prepare_arguments(config, settings, argv, sources)
    reads_wandb_log = settings.wandb and not (settings.metrics_from or settings.pattern)
    task = CommandTask(
        **build_task_fields(config, settings, source_digests),
        argv=argv,
        parameter_names=[*config.space.parameters_by_name, *config.space.derived_expressions],
        formatter=argument_setup.formatter,
        env=settings.env,
        variables=variables,
        pattern=settings.pattern,
        line_filter=settings.line,
        metrics_from=settings.metrics_from,
        wandb=settings.wandb,
        logs_to_wandb=reads_wandb_log and _may_use_wandb(argv, sources),
        wandb_only_parameters=_find_wandb_only_parameters(config, settings, placeholders, sources),
        uses_wandb_summary=not settings.score and config.ranking.score_aggregation == "last",
    )
    objective = Objective(
        task,
        _compute_identity(settings, argv, argument_setup.depends_on_parser),
        source_files,
        default_params=argument_setup.defaults,
        accepts_seed="seed" in placeholders,
        requires_all_parameters=True,
        is_resumable=settings.resumable,
    )
    return PreparedConfig(config, objective)


def _compute_identity(settings: CommandSettings, argv: list[str], depends_on_parser: bool) -> dict[str, str]:
    """Return the digest of `argv` and of the `settings` that affect scores, under the key "command".

    Runs store this digest, so the format of its input must not change.
    """
    values = {key: getattr(settings, key) for key in IDENTITY_SETTINGS}
    values |= {key: value for key in OPTIONAL_IDENTITY_SETTINGS if (value := getattr(settings, key))}
    if depends_on_parser:
        values["spelt"] = True
    return {"command": compute_json_digest([argv, values])}


def _compute_variable_digests(settings: CommandSettings, variables: dict[str, str]) -> dict[str, str]:
    """Return the digest of each of `variables`, by the key under which a run stores it.

    A variable is omitted if its name, or the `env` key that refers to it, matches `DIGEST_EXEMPT_VARIABLE_NAME`.
    """
    exempt_names = set(filter(DIGEST_EXEMPT_VARIABLE_NAME.search, variables))
    for key, template in settings.env.items():
        if DIGEST_EXEMPT_VARIABLE_NAME.search(key):
            exempt_names.update(VARIABLE.findall(template))
    return {f"<the variable {name}>": compute_json_digest(variables[name]) for name in variables.keys() - exempt_names}


def _parse_command_argv(config: Config, settings: CommandSettings) -> list[str]:
    raise_error = config.document.raise_error
    try:
        argv = shlex.split(settings.command) if isinstance(settings.command, str) else list(settings.command or ())
    except ValueError as error:
        raise_error(("command",), f"{str(error).lower()}. Close the quote.")
    if not argv or (isinstance(settings.command, str) and set(argv) & set(SHELL_OPERATORS)):
        raise_error(
            ("command",), "no shell is involved, so pipes and redirections have no effect. Put them in a script."
        )
    program = argv[0]
    if (
        not find_program(program, str(config.project_directory))
        and not settings.cluster
        and not PLACEHOLDER.search(program)
    ):
        if "=" in program:
            remedy = "Set variables under 'env:'."
        else:
            remedy = "Check PATH, or give its path and make it executable."
        raise_error(("command",), f"there is no program '{program}'. {remedy}")
    return argv


def _check_metric_settings(config: Config, settings: CommandSettings) -> None:
    """Raise `UserError` if `settings.pattern` or `settings.metrics_from` is invalid."""
    raise_error, metrics_path = config.document.raise_error, settings.metrics_from
    try:
        re.compile(settings.pattern or "")
    except (re.error, RecursionError, OverflowError) as error:
        raise_error(("pattern",), f"not a regular expression: {error}.")
    if not metrics_path:
        return
    if settings.pattern:
        raise_error(("metrics_from",), "cannot be combined with 'pattern:'. Remove one of them, and set 'metric:'.")
    has_trial_placeholder = bool({"directory", "trial"}.intersection(PLACEHOLDER.findall(metrics_path)))
    is_per_trial = has_trial_placeholder or (settings.workdir == "trial" and not os.path.isabs(metrics_path))
    if settings.strategy == "caviar" and settings.workers != 1 and not is_per_trial:
        raise_error(
            ("metrics_from",),
            f"concurrent trials would all write to '{metrics_path}'. Put {{directory}} in the path, or set "
            "'workdir: trial'.",
        )


def _resolve_variables(config: Config, templates: list[str]) -> dict[str, str]:
    """Return the value of each environment variable that `templates` refer to as ${NAME}."""
    names = [name for template in templates for name in VARIABLE.findall(template)]
    for name in names:
        if name not in os.environ:
            config.document.raise_error(
                ("env",), f"the environment has no variable {name}. Set it before you run hpsearch."
            )
    return {name: os.environ[name] for name in names}


def _find_command_sources(
    config: Config, settings: CommandSettings, argv: list[str], variable_digests: dict[str, str]
) -> tuple[dict[str, str], SourceFiles]:
    """Find the code and settings files that `argv` names or imports.

    Return the digest of each file by its relative path, and the `SourceFiles`, which also hold `variable_digests`.
    """
    project_directory = config.project_directory
    python_path = parse_python_path(settings.env.get("PYTHONPATH", os.environ.get("PYTHONPATH")), project_directory)
    named_files, watched_files = _find_named_files(config, argv), find_watched_files(config, settings)
    # Python imports from the directory of a symbolic link's target.
    python_path += [file.resolve().parent for file in named_files if file.is_symlink()]
    digests, packages = scan_sources([*watched_files, *reversed(named_files)], project_directory, python_path)
    possible_outputs = {
        os.path.relpath(file, project_directory)
        for file in named_files
        if file.name.lower().endswith(SETTINGS_SUFFIXES) and file not in watched_files
    }
    untracked_patterns = [*settings.unwatched]
    # For a path that starts with {directory}, the leading "*" would match files in every directory.
    if settings.metrics_from and not settings.metrics_from.startswith("{directory}"):
        untracked_patterns.append(PLACEHOLDER.sub("*", settings.metrics_from))
    strings = [*argv[1:], *settings.env.values()]
    runs_python = any(name.endswith(".py") for name in digests) or any(map(is_python_executable, argv))
    has_other_language = any(name.lower().endswith(SCRIPT_SUFFIXES) and not name.endswith(".py") for name in digests)
    data_suffixes = DATA_SUFFIXES if has_other_language else select_data_suffixes(packages)
    return digests, SourceFiles(
        add_python_path_digest(digests, project_directory, python_path) | variable_digests,
        list(possible_outputs & digests.keys()),
        untracked_patterns,
        SETTINGS_SUFFIXES,
        data_references=find_data_references(config, digests, strings, data_suffixes),
        references_without_hook=find_data_references(config, digests, strings, DATA_SUFFIXES + SETTINGS_SUFFIXES),
        runs_python=runs_python,
        bypasses_hook=runs_python and any(_bypasses_hook(project_directory / name) for name in digests),
    )


def _find_named_files(config: Config, argv: list[str]) -> list[Path]:
    """Return the scripts and settings files that `argv` names, excluding data files and output files."""
    program, project_directory = argv[0], config.project_directory
    paths = [project_directory / program] if os.sep in program and not os.path.isabs(program) else []
    for previous_argument, argument in pairwise(argv):
        if previous_argument == "-m":
            paths += find_module_files(f"{argument}.__main__", project_directory)
            continue
        # For the argument @FILE, argparse reads flags from FILE.
        name = argument.partition("=")[2] if "=" in argument else argument.removeprefix("@")
        is_source = name.lower().endswith(SCRIPT_SUFFIXES + SETTINGS_SUFFIXES) or argument.startswith("@")
        if not is_source or PLACEHOLDER.search(name):
            continue
        path = project_directory / name
        is_main_script = previous_argument == program and name == argument and name.lower().endswith(SCRIPT_SUFFIXES)
        if is_main_script and not os.path.isfile(path):
            config.document.raise_error(("command",), f"there is no file {path}. {RELATIVE_PATH_HINT}")
        paths.append(path)
    return [path for path in paths if os.path.isfile(path)]


def _bypasses_hook(source: Path) -> bool:
    """Return whether `source` is a shell script that replaces PYTHONPATH, or runs Python in isolated mode."""
    lines = source.read_text(errors="replace").splitlines() if source.suffix in SHELL_SCRIPT_SUFFIXES else []
    commands = (line.partition("#")[0] for line in lines)
    return any(PYTHON_PATH_REPLACEMENT.search(command) or has_isolation_flag(command.split()) for command in commands)


def _find_wandb_only_parameters(
    config: Config, settings: CommandSettings, placeholders: set[str], sources: list[Path]
) -> list[str]:
    """Return the names of the tunable parameters that the command can receive only through `wandb.config`."""
    if not settings.wandb or settings.flags == "env" or placeholders.intersection(ALL_PARAMETER_PLACEHOLDERS):
        return []
    if any("WANDB_SWEEP_PARAM_PATH" in source.read_text(errors="replace") for source in sources):
        return []  # the script reads the parameter file itself
    return find_unpassed_parameters(config.space, placeholders)


def _may_use_wandb(argv: list[str], sources: list[Path]) -> bool:
    """Return whether `sources` is empty, or `argv` or a source mentions wandb, even as another library's logger."""
    texts = [*argv, *(source.read_text(errors="replace") for source in sources)]
    return not sources or any("wandb" in text.lower() for text in texts)
