"""The commands that read a run or use its model. Each function's name and docstring are its command's name and help."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import hpsearch
from hpsearch.cli.common import ModelTrialOption, OutputOption, RunArgument, create_stdout_console


def report(
    run: RunArgument = None,
    format: Annotated[
        Any,
        typer.Option(
            parser=str, metavar="table|json|csv|markdown|html", help="Default: by --output's suffix, or table."
        ),
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, help="How many trials. Default: 10 in a table, else all.")] = None,
    output: OutputOption = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the HTML page fresh until the search ends.")] = False,
    logs: Annotated[
        bool, typer.Option("--logs", help="Put every trial's log in the HTML page, not only failures'.")
    ] = False,
) -> None:
    """Rank the trials and say what to do next."""
    if not output and (watch or (str(format).lower() == "html" and sys.stdout.isatty())):
        output = hpsearch.result(run).folder / "report.html"
    if watch:
        print(f"Keeping {output} fresh. Open it in a browser; Ctrl-C ends this.", file=sys.stderr)
    text = hpsearch.report(run, format=format, top=top, output=output, watch=watch, logs=logs, colour=True)
    print(f"Wrote {output}" if output else text.rstrip("\n"), file=sys.stderr if output else sys.stdout)


def show(
    run: RunArgument = None, trial: Annotated[int | None, typer.Option(help="Its number. Default: the winner.")] = None
) -> None:
    """Show one trial, with its curve and log."""
    sys.stdout.write(hpsearch.show(run, trial=trial, colour=True))


def list_runs() -> None:
    """List the runs under runs/."""
    from hpsearch.api.results import read_runs
    from hpsearch.reporting.views import print_runs

    print_runs(create_stdout_console(), read_runs())


def compare(runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Run directories or names.")]) -> None:
    """Set several runs' winners side by side."""
    sys.stdout.write(hpsearch.compare(runs, colour=True))


def predict(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's directory or name, or a model file.")],
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="The rows to predict for.")],
    output: OutputOption = None,
    trial: ModelTrialOption = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy this column, such as an ID; may be repeated.")
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Write labels such as +ve with no apostrophe.")] = False,
    header: Annotated[bool | None, typer.Option(help="Whether the first row names the columns.")] = None,
    separator: Annotated[str | None, typer.Option(help="One character, tab or space.")] = None,
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="The decimal mark.")] = None,
    date_order: Annotated[
        Literal["day_first", "month_first"] | None, typer.Option(help="How to read 01/02/2024.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="The file's text encoding.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The workbook's sheet, or the file in a zip archive.")] = None,
    skip_bad_lines: Annotated[
        bool, typer.Option("--skip-bad-lines", help="Leave out lines with the wrong number of fields.")
    ] = False,
) -> None:
    """Predict for a table's rows with a run's final model."""
    hpsearch.predict(
        run,
        table,
        output=output,
        trial=trial,
        keep=keep or (),
        exact=exact,
        header=header,
        separator=separator,
        decimal=decimal,
        date_order=date_order,
        encoding=encoding,
        sheet=sheet,
        skip_bad_lines=skip_bad_lines,
    )


def export(run: RunArgument = None, output: OutputOption = None, trial: ModelTrialOption = None) -> None:
    """Write the best model as ONNX."""
    print(hpsearch.export(run, output=output, trial=trial))


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    print(json.dumps(hpsearch.schema(), indent=1))
