"""The commands that create or extend a run. Each function's name and docstring are its command's name and help."""

import json
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import hpsearch
from hpsearch import tabular
from hpsearch.cli.common import (
    AcceptChangesOption,
    ClusterOption,
    ConfigArgument,
    DryRunOption,
    GroupOption,
    IgnoreOption,
    MetricOption,
    OrderByOption,
    OutputOption,
    QuietOption,
    RequiredRunArgument,
    RunArgument,
    RunDirectoryOption,
    SetOption,
    TargetOption,
    TaskOption,
    TimeOption,
    TrialsOption,
    WorkersOption,
    create_stdout_console,
    parse_assignments,
    print_ranking_on_interrupt,
    print_result,
)

if TYPE_CHECKING:
    from hpsearch.api.search import SearchPlan


def _preload_trainer(config: str) -> None:
    """Start loading the trainer in the fork server if `config` appears to describe a search on a table.

    The check is a regular expression match, because parsing the config takes half as long as loading the trainer.
    """
    from hpsearch.executors.fork_client import prestart_fork_server

    path = Path(config)
    if path.suffix.lower() in (".yaml", ".yml", ".json") and path.is_file():
        with path.open("rb") as file:
            if not re.search(rb'(?m)^trainer:|"trainer":', file.read(4096)):
                return
    prestart_fork_server(tabular.PRELOAD_FUNCTION)


def init(
    source: Annotated[
        Path | None, typer.Argument(metavar="[SOURCE]", help="A table, Python script or W&B sweep. Default: digits.")
    ] = None,
    target: TargetOption = None,
    task: TaskOption = None,
    ignore: IgnoreOption = None,
    group: GroupOption = None,
    order_by: OrderByOption = None,
    metric: MetricOption = None,
    output: OutputOption = None,
) -> None:
    """Write a commented config for a table, a script or a W&B sweep."""
    path = hpsearch.init(
        source, target=target, task=task, ignore=ignore, group=group, order_by=order_by, metric=metric, output=output
    )
    print(f"Wrote {path}. Edit it as you like, then: hpsearch run {shlex.quote(str(path))}")


@print_ranking_on_interrupt()
def run(
    config: ConfigArgument,
    target: TargetOption = None,
    task: TaskOption = None,
    ignore: IgnoreOption = None,
    group: GroupOption = None,
    order_by: OrderByOption = None,
    metric: MetricOption = None,
    out: RunDirectoryOption = None,
    trials: TrialsOption = None,
    time: TimeOption = None,
    workers: WorkersOption = None,
    strategy: Annotated[str | None, typer.Option(metavar="panda|caviar", help="One trial at a time, or many.")] = None,
    seed: Annotated[int | None, typer.Option(help="The run's seed.")] = None,
    cluster: ClusterOption = None,
    set_: SetOption = None,
    from_: Annotated[
        str | None, typer.Option("--from", metavar="RUN", help="Reuse that run's trials that fit.")
    ] = None,
    dry_run: DryRunOption = False,
    format: Annotated[Literal["table", "json"], typer.Option(help="How to print the result.")] = "table",
    accept_changes: AcceptChangesOption = False,
    quiet: QuietOption = False,
) -> None:
    """Search. The same command again resumes."""
    if not (dry_run or cluster):
        _preload_trainer(config)
    options: dict[str, Any] = {"target": target, "task": task, "trials": trials, "time": time}
    options |= {"ignore": ignore, "group": group, "order_by": order_by, "metric": metric}
    options |= {"workers": workers, "strategy": strategy, "seed": seed, "cluster": cluster}
    options |= {"set": parse_assignments(set_), "out": out, "reuse": from_, "accept_changes": accept_changes}
    if dry_run:
        _print_dry_run(hpsearch.plan(config, **options), format)
    else:
        print_result(hpsearch.run(config, quiet=quiet, **options), format)


def _print_dry_run(plan: SearchPlan, output_format: str) -> None:
    from hpsearch.reporting.formats import format_json
    from hpsearch.reporting.views import print_plan, print_run_location

    if output_format == "json":
        location = plan.place._asdict() | {"folder": str(plan.place.folder)}
        trials = [{"params": params} for params in plan.points]
        sys.stdout.write(format_json(location | {"data": plan.data, "trials": trials}))
    else:
        print_plan(create_stdout_console(), plan.config, plan.data, plan.points)
        print_run_location(create_stdout_console(), *plan.place)


