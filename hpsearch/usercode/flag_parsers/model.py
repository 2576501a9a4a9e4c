"""Represent the flags of a script, and match parameter names to them, including abbreviations and synonyms."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from hpsearch.core.errors import find_closest_match

# These suffixes leave the meaning of a name unchanged: `batch` is `batch_size`, but `lr` is not `lr_decay`.
NEUTRAL_SUFFIX = re.compile(r"s|_(rate|size|dim|units|count|len|length|p|prob|probability|ratio|name|type|fn|coef)s?")
MIN_STEM_LENGTH = 3  # `opt` may abbreviate `optimizer`, but `lr` does not abbreviate `lrf`
SYNONYMS = {"lr": "learning_rate", "wd": "weight_decay", "bs": "batch_size", "n": "num"}
UNKNOWN_VALUE: Any = Ellipsis  # the sentinel for a value that the script computes at run time

# The kind of a flag determines how it receives its value:
#   value     one argument
#   switch    no argument
#   truthy    one argument, which is true unless it is empty
#   sequence  one argument per item
#   append    one occurrence of the option per item
#   count     the number of occurrences of the option
#   literal   one argument, which is a Python literal
type FlagKind = Literal["value", "switch", "truthy", "sequence", "append", "count", "literal"]
type Library = Literal["argparse", "click", "typer", "fire", "dataclass", "hydra", "globals"]


def normalize_name(name: str) -> str:
    return name.replace("-", "_")


def _expand_synonyms(name: str) -> str:
    return "_".join(SYNONYMS.get(part, part) for part in normalize_name(name).lower().split("_"))


def _find_equivalent_name(name: str, flag_names: Collection[str]) -> str | None:
    """Return the element of `flag_names` that is a synonym, an acronym or an expansion of `name`, or None."""

    def get_initials(text: str) -> str:
        return "".join(part[:1] for part in normalize_name(text).split("_"))

    candidates = sorted(flag_names)
    synonyms = [other for other in candidates if _expand_synonyms(other) == _expand_synonyms(name)]
    acronyms = [
        other
        for other in candidates
        if min(len(name), len(other)) > 1 and (get_initials(other) == name or get_initials(name) == other)
    ]
    return next(iter(synonyms + acronyms), None)


def find_abbreviated_name(name: str, flag_names: Collection[str]) -> str | None:
    """Return the only element of `flag_names` that starts with `name`, if both denote one parameter, or else None."""
    matches = [other for other in flag_names if other.startswith(name)]
    if len(matches) != 1 or _find_equivalent_name(name, flag_names):
        return None
    suffix = normalize_name(matches[0].removeprefix(name))
    last_part = normalize_name(name).rpartition("_")[2]
    completes_part = suffix.isalpha() and len(last_part) >= MIN_STEM_LENGTH
    return matches[0] if completes_part or NEUTRAL_SUFFIX.fullmatch(suffix) else None


def find_nearest_name(name: str, flag_names: Collection[str]) -> str | None:
    """Return the element of `flag_names` that is the most likely correction of `name`, or None."""
    by_expansion = {_expand_synonyms(other): other for other in sorted(flag_names)}
    expansion = _expand_synonyms(name)
    containing = [other for other in by_expansion if f"_{expansion}_" in f"_{other}_"]
    closest = (
        find_closest_match(expansion, by_expansion, cutoff=0.85)
        # The last part determines the meaning: `base_lr` is a learning rate, and `lr_decay` is not.
        or min(containing, key=lambda other: (not other.endswith(expansion), len(other)), default=None)
        or find_closest_match(expansion, by_expansion)
    )
    return _find_equivalent_name(name, flag_names) or (by_expansion[closest] if closest else None)


@dataclass(frozen=True)
class Flag:
    """One flag that a script declares.

    Attributes:
        name: The name of the corresponding parameter in a config.
        option: The primary option string, or None for a switch that can only be disabled.
        kind: How the flag receives its value.
        default: The default value, or `UNKNOWN_VALUE`.
        type: The source code of the flag's converter or type annotation.
        negative_option: The option string that disables a switch.
        aliases: Other parameter names that refer to this flag.
        choices: The allowed values, if they are restricted.
        bounds: The minimum and the maximum allowed value. Each may be None.
        required: Whether the flag must be passed.
        option_strings: Other option strings that the parser accepts.
        nargs: The number of arguments, as in argparse.
        extends_default: Whether items are appended to `default` instead of replacing it.
        constants: Pairs of an option string and the value that it stores.
    """

    name: str
    option: str | None
    kind: FlagKind = "value"
    default: Any = None
    type: str = ""
    negative_option: str | None = None
    aliases: tuple[str, ...] = ()
    choices: list[Any] | None = None
    bounds: tuple[Any, Any] = (None, None)
    required: bool = False
    option_strings: tuple[str, ...] = ()
    nargs: int | str | None = None
    extends_default: bool = False
    constants: tuple[tuple[str, Any], ...] = ()

    def get_option_strings(self) -> set[str]:
        options = {self.option, self.negative_option, *self.option_strings, *(option for option, _ in self.constants)}
        return {option for option in options if option}


class UnparsedSource(NamedTuple):
    """A statement or a whole file whose syntax the running interpreter cannot parse."""

    location: str
    text: str


@dataclass
class Script:
    """The command-line interface of a script.

    Attributes:
        flags: The declared flags.
        library: The library that parses the arguments, if it is recognized.
        hydra_config: The directory of the Hydra config, relative to the script's directory, and the config's name.
        presence_flags: One boolean flag per argparse option that stores a constant. True passes that option.
        is_complete: Whether the script accepts only `flags` and `presence_flags`.
        allows_abbreviations: Whether the parser accepts a unique prefix of an option.
        reads_wandb_config: Whether the script may read parameters from `wandb.config`.
        unparsed_sources: The code that could not be parsed.
    """

    flags: list[Flag] = field(default_factory=list)
    library: Library | None = None
    hydra_config: tuple[str, str] | None = None
    presence_flags: list[Flag] = field(default_factory=list)
    is_complete: bool = False
    allows_abbreviations: bool = False
    reads_wandb_config: bool = False
    unparsed_sources: list[UnparsedSource] = field(default_factory=list)

    def find_flag(self, name: str) -> Flag | None:
        """Return the flag that matches the parameter `name` by name, by alias or as an abbreviation, or None."""
        matches = self.find_flags(name)
        if not matches and self.is_complete and self.allows_abbreviations:
            names = [option[2:] for option in self.get_option_strings() if option.startswith("--")]
            matches = self.find_flags(full_name) if (full_name := find_abbreviated_name(name, names)) else []
        return next(iter(matches), None)

    def find_flags(self, name: str) -> list[Flag]:
        """Return the flags whose name is `name` or, if there are none, the flags that have `name` as an alias."""
        key = normalize_name(name)
        groups = (self.flags, self.presence_flags)
        by_name = [[flag for flag in flags if normalize_name(flag.name) == key] for flags in groups]
        by_alias = [[flag for flag in flags if key in map(normalize_name, flag.aliases)] for flags in groups]
        return by_name[0] or by_alias[0] or by_name[1] or by_alias[1]

    def get_option_strings(self) -> set[str]:
        return {option for flag in (*self.flags, *self.presence_flags) for option in flag.get_option_strings()}
