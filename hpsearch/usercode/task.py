"""Define the tasks that describe the user's function or command to a worker."""

from dataclasses import dataclass

from hpsearch.core.task import Task
from hpsearch.usercode.argument_formatter import ArgumentFormatter

SEED_FUNCTIONS_BY_MODULE = {"numpy.random": "seed", "torch": "manual_seed", "tensorflow": "random.set_seed"}


@dataclass(frozen=True, kw_only=True)
class FunctionTask(Task):
    """The task of calling a Python function.

    Attributes:
        runs_in_trial_directory: Whether the working directory is the trial's directory instead of the project's.
        target: "FILE:NAME", "MODULE:NAME", or a callable serialized by cloudpickle.
        pickled_objects: The Python objects among the categorical values, by label, serialized by cloudpickle.
        module_search_path: The entries to add to `sys.path`.
        seeded_modules: The modules to import before the first trial, so that their RNGs can be seeded.
    """

    RUNNER_CLASS = "hpsearch.usercode.function:FunctionRunner"

    runs_in_trial_directory: bool
    target: str | bytes
    pickled_objects: bytes | None
    module_search_path: list[str]
    seeded_modules: list[str]


@dataclass(frozen=True, kw_only=True)
class CommandTask(Task):
    """The task of running a command.

    Attributes:
        runs_in_trial_directory: Whether the working directory is the trial's directory instead of the project's.
        argv: The command, with its placeholders.
        parameter_names: The names of all parameters, including conditional and derived ones.
        formatter: Converts parameter values to arguments.
        env: The setting `env`, with its placeholders.
        variables: The values of the ${NAME} references. They are sent to workers and never stored.
        pattern: The setting `pattern`.
        line_filter: The setting `line`.
        metrics_from: The setting `metrics_from`, with its placeholders.
        wandb: The setting `wandb`.
        logs_to_wandb: Whether the sources may use wandb. If so, the output is parsed only if wandb gets no metric.
        wandb_only_parameters: The tunable parameters that the command receives only through `wandb.config`.
        uses_wandb_summary: Whether `define_metric` selects the score among the logged values.
    """

    RUNNER_CLASS = "hpsearch.usercode.command:CommandRunner"

    runs_in_trial_directory: bool
    argv: list[str]
    parameter_names: list[str]
    formatter: ArgumentFormatter
    env: dict[str, str]
    variables: dict[str, str]
    pattern: str | None
    line_filter: str | None
    metrics_from: str | None
    wandb: bool
    logs_to_wandb: bool
    wandb_only_parameters: list[str]
    uses_wandb_summary: bool
