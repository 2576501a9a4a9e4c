"""Define errors that are shown to the user as a message without a traceback, and helpers that format those messages."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class UserError(Exception):
    """The input is invalid. The message states the cause and, if there is one, the remedy."""

    exit_code = 2


class NoTrialSucceeded(UserError):  # noqa: N818 (public name)
    """No trial of the run produced a usable result."""

    exit_code = 1


class SearchStopped(UserError):  # noqa: N818 (public name)
    """An external fault stopped the search. Finished trials are saved, and the same command resumes the run."""

    exit_code = 1


class RunUnavailableError(SearchStopped):
    """The run directory was moved or has a second writer, so this process must stop writing to it."""


class RunInterruptedError(KeyboardInterrupt):
    """The user pressed Ctrl-C after the run in `run_directory` was created, so the run can be resumed."""

    def __init__(self, run_directory: Path) -> None:
        super().__init__(f"Interrupted. The same command resumes {run_directory}.")
        self.run_directory = run_directory


def format_list(items: Iterable[object], max_count: int = 25) -> str:
    """Return the first `max_count` of `items` joined with commas, followed by the count of omitted items."""
    texts = [str(item) for item in items]
    omitted_count = len(texts) - max_count
    return ", ".join(texts[:max_count]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def format_trial_numbers(numbers: Iterable[int]) -> str:
    """Format `numbers` as "trial 3" or "trials 3, 4"."""
    numbers = sorted(numbers)
    return f"trial{'s' if len(numbers) > 1 else ''} {format_list(numbers, 10)}"


def find_closest_match(name: object, valid_names: Iterable[object], cutoff: float = 0.6) -> str | None:
    """Return the element of `valid_names` that is most similar to `name`, ignoring case.

    Return None if no similarity ratio reaches `cutoff`.
    """
    names_by_lower_case = {str(valid_name).lower(): str(valid_name) for valid_name in valid_names}
    matches = difflib.get_close_matches(str(name).lower(), names_by_lower_case, n=1, cutoff=cutoff)
    return names_by_lower_case[matches[0]] if matches else None


def format_suggestion(name: object, valid_names: Iterable[object]) -> str:
    """Return a sentence that suggests the closest match for `name`, or lists `valid_names` if none is similar."""
    valid_names = list(valid_names)
    closest_match = find_closest_match(name, valid_names)
    return f"Did you mean '{closest_match}'?" if closest_match else f"Use one of: {format_list(valid_names)}."
