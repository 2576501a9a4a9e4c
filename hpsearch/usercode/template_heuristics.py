"""Infer from names and default values which flags are hyperparameters, their ranges, and the script's metric."""

import ast
import re
from collections.abc import Iterable
from typing import Any

from hpsearch.core.files import NUMBER_LITERAL_PATTERN
from hpsearch.core.search_space.distributions import is_number
from hpsearch.usercode.flag_parsers import Flag
from hpsearch.usercode.metrics.names import PHASES_BY_WORD

type SpaceEntry = dict[str, Any] | list[Any]


def _compile_name_pattern(alternatives: str) -> re.Pattern[str]:
    """Return a pattern that finds one of the space-separated `alternatives` as a part of a snake_case name."""
    return re.compile(rf"(^|_)({'|'.join(alternatives.split())})s?\d?(_|$)")


NON_HYPERPARAMETER_NAME = _compile_name_pattern(
    "seed epoch max_iter max_step total log logging verbose quiet debug save resume worker gpu cuda mps device dry "
    "interval freq port rank world test eval val valid split fold print out output dir path file data dataset class "
    "classe label_name dummy vocab input image img job thread in_channel in_chan train_fraction"
)
LEARNING_RATE_NAME = _compile_name_pattern("lr learning_rate eta step_size")
FRACTION_NAME = _compile_name_pattern(
    r"drop\w* smoothing subsample colsample\w* fraction l1_ratio warmup_ratio mixup cutmix clip_range"
)
DECAY_FACTOR_NAME = _compile_name_pattern("momentum beta gamma discount gae_lambda ema rho decay")
COEFFICIENT_NAME = _compile_name_pattern(
    r"decay wd l1 l2 alpha lambda reg\w* c eps epsilon temperature tau margin gamma coef clip grad_norm noise sigma"
)
# If the default of such a coefficient is at most 1, larger values may be invalid.
BOUNDED_COEFFICIENT_NAME = _compile_name_pattern("tau alpha lambda coef eps epsilon")
SIZE_NAME = _compile_name_pattern(
    r"batch bs hidden unit width dim d_model emb\w* n_embd channel filter layer nlayer depth block leave estimator "
    r"tree neighbor warmup min_child\w* min_samples\w* nhid emsize"
)
CATEGORICAL_NAME = _compile_name_pattern(
    r"optim\w* opt activation act schedul\w* sched kernel criterion init norm\w* pool\w* solver penalty booster kind"
)
BOOLEAN_NAME = _compile_name_pattern(
    r"augment\w* nesterov amsgrad bias batch_?norm bn layer_?norm residual bidirectional tied mixup ema normali\w*"
)

_METRIC_WORDS = r"loss|accuracy|acc|error|auc|f1|rmse|mse|mae|perplexity|ppl|reward|episodic_return|score|logloss"
METRIC_NAME = re.compile(
    rf"(?i)(?<![a-z])(?:(?P<phase>{'|'.join(PHASES_BY_WORD)})\W{{0,2}}(?:set\W{{1,2}})?_?(?:average |avg )?)?"
    rf"(?P<metric>(?:{_METRIC_WORDS})(?:_(?:macro|micro|weighted|score))?)(?![a-z])"
)
# In reinforcement learning, the reward is preferred because the loss does not measure performance.
REWARD_METRIC = re.compile("reward|return")
MINIMIZED_METRIC = re.compile("(?i)loss|error|mse|mae|perplexity|ppl")
MAXIMIZED_METRIC = re.compile(
    "(?i)(?<![a-z])(acc|accuracy|auc|f1|r2|precision|recall|dice|m?iou|bleu|reward|return)(?![a-z])"
)
# The test metric ranks second, because scripts often call their validation set "test".
PHASE_RANKS = {"val": 0, "test": 1, None: 2, "train": 3}


def infer_space_entry(flag: Flag) -> SpaceEntry | None:
    """Return the search space entry for `flag`, or None if it is not a hyperparameter or no range can be inferred."""
    name = re.sub(r"[-.]", "_", flag.name.rpartition(".")[2].lower())
    is_excluded = NON_HYPERPARAMETER_NAME.search(re.sub("per_device_train_|(?<=samples)_split", "", name))
    if is_excluded or flag.kind in ("sequence", "append"):
        return None
    if flag.kind == "switch" or isinstance(flag.default, bool):
        is_always_true = flag.kind == "switch" and flag.default is True and flag.option and not flag.negative_option
        is_tunable = bool(BOOLEAN_NAME.search(name)) and not is_always_true
        return _build_categorical_entry([False, True], flag.default) if is_tunable else None
    if flag.choices:
        patterns = (CATEGORICAL_NAME, SIZE_NAME, LEARNING_RATE_NAME, FRACTION_NAME)
        is_tunable = any(pattern.search(name) for pattern in patterns)
        return _build_categorical_entry(flag.choices, flag.default) if is_tunable else None
    return _infer_numeric_entry(name, flag)


def _build_categorical_entry(values: list[Any], default: Any) -> SpaceEntry:
    return {"values": values, "start": values[values.index(default)]} if default in values else values


