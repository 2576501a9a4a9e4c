"""The `babysit` function, which takes parameter changes from arguments, `--auto` or an interactive prompt."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from rich.console import Console

from hpsearch.api.configs import ConfigSource, resolve_config
from hpsearch.api.options import ColumnNames
from hpsearch.api.results import Result
from hpsearch.api.run_context import open_run_for_config
from hpsearch.config.loader import Config
from hpsearch.config.yaml_document import parse_assignment
from hpsearch.core.errors import UserError, format_list
from hpsearch.core.files import StrPath
from hpsearch.core.trial import Params
from hpsearch.engine.babysit.auto import BUDGET_IN_TRIALS, AutoBabysitter
from hpsearch.engine.babysit.diagnosis import diagnose_training
from hpsearch.engine.babysit.stages import Babysitter
from hpsearch.reporting.progress import ProgressTarget
from hpsearch.reporting.summary import build_ranking_summary
from hpsearch.reporting.terminal import print_paragraph, print_schedule
from hpsearch.reporting.text import format_assignments
from hpsearch.tabular.settings import TabularSettings

BABYSIT_IDENTITY = {"mode": "babysit", "method": "", "early_stopping": False, "window": 1}
QUIT_COMMANDS = ("q", "quit", "stop", "exit")
PROMPT_HELP = (
    "Enter: one more stage.  NUMBER: so many stages.  NAME=VALUE: change a setting.  "
    "back STAGE: return to it.  y: do as suggested.  q: stop."
)


def babysit(
    config: ConfigSource,
    *,
    target: str | None = None,
    task: str | None = None,
    ignore: ColumnNames | None = None,
    group: str | None = None,
    order_by: str | None = None,
    metric: str | None = None,
    out: StrPath | None = None,
    auto: bool = False,
    stages: int | None = None,
    stage_epochs: int | None = None,
    set: Mapping[str, Any] | None = None,
    back: int | None = None,
    replay: bool = False,
    ask: Callable[[], str | None] | None = None,
    accept_changes: bool = False,
    quiet: bool = False,
) -> Result:
    """Train one model for `config` in stages, and change its hyperparameters between stages.

    Args:
        config: A config as a path or a dict, or a table as a path or a frame.
        target: The table's column to predict.
        task: "classification" or "regression". By default it is inferred from the target.
        ignore: The column or columns of the table that are not features.
        group: The column whose equal values keep rows on one side of the split.
        order_by: The column by which the latest rows are held out.
        metric: The metric to optimize. For a table, the prefix "val_" is optional.
        out: The run's directory. The default is runs/NAME-babysit.
        auto: Whether the parameter changes are selected automatically.
        stages: The number of stages to train. The default is 1, or 0 if only `back` is passed.
        stage_epochs: The number of epochs in a stage. The default is a tenth of `epochs`.
        set: Parameter values to change before training, by name. For a table, also `trainer.` keys of the config.
        back: The stage to roll back to before applying `set`.
        replay: Whether to retrain the current branch and check that its scores are bit-identical.
        ask: Returns the next prompt command, or None to stop. It is used only if `auto`, `stages`, `set`, `back` and
            `replay` are all absent.
        accept_changes: Whether to continue in the same run although the objective's code was edited.
        quiet: Whether to suppress the progress display.

    Returns:
        The run's `Result`.

    Raises:
        UserError: If the config or the arguments are invalid, or if the objective cannot save checkpoints.
        NoTrialSucceeded: If a stage fails, or if the replay gives different scores.
    """
    options: dict[str, Any] = {"target": target, "task": task, "group": group, "order_by": order_by}
    options |= {"ignore": ignore, "metric": metric, "workers": 1}
    run_config, parameter_changes = _resolve_config_and_changes(config, set or {}, options)
    run_config = _create_babysit_config(run_config, out)
    has_manual_changes = stages is not None or bool(parameter_changes) or back is not None
    if auto and has_manual_changes:
        raise UserError("--auto cannot be combined with --stages, --set or --back. Pass them in a separate command.")
    with open_run_for_config(run_config, out, quiet, BABYSIT_IDENTITY, accept_changes) as context:

        @contextmanager
        def open_babysitter() -> Iterator[Babysitter]:
            with context.open_session(ProgressTarget("babysit", total_count=stages)) as session:
                yield Babysitter(session, stage_epochs)

        if replay:
            with open_babysitter() as babysitter:
                babysitter.session.run_generator(babysitter.replay_stages())
            context.log_info("The schedule replayed to the same bits.")
        elif auto:
            context.log_info(
                f"Babysitting in {context.run.directory}, for the epochs of at most {BUDGET_IN_TRIALS} full trials."
            )
            with open_babysitter() as babysitter:
                babysitter.session.run_generator(AutoBabysitter(babysitter).generate_jobs())
        elif ask and not has_manual_changes:
            _run_prompt_loop(context.console, open_babysitter, ask)
        else:
            with open_babysitter() as babysitter:
                babysitter.session.run_generator(babysitter.execute_request(back, parameter_changes, stages))
            _print_diagnosis(context.console, babysitter)
        with open_babysitter() as babysitter:
            babysitter.finalize_run()
        context.save_ranking()
        return context.create_result()


def _resolve_config_and_changes(
    source: ConfigSource, assignments: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[Config, Params]:
    """Return the config of `source` with `options`, and the parameter changes among `assignments`.

    The other assignments override the config: `goal` beside the option `metric`, and the `trainer.` keys of a table.
    """
    overrides = {key: value for key, value in assignments.items() if key == "goal" and options["metric"]}
    config = resolve_config(source, overrides, **options)
    trainer_overrides = {key: value for key, value in assignments.items() if key.startswith("trainer.")}
    if trainer_overrides and isinstance(config.settings, TabularSettings):
        overrides |= trainer_overrides
        config = resolve_config(source, overrides, **options)
    return config, {name: value for name, value in assignments.items() if name not in overrides}


def _create_babysit_config(config: Config, out: StrPath | None) -> Config:
    """Return `config` with babysit's settings and run name, or raise UserError if babysit does not support it."""
    config = replace(config, settings=config.settings.to_babysit_settings())
    settings = config.settings
    if settings.repeats > 1:
        raise UserError(
            f"babysit trains one model on one seed, so repeats must be 1, got {settings.repeats}. "
            "Remove 'repeats' from the config."
        )
    if metric_names := config.ranking.required_metrics:
        raise UserError(
            f"babysit supports one metric and no 'require', but the config uses {format_list(metric_names)}. "
            "Remove 'require' and all metrics but one."
        )
    if not settings.SUPPORTS_CHECKPOINTS:
        config.document.raise_error(
            (settings.OBJECTIVE_KEY,), "babysit needs the trainer, or a function that saves its state."
        )
    if out or str(settings.name).endswith("-babysit"):
        return config
    return config.replace_settings(name=f"{settings.name}-babysit")


