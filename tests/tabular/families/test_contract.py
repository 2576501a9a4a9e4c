"""Test the contract of `ModelFamily`, `Trainer` and `Predictor` for every registered family and for `LinearFamily`."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

import hpsearch
from hpsearch.api.configs import prepare_config, resolve_config
from hpsearch.core.errors import UserError
from hpsearch.core.job import Job
from hpsearch.core.task import TrialError
from hpsearch.tabular import model_file
from hpsearch.tabular.data.splitting import TEST_FOLD
from hpsearch.tabular.families.parameter_specs import validate_value
from hpsearch.tabular.families.registry import MODEL_FAMILIES
from tests.helpers import write_columns
from tests.tabular.families.linear_family import LinearFamily
from tests.tabular.synthetic_tables import build_shop_onnx_inputs, create_shop_columns, predict_raw_scores

EPOCH_COUNT = 4


@pytest.fixture(params=[*MODEL_FAMILIES, LinearFamily.name])
def family(request, linear_family):
    return MODEL_FAMILIES[request.param]


@pytest.fixture(params=["classification", "regression"])
def task_name(request):
    return request.param


@pytest.fixture
def config(family, task_name):
    """Return a config for the shop table of the task `task_name`, with the default search space of `family`."""
    trainer = {"data": write_columns(create_shop_columns(task_name, 500)), "target": "y", "folds": 3, "ensemble": True}
    default_objective = prepare_config(resolve_config({"trainer": trainer})).objective
    statistics = default_objective.dataset_statistics
    feature_layout = family.create_feature_layout(default_objective.dataset.encoder, statistics.class_count)
    space = family.get_default_space(replace(statistics, feature_layout=feature_layout))
    return {"trainer": trainer, "space": space, "epochs": EPOCH_COUNT}


@pytest.fixture
def prepared_config(config):
    return prepare_config(resolve_config(config))


@pytest.fixture
def objective(prepared_config):
    return prepared_config.objective


@pytest.fixture
def shared_data(objective):
    """Write the encoded matrix of `objective` to a file, and yield the file descriptor."""
    with open("shared", "w+b") as stream:
        stream.writelines(objective.get_shared_buffers())
        stream.flush()
        yield stream.fileno()


@pytest.fixture
def trainer(family, objective, shared_data):
    """Return a trainer of `family` that is created as in a worker, from the unpickled task of `objective`."""
    return family.create_trainer(pickle.loads(pickle.dumps(objective.task)), shared_data)


def run_job(trainer, params=None, **job_fields):
    """Run one trial on `trainer` with `params` overriding the family's defaults, and return the metric reports."""
    job = Job(1, 1, params or {}, seed=0, max_epochs=EPOCH_COUNT, directory=".", **job_fields)
    return list(trainer.generate_reports(job))


def test_default_values_are_valid(family):
    for name, spec in family.parameter_specs.items():
        assert validate_value(name, spec.default, spec) == spec.default


def test_default_space_selects_the_family_and_contains_the_priors(family, prepared_config):
    objective, space = prepared_config.objective, prepared_config.config.space
    assert objective.task.family is family
    assert family.required_packages == objective.task.REQUIRED_PACKAGES
    for params in objective.get_sampler_priors(space).initial_points:
        assert all(parameter.contains_value(params[parameter.name]) for parameter in space.parameters)


def test_invalid_value_is_rejected_in_the_config_the_worker_and_babysit(config, prepared_config, trainer):
    name = next(iter(config["space"]))
    with pytest.raises(UserError, match=name):
        resolve_config(config | {"space": config["space"] | {name: -1}})
    with pytest.raises(TrialError, match=name):
        run_job(trainer, {name: -1})
    stage_rules = prepared_config.objective.create_stage_rules(prepared_config.config.space)
    with pytest.raises(UserError, match=name):
        stage_rules.apply_changes({}, {name: -1}, True)


@pytest.mark.slow
def test_trainer_reports_every_epoch_reproducibly(trainer):
    reports = run_job(trainer)
    assert len(reports) == EPOCH_COUNT
    assert reports[-1][1]["train_loss"] < reports[0][1]["train_loss"]
    assert run_job(trainer) == reports


