"""Test the extrapolation of a forecast beyond its training period."""

import numpy as np
import pytest

import hpsearch
from hpsearch.tabular.families.trend import TimeLayout, fit_extrapolation
from tests.helpers import write_columns

ROW_COUNT = 1000
# Column 0 is the time, column 1 a number, and column 2 a category. With this scale, sinh is linear.
LAYOUT = TimeLayout(0, 0.0, 1e-4, numeric_count=2, category_columns=range(2, 3), ordinal_columns=range(3, 3))
TIMES = np.linspace(0, 1, ROW_COUNT)


def fit_series(labels, number=None, category=None):
    zeros = np.zeros(ROW_COUNT)
    number = np.random.default_rng(99).normal(size=ROW_COUNT) if number is None else number
    features = np.column_stack([TIMES, number, zeros if category is None else category]).astype(np.float32)
    return fit_extrapolation(LAYOUT, features, labels, np.arange(ROW_COUNT))


def draw_noise(seed=0):
    return np.random.default_rng(seed).normal(size=ROW_COUNT)


def test_linear_trend_is_recovered():
    extrapolation = fit_series(20 + 50 * TIMES + draw_noise())
    assert (extrapolation.slope, extrapolation.growth) == (pytest.approx(50, rel=0.02), 0)


def test_exponential_growth_is_recovered():
    extrapolation = fit_series(10 * np.exp(2 * TIMES + 0.05 * draw_noise()))
    assert (extrapolation.slope, extrapolation.growth) == (0, pytest.approx(2, rel=0.02))


def test_random_walks_are_rarely_extrapolated():
    assert sum(fit_series(draw_noise(seed).cumsum()).has_trend for seed in range(100)) <= 10


def test_level_shift_is_not_a_trend():
    assert not fit_series(50 * (TIMES > 0.6) + draw_noise()).has_trend


def test_change_that_other_columns_explain_is_not_a_trend():
    temperature = 3 * TIMES + draw_noise(1)
    is_large_store = np.random.default_rng(2).random(ROW_COUNT) < TIMES
    extrapolation = fit_series(10 * temperature + 40 * is_large_store + draw_noise(), temperature, is_large_store)
    assert abs(extrapolation.slope) < 1 and not extrapolation.growth


def test_only_columns_that_increase_with_time_are_clipped():
    assert fit_series(draw_noise(), number=np.floor(3 * TIMES)).clipped_columns == [0, 1]
    assert fit_series(draw_noise(), number=3 * TIMES + draw_noise(1)).clipped_columns == [0]


@pytest.mark.slow
@pytest.mark.parametrize("is_exponential", [False, True])
def test_forecast_continues_a_trend_and_then_levels_off(is_exponential):
    def compute_level(steps):
        return 100 * np.exp(steps / 800) if is_exponential else 100 + 0.2 * steps

    steps = np.arange(ROW_COUNT) + 0.5
    columns = {"step": steps, "x": draw_noise(1), "y": compute_level(steps) * (1 + 0.01 * draw_noise())}
    result = hpsearch.run(write_columns(columns), target="y", trials=3, set={"trainer.order_by": "step"}, quiet=True)
    future_steps = np.array([1100, 1300, 2500, 100_000.0])
    rows = {"step": future_steps, "x": np.zeros(4)}
    predictions = hpsearch.load_model(result).predict(rows)
    assert predictions[:2] == pytest.approx(compute_level(future_steps[:2]), rel=0.02)
    assert predictions[2:] == pytest.approx(compute_level(np.full(2, 2000)), rel=0.05)

    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(hpsearch.export(result))
    dtype = np.float64 if session.get_inputs()[0].type == "tensor(double)" else np.float32
    [exported] = session.run(None, {"numbers": np.column_stack(list(rows.values())).astype(dtype)})
    assert exported == pytest.approx(predictions, rel=1e-4)