def _infer_numeric_entry(name: str, flag: Flag) -> dict[str, Any] | None:
    """Return a range around `flag.default` within `flag.bounds`, or None. `name` is the flag's normalized name."""
    default = flag.default
    if isinstance(default, str) and flag.type == "float" and NUMBER_LITERAL_PATTERN.fullmatch(default):
        default = float(default)  # argparse applies `type` to a string default
    if not is_number(default):
        is_learning_rate = LEARNING_RATE_NAME.search(name) and "float" in flag.type
        return {"min": 1e-5, "max": 0.1, "scale": "log"} if is_learning_rate else None
    entry = _infer_range(name, default, is_float="float" in flag.type or isinstance(default, float))
    if not entry or ("int" in flag.type and isinstance(entry["max"], float)):
        return None
    lower_bound, upper_bound = flag.bounds
    if is_number(lower_bound):
        entry["min"] = max(entry["min"], lower_bound)
    if is_number(upper_bound):
        entry["max"] = min(entry["max"], upper_bound)
    if is_number(lower_bound) and is_number(upper_bound):
        entry["limits"] = [lower_bound, upper_bound]
    return entry | {"start": default} if entry["min"] < entry["max"] else None


def _infer_range(name: str, default: float, is_float: bool) -> dict[str, Any] | None:
    if FRACTION_NAME.search(name) and 0 <= default <= 1 and (is_float or not default):
        if default <= 0.6 and not re.search("sample|keep", name):
            return {"min": 0.0, "max": max(0.6, default)}
        return {"min": 0.3, "max": 1.0}
    if DECAY_FACTOR_NAME.search(name) and 0.5 <= default < 1:
        return {"min": 0.5, "max": max(0.999, default), "scale": "one_minus_log"}
    if "momentum" in name and default == 0:
        return {"min": 0.0, "max": 0.99}
    if (LEARNING_RATE_NAME.search(name) or COEFFICIENT_NAME.search(name)) and (is_float or not SIZE_NAME.search(name)):
        if default == 0:
            return {"min": 1e-6, "max": 0.1, "scale": "log", "zero": 0.2}
        if default > 0 and (is_float or LEARNING_RATE_NAME.fullmatch(name)):
            return _infer_log_range(name, default)
    if SIZE_NAME.search(name) and not is_float and default >= 1:
        return _infer_size_range(name, default)
    return None


def _infer_log_range(name: str, default: float) -> dict[str, Any]:
    """Return the range from `default` / 30 to `default` * 30, limited to 1 where larger values may be invalid."""
    patterns = (LEARNING_RATE_NAME, DECAY_FACTOR_NAME, BOUNDED_COEFFICIENT_NAME)
    is_bounded = default <= 1 and any(pattern.search(name) for pattern in patterns)
    upper_limit = 1.0 if is_bounded else 30.0 * default
    return {"min": float(f"{default / 30:.1g}"), "max": min(float(f"{default * 30:.1g}"), upper_limit), "scale": "log"}


def _infer_size_range(name: str, default: float) -> dict[str, Any]:
    if default < 8:
        return {"min": min(default, 2 if re.search("leave|split", name) else 1), "max": default + 2}
    is_power_of_two = not int(default) & int(default - 1)
    if re.search("d_model|emb", name) and not is_power_of_two:
        # The embedding size must remain a multiple of the number of attention heads.
        return {"min": default, "max": default * 3, "step": default}
    return {"min": default // 4, "max": default * 4, "scale": "power_of_two" if is_power_of_two else "log"}


def infer_metric(trees: Iterable[ast.AST]) -> str | None:
    """Return the metric that the string literals in `trees` name, preferring phases in the order of `PHASE_RANKS`."""
    matches = [match for text in _find_output_strings(trees) for match in METRIC_NAME.finditer(text)]
    if not matches:
        return None
    match = min(matches, key=_rank_metric_match)
    return f"{match['phase']}_{match['metric']}".lower() if _get_phase(match) else match["metric"].lower()


def _get_phase(match: re.Match[str]) -> str | None:
    return PHASES_BY_WORD.get((match["phase"] or "").lower())


def _rank_metric_match(match: re.Match[str]) -> tuple[int, bool]:
    return PHASE_RANKS[_get_phase(match)], not REWARD_METRIC.search(match["metric"])


def _find_output_strings(trees: Iterable[ast.AST]) -> list[str]:
    """Return the string literals in `trees`, except docstrings, help texts and error messages."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    excluded_nodes: set[ast.AST] = set()
    for node in nodes:
        if isinstance(node, ast.Expr) or (isinstance(node, ast.keyword) and node.arg == "help"):
            excluded_nodes.add(node.value)
        elif isinstance(node, ast.Raise | ast.Assert):
            excluded_nodes.update(ast.walk(node))
    return [
        node.value
        for node in nodes
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in excluded_nodes
    ]


def infer_goal(metric: str) -> str | None:
    """Return the conventional direction of the metric named `metric`, or None if the name implies none."""
    if MINIMIZED_METRIC.search(metric):
        return "minimize"
    return "maximize" if MAXIMIZED_METRIC.search(metric) else None


def infer_epoch_count(flags: list[Flag]) -> int:
    """Return the integer default of the first of `flags` that sets the number of epochs, or else 10."""
    defaults = (flag.default for flag in flags if re.search(r"(^|[._-])epochs$", flag.name))
    return next((default for default in defaults if type(default) is int), 10)
