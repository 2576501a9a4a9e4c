"""Test that secrets are passed to the user's code, and are written only to the owner-readable copies of the config."""

import base64
import gzip
import re
import stat
import sys
from pathlib import Path

import pytest

import hpsearch
from tests.helpers import build_function_config, read_directory_tree, write_blobs_csv, write_file

pytestmark = pytest.mark.slow

INHERITED_SECRET = "9f3b27c1d84e60a5b7f2c93e1d5a8046e7b1c2d3"
SECRETS = [
    INHERITED_SECRET,
    "literal-t0ken",
    "unmarked-literal",
    "url-passw0rd",
    "flag-passw0rd",
    "parameter-k3y",
    "db-passw0rd",
    "73910548",
]
SECRET_PRINTING_SOURCE = f"""
import os, sys, time
assert "--api_key=parameter-k3y" in sys.argv and "--db=sql://me:db-passw0rd@db/x" in sys.argv
key = os.environ["WANDB_API_KEY"]
print(key[:9], end="", flush=True)
print("a warning", file=sys.stderr, flush=True)
time.sleep(0.1)
print(key[9:])
print(dict(os.environ), sys.argv, *sys.argv)
print("account", os.environ["ACCOUNT"])
print("val_loss 0.5", "with", key, "{"x" * 150}", key)
sys.exit(f"cannot log in with {{key}}" if "--x=2" in sys.argv else 0)
"""


def render_html_with_decoded_data(run, **options):
    html = hpsearch.report(run, format="html", **options)
    return html + gzip.decompress(base64.b64decode(re.search(r"<script id=data[^>]*>([^<]*)", html)[1])).decode()


def test_no_output_contains_a_secret(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", INHERITED_SECRET)
    write_file("train.py", SECRET_PRINTING_SOURCE)
    config = {
        "command": f"{sys.executable} train.py {{args}} --store https://me:url-passw0rd@host/x "
        "--password flag-passw0rd",
        "env": {"HF_TOKEN": "literal-t0ken", "LICENCE": "unmarked-literal", "ACCOUNT": "73910548"},
        "space": {"x": [1, 2, 3], "api_key": "parameter-k3y", "db": "sql://me:db-passw0rd@db/x"},
    }
    config |= {"metric": "val_loss", "goal": "minimize", "search": {"method": "grid"}}
    hpsearch.run(write_file("search.yaml", config), trials=2, quiet=True)
    result = hpsearch.run("runs/search/config.yaml", trials=3, quiet=True)
    assert [trial["status"] for trial in result.trials] == ["complete", "complete", "failed"]
    assert result.best_params["api_key"] == "parameter-k3y"

    outputs = {
        str(path): content.decode() for path, content in read_directory_tree("runs").items() if path.suffix != ".yaml"
    }
    outputs |= {name: hpsearch.report(result, format=name) for name in ("table", "json", "csv", "markdown")}
    outputs |= {
        "page": render_html_with_decoded_data(result, logs=True),
        "show": hpsearch.show(result, trial=2),
        "repr": repr(result),
    }
    fragments = [*SECRETS, INHERITED_SECRET[:12], INHERITED_SECRET[-12:]]
    assert [(name, secret) for name, text in outputs.items() for secret in fragments if secret in text] == []
    assert "cannot log in with ***" in outputs["json"]
    assert [path for path in (result.folder, *result.folder.glob("**/*.*")) if path.stat().st_mode & 0o077] == []


def test_function_objective_does_not_leak_inherited_secret(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "correct horse")
    source = """
    import os
    def objective(x):
        print(os.environ["DB_PASSWORD"])
        assert x == 1, os.environ["DB_PASSWORD"]
        return x
    """
    result = hpsearch.run(build_function_config(source, {"x": [1, 2]}), quiet=True)
    assert result.trials[1]["error"].startswith("AssertionError: ***")
    assert [path for path, content in read_directory_tree("runs").items() if b"correct horse" in content] == []


def test_html_report_embeds_only_logs_of_failed_trials_by_default():
    source = "def objective(x):\n print(f'printed by trial {x}')\n return 1 / (2 - x)"
    result = hpsearch.run(build_function_config(source, {"x": [1, 2]}), quiet=True)
    assert set(re.findall(r"printed by trial (\d)", render_html_with_decoded_data(result))) == {"2"}
    assert set(re.findall(r"printed by trial (\d)", render_html_with_decoded_data(result, logs=True))) == {"1", "2"}


def test_run_permissions_do_not_exceed_those_of_config_or_table():
    def get_non_owner_permissions(path):
        return stat.S_IMODE(Path(path).stat().st_mode) & 0o077

    config = write_file("search.yaml", build_function_config("def objective(x): return x", {"x": [1, 2]}))
    assert (
        get_non_owner_permissions(hpsearch.run(config, trials=1, quiet=True).folder)
        == get_non_owner_permissions("runs")
        != 0
    )
    config.chmod(0o600)
    hpsearch.report(hpsearch.run(config, quiet=True), output="report.json")
    write_blobs_csv().chmod(0o600)
    hpsearch.run("blobs.csv", target="kind", trials=1, quiet=True)
    assert (
        list(map(get_non_owner_permissions, ["runs/search", "runs/search/journal.jsonl", "report.json", "runs/blobs"]))
        == [0] * 4
    )
