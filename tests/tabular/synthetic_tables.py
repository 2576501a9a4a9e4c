"""Provide shared synthetic tables, and helpers that run searches on these tables and read the results."""

import csv

import numpy as np

import hpsearch
from tests.helpers import write_columns

# `FRAUD_LABELS` has 2000 rows and a rare positive class, which depends on `SIGNAL` and is independent of `NOISE`.
_RNG = np.random.default_rng(0)
SIGNAL, NOISE = _RNG.standard_normal((2, 2000)).round(3)
FRAUD_LABELS = np.where(_RNG.random(2000) < 1 / (1 + np.exp(4.5 - 2 * SIGNAL)), "fraud", "fine")


def create_shop_columns(task, row_count=1500, seed=0):
    """Return `row_count` rows as a dict of columns: one per kind of network input, and the target `y` for `task`."""
    rng = np.random.default_rng(seed)
    shops = rng.integers(130, size=row_count)
    towns = rng.integers(4, size=row_count)
    prices = rng.integers(40, size=row_count)
    sizes = rng.lognormal(size=row_count)
    signal = np.sin(shops) + np.cos(prices) + towns / 2 + np.log(sizes) + rng.normal(0, 0.5, row_count)
    return {
        "size": np.where(rng.random(row_count) < 0.1, np.nan, sizes),
        "price": prices / 10,
        "shop": [f"s{number}" for number in shops],
        "town": [f"t{number}" for number in towns],
        "y": np.exp(signal / 2) if task == "regression" else np.array(list("abc"))[np.digitize(signal, [0, 1.5])],
    }


def build_shop_onnx_inputs(columns):
    """Return the ONNX input arrays by name for the `columns` that `create_shop_columns` returns."""
    return {
        "numbers": np.float32([columns["size"], columns["price"]]).T,
        "categories": np.array([columns["shop"], columns["town"]]).T,
    }


def search_shop_table(task="classification", **options):
    """Return the `Result` of a short search of the shop table for `task`, with the test rows in held.csv.

    `options` are passed to `hpsearch.run`.
    """
    write_columns(create_shop_columns(task, 400, seed=1), "held.csv")
    overrides = {"trainer.test": "held.csv", "epochs": 5} | options.pop("set", {})
    table_path = write_columns(create_shop_columns(task))
    return hpsearch.run(table_path, target="y", quiet=True, set=overrides, **{"trials": 6} | options)


def search_columns(columns, **options):
    """Run two trials on a table of `columns` with the target `y`, and return the `Result`."""
    return hpsearch.run(write_columns(columns), target="y", trials=2, quiet=True, **options)


def predict_raw_scores(model, rows):
    """Return the probabilities or regression values of `model` for `rows`, like the first output of its ONNX graph."""
    return model.predict_proba(rows) if model.classes else model.predict(rows)


def get_findings(result, kind):
    return [finding for finding in result.summary["findings"] if finding["kind"] == kind]


def read_saved_predictions(result, split_name):
    """Return the columns of the predictions that `result` saved for `split_name`, as arrays of strings."""
    with (result.folder / f"predictions-{split_name}.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
