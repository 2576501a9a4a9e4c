"""Test that exported networks give the same predictions in ONNX Runtime as in NumPy."""

import numpy as np
import pytest

import hpsearch
from tests.tabular.synthetic_tables import (
    build_shop_onnx_inputs,
    create_shop_columns,
    predict_raw_scores,
    search_shop_table,
)

pytestmark = pytest.mark.slow

onnxruntime = pytest.importorskip("onnxruntime")  # onnxruntime has no build for the newest Python.


@pytest.mark.parametrize(
    "space", [{"activation": "tanh", "batch_norm": "all"}, {"activation": "sigmoid", "batch_norm": False}]
)
def test_export_supports_every_activation_and_batch_norm_mode(space):
    features = np.random.default_rng(0).standard_normal((200, 6)).astype(np.float32)
    np.savez("arrays.npz", X=features, y=features[:, :3].argmax(1))
    result = hpsearch.run({"trainer": {"data": "arrays.npz"}, "epochs": 3, "space": space}, quiet=True)
    probabilities, _ = onnxruntime.InferenceSession(hpsearch.export(result)).run(None, {"numbers": features})
    np.testing.assert_allclose(probabilities, hpsearch.load_model(result).predict_proba("arrays.npz"), atol=1e-5)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_export_supports_every_input_kind(task):
    space = {
        "bins": [0, 7],
        "categories": ["one_hot", "embedding"],
        "target_codes": True,
        "activation": "silu",
        "input_limit": 2,
    }
    if task == "regression":
        space["link"] = "log"
    result = search_shop_table(task, set={"trainer.ensemble": True, "space": space})
    columns = create_shop_columns(task, 300, seed=3)
    edge_cases = [("shop", "new"), ("town", ""), ("price", 0.123), ("size", 1e30), ("price", np.nan)]
    for row_index, (name, value) in enumerate(edge_cases):
        columns[name][row_index] = value
    assert hpsearch.load_model(result).encoder.feature_pairs
    for source in (result, *result.folder.glob("trials/*/model.npz")):
        expected = predict_raw_scores(hpsearch.load_model(source), columns)
        session = onnxruntime.InferenceSession(hpsearch.export(source, output="model.onnx"))
        np.testing.assert_allclose(
            session.run(None, build_shop_onnx_inputs(columns))[0], expected, rtol=1e-4, atol=1e-5
        )
