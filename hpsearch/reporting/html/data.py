"""The data that the scripts of the HTML report render: trials, parameter axes and the model evaluation.

The data is compressed and limited in size. A note in the report lists the data omitted to meet `MAX_PACKED_BYTES`.
"""

import base64
import gzip
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from hpsearch.core.search_space import CategoricalParameter, NumericParameter, Parameter, SearchSpace
from hpsearch.core.secrets import SecretMasker
from hpsearch.core.trial import Params, Trial
from hpsearch.reporting.summary import RunSummary, TrialRow, list_secondary_metrics
from hpsearch.reporting.text import format_value
from hpsearch.reporting.views import read_log_tail
from hpsearch.storage.run import Run


class DetailLevel(NamedTuple):
    """The limits on the curve, log and numeric precision of one trial in the report."""

    max_curve_points: int
    max_log_bytes: int
    significant_digits: int | None  # of parameters and metrics; None leaves parameters unrounded


FULL_DETAIL = DetailLevel(300, 3000, None)
DETAIL_LEVELS = (FULL_DETAIL, DetailLevel(25, 400, None), DetailLevel(8, 0, 6))
FULL_DETAIL_TRIAL_COUNT = 200  # this many top trials, and this many failed trials, always have `FULL_DETAIL`
MAX_PACKED_BYTES = 4_500_000  # limits the file, including Plotly, to less than 10 MB
MAX_TOTAL_CURVE_POINTS = 600_000  # more points would make the page slow to load
MAX_CATEGORY_TICKS = 12


def pack_report_data(run: Run, summary: RunSummary, include_all_logs: bool) -> str:
    """Return the report data of `run` and `summary` as base64-encoded, gzip-compressed JSON.

    To meet `MAX_PACKED_BYTES`, the detail level is lowered first, and then the lowest-ranked trials are omitted. Unless
    `include_all_logs` is true, only the logs of failed trials are included.
    """
    rows, trials = summary["trials"], run.history.trials
    curve_point_count = sum(min(len(trials[row["trial"]].curve), FULL_DETAIL.max_curve_points) for row in rows)
    level_index = 1 if curve_point_count > MAX_TOTAL_CURVE_POINTS else 0
    while True:
        data = _build_report_data(run, summary, rows, DETAIL_LEVELS[level_index], include_all_logs)
        packed_data = base64.b64encode(gzip.compress(msgspec.json.encode(data), 3, mtime=0))
        if len(packed_data) <= MAX_PACKED_BYTES or len(rows) < 2:
            return packed_data.decode()
        if level_index + 1 < len(DETAIL_LEVELS):
            level_index += 1
        else:
            rows = rows[: int(0.9 * len(rows) * MAX_PACKED_BYTES / len(packed_data))]


def _build_report_data(
    run: Run, summary: RunSummary, rows: list[TrialRow], detail_level: DetailLevel, include_all_logs: bool
) -> dict[str, Any]:
    """Return the JavaScript `report` object for the trials in `rows`, limited to `detail_level`.

    Trials and stages include the keys of the JSON report.
    """
    history, space = run.history, run.history.compute_union_space()
    axis_names = list(summary["importance"]) or summary["searched"]
    axis_indexes = [summary["searched"].index(name) for name in axis_names]
    encoded_rows = np.round(space.encode_params([row["params"] for row in rows])[:, axis_indexes], 4).tolist()
    fixed_params = _get_fixed_params(space)
    pareto_numbers = set(summary["pareto"] or ())
    serialized_trials = _serialize_trials(run, rows, fixed_params, detail_level, include_all_logs)
    for trial, encoded_params in zip(serialized_trials, encoded_rows, strict=True):
        trial |= {"encoded_params": encoded_params, "is_pareto_optimal": trial["trial"] in pareto_numbers}
    return {
        "metric": summary["metric"],
        "direction": summary["goal"],
        "objectives": summary["objectives"],
        "secondary_metrics": list_secondary_metrics(summary),
        "metric_constraints": [
            {"metric": metric, "relation": relation, "bound": bound}
            for metric, relation, bound in history.ranking.metric_constraints
        ],
        "searched_parameter_names": summary["searched"],
        "parameters": [_serialize_parameter(space.parameters_by_name[name]) for name in axis_names],
        "fixed_params": fixed_params,
        "importance": summary["importance"],
        "importance_uncertainty": summary["importance_uncertainty"],
        "trials": serialized_trials,
        "best_trial_number": summary["winner"] and summary["winner"]["trial"],
        "current_stages": summary["schedule"],
        "rolled_back_stages": summary["rolled_back"],
        "feature_importances": summary["columns"],
        "feature_importance_metric": summary["columns_by"],
        "confusion_matrix": summary["confusion"],
        "prediction_samples": history.get_model_evaluation().prediction_samples,
        "test_row_count": summary["data"] and summary["data"]["split"]["test"],
        "notes": _list_truncation_notes(len(rows), len(history.trials), detail_level),
    }


def _get_fixed_params(space: SearchSpace) -> Params:
    return {
        parameter.name: parameter.list_values(False)[0]
        for parameter in space.parameters
        if parameter.value_count == 1 and not parameter.conditions
    }


