"""Boosted trees as ONNX nodes. A string is the name of a tensor."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from hpsearch.tabular.families.lightgbm.forest import (
    CATEGORICAL_BIT,
    DEFAULT_LEFT_BIT,
    MISSING_TYPE_SHIFT,
    NAN_MISSING_TYPE,
    Forest,
    iter_trees,
)
from hpsearch.tabular.families.lightgbm.inputs import DIVISOR_OFFSET, MAX_MAGNITUDE, RESOLUTION, TreeInputs

if TYPE_CHECKING:
    from hpsearch.tabular.families.lightgbm.predictor import TreeHead
    from hpsearch.tabular.onnx_export import GraphBuilder

NODE_FIELDS = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")


def add_trees(
    graph: GraphBuilder, inputs: TreeInputs, forest: Forest, head: TreeHead, output_count: int, features: str
) -> str:
    """Add `forest` with its `inputs` and `head` to `graph`, and return the name of the output tensor."""
    attributes: dict[str, Any] = defaultdict(list)
    for tree_index, tree in enumerate(iter_trees(forest)):
        _append_tree(attributes, tree, tree_index, tree_index % output_count)
    tree_inputs = _add_inputs(graph, inputs, features)
    scores = graph.add_node(
        "TreeEnsembleRegressor", tree_inputs, domain="ai.onnx.ml", n_targets=output_count, **attributes
    )
    if head.objective == "binary":
        scores = graph.add_node("Mul", scores, np.array([0, 1], np.float32))
    if head.objective in ("binary", "multiclass"):
        return graph.add_node("Softmax", scores, axis=1)
    values = graph.cast_tensor(graph.add_node("Exp", scores) if head.objective == "poisson" else scores, np.float64)
    values = graph.add_node("Add", graph.add_node("Mul", values, np.array(head.scale)), np.array(head.center))
    return values if head.min_value is None else graph.add_node("Max", values, np.array(head.min_value))


def _add_inputs(graph: GraphBuilder, inputs: TreeInputs, features: str) -> str:
    sections = []
    if inputs.numeric_count:
        sections.append(graph.gather_columns(features, range(inputs.numeric_count)))
    if inputs.missing_columns:
        has_indicator = np.isin(np.arange(inputs.numeric_count), inputs.missing_columns)
        indicators = graph.gather_columns(features, inputs.numeric_count + np.cumsum(has_indicator) - 1)
        is_missing = graph.add_node("And", graph.cast_tensor(indicators, np.bool_), has_indicator)
        sections[0] = graph.add_node("Where", is_missing, np.array(np.nan, np.float32), sections[0])
    if inputs.category_columns:
        sections.append(graph.gather_columns(features, inputs.category_columns))
    if len(inputs.pairs):
        sections.append(_add_arithmetic_features(graph, inputs, sections[0]))
    return graph.add_node("Concat", *sections, axis=1)


def _add_arithmetic_features(graph: GraphBuilder, inputs: TreeInputs, numbers: str) -> str:
    def add_unscaled_values(columns: np.ndarray) -> str:
        median, asinh_scale, mean, std = inputs.scaling_parameters[:, columns]
        steps = graph.add_node("Mul", graph.gather_columns(numbers, columns), np.array(RESOLUTION, np.float32))
        steps = graph.cast_tensor(graph.add_node("Round", steps), np.float64)
        sinh = graph.add_float64_sinh(graph.add_node("Add", graph.add_node("Mul", steps, std / RESOLUTION), mean))
        return graph.add_node("Add", graph.add_node("Mul", sinh, asinh_scale), median)

    first, second = map(add_unscaled_values, inputs.pairs.T)
    divisor_offsets = DIVISOR_OFFSET * inputs.scaling_parameters[1, inputs.pairs[:, 1]]
    divisors = graph.add_node("Add", graph.add_node("Abs", second), divisor_offsets)
    operations = (("Sub", second), ("Div", divisors), ("Mul", second))
    results = graph.add_node("Concat", *(graph.add_node(name, first, operand) for name, operand in operations), axis=1)
    return graph.cast_tensor(
        graph.add_node("Clip", results, np.array(-MAX_MAGNITUDE), np.array(MAX_MAGNITUDE)), np.float32
    )


def _append_tree(attributes: dict[str, list[Any]], tree: Forest, tree_index: int, output_index: int) -> None:
    """Append the nodes of `tree` to `attributes`.

    The splits are numbered first, then the leaves. A categorical split becomes a chain of equality tests, whose further
    nodes are numbered last.
    """
    split_count, leaf_count = len(tree.split_feature), len(tree.leaf_value)
    lefts, rights = (
        np.where(side < 0, split_count - 1 - side, side).tolist() for side in (tree.left_child, tree.right_child)
    )
    # The largest float32 that is not above a threshold divides float32 inputs in the same way.
    with np.errstate(over="ignore"):
        thresholds = tree.threshold.astype(np.float32)
    thresholds = np.where(thresholds > tree.threshold, np.nextafter(thresholds, np.float32(-np.inf)), thresholds)
    nodes, next_node = [], split_count + leaf_count
    splits = zip(
        tree.split_feature.tolist(), thresholds.tolist(), tree.decision_type.tolist(), lefts, rights, strict=True
    )
    for node, (column, threshold, decision_type, left, right) in enumerate(splits):
        if decision_type & CATEGORICAL_BIT:
            categories = _list_categories(tree, int(threshold))
            chain = [node, *range(next_node, next_node := next_node + len(categories) - 1), right]
            tests = zip(chain, categories, chain[1:], strict=False)
            nodes += [
                (test, "BRANCH_EQ", column, category, left, following, False) for test, category, following in tests
            ]
        else:
            # Unless the column had missing values in training, LightGBM reads NaN as 0.
            has_missing = decision_type >> MISSING_TYPE_SHIFT == NAN_MISSING_TYPE
            is_missing_left = bool(decision_type & DEFAULT_LEFT_BIT) if has_missing else threshold >= 0
            nodes.append((node, "BRANCH_LEQ", column, threshold, left, right, is_missing_left))
    nodes += [(split_count + leaf, "LEAF", 0, 0.0, 0, 0, False) for leaf in range(leaf_count)]
    *columns, missing_directions = zip(*nodes, strict=True)
    for name, values in zip(NODE_FIELDS, [[tree_index] * len(nodes), *columns], strict=True):
        attributes[f"nodes_{name}"] += values
    attributes["nodes_missing_value_tracks_true"] += map(int, missing_directions)
    attributes["target_treeids"] += [tree_index] * leaf_count
    attributes["target_ids"] += [output_index] * leaf_count
    attributes["target_nodeids"] += range(split_count, split_count + leaf_count)
    attributes["target_weights"] += tree.leaf_value.tolist()


def _list_categories(tree: Forest, set_index: int) -> list[float]:
    words = tree.cat_threshold[tree.cat_boundaries[set_index] : tree.cat_boundaries[set_index + 1]]
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")).astype(float).tolist()
