"""The arguments, options and output functions that several commands share.

Rich is slow to import, so the modules that depend on it are imported inside the functions.
"""

import io
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import hpsearch
from hpsearch.core.errors import RunInterruptedError

if TYPE_CHECKING:
    from rich.console import Console

ConfigArgument = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML config; or a table, with --target.")]
RunArgument = Annotated[
    str | None, typer.Argument(metavar="[RUN]", help="A run's directory or name. Default: the latest.")
]
RequiredRunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's directory or name.")]
TargetOption = Annotated[str | None, typer.Option(metavar="COLUMN", help="The table's column to predict.")]
TaskOption = Annotated[
    str | None, typer.Option(metavar="classification|regression", help="For a table. Default: from the target.")
]
IgnoreOption = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave this column of the table out; may be repeated.")
]
GroupOption = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Keep rows with the same value on one side of the split.")
]
OrderByOption = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Validate and test on the latest rows by this column.")
]
MetricOption = Annotated[str | None, typer.Option(metavar="NAME", help="The metric to optimize, such as rmse or auc.")]
RunDirectoryOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The run's directory. Default: runs/NAME.")
]
OutputOption = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")]
TrialsOption = Annotated[int | None, typer.Option(min=1, help="The round's total number of trials.")]
TimeOption = Annotated[str | None, typer.Option(metavar="LIMIT", help="The round's time limit, such as 30s or 10m.")]
WorkersOption = Annotated[int | None, typer.Option(min=1, help="Trials at once.")]
ClusterOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to send trials to.")]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
AcceptChangesOption = Annotated[
    bool, typer.Option("--accept-changes", help="Go on in the same run although the code was edited.")
]
ModelTrialOption = Annotated[
    int | None, typer.Option("--trial", help="Use this trial's model, such as one on the front.")
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show what would be trained, and stop.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")
]


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    """Return the values of the KEY=VALUE strings in `assignments`, by key."""
    from hpsearch.config.yaml_document import parse_assignment

    return dict(map(parse_assignment, assignments or ()))


def create_stdout_console() -> Console:
    from hpsearch.reporting.console import create_console

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # so that non-ASCII symbols do not fail on an ASCII terminal
    return create_console()


@contextmanager
def print_ranking_on_interrupt() -> Iterator[None]:
    """On RunInterruptedError, print the run's current ranking and re-raise. Typer then exits with code 130."""
    try:
        yield
    except RunInterruptedError as interruption:
        from hpsearch.reporting.summary import build_ranking_summary
        from hpsearch.reporting.terminal import print_report

        print_report(create_stdout_console(), build_ranking_summary(hpsearch.result(interruption.run_directory).record))
        print(f"\nInterrupted. To resume: hpsearch {shlex.join(sys.argv[1:])}", file=sys.stderr)
        raise


def print_result(result: hpsearch.Result, output_format: str = "table") -> None:
    from hpsearch.reporting.formats import format_json
    from hpsearch.reporting.terminal import print_report

    if output_format == "json":
        create_stdout_console().out(format_json(result.summary), end="")
    else:
        print_report(create_stdout_console(), result.summary)
