"""The functions that use a run's final model: `load_model`, `predict` and `export`."""

import logging
import shlex
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

from hpsearch.api.outputs import validate_output_path
from hpsearch.core.errors import UserError, format_list
from hpsearch.core.files import StrPath, open_atomic_writer, write_file_atomically
from hpsearch.storage.file_names import CONFIG_FILE
from hpsearch.storage.final_model import find_final_model
from hpsearch.storage.run import Run
from hpsearch.storage.run_directory import find_run_directory
from hpsearch.tabular.io.table import TableReadOptions
from hpsearch.tabular.model import Model
from hpsearch.tabular.model_file import read_model_file

logger = logging.getLogger("hpsearch")


def load_model(source: StrPath | None = None, *, trial: int | None = None) -> Model:
    """Load a model that the built-in trainer saved in `source`.

    Args:
        source: A model file, a run's directory or name, or a `Result`. The default is the latest run.
        trial: The number of a trial whose model is kept, such as one on the Pareto front. By default the run's final
            model is loaded.

    Returns:
        The `Model`.

    Raises:
        UserError: If `source` has no such model, or if the model file is damaged.
    """
    return read_model_file(_find_model_path(source, trial))


def predict(
    run: StrPath,
    table: Any,
    *,
    output: StrPath | None = None,
    trial: int | None = None,
    keep: str | Sequence[str] = (),
    exact: bool = False,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    skip_bad_lines: bool = False,
) -> int:
    """Write the predictions of the model of `run` for `table` to `output` as CSV.

    Args:
        run: A model file, a run's directory or name, or a `Result`.
        table: The rows to predict for, as a path or a frame.
        output: The file to write. The default is standard output.
        trial: The number of the trial whose model is used. By default the run's final model is used.
        keep: Columns of `table` to copy to the output, such as an ID.
        exact: Whether to write cells that a spreadsheet would evaluate as formulas without a leading apostrophe.
        header: Whether the first row names the columns.
        separator: The field separator: one character, "tab" or "space".
        decimal: The decimal mark, "." or ",".
        date_order: "day_first" or "month_first".
        encoding: The file's text encoding.
        sheet: The sheet of a workbook, or the file in a zip archive.
        skip_bad_lines: Whether to skip lines that have the wrong number of fields.

    Returns:
        The number of rows written.

    Raises:
        UserError: If there is no such model, if `table` does not match it, or if `output` would overwrite an input.
    """
    from hpsearch.tabular.predictions import PredictionWriter

    model_path = _find_model_path(run, trial)
    model = read_model_file(model_path)
    kept_names = list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    input_paths = [model_path, table] if isinstance(table, str | PathLike) else [model_path]
    output_path = validate_output_path(output, _find_source_directory(run), *input_paths) if output else None
    read_options = TableReadOptions(header, separator, decimal, date_order, encoding, sheet, skip_bad_lines)
    with open_atomic_writer(output_path, follow_links=True) if output_path else nullcontext() as stream:
        writer = PredictionWriter(model, kept_names, stream.write if stream else _write_to_stdout, exact)
        for predictions, kept_columns in model.stream_predictions(table, read_options, kept_names):
            writer.write_predictions(predictions, kept_columns)
        writer.flush_header()
    if cell := writer.first_escaped_cell:
        logger.warning(f"{cell[:40]!r} got an apostrophe, so that no spreadsheet runs it. --exact writes it as it is.")
    return writer.row_count


def export(run: StrPath | None = None, *, output: StrPath | None = None, trial: int | None = None) -> Path:
    """Write the model of `run` to `output` in the ONNX format.

    Args:
        run: A model file, a run's directory or name, or a `Result`. The default is the latest run.
        output: The file to write. The default is model.onnx, or trial-N.onnx, in the run's directory.
        trial: The number of the trial whose model is exported. By default the run's final model is exported.

    Returns:
        The path of the ONNX file.

    Raises:
        UserError: If there is no such model, or if `output` would overwrite an input or a run's record.
    """
    from hpsearch.tabular.onnx_export import to_onnx

    model_path = _find_model_path(run, trial)
    model, directory = read_model_file(model_path), _find_source_directory(run)
    default_name = "model.onnx" if trial is None else f"trial-{trial}.onnx"
    output_path = validate_output_path(output or directory / default_name, directory, model_path)
    write_file_atomically(output_path, to_onnx(model), follow_links=True)
    return output_path


def _write_to_stdout(data: Any) -> int:
    return sys.stdout.write(bytes(data).decode())


def _find_source_directory(source: StrPath | None) -> Path:
    return Path(source).parent if source and Path(source).is_file() else find_run_directory(source)


def _find_model_path(source: StrPath | None, trial_number: int | None) -> Path:
    if source and Path(source).is_file():
        if trial_number is not None:
            raise UserError(f"trial={trial_number} requires a run, but {source} is a model file. Pass its run instead.")
        return Path(source)
    run = Run(find_run_directory(source))
    if not run.manifest.data:
        raise UserError(
            f"{run.directory} tuned your own code, so hpsearch holds no model. Its best.yaml has the best parameters."
        )
    if trial_number is not None:
        return _find_trial_model(run, trial_number)
    return _find_current_model(run) or _find_best_trial_model(run)


def _find_current_model(run: Run) -> Path | None:
    """Return the path of the final model of `run`, or None. Log a warning if a later command has not finished."""
    final_model, state = find_final_model(run), run.get_state()
    if not final_model or (state == "finished" and not run.history.get_best_trial()):
        return None
    if state != "finished" or final_model.evaluation_event is not run.history.get_evaluation_event():
        logger.warning(
            f"Note: the last command in {run.directory} has not finished. This is the last finished model, "
            "which does not include the trials since then."
        )
    return final_model.path


def _find_best_trial_model(run: Run) -> Path:
    """Return the path of the best trial's model in `run`, as a fallback for a missing final model.

    UserError is raised if there is no best trial, if its model file is missing, or if the final model was an ensemble.
    """
    history = run.history
    if not (best_trial := history.get_best_trial()):
        if history.has_scored_trial:
            constraints = format_list(history.ranking.metric_constraints)
            raise UserError(f"{run.directory} has no model: no trial meets {constraints}.")
        raise UserError(f"{run.directory} has no model yet: no trial has succeeded.")
    had_ensemble = any(evaluation.ensemble for evaluation in history.evaluations)
    if had_ensemble or not run.get_model_path(best_trial).exists():
        missing_model = "its ensemble" if had_ensemble else f"the model of its best trial, trial {best_trial.number}"
        command = f"hpsearch run {shlex.quote(str(run.directory / CONFIG_FILE))}"
        raise UserError(f"{run.directory} lacks {missing_model}. To rebuild it: {command}")
    if not history.get_evaluation_event():
        logger.warning(
            f"Note: the search in {run.directory} has not finished, so this is "
            f"the untested model of its best trial so far, trial {best_trial.number}."
        )
    return run.get_model_path(best_trial)


def _find_trial_model(run: Run, number: int) -> Path:
    paths = {trial.number: path for trial in run.history.rank_trials() if (path := run.get_model_path(trial)).exists()}
    if number not in paths:
        raise UserError(
            f"{run.directory} keeps no model of trial {number}. It has those of: {format_list(paths) or 'none'}."
        )
    return paths[number]
