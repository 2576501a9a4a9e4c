"""Test how a command is started, receives its parameters and is terminated."""

import json
import sys
from pathlib import Path

import pytest
import yaml

import hpsearch
from tests.helpers import write_file

GRID_SEARCH = {"method": "grid"}
SPECIAL_CHARACTERS = "a b 'c' $(touch pwned) {seed}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments_template", "settings", "expected"),
    [
        ("{args}", {}, ["--a_b=1", f"--m.text={SPECIAL_CHARACTERS}", "--on=true", "--off=false"]),
        (
            "{args}",
            {"flags": "space", "switches": ["on", "off"]},
            ["--a_b", "1", "--m.text", SPECIAL_CHARACTERS, "--on"],
        ),
        (
            "{args}",
            {"flags": "dashes", "switches": ["on", "off"]},
            ["--a-b", "1", "--m.text", SPECIAL_CHARACTERS, "--on"],
        ),
        ("{args}", {"flags": "hydra"}, ["a_b=1", "m.text='a b \\'c\\' $(touch pwned) {seed}'", "on=true", "off=false"]),
        ("-n{a_b} {m.text} --absent {absent}", {}, ["-n1", SPECIAL_CHARACTERS]),
        ("", {"flags": "env", "env": {"EXTRA": "x{a_b}"}}, []),
        ("{json} {yaml}", {"workdir": "trial"}, None),
    ],
)
def test_parameter_values_are_passed_without_shell_interpretation(arguments_template, settings, expected):
    write_file(
        "echo.py",
        "import json, os, sys\njson.dump([sys.argv[1:], dict(os.environ)], open('received.json', 'w'))\nprint('m: 1')",
    )
    space = {
        "a_b": 1,
        "m.text": SPECIAL_CHARACTERS,
        "on": True,
        "off": False,
        "absent": {"value": 1, "when": {"on": False}},
    }
    config = {
        "command": f"{sys.executable} echo.py {arguments_template}",
        "metric": "m",
        "goal": "minimize",
        "space": space,
    }
    run_directory = hpsearch.run(config | settings, quiet=True).folder
    arguments, environment = json.loads(
        (run_directory / "trials/1" if expected is None else Path()).joinpath("received.json").read_text()
    )
    if expected is None:
        nested_params = {"a_b": 1, "m": {"text": SPECIAL_CHARACTERS}, "on": True, "off": False}
        assert [yaml.safe_load(Path(path).read_text()) for path in arguments] == [nested_params, nested_params]
    else:
        assert arguments == expected
    if "env" in settings:
        assert (environment["M_TEXT"], environment["EXTRA"]) == (SPECIAL_CHARACTERS, "x1")
    assert not Path("pwned").exists()


def test_python_is_resolved_from_path_variable(monkeypatch):
    write_file("bin/python", "#!/bin/sh\necho m: 42").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()))
    config = {"command": "python {args}", "metric": "m", "goal": "minimize", "space": {"x": 1}}
    assert hpsearch.run(config, quiet=True).best_score == 42


@pytest.mark.slow
def test_pruned_command_is_terminated_and_completed_command_exits_normally():
    script = """
    import sys, time
    x = float(sys.argv[1])
    for epoch in range(1, 11):
        print("val_loss:", x + 1 / epoch)
        time.sleep(600 * (x > 1 and epoch == 9))
    time.sleep(0.2)
    open(f"saved-{x}", "w")
    """
    write_file("train.py", script)
    config = {"command": [sys.executable, "train.py", "{x}"], "metric": "val_loss", "goal": "minimize", "epochs": 10}
    result = hpsearch.run(
        config | {"space": {"x": [0, 50]}, "search": GRID_SEARCH | {"early_stopping": True}}, quiet=True
    )
    assert [(trial["status"], trial["epochs"]) for trial in result.trials] == [("complete", 10), ("stopped", 2)]
    assert [path.name for path in Path().glob("saved-*")] == ["saved-0.0"]
