"""Derives the search space of the next round from the top trials."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from hpsearch.core.search_space import CategoricalParameter, NumericParameter, Parameter, SearchSpace
from hpsearch.core.search_space.distributions import is_same_value
from hpsearch.core.search_space.expressions import ParameterConstraint
from hpsearch.core.trial import Trial

MIN_POSITIVE_BOUND = 1e-100


@dataclass(frozen=True)
class RefinementOptions:
    """Tuning constants of `refine_search_space`.

    Attributes:
        margin_fraction: The margin on each side of the top trials, as a fraction of the previous round's range.
        near_bound_fraction: Widening moves a bound if the median of the top trials is within this fraction of the
            range from that bound.
        widening_fraction: The distance by which widening moves a bound, as a fraction of the range.
        significance_level: A categorical value is removed if the p-value of its best rank is below this level.
    """

    margin_fraction: float = 0.1
    near_bound_fraction: float = 0.28
    widening_fraction: float = 0.5
    significance_level: float = 0.05


DEFAULT_REFINEMENT_OPTIONS = RefinementOptions()


def compute_default_top_count(scored_trial_count: int) -> int:
    """Return the default number of top trials: an eighth of `scored_trial_count`, clipped to between 3 and 10."""
    return min(10, max(3, scored_trial_count // 8))


def refine_search_space(
    full_space: SearchSpace,
    previous_space: SearchSpace,
    ranked_trials: list[Trial],
    top_count: int,
    widen: bool,
    options: RefinementOptions = DEFAULT_REFINEMENT_OPTIONS,
) -> SearchSpace:
    """Return a search space whose ranges enclose the best `top_count` scored trials of `ranked_trials`.

    Args:
        full_space: The union of the spaces of all rounds, which supplies the bounds.
        previous_space: The space of the previous round, whose range widths determine the margins.
        ranked_trials: All trials, best first.
        top_count: The number of top trials to enclose.
        widen: Whether a range may extend beyond a bound of `full_space` that the top trials are close to.
        options: The margin, widening and significance thresholds.
    """
    top_trials = [trial for trial in ranked_trials if trial.score is not None][:top_count]
    parameters: dict[str, Parameter] = {}
    for parameter in full_space.topological_order:
        name = parameter.name
        conditions = {
            parent: [value for value in values if parent in parameters and parameters[parent].contains_value(value)]
            for parent, values in parameter.conditions.items()
        }
        if not all(conditions.values()):
            continue
        if isinstance(parameter, CategoricalParameter):
            retained_values = [
                value
                for value in parameter.values
                if _compute_rank_p_value(name, value, ranked_trials, len(top_trials)) >= options.significance_level
            ]
            parameter = replace(parameter, values=retained_values or parameter.values)
        elif top_values := [trial.params[name] for trial in top_trials if name in trial.params]:
            # A parent is never widened, because no condition specifies which parameters are active at the new values.
            is_parent = any(name in other.conditions for other in full_space.parameters)
            previous_parameter = previous_space.parameters_by_name.get(name)
            parameter = _refine_range(parameter, previous_parameter, top_values, widen and not is_parent, options)
        parameters[name] = replace(parameter, conditions=conditions, initial_value=None)

    constraints, derived_expressions = _select_applicable_expressions(full_space, parameters)
    ordered_parameters = [parameters[name] for name in full_space.parameters_by_name if name in parameters]
    return SearchSpace(ordered_parameters, constraints, derived_expressions)


def _select_applicable_expressions(
    space: SearchSpace, parameter_names: Collection[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the constraints and derived expressions of `space` that can be evaluated from `parameter_names`."""
    derived_expressions: dict[str, str] = {}
    for name, formula in space.formulas.items():
        if formula.referenced_names <= {*parameter_names, *derived_expressions}:
            derived_expressions[name] = formula.text
    all_names = [*space.parameters_by_name, *space.derived_expressions]
    available_names = {*parameter_names, *derived_expressions}
    constraints = [
        text for text in space.constraints if ParameterConstraint(text, all_names).referenced_names <= available_names
    ]
    return constraints, derived_expressions


def _compute_rank_p_value(name: str, value: object, ranked_trials: list[Trial], top_count: int) -> float:
    """Return the probability that the best trial with `value` would rank this low if parameter `name` had no effect.

    The result is 1 if `value` was never evaluated, or if its best trial is among the first `top_count` of
    `ranked_trials` or ties with the last of those trials.
    """
    active_ranks = [rank for rank, trial in enumerate(ranked_trials) if name in trial.params]
    matching_indices = [
        index for index, rank in enumerate(active_ranks) if is_same_value(ranked_trials[rank].params[name], value)
    ]
    if not matching_indices:
        return 1.0
    best_rank = active_ranks[matching_indices[0]]
    if best_rank < top_count or ranked_trials[best_rank].score == ranked_trials[top_count - 1].score:
        return 1.0
    other_count = len(active_ranks) - len(matching_indices)
    return math.prod((other_count - index) / (len(active_ranks) - index) for index in range(matching_indices[0]))