@print_ranking_on_interrupt()
def refine(
    run: RunArgument = None,
    top: Annotated[int | None, typer.Option(min=1, help="How many of the best trials to draw ranges around.")] = None,
    trials: TrialsOption = None,
    time: TimeOption = None,
    widen: Annotated[bool, typer.Option("--widen", help="Go past a bound that the best trials crowd.")] = False,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    dry_run: DryRunOption = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Only save the new ranges as a config.")
    ] = None,
    accept_changes: AcceptChangesOption = False,
    quiet: QuietOption = False,
) -> None:
    """Search one more round, around the best trials."""
    if dry_run or output:
        from hpsearch.api.refine import find_refine_error
        from hpsearch.reporting.terminal import print_paragraph
        from hpsearch.reporting.views import print_spaces

        last_space, next_space = hpsearch.next_ranges(run, top=top, widen=widen, output=output)
        print_spaces(create_stdout_console(), {"last round": last_space, "next round": next_space})
        if dry_run and (error_message := find_refine_error(run, accept_changes)):
            print_paragraph(create_stdout_console(), error_message, style="yellow")
    else:
        result = hpsearch.refine(
            run,
            top=top,
            trials=trials,
            time=time,
            widen=widen,
            workers=workers,
            cluster=cluster,
            accept_changes=accept_changes,
            quiet=quiet,
        )
        print_result(result)


@print_ranking_on_interrupt()
def confirm(
    run: RunArgument = None,
    top: Annotated[
        int | None, typer.Option(min=2, help="How many finalists. Default: 3, or up to 8 on a front.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=2, max=10_000, help="How many fresh seeds.")] = 5,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    accept_changes: AcceptChangesOption = False,
    quiet: QuietOption = False,
) -> None:
    """Train the finalists again, on fresh seeds."""
    print_result(
        hpsearch.confirm(
            run, top=top, seeds=seeds, workers=workers, cluster=cluster, accept_changes=accept_changes, quiet=quiet
        )
    )


@print_ranking_on_interrupt()
def add(
    run: RequiredRunArgument,
    values: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help="The winner gives the other values.")],
    cluster: ClusterOption = None,
    accept_changes: AcceptChangesOption = False,
    quiet: QuietOption = False,
) -> None:
    """Train one point of your choosing within a run."""
    result = hpsearch.add(run, parse_assignments(values), cluster=cluster, accept_changes=accept_changes, quiet=quiet)
    if isinstance(result, dict):
        print(json.dumps(result))
    else:
        print_result(result)


@print_ranking_on_interrupt()
def babysit(
    config: ConfigArgument,
    target: TargetOption = None,
    task: TaskOption = None,
    ignore: IgnoreOption = None,
    group: GroupOption = None,
    order_by: OrderByOption = None,
    metric: MetricOption = None,
    out: RunDirectoryOption = None,
    auto: Annotated[bool, typer.Option("--auto", help="Let hpsearch choose the changes.")] = False,
    stages: Annotated[int | None, typer.Option(min=0, help="Train this many more stages.")] = None,
    stage_epochs: Annotated[
        int | None, typer.Option(min=1, help="Epochs in a stage. Default: a tenth of `epochs`.")
    ] = None,
    set_: SetOption = None,
    back: Annotated[int | None, typer.Option(min=0, metavar="STAGE", help="First go back to this stage.")] = None,
    replay: Annotated[bool, typer.Option("--replay", help="Train the schedule again and check the bits.")] = False,
    accept_changes: AcceptChangesOption = False,
    quiet: QuietOption = False,
) -> None:
    """Train one model in stages, changing its settings as it goes."""

    def read_command() -> str | None:
        print("> ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline() or None

    is_interactive = sys.stdin is not None and sys.stdin.isatty()
    result = hpsearch.babysit(
        config,
        target=target,
        task=task,
        ignore=ignore,
        group=group,
        order_by=order_by,
        metric=metric,
        out=out,
        auto=auto,
        stages=stages,
        stage_epochs=stage_epochs,
        set=parse_assignments(set_),
        back=back,
        replay=replay,
        ask=read_command if is_interactive else None,
        accept_changes=accept_changes,
        quiet=quiet,
    )
    print_result(result)


def ask(
    config: Annotated[
        str, typer.Argument(metavar="CONFIG", help="A config with no objective, or the run that it began.")
    ],
    out: RunDirectoryOption = None,
) -> None:
    """Print the next trial as JSON, to train it elsewhere."""
    print(json.dumps(hpsearch.Study(config, out=out).ask()))


def tell(
    run: RequiredRunArgument,
    trial: Annotated[int, typer.Argument(metavar="TRIAL", help="The number that ask gave.")],
    scores: Annotated[list[str] | None, typer.Argument(metavar="SCORE | NAME=VALUE...", show_default=False)] = None,
    failed: Annotated[bool, typer.Option("--failed", help="It gave no score. Any further words say why.")] = False,
) -> None:
    """Record the result of a trial that ask gave."""
    if failed:
        hpsearch.tell(run, trial, failed=" ".join(scores or ()) or True)
    else:
        hpsearch.tell(run, trial, scores or None)
