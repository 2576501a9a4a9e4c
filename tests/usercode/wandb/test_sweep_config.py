"""Test that a converted sweep file has the values, metrics and working directory that W&B would use."""

from pathlib import Path

import pytest

import hpsearch
from hpsearch import UserError
from tests.helpers import write_file

HEADER = "program: train.py\nmethod: grid\nmetric: {name: loss}\n"


@pytest.fixture(autouse=True)
def default_script(temporary_working_directory):
    write_file("train.py", "print('loss: 1')")


def get_planned_values(path):
    return [point["x"] for point in hpsearch.plan(path).points]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("{values: [yes, no]}", [True, False]),
        ("{values: [On, OFF, 'no', n, None, ~]}", [True, False, "no", "n", "None", None]),
        ("{values: [010, 0x10, 1_0, 1:30, 008, 2024-01-02]}", [8, 16, 10, 90, "008", "2024-01-02"]),
        ("{values: [1e-5, 3.0e4, '1e-3', -.5]}", [1e-5, 30000.0, "1e-3", -0.5]),
        ("{value: {flip: off, on: [no]}}", [{"flip": False, "on": [False]}]),
        ("{distribution: q_uniform, min: 2, max: 5}", [2, 3, 4]),
        ("{distribution: q_uniform, min: 8.0, max: 24.0, q: 8.0}", [8, 16]),
    ],
)
def test_sweep_and_its_converted_config_have_yaml_1_1_values(entry, expected):
    sweep = write_file("sweep.yaml", f"{HEADER}parameters:\n  x: {entry}")
    assert repr(get_planned_values(sweep)) == repr(expected)
    assert repr(get_planned_values(hpsearch.init(sweep))) == repr(expected)


@pytest.mark.parametrize(
    "entry",
    [
        "q_uniform, min: 16, max: 64",
        "q_log_uniform_values, min: 16, max: 256, q: 8.0",
        "q_log_uniform, min: 2, max: 5",
        "q_normal, mu: 50, sigma: 5",
    ],
)
def test_quantized_distribution_with_integral_step_gives_integers(entry):
    text = HEADER.replace("grid", "random") + f"parameters:\n  x: {{distribution: {entry}}}"
    assert set(map(type, get_planned_values(write_file("sweep.yaml", text)))) == {int}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parameters: {x: {value: !!python/name:os.getcwd ''}}", "valid YAML 1.1.*line 4"),
        ("parameters: {x: {value: !!int word}}", "YAML 1.1 type"),
        ("parameters: {a.b: {value: 1}, a: {parameters: {b: {value: 2}}}}", "both a nested and a dotted"),
        ("parameters: {x: {value: 1}}\nmetrics: [{name: size}]", "either 'metric' or 'metrics'"),
    ],
)
def test_invalid_sweep_is_rejected(text, message):
    with pytest.raises(UserError, match=message):
        hpsearch.plan(write_file("sweep.yaml", HEADER + text))


@pytest.mark.parametrize(
    ("command", "scripts", "expected_directory"),
    [
        ("program: src/fit.py", ["src/fit.py"], "."),
        ("program: fit.py", ["fit.py", "sweeps/fit.py"], "."),
        ("command: [python, -m, src.fit, '${args}']", ["src/fit.py"], "."),
        ("program: fit.py", ["sweeps/fit.py"], "sweeps"),
        ("command: [python, -m, fit, '${args}']", ["sweeps/fit.py"], "sweeps"),
    ],
)
def test_program_is_resolved_from_working_directory_first(command, scripts, expected_directory):
    for script in scripts:
        write_file(script, "print('loss: 1')")
    sweep = write_file("sweeps/a.yaml", HEADER.replace("program: train.py", command) + "parameters: {x: {value: 1}}")
    Path("configs").mkdir()
    for path in (sweep, hpsearch.init(sweep), hpsearch.init(sweep, output="configs/a.yaml")):
        assert hpsearch.plan(path).config.project_directory == Path(expected_directory).resolve()