def _run_prompt_loop(
    console: Console,
    open_babysitter: Callable[[], AbstractContextManager[Babysitter]],
    read_command: Callable[[], str | None],
) -> None:
    """Execute prompt commands until `read_command` returns None or one of `QUIT_COMMANDS`.

    Progress is displayed only inside the `open_babysitter` context, so that the display never overwrites the prompt.
    """
    with open_babysitter() as babysitter:
        if not babysitter.stages:
            babysitter.session.run_generator(babysitter.execute_request(None, {}, 1))
    _print_status(console, babysitter)
    while (command := read_command()) is not None and command.strip().lower() not in QUIT_COMMANDS:
        try:
            with open_babysitter() as babysitter:
                _execute_command(babysitter, command)
        except UserError as error:
            print_paragraph(console, str(error), style="red")
        else:
            _print_status(console, babysitter)


def _execute_command(babysitter: Babysitter, command: str) -> None:
    if command.strip().lower() in ("y", "yes"):
        command = diagnose_training(babysitter).command
    rollback_stage, changes, stage_count = _parse_command(command)
    babysitter.end_request()  # a repeated command is a new request, not the resumption of an interrupted one
    babysitter.session.run_generator(babysitter.execute_request(rollback_stage, changes, stage_count))


def _parse_command(command: str) -> tuple[int | None, Params, int | None]:
    """Return the rollback stage, the parameter changes and the stage count that `command` specifies."""
    tokens = re.sub(r"\s*=\s*", "=", command).split()
    rollback_stage, stage_count = None, None
    changes: Params = {}
    while tokens:
        token = tokens.pop(0)
        if token.lower() == "back" and tokens and tokens[0].isdecimal():
            rollback_stage = int(tokens.pop(0))
        elif token.isdecimal():
            stage_count = int(token)
        elif "=" in token:
            changes.update([parse_assignment(token)])
        elif token.lower() not in ("go", "set"):
            raise UserError(f"'{token}' is not a command. {PROMPT_HELP}")
    return rollback_stage, changes, stage_count


def _print_status(console: Console, babysitter: Babysitter) -> None:
    print_schedule(console, build_ranking_summary(babysitter.run))
    _print_diagnosis(console, babysitter)
    print_paragraph(console, PROMPT_HELP, style="dim")


def _print_diagnosis(console: Console, babysitter: Babysitter) -> None:
    if not babysitter.stages:
        return
    head, diagnosis = babysitter.stages.head, diagnose_training(babysitter)
    label = f"Stage {head}, epoch {babysitter.count_trained_epochs(head)}: "
    print_paragraph(console, format_assignments(babysitter.get_stage_params(head)), label)
    advice = f"{diagnosis.advice} Suggested: {diagnosis.command}" if diagnosis.command else diagnosis.advice
    print_paragraph(console, advice, f"{diagnosis.state.title()}. ")
