"""Render a run's HTML report, once or repeatedly while its search runs."""

import pprint
import shlex
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpsearch.config.yaml_document import format_inline_yaml, read_document
from hpsearch.core.digests import get_change_stamp
from hpsearch.core.errors import UserError
from hpsearch.core.files import get_file_mode, write_file_atomically
from hpsearch.core.trial import Params
from hpsearch.reporting.html import render_html_report
from hpsearch.reporting.summary import RunSummary, build_full_summary
from hpsearch.storage.file_names import BEST_CONFIG_FILE, CONFIG_FILE, JOURNAL_FILE
from hpsearch.storage.project import find_project_directory
from hpsearch.storage.run import Run, is_run_locked
from hpsearch.usercode.argument_formatter import ArgumentFormatError, ArgumentFormatter
from hpsearch.usercode.arguments import to_environment_variable_name
from hpsearch.usercode.flag_parsers import read_script_flags

MIN_POLL_INTERVAL_SECONDS = 0.5
# The delay after a refresh, as a multiple of its duration, which limits the CPU time taken from the search.
REFRESH_DELAY_FACTOR = 4


def render_run_page(run: Run, max_trials: int | None, includes_all_logs: bool, auto_reloads: bool = False) -> str:
    """Return the HTML report of `run`, with its best `max_trials` trials, or all trials if `max_trials` is None."""
    summary: RunSummary = build_full_summary(run)
    best_trial = run.history.get_best_trial()
    snippets = _format_params_snippets(run, best_trial.params) if best_trial else {}
    summary = {**summary, "trials": summary["trials"][:max_trials]}
    return render_html_report(run, summary, snippets, includes_all_logs, auto_reloads)


def _format_params_snippets(run: Run, params: Params) -> dict[str, str]:
    """Return `params` formatted as YAML, as Python and as a command line, keyed by the format's label."""
    argv = _build_trainer_argv(run, params) if run.manifest.data else _build_script_argv(run, params)
    return {
        "YAML": "".join(f"{format_inline_yaml({name: value})[1:-1]}\n" for name, value in params.items()),
        "Python": pprint.pformat(params, sort_dicts=False),
        "Command line": shlex.join(argv),
    }


def _build_trainer_argv(run: Run, params: Params) -> list[str]:
    """Return the argv of the `hpsearch run` command that trains `params` on the table of `run`."""
    derived_names = run.history.compute_union_space().derived_expressions
    options = [
        f"--set=space.{name}={format_inline_yaml({'value': value})}"
        for name, value in params.items()
        if name not in derived_names
    ]
    return ["hpsearch", "run", str(run.directory / BEST_CONFIG_FILE), *options]


def _build_script_argv(run: Run, params: Params) -> list[str]:
    """Return `params` as command-line arguments in the flag style of the training script of `run`."""
    config: dict[str, Any] = {}
    with suppress(UserError):
        config = read_document(run.directory / CONFIG_FILE).data or {}
    project_directory = find_project_directory(run.directory)
    source_paths = [project_directory / name for name in run.history.source_digests] if "command" in config else []
    script = read_script_flags(filter(Path.is_file, source_paths))
    style = config.get("flags", "hydra" if script.library == "hydra" else "equals")
    formatter = ArgumentFormatter(
        style, config.get("switches", []), script, uses_python_literals=config.get("wandb", False)
    )
    if style == "env":
        assignments = [
            f"{to_environment_variable_name(name)}={formatter.format_value(value)}" for name, value in params.items()
        ]
        return ["env", *assignments]
    try:
        return _format_arguments(formatter, params)
    except ArgumentFormatError:  # the script has changed since the run
        return _format_arguments(replace(formatter, script=read_script_flags([])), params)


def _format_arguments(formatter: ArgumentFormatter, params: Params) -> list[str]:
    return [argument for name, value in params.items() for argument in formatter.format_parameter(name, value)]


def watch_run(run_directory: Path, output_path: Path, max_trials: int | None, includes_all_logs: bool) -> str:
    """Rewrite the report at `output_path` whenever the run in `run_directory` changes, and return the final HTML.

    Polling ends when the search finishes, or on Ctrl-C. Polling continues if the search is interrupted, because the
    search may be resumed.
    """

    def write_page(page: str) -> None:
        write_file_atomically(output_path, page, get_file_mode(run_directory), follow_links=True)

    previous_state = None
    with suppress(KeyboardInterrupt):
        while True:
            start_time = time.monotonic()
            state = get_change_stamp(run_directory / JOURNAL_FILE), is_run_locked(run_directory)
            if state != previous_state:
                previous_state, run = state, Run(run_directory)
                if run.get_state() == "finished":
                    break
                write_page(render_run_page(run, max_trials, includes_all_logs, auto_reloads=True))
            time.sleep(max(MIN_POLL_INTERVAL_SECONDS, REFRESH_DELAY_FACTOR * (time.monotonic() - start_time)))
    final_page = render_run_page(Run(run_directory), max_trials, includes_all_logs)
    write_page(final_page)
    return final_page