def _serialize_trials(
    run: Run, rows: list[TrialRow], fixed_params: Params, detail_level: DetailLevel, include_all_logs: bool
) -> list[dict[str, Any]]:
    failed_rows = [row for row in rows if row["score"] is None]
    full_detail_numbers = {
        row["trial"] for row in (*rows[:FULL_DETAIL_TRIAL_COUNT], *failed_rows[:FULL_DETAIL_TRIAL_COUNT])
    }
    masker = SecretMasker()  # logs of runs before format 3 were written unmasked
    serialized_trials = []
    for row in rows:
        trial = run.history.trials[row["trial"]]
        trial_level = FULL_DETAIL if row["trial"] in full_detail_numbers else detail_level
        log = None
        if trial_level.max_log_bytes and (include_all_logs or trial.error):
            log = "\n".join(read_log_tail(run, trial, trial_level.max_log_bytes, masker))
        serialized_trials.append(_serialize_trial(trial, row, fixed_params, trial_level) | {"log": log})
    return serialized_trials


def _serialize_trial(trial: Trial, row: TrialRow, fixed_params: Params, detail_level: DetailLevel) -> dict[str, Any]:
    curve, curve_epochs = trial.curve, []
    if len(curve) > detail_level.max_curve_points:
        curve_epochs = np.unique(np.linspace(1, len(curve), detail_level.max_curve_points).round()).astype(int).tolist()
        curve = [curve[epoch - 1] for epoch in curve_epochs]
    params = {name: value for name, value in row["params"].items() if name not in fixed_params}
    return {
        **row,
        "params": _round_float_values(params, detail_level.significant_digits),
        "metrics": _round_float_values(row["metrics"], detail_level.significant_digits or 8),
        "error": trial.error_summary if trial.error else None,
        "curve": [float(f"{value:.6g}") for value in curve] if len(curve) > 1 else [],
        "curve_epochs": curve_epochs,  # empty unless the curve was downsampled
    }


def _round_float_values(values: Mapping[str, Any], digits: int | None) -> Mapping[str, Any]:
    if digits is None:
        return values
    return {name: float(f"{value:.{digits}g}") if isinstance(value, float) else value for name, value in values.items()}


def _list_truncation_notes(included_count: int, trial_count: int, detail_level: DetailLevel) -> list[str]:
    notes = []
    if included_count < trial_count:
        notes.append(f"This page holds the best {included_count:,} of {trial_count:,} trials.")
    if detail_level != FULL_DETAIL:
        reduction = "less of their logs"
        if not detail_level.max_log_bytes:
            reduction = f"no log, and values of {detail_level.significant_digits} digits"
        notes.append(
            f"To keep it small, trials below the best {FULL_DETAIL_TRIAL_COUNT} have "
            f"{detail_level.max_curve_points} points of their curves and {reduction}."
        )
    return notes


def _serialize_parameter(parameter: Parameter) -> dict[str, Any]:
    scale = parameter.scale if isinstance(parameter, NumericParameter) else ""
    return {"name": parameter.name, "ticks": _compute_ticks(parameter), "scale": scale}


def _compute_ticks(parameter: Parameter) -> list[tuple[float, str]]:
    """Return the axis ticks of `parameter` as pairs of a position in [0, 1] and a unique label."""
    if isinstance(parameter, CategoricalParameter) or parameter.value_count <= 6:
        values = parameter.list_values(False)[:: 1 + int(parameter.value_count - 1) // MAX_CATEGORY_TICKS]
    else:
        values = list(dict.fromkeys(_select_tick_values(parameter)))
    return sorted(zip(parameter.encode_values(values).tolist(), _format_unique_labels(values), strict=True))


def _format_unique_labels(values: list[Any]) -> list[str]:
    """Return `values` as labels with the fewest significant digits, at least 3, that make the labels unique."""
    for digits in range(3, 18):
        labels = [format_value(value, digits) for value in values]
        if len(set(labels)) == len(labels):
            return labels
    return list(map(repr, values))


def _select_tick_values(parameter: NumericParameter) -> list[Any]:
    """Return round-number tick values within the bounds of `parameter`, approximately evenly spaced on its scale."""
    if parameter.scale == "power_of_two":
        return parameter.list_values(False)[:: 1 + int(parameter.value_count) // 6]
    bounds = np.array([parameter.low, parameter.high])
    candidates = map(parameter.canonicalize_value, _generate_tick_candidates(bounds, parameter.scale))
    values = [value for value in candidates if parameter.low <= value <= parameter.high]
    values = values[:: 1 + len(values) // 7]
    if len(values) < 2:
        values = list(map(parameter.canonicalize_value, bounds))
    return [0, *values] if parameter.zero_probability else values


def _generate_tick_candidates(bounds: np.ndarray, scale: str) -> np.ndarray:
    """Return round numbers that cover `bounds`: geometric steps on a wide logarithmic `scale`, else linear steps."""
    min_magnitude, max_magnitude = np.sort(1 - bounds if scale == "one_minus_log" else bounds)
    if scale != "linear" and max_magnitude > 5 * min_magnitude:
        exponents = range(math.floor(math.log10(min_magnitude)), math.ceil(math.log10(max_magnitude)) + 1)
        mantissas = (1,) if max_magnitude > 50 * min_magnitude else (1, 2, 5)
        magnitudes = np.array([mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas])
        return magnitudes if scale == "log" else 1 - magnitudes
    span = np.ptp(bounds)
    power_of_ten = 10.0 ** math.floor(math.log10(span / 4))
    step = next(power_of_ten * mantissa for mantissa in (1, 2, 5, 10) if power_of_ten * mantissa >= span / 5)
    return np.arange(math.floor(bounds[0] / step), math.ceil(bounds[1] / step) + 1) * step
