"""Test task inference, robustness to the target's distribution, and every command for regression tables."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

import hpsearch
from hpsearch.core.errors import UserError
from hpsearch.tabular.data.outliers import find_extreme_outliers
from tests.helpers import collapse_whitespace, run_cli, write_columns
from tests.tabular.io.test_tables import format_csv, format_german_number, load_dataset_from_file

ROW_INDEXES = np.arange(400)


def create_house_table(row_count=1200, seed=0):
    """Return the feature columns and the noise-free prices of `row_count` rows that are sampled with `seed`."""
    rng = np.random.default_rng(seed)
    sizes, towns = rng.uniform(20, 200, row_count).round(1), rng.integers(3, size=row_count)
    prices = 1000 * sizes * (1 + towns) + 50_000 * (sizes > 100)
    return {"size": sizes, "town": np.array(["Oslo", "Bergen", "Bodø"])[towns]}, prices


def compute_relative_test_error(result, scale=1.0, shift=0.0):
    """Return the RMSE of the model of `result` on held-out rows, divided by the standard deviation of their labels.

    The labels are `price * scale + shift`.
    """
    columns, prices = create_house_table(seed=1)
    predicted = hpsearch.load_model(result).predict(columns)
    return sklearn_metrics.root_mean_squared_error(prices * scale + shift, predicted) / (prices.std() * abs(scale))


def search_prices(columns, labels, **options):
    return hpsearch.run(write_columns(columns | {"price": labels}), target="price", trials=4, quiet=True, **options)


@pytest.mark.slow
def test_every_command_supports_regression_and_scores_in_target_units():
    for name, seed in (("houses.csv", 0), ("held.csv", 2)):
        columns, prices = create_house_table(seed=seed)
        prices = prices + np.random.default_rng(seed).normal(0, 9000, len(prices))
        write_columns(columns | {"price": prices}, name)
    process = run_cli("run", "houses.csv", "--target", "price", "--trials", 3, "--set", "trainer.test=held.csv")
    assert "regression on 'price'" in process.stderr
    run_cli("refine", "--trials", 2)
    run_cli("confirm", "--seeds", 2)
    report = json.loads(run_cli("report", "--format", "json").stdout)
    header, *lines = run_cli("predict", "houses", "held.csv").stdout.splitlines()
    predicted = np.array(lines, float)
    assert (header, report["metric"], report["data"]["classes"]) == ("prediction", "val_rmse", 0)
    assert 8000 < report["test"]["rmse"] < 14_000
    assert report["test"] == pytest.approx(
        {
            "rmse": sklearn_metrics.root_mean_squared_error(prices, predicted),
            "mae": sklearn_metrics.mean_absolute_error(prices, predicted),
            "r2": sklearn_metrics.r2_score(prices, predicted),
        }
    )
    page = hpsearch.report(format="html")
    assert "Predicted against true" in page and "Residuals" in page
    with pytest.raises(UserError, match="no probabilities"):
        hpsearch.load_model().predict_proba("held.csv")
    assert hpsearch.run(hpsearch.init("houses.csv", target="price"), trials=2, quiet=True).summary["test"]["r2"] > 0.95
    babysit_summary = hpsearch.babysit("houses.csv", target="price", auto=True, quiet=True).summary
    assert (babysit_summary["test"]["r2"] > 0.95, babysit_summary["ensemble"]) == (True, None)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (-1e9, 0), (1e-4, 1.7e9)])
def test_error_is_invariant_to_the_scale_and_offset_of_the_target(scale, shift):
    columns, prices = create_house_table()
    assert compute_relative_test_error(search_prices(columns, prices * scale + shift), scale, shift) < 0.08


@pytest.mark.slow
@pytest.mark.parametrize("factor", [10, 100, -1e6])
def test_outlier_labels_select_mae_and_do_not_degrade_the_model(factor):
    columns, prices = create_house_table()
    result = search_prices(columns, np.where(np.arange(len(prices)) % 50 == 0, prices * factor, prices))
    assert compute_relative_test_error(result) < 0.08
    assert (result.summary["metric"], "ranked by val_mae" in result.summary["data"]["notes"][0]) == ("val_mae", True)


@pytest.mark.slow
@pytest.mark.parametrize("link", ["identity", "log"])
def test_predictions_estimate_the_mean_of_a_skewed_target(link):
    """Check the mean prediction. Training on log-transformed labels would estimate the median, which is 27% lower."""
    columns, prices = create_house_table(4000)
    labels = prices * np.random.default_rng(0).lognormal(-0.32, 0.8, len(prices))
    result = search_prices(columns, labels, set={"space": {"link": link, "averaging": 0.5}, "epochs": 10})
    assert hpsearch.load_model(result).predict(columns).mean() == pytest.approx(prices.mean(), rel=0.07)


def test_heavy_tail_is_not_classified_as_extreme_outliers():
    assert not any(
        find_extreme_outliers(np.random.default_rng(seed).lognormal(0, 1.2, 3000)).any() for seed in range(10)
    )


@pytest.mark.slow
def test_zero_inflated_target_is_learned_with_non_negative_predictions():
    columns, prices = create_house_table()
    labels = np.where((columns["size"] > 175) & (columns["town"] == "Oslo"), prices, 0)
    result = search_prices(columns, labels, task="regression")
    assert result.summary["test"]["r2"] > 0.6
    assert hpsearch.load_model(result).predict(columns).min() >= 0


@pytest.mark.parametrize(
    ("labels", "class_count"),
    [
        (ROW_INDEXES % 50 / 7, 0),
        (ROW_INDEXES * 3, 0),
        (ROW_INDEXES % 120 * 1000, 0),
        (ROW_INDEXES[:12] / 7, 0),
        (ROW_INDEXES % 30, 30),
        (ROW_INDEXES % 9 / 2, 0),
    ],
)
def test_task_is_inferred_from_the_target_values(labels, class_count):
    columns = {"x": np.random.default_rng(0).random(len(labels)), "label": labels}
    np.savez("t.npz", X=columns["x"], y=labels)
    for dataset in (load_dataset_from_file(None, write_columns(columns)), load_dataset_from_file(None, "t.npz")):
        assert len(dataset.class_names) == class_count
        assert ("taken as classes" in dataset.summary.get("task_reason", "")) == bool(class_count)
    np.testing.assert_array_equal(load_dataset_from_file(None, "table.csv", task="regression").labels, labels)


def test_repeated_integer_target_gets_a_task_reason():
    table_path = write_columns({"x": np.random.default_rng(0).random(400), "label": ROW_INDEXES % 120 * 1000})
    assert "taken as a quantity" in load_dataset_from_file(None, table_path).summary["task_reason"]
    assert len(load_dataset_from_file(None, table_path, task="classification").class_names) == 120


def test_target_is_parsed_with_locale_and_currency_formats():
    prices = [f"{price:.2f}" for price in np.random.default_rng(0).uniform(1e3, 9e6, 200)]
    for format_price, dialect in (
        (format_german_number, {"delimiter": ";"}),
        (lambda price: f"${float(price):,.2f}", {}),
    ):
        cells = [
            ["x", "label"],
            *([index % 7, format_price(price)] for index, price in enumerate(prices)),
            [1, "n/a"],
            [2, "ask"],
        ]
        dataset = load_dataset_from_file(format_csv(cells, **dialect))
        assert dataset.labels.tolist() == list(map(float, prices))
        assert "2 row(s) with no label" in " ".join(dataset.summary["notes"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "options", "expected_message"),
    [
        ("town", ["--task", "regression"], "regression needs numbers"),
        ("town", ["--set", "metric=val_rmse"], "val_rmse is for regression"),
        ("town", ["--set", "space.link=log"], "it is for regression"),
        ("size", ["--set", "metric=val_auc"], "val_auc is for classes"),
        ("size", ["--set", "trainer.class_weights=balanced"], "read as a continuous target"),
        ("size", ["--task", "regresion"], "regression"),
        ("same", ["--task", "regression"], "is always 3"),
    ],
)
def test_setting_for_another_task_is_rejected(target, options, expected_message):
    table_path = write_columns(create_house_table(100)[0] | {"same": [3] * 100})
    assert expected_message in collapse_whitespace(
        run_cli("run", table_path, "--target", target, *options, expected_exit_code=2).stderr
    )
    assert not Path("runs").exists()


def create_claims(row_count, seed):
    rng = np.random.default_rng(seed)
    risk = rng.normal(size=row_count)
    has_claim = rng.random(row_count) < 0.06 * np.exp(0.5 * risk)
    return {"risk": risk, "age": rng.uniform(18, 80, row_count), "y": has_claim * rng.lognormal(7, 1.3, row_count)}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"space": {"learning_rate": 0.003}, "epochs": 5}])
def test_mean_prediction_of_a_mostly_zero_target_is_the_training_mean(options):
    columns = create_claims(3000, seed=0)
    result = hpsearch.run(write_columns(columns), target="y", trials=2, set=options | {"trainer.test": 0}, quiet=True)
    assert result.summary["metric"] == "val_rmse"
    predictions = hpsearch.load_model(result).predict(create_claims(3000, seed=1))
    assert predictions.mean() == pytest.approx(columns["y"].mean(), rel=0.1)


def test_very_heavy_tail_and_mostly_zero_labels_are_not_data_errors():
    assert not any(find_extreme_outliers(np.random.default_rng(seed).lognormal(0, 2, 5000)).any() for seed in range(10))
    assert not any(find_extreme_outliers(create_claims(3000, seed)["y"]).any() for seed in range(10))
    labels = np.append(np.random.default_rng(0).lognormal(0, 1, 3000), 1e6)
    assert np.flatnonzero(find_extreme_outliers(labels)).tolist() == [3000]


@pytest.mark.parametrize(("is_predictable", "expected_metric"), [(True, "val_rmse"), (False, "val_mae")])
def test_outliers_are_data_errors_only_if_no_feature_predicts_them(is_predictable, expected_metric):
    rng = np.random.default_rng(0)
    cities = rng.integers(30, size=3000)
    is_large = (cities if is_predictable else rng.permutation(cities)) == 7
    columns = {f"x{index}": rng.normal(size=3000) for index in range(4)}
    columns |= {"city": [f"city {city}" for city in cities], "y": rng.normal(100, 10, 3000) * (1 + 30 * is_large)}
    result = hpsearch.run(write_columns(columns), target="y", trials=1, set={"epochs": 1}, quiet=True)
    assert result.summary["metric"] == expected_metric
