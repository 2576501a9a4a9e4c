"""Tests of searches without file locks, with a closed stdout, under a memory limit, and on an ASCII terminal."""

import errno
import resource
import subprocess

import pytest

import hpsearch
from tests.helpers import HPSEARCH_COMMAND, UNIT_RANGE, build_function_config, build_trainer_config, run_cli, write_file

IDENTITY_OBJECTIVE_SOURCE = "def objective(x): return x"


def test_file_system_without_locks_raises_user_error(monkeypatch):
    def raise_not_implemented(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", raise_not_implemented)
    with pytest.raises(hpsearch.UserError, match=r"runs/search is on a file system that cannot lock.*--out"):
        hpsearch.run(build_function_config(IDENTITY_OBJECTIVE_SOURCE, {"x": [1]}))


@pytest.mark.slow
@pytest.mark.parametrize("output_format", ["table", "json"])
def test_search_completes_after_stdout_pipe_is_closed(output_format):
    source = "import time\ndef objective(x):\n time.sleep(0.02)\n return x"
    config_path = write_file("c.yaml", build_function_config(source, {"x": UNIT_RANGE}, search={"trials": 20}))
    command = [*HPSEARCH_COMMAND, "run", config_path, "--format", output_format]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    process.stdout.readline()
    process.stdout.close()
    assert process.wait() == 0
    assert len(hpsearch.result().trials) == 20


@pytest.mark.slow
def test_low_address_space_limit_exits_with_error_instead_of_hanging():
    def limit_address_space():
        resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))

    config_path = write_file("c.yaml", build_trainer_config())
    process = run_cli("run", config_path, expected_exit_code=2, preexec_fn=limit_address_space, timeout=60)
    assert "ulimit -v" in process.stderr


@pytest.mark.slow
def test_report_is_printed_on_ascii_terminal(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    config_path = write_file("c.yaml", build_function_config(IDENTITY_OBJECTIVE_SOURCE, {"x": [1, 2]}))
    assert "Winner" in run_cli("run", config_path).stdout
