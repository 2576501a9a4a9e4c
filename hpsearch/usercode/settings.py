"""Declare the config keys of a function objective and of a command objective."""

import os
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, WithJsonSchema

from hpsearch.config.settings import NormalizeKeyword, Settings, StringListSetting, StringSetting
from hpsearch.config.yaml_document import ConfigDocument
from hpsearch.core.files import NUMBER_LITERAL_PATTERN
from hpsearch.core.secrets import find_secrets_in_argv, find_secrets_in_text, find_secrets_in_variables, is_secret_name
from hpsearch.usercode.arguments import PLACEHOLDER, VARIABLE
from hpsearch.usercode.wandb.sweep_config import convert_sweep, is_sweep

# This pattern matches a numeric key or account number, but not a multiple of 1000 such as a step count.
LONG_DIGIT_STRING = re.compile(r"\d{8,}(?<!000)")


def _normalize_command(value: Any) -> Any:
    return [str(argument) for argument in value] if isinstance(value, list) else str(value)


def _expand_variables(text: str) -> str:
    return VARIABLE.sub(lambda match: os.environ.get(match[1], ""), text)


class CodeSettings(Settings):
    workdir: Annotated[Literal["config", "trial"], NormalizeKeyword] = "config"
    """Selects the working directory of your code: the config's directory or the trial's."""
    resumable: bool = False
    """Your code saves a checkpoint in {directory} at each epoch, and resumes from it at {first_epoch}."""
    watch: StringListSetting = []
    """Files that match these patterns, such as conf/*.txt, are also tracked as your code."""
    unwatched: StringListSetting = []
    """Files that match these patterns are not tracked as your code."""

    def resolve_defaults(self, document: ConfigDocument) -> Self:
        self.check_direction_and_space(document)
        return self


class FunctionSettings(CodeSettings):
    OBJECTIVE_KEY = "function"
    PREPARE_FUNCTION = "hpsearch.usercode.prepare_function:prepare_function"
    ACCEPTS_OBJECTS = True

    function: Annotated[Any, WithJsonSchema({"type": "string"})] = None
    """Tune a Python function: train.py:train or package.module:name."""

    @property
    def default_name(self) -> str:
        if not callable(self.function):
            return super().default_name
        return str(getattr(self.function, "__name__", type(self.function).__name__)).strip("<>")

    def to_dict(self) -> dict[str, Any]:
        function = f"<callable {self.default_name}>" if callable(self.function) else self.function
        return self.model_dump(exclude_defaults=True, exclude={"function"}) | {"function": function}


class CommandSettings(CodeSettings):
    OBJECTIVE_KEY = "command"
    PREPARE_FUNCTION = "hpsearch.usercode.prepare_command:prepare_command"
    SUPPORTS_CHECKPOINTS = False

    command: Annotated[str | list[str], BeforeValidator(_normalize_command)] | None = None
    """Tune a program: python train.py {args}."""
    flags: Annotated[
        Literal["equals", "space", "dashes", "hydra", "hydra_add", "hydra_force", "env"], NormalizeKeyword
    ] = "equals"
    """Selects the format of {args}: --a_b=1, --a_b 1, --a-b 1, a_b=1, +a_b=1, ++a_b=1, or A_B=1 in the environment."""
    switches: StringListSetting = []
    """These parameters are passed as a flag without a value when true, and omitted when false."""
    env: dict[str, StringSetting] = {}
    """Sets environment variables for the command. Values may contain placeholders, and ${NAME} for a secret."""
    pattern: StringSetting | None = None
    """The first group of this regular expression is the metric's value."""
    line: StringSetting | None = None
    """Read the metric only from lines that contain this text."""
    metrics_from: StringSetting | None = None
    """Read the metric from this JSON, JSON Lines or CSV file, or TensorBoard directory. It may contain {directory}."""
    wandb: bool = False
    """Pass the parameters to the script as wandb.config, and read the metric from its wandb.log calls."""

    @classmethod
    def convert_document(cls, document: ConfigDocument) -> list[str]:
        """Convert `document` in place if it is a W&B sweep file, and return the conversion notes."""
        return convert_sweep(document) if is_sweep(document.data) else []

    @property
    def last_epoch(self) -> int | None:
        return self.stop_after  # an epoch may have several reports

    @property
    def may_hold_secrets(self) -> bool:
        return any(VARIABLE.sub("", PLACEHOLDER.sub("", value)) for value in self.env.values())

    def find_secrets(self) -> set[str]:
        """Return the secret values in `command` and `env`, with ${NAME} references expanded."""
        argv = self.command if isinstance(self.command, list) else re.findall(r"""[^\s"']+""", self.command or "")
        texts = [" ".join(argv) if isinstance(self.command, list) else self.command or ""]
        expanded_argv = [_expand_variables(argument) for argument in argv]
        variables = {name: _expand_variables(value) for name, value in self.env.items()}
        secrets = find_secrets_in_argv(expanded_argv) | find_secrets_in_variables(variables)
        # In `API_KEY: "Bearer ${X}"`, X is a secret because the name API_KEY is secret-like.
        secret_texts = [value for name, value in self.env.items() if is_secret_name(name)]
        secrets |= {os.environ.get(name, "") for text in secret_texts for name in VARIABLE.findall(text)}
        secrets = secrets.union(super().find_secrets(), *map(find_secrets_in_text, texts))
        return {secret for secret in secrets if not PLACEHOLDER.fullmatch(secret)}

    def find_private_values(self) -> set[str]:
        """Return the literal `env` values, except paths and short numbers, which must remain readable in logs."""
        return {
            value
            for value in self.env.values()
            if LONG_DIGIT_STRING.fullmatch(value)
            or not (NUMBER_LITERAL_PATTERN.fullmatch(value) or value.startswith(("/", "./", "../", "~/")))
        }

    @property
    def default_score_aggregation(self) -> Literal["best", "last"]:
        return "best" if self.epochs else "last"

    def resolve_defaults(self, document: ConfigDocument) -> Self:
        super().resolve_defaults(document)
        if not (self.metric or self.pattern):
            document.raise_error(
                ("command",), "add 'metric:', with the name that the command prints, such as val_loss."
            )
        return self