def _refine_range(
    parameter: NumericParameter,
    previous_parameter: Parameter | None,
    top_values: list[float],
    widen: bool,
    options: RefinementOptions,
) -> Parameter:
    """Return `parameter` with a range that encloses `top_values`, or a categorical parameter if that range is empty."""
    range_values = [value for value in top_values if value or not parameter.zero_probability]
    if not range_values:
        return CategoricalParameter(parameter.name, top_values[:1])
    previous = previous_parameter if isinstance(previous_parameter, NumericParameter) else parameter
    margin = options.margin_fraction * (parameter.warp_values(previous.high) - parameter.warp_values(previous.low))
    warped_low, warped_high = _compute_warped_bounds(parameter, range_values, margin, widen, options)

    min_low = _compute_lower_limit(parameter) if widen else parameter.low
    max_high = _compute_upper_limit(parameter) if widen else parameter.high
    low = min(max(_round_bound(parameter, warped_low, margin, round_up=False), min_low), *range_values)
    high = max(min(_round_bound(parameter, warped_high, margin, round_up=True), max_high), *range_values)
    zero_probability = parameter.zero_probability if len(range_values) < len(top_values) else 0.0
    if low == high:
        values = [0, low] if zero_probability else [low]
        return CategoricalParameter(parameter.name, list(map(parameter.canonicalize_value, values)))
    return replace(parameter, low=low, high=high, zero_probability=zero_probability)


def _compute_warped_bounds(
    parameter: NumericParameter, values: list[float], margin: float, widen: bool, options: RefinementOptions
) -> tuple[float, float]:
    """Return the unrounded bounds that enclose `values` with `margin`, on the warped scale of `parameter`."""
    full_low, full_high = parameter.warp_values(parameter.low), parameter.warp_values(parameter.high)
    warped_values = parameter.warp_values(np.array(values, float))
    low = max(warped_values.min() - margin, full_low)
    high = min(warped_values.max() + margin, full_high)
    if not widen:
        return low, high

    median_position = (np.median(warped_values) - full_low) / (full_high - full_low)
    extension = options.widening_fraction * (full_high - full_low)
    if parameter.is_integer and parameter.scale != "linear":
        # A log-scaled integer is usually a size that increases the training time, so its bound at most doubles.
        extension = min(extension, 1.0)
    if median_position < options.near_bound_fraction:
        low = full_low - extension
    if median_position > 1 - options.near_bound_fraction:
        high = full_high + extension
    return low, high


def _round_bound(parameter: NumericParameter, warped_bound: float, margin: float, round_up: bool) -> float:
    """Return `warped_bound` unwarped and rounded to the step of `parameter`, or to a precision of `margin` / 8."""
    round_outward = math.ceil if round_up else math.floor
    if parameter.scale == "power_of_two":
        return 2.0 ** round_outward(round(warped_bound, 9))
    bound = float(parameter.unwarp_values(warped_bound))
    step = parameter.effective_step
    if not step:
        tolerance = abs(parameter.unwarp_values(warped_bound + margin / 8) - bound) or 1e-300
        step = 10 ** math.floor(math.log10(tolerance))
    return float(f"{round_outward(round(bound / step, 9)) * step:.13g}")


def _compute_lower_limit(parameter: NumericParameter) -> float:
    """Return the lowest value that the domain, scale and step of `parameter` all allow."""
    step = parameter.effective_step
    limit = -math.inf if parameter.lower_limit is None else parameter.lower_limit
    if parameter.scale == "power_of_two" and parameter.lower_limit:
        limit = max(limit, 2.0 ** math.ceil(math.log2(parameter.lower_limit)))
    elif parameter.scale in ("log", "power_of_two") or parameter.zero_probability:
        limit = max(limit, step or MIN_POSITIVE_BOUND)
    return math.ceil(limit / step) * step if step and math.isfinite(limit) else limit


def _compute_upper_limit(parameter: NumericParameter) -> float:
    """Return the highest value that the domain, scale and step of `parameter` all allow."""
    step = parameter.effective_step
    limit = math.inf if parameter.upper_limit is None else parameter.upper_limit
    if parameter.scale == "one_minus_log":
        limit = min(limit, 1 - 1e-9)
    if parameter.scale == "power_of_two" and math.isfinite(limit):
        return 2.0 ** math.floor(math.log2(limit))
    return math.floor(limit / step) * step if step and math.isfinite(limit) else limit
