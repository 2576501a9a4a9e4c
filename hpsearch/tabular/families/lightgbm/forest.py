"""Convert between LightGBM's text format and `Forest`, which holds the trees as arrays of numbers.

Model files store only the arrays. LightGBM's parser trusts its input, so it only receives text that is generated from
validated arrays.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# The bits of a decision type. The next two bits give the value that counts as missing.
CATEGORICAL_BIT, DEFAULT_LEFT_BIT, MISSING_TYPE_SHIFT, NAN_MISSING_TYPE = 1, 2, 2, 2
LEVEL_COST = 220  # the time to pass one level of one tree, in equivalent multiplications


class Forest(NamedTuple):
    """The concatenated arrays of a sequence of trees. Tree t contributes to output t % output_count.

    A tree with n leaves has n − 1 splits. A child of −1 − i is leaf i, and any other child is a later split. The
    threshold of a categorical split indexes its tree's category sets, each a bitset of 32-bit words.
    """

    num_leaves: np.ndarray  # per tree
    num_cat: np.ndarray  # per tree: the number of category sets
    split_feature: np.ndarray  # per split, as are the next four
    threshold: np.ndarray
    decision_type: np.ndarray
    left_child: np.ndarray
    right_child: np.ndarray
    leaf_value: np.ndarray  # per leaf
    cat_boundaries: (
        np.ndarray
    )  # for each tree that has category sets: the offset of each in its words, then their count
    cat_threshold: np.ndarray  # the words


DTYPES = Forest(*map(np.dtype, ("i4", "i4", "i4", "f8", "i1", "i4", "i4", "f8", "i4", "u4")))  # type: ignore[arg-type]


def compute_tree_cost(leaf_counts: np.ndarray) -> int:
    """Return the time to pass one row through trees with `leaf_counts`, in equivalent multiplications."""
    return int(LEVEL_COST * np.log2(2 * leaf_counts).sum())


def parse_forest(text: bytes) -> Forest:
    """Return the trees in `text`, which LightGBM wrote."""
    lines_by_name: dict[bytes, list[bytes]] = {name.encode(): [] for name in Forest._fields}
    for name, values in re.findall(rb"\n(%b)=(.*)" % b"|".join(lines_by_name), text.partition(b"end of trees")[0]):
        lines_by_name[name].append(values)
    arrays = (np.fromstring(b" ".join(filter(None, lines)), sep=" ") for lines in lines_by_name.values())
    return Forest(*(array.astype(dtype) for array, dtype in zip(arrays, DTYPES, strict=True)))


def iter_trees(forest: Forest) -> Iterator[Forest]:
    """Yield each tree of `forest` as a forest of its own."""
    starts = dict.fromkeys(Forest._fields, 0)

    def take_values(name: str, count: int) -> np.ndarray:
        starts[name] += count
        return getattr(forest, name)[starts[name] - count : starts[name]]

    for leaf_count, set_count in zip(forest.num_leaves.tolist(), forest.num_cat.tolist(), strict=True):
        arrays = [take_values(name, 1) for name in Forest._fields[:2]]
        arrays += [take_values(name, leaf_count - 1) for name in Forest._fields[2:7]]
        arrays += [take_values("leaf_value", leaf_count), take_values("cat_boundaries", set_count + bool(set_count))]
        yield Forest._make([*arrays, take_values("cat_threshold", int(arrays[-1][-1]) if set_count else 0)])


def format_forest(forest: Forest, objective: str, input_count: int, output_count: int) -> bytes:
    """Return `forest` in LightGBM's text format, as a model of `objective` with `input_count` columns."""
    options = {"binary": " sigmoid:1", "multiclass": f" num_class:{output_count}"}.get(objective, "")
    lines = [
        *("tree", "version=v4", f"num_class={output_count}", f"num_tree_per_iteration={output_count}", "label_index=0"),
        *(f"max_feature_idx={input_count - 1}", f"objective={objective}{options}"),
        "feature_names=" + " ".join(f"c{index}" for index in range(input_count)),
        "feature_infos=" + " ".join(["none"] * input_count),
    ]
    for index, tree in enumerate(iter_trees(forest)):
        lines += ["", f"Tree={index}"]
        lines += (f"{name}={' '.join(map(repr, values.tolist()))}" for name, values in tree._asdict().items())
    return "\n".join([*lines, "", "", "end of trees", ""]).encode()


def is_valid_forest(forest: Forest, input_count: int, output_count: int) -> bool:
    """Return whether each tree of `forest` leads every row of `input_count` columns to a leaf."""
    if any(array.ndim != 1 or array.dtype != dtype for array, dtype in zip(forest, DTYPES, strict=True)):
        return False
    leaf_counts, set_counts = forest.num_leaves.astype(np.int64), forest.num_cat.astype(np.int64)
    if not 0 < len(leaf_counts) == len(set_counts) or len(leaf_counts) % output_count:
        return False
    if leaf_counts.min() < 1 or set_counts.min() < 0 or len(forest.leaf_value) != leaf_counts.sum():
        return False
    if any(len(array) != np.sum(leaf_counts - 1) for array in forest[2:7]):
        return False
    tree_indexes = np.repeat(np.arange(len(leaf_counts)), leaf_counts - 1)
    split_indexes = np.arange(len(tree_indexes)) - np.searchsorted(tree_indexes, tree_indexes)
    children, tree_sizes = np.array([forest.left_child, forest.right_child]), leaf_counts[tree_indexes]
    is_valid_child = np.where(
        children < 0, children >= -tree_sizes, (children > split_indexes) & (children < tree_sizes - 1)
    )
    has_valid_set = (forest.threshold >= 0) & (forest.threshold < set_counts[tree_indexes])
    return bool(
        is_valid_child.all()
        and np.all((forest.split_feature >= 0) & (forest.split_feature < input_count))
        and np.all(has_valid_set | (forest.decision_type & CATEGORICAL_BIT == 0))
        and _has_valid_boundaries(forest, set_counts[set_counts > 0] + 1)
    )


def _has_valid_boundaries(forest: Forest, boundary_counts: np.ndarray) -> bool:
    if len(forest.cat_boundaries) != boundary_counts.sum():
        return False
    boundary_lists = np.split(forest.cat_boundaries, np.cumsum(boundary_counts))[:-1]
    are_increasing = all(
        boundaries[0] == 0 and np.all(boundaries[1:] > boundaries[:-1]) for boundaries in boundary_lists
    )
    return are_increasing and sum(int(boundaries[-1]) for boundaries in boundary_lists) == len(forest.cat_threshold)