@pytest.mark.slow
def test_resuming_from_a_checkpoint_is_exact(family, trainer, shared_data):
    expected_reports = run_job(trainer)
    first_reports = run_job(trainer, last_epoch=2, saves_checkpoint=True)
    new_trainer = family.create_trainer(trainer.task, shared_data)
    assert first_reports + run_job(new_trainer, first_epoch=2) == expected_reports


@pytest.mark.slow
def test_predictor_is_independent_of_its_validation_and_test_labels(family, trainer, shared_data):
    task = trainer.task
    is_held_out = np.isin(task.fold_assignment, [0, TEST_FOLD])
    changed_task = replace(task, labels=np.where(is_held_out, task.labels[::-1], task.labels))
    outputs = []
    for fold_trainer in (trainer, family.create_trainer(changed_task, shared_data)):
        run_job(fold_trainer)
        outputs.append(fold_trainer.latest_snapshot.predictors[0].predict_outputs(trainer.features))
    np.testing.assert_array_equal(*outputs)


@pytest.mark.slow
def test_predictor_is_a_picklable_snapshot_with_the_documented_outputs(family, trainer):
    run_job(trainer, last_epoch=1)
    features, class_count = trainer.features, trainer.task.class_count
    predictor = trainer.latest_snapshot.predictors[0]
    outputs = predictor.predict_outputs(features)
    if class_count:
        assert (outputs.shape, outputs.dtype) == ((len(features), class_count), np.float32)
        np.testing.assert_allclose(np.exp(outputs).sum(axis=1), 1, rtol=1e-5)
    else:
        assert (outputs.shape, outputs.dtype) == ((len(features),), np.float64)
    row_indexes = np.array([7, 3, 3])
    np.testing.assert_allclose(predictor.predict_outputs(features, row_indexes), outputs[row_indexes], atol=1e-5)
    assert predictor.family_name == family.name
    assert predictor.inference_cost > 0 and predictor.weight_count > 0
    trainer.learners[0].train_epoch(1, EPOCH_COUNT)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(predictor)).predict_outputs(features), outputs)


@pytest.mark.slow
def test_model_file_restores_the_predictors_and_rejects_a_wrong_class_count(trainer, objective):
    run_job(trainer)
    objective.save_model(trainer.latest_snapshot, Path("model.npz"))
    restored_predictors = model_file.read_model_file(Path("model.npz")).predictors
    for actual, expected in zip(restored_predictors, trainer.latest_snapshot.predictors, strict=True):
        np.testing.assert_array_equal(
            actual.predict_outputs(trainer.features), expected.predict_outputs(trainer.features)
        )
    with np.load("model.npz") as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes()) | {"classes": list("abcde")}
    np.savez("damaged.npz", **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(UserError, match="damaged"):
        model_file.read_model_file(Path("damaged.npz"))


@pytest.mark.slow
def test_search_in_workers_gives_an_evaluated_ensemble_that_predicts_and_exports(family, config, task_name):
    test_columns = create_shop_columns(task_name, 300, seed=1)
    config["trainer"]["test"] = write_columns(test_columns, "held.csv")
    result = hpsearch.run(config, trials=4, workers=2, quiet=True)
    summary, model = result.summary, hpsearch.load_model(result)
    assert len(result.trials) == 4 and summary["ensemble"]["networks"] == len(model.predictors)
    assert {predictor.family_name for predictor in model.predictors} == {family.name}

    scores = predict_raw_scores(model, "held.csv")
    if task_name == "regression":
        metric, expected_score = "rmse", sklearn_metrics.root_mean_squared_error(test_columns["y"], scores)
    else:
        metric, expected_score = "loss", sklearn_metrics.log_loss(test_columns["y"], scores)
    assert summary["test"][metric] == pytest.approx(expected_score, rel=1e-5)
    assert summary["test"][metric] < summary["baseline"][metric]
    assert hpsearch.predict(result, "held.csv", output="predictions.csv") == 300

    session = pytest.importorskip("onnxruntime").InferenceSession(hpsearch.export(result))
    np.testing.assert_allclose(session.run(None, build_shop_onnx_inputs(test_columns))[0], scores, rtol=1e-4, atol=1e-5)
