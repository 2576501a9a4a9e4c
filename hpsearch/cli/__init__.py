"""The command-line interface, which calls the public API and converts exceptions to messages and exit codes."""

import errno
import gc
import re
import signal
import sys
from typing import Annotated, Any

import typer

from hpsearch.cli import results, training
from hpsearch.core.errors import UserError

# After one of these errors, the same command resumes the run.
RESUMABLE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EFBIG)

# The help is plain text, because rich's formatter takes longer to import than the rest of this package.
app = typer.Typer(
    help="Hyperparameter search, for a table or for your own training code.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    training.init,
    training.run,
    training.refine,
    training.confirm,
    training.add,
    training.babysit,
    training.ask,
):
    app.command()(command)
app.command(context_settings={"ignore_unknown_options": True})(training.tell)  # a score may be negative
app.command(name="list")(results.list_runs)
for read_command in (results.report, results.show, results.compare, results.predict, results.export, results.schema):
    app.command()(read_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"hpsearch {version('hpsearch')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


class _PandasImportBlocker:
    """An import hook that prevents pyarrow from importing pandas, which is slow to import and no command uses."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name == "pandas" and "pyarrow" in sys.modules:
            raise ModuleNotFoundError(name, name=name)


def _raise_keyboard_interrupt(signal_number: int, frame: object) -> None:
    for ignored_signal in (signal.SIGINT, signal.SIGTERM):  # a second signal must not interrupt the cleanup
        signal.signal(ignored_signal, signal.SIG_IGN)
    raise KeyboardInterrupt


def _exit_with_error(message: str, exit_code: int) -> None:
    from hpsearch.core.files import escape_control_characters

    print(escape_control_characters(message), file=sys.stderr)
    sys.exit(exit_code)


def _describe_os_error(error: OSError) -> str:
    file_name = f": {error.filename}" if error.filename else ""
    message = f"Error: {error.strerror or error}{file_name}."
    if error.errno in RESUMABLE_ERRNOS:
        message += " All finished trials are saved. Fix the cause and give the same command again."
    return message


def main() -> None:
    gc.set_threshold(100_000)  # imports and journals allocate many objects but few reference cycles
    sys.meta_path.insert(0, _PandasImportBlocker)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _raise_keyboard_interrupt)
    try:
        app()
    except UserError as error:
        _exit_with_error(f"Error: {error}", error.exit_code)
    except OSError as error:
        _exit_with_error(_describe_os_error(error), 2)
    except (MemoryError, RuntimeError, ImportError) as error:
        if not isinstance(error, MemoryError) and not re.search("start new thread|failed to map", str(error)):
            raise
        _exit_with_error(
            f"Error: memory ran out: {str(error) or 'none is left'}. Check ulimit -v, or use fewer workers.", 2
        )
    finally:
        gc.freeze()  # skips the garbage collection at exit
