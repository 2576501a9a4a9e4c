"""Test that the manual covers every command, option and config key, and that examples and shipped configs work."""

import importlib.util
import json
import re
import subprocess
import sys

import jsonschema
import pytest
import typer

import hpsearch
from hpsearch.api.configs import SETTINGS_CLASSES
from hpsearch.cli import app
from hpsearch.config import settings
from hpsearch.config.yaml_document import read_document
from hpsearch.tabular.families.registry import select_family
from tests.helpers import REPOSITORY_ROOT, build_subprocess_environment, run_cli, write_file

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
CONFIGS = sorted((REPOSITORY_ROOT / "configs").rglob("*.yaml"))
EXAMPLES = [
    pytest.param(language, code, id=f"{page.name}-{index}")
    for page in PAGES[1:]
    for index, (language, code) in enumerate(re.findall(r"(?ms)^```(sh|python|yaml)\n(.*?)^```", page.read_text()))
]


def test_every_command_and_option_is_documented():
    page = (REPOSITORY_ROOT / "docs/commands.md").read_text()
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`hpsearch {name}" in page
        for option in (option for parameter in command.params for option in parameter.opts if option.startswith("--")):
            assert f"`{option}" in page


def test_every_key_parameter_and_call_is_documented():
    keys = [
        key
        for section in [*settings.SettingsSection.__subclasses__(), *SETTINGS_CLASSES]
        for key in section.model_fields
    ]
    assert [
        name
        for name in [*keys, *select_family(["model"]).parameter_specs, *hpsearch.__all__]
        if not re.search(rf"`{name}`|{{{name}:", MANUAL)
    ] == []


def test_every_link_has_a_target():
    for page in [*PAGES, REPOSITORY_ROOT / "CONTRIBUTING.md"]:
        for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
            assert (page.parent / path).exists()
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (
                page.parent / (path or page.name)
            ).read_text().lower().replace("`", "")


@pytest.mark.slow
@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_examples_run(language, code):
    runner = {"sh": ["sh", "-e"], "python": [sys.executable], "yaml": ["hpsearch", "run"]}[language]
    subprocess.run([*runner, write_file(f"example.{language}", code)], env=build_subprocess_environment(), check=True)


@pytest.mark.slow
def test_readme_quickstart_reaches_high_accuracy():
    [arguments] = re.findall(r"(?m)^uv run hpsearch run (configs/\S+)", PAGES[0].read_text())
    assert json.loads(run_cli("run", REPOSITORY_ROOT / arguments, "--format", "json").stdout)["test"]["accuracy"] > 0.95


def test_shipped_schema_is_current_and_rejects_invalid_configs():
    assert json.loads((REPOSITORY_ROOT / "docs/config.schema.json").read_text()) == hpsearch.schema()
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"space": {"x": {"min": 1, "max": 2, "scale": "lgo"}}}, hpsearch.schema())


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_shipped_configs_load_and_match_the_schema(path):
    assert hpsearch.plan(path).points
    jsonschema.validate(read_document(path).data, hpsearch.schema())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sklearn", "shell", "pytorch"])
def test_user_code_examples_run(name):
    if name == "pytorch" and not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    report = json.loads(
        run_cli("run", REPOSITORY_ROOT / f"configs/own-code/{name}.yaml", "--trials", 2, "--format", "json").stdout
    )
    assert [trial["error"] for trial in report["trials"]] == [None, None]
