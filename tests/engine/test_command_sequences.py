"""Test that any sequence of commands, kills and edits leaves a run's files consistent and loses no finished trial."""

import contextlib
import csv
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import hpsearch
from tests.helpers import (
    UNIT_RANGE,
    build_function_config,
    build_trainer_config,
    count_journal_lines,
    read_directory_tree,
    start_cli,
    wait_until,
    write_blobs_csv,
    write_file,
)

pytestmark = pytest.mark.slow

OBJECTIVE_SOURCE = """
import time
def objective(x, trial):
    open("data")
    open("calls.log", "a").write("called")
    (trial.directory / "weights.txt").write_text(f"{{x}} {{trial.seed}}")
    for epoch in range(1, 7):
        time.sleep(0.004)
        yield (x - 0.3) ** 2 + 1 / epoch + trial.seed % 5 / 1000 + {score_offset}
"""


def is_trial_preserved(previous, current):
    """Return whether the trial `current` has the parameters of `previous`, and has the same score or was resumed."""
    was_resumed = (
        previous["status"] == "stopped" and current["epochs"] > previous["epochs"] and current["score"] is not None
    )
    return current["params"] == previous["params"] and (current["score"] == previous["score"] or was_resumed)


class RunStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.exit_stack = contextlib.ExitStack()
        self.root = Path(self.exit_stack.enter_context(tempfile.TemporaryDirectory()))
        (self.root / "project").mkdir()
        self.exit_stack.enter_context(contextlib.chdir(self.root / "project"))
        self.protected_files, self.relocation_count, self.finished_model_scores = {}, 0, []
        self.run_name, self.source_run_name = "run-0", None
        self.trial_budget, self.score_offset, self.finished_trials = 3, 0, {}

    def teardown(self):
        self.exit_stack.close()

    @initialize()
    def start_first_search(self):
        write_file("c.yaml", self.build_config())
        self.run_search()

    def run_search(self, **options):
        options = {
            "out": self.run_name,
            "reuse": self.source_run_name,
            "trials": self.trial_budget,
            "quiet": True,
        } | options
        self.assert_run_is_consistent(hpsearch.run("c.yaml", **options))

    @rule(extra_trial_count=st.integers(0, 3), worker_count=st.integers(1, 3))
    def extend_budget(self, extra_trial_count, worker_count):
        self.trial_budget += extra_trial_count
        self.run_search(workers=worker_count)

    @rule(seconds=st.sampled_from([0.01, 0.03, 0.1]))
    def exceed_time_limit(self, seconds):
        self.trial_budget += 3
        self.run_search(
            time=hpsearch.result(self.run_name).record.history.rounds[1].elapsed_seconds + seconds, workers=2
        )

    @rule(line_count=st.integers(0, 3))
    def kill_search(self, line_count):
        self.trial_budget += 4
        kill_line_count = count_journal_lines(self.run_name) + line_count
        reuse_options = ["--from", self.source_run_name] if self.source_run_name else []
        process = start_cli(
            "run", "c.yaml", "--out", self.run_name, "--trials", self.trial_budget, "-q", *reuse_options
        )
        wait_until(lambda: count_journal_lines(self.run_name) > kill_line_count or process.poll() is not None)
        process.kill()
        process.communicate()
        self.assert_run_is_consistent(hpsearch.result(self.run_name), has_finished=False)

    @rule()
    def refine_run(self):
        self.assert_run_is_consistent(hpsearch.refine(self.run_name, trials=2, quiet=True))

    @rule(seed_count=st.integers(2, 3))
    def confirm_run(self, seed_count):
        self.assert_run_is_consistent(hpsearch.confirm(self.run_name, seeds=seed_count, quiet=True))

    @rule(should_copy=st.booleans())
    def relocate_project(self, should_copy):
        self.relocation_count += 1
        source, destination = Path.cwd(), self.root / f"project-{self.relocation_count}"
        if should_copy:
            shutil.copytree(source, destination, symlinks=True)
            self.protected_files |= read_directory_tree(source)
        else:
            source.rename(destination)
        os.chdir(destination)
        self.trial_budget += 1
        self.assert_run_is_consistent(
            hpsearch.run(
                f"{self.run_name}/config.yaml",
                reuse=self.source_run_name,
                trials=self.trial_budget,
                time=1000,
                quiet=True,
            )
        )

    @rule()
    def add_user_files(self):
        number = hpsearch.result(self.run_name).trials[0]["trial"]
        self.protected_files[write_file(self.root / "deployed/weights.txt", "deployed")] = b"deployed"
        self.protected_files[write_file(f"{self.run_name}/trials/{number}-backup/weights.txt", "backup")] = b"backup"
        if not (link := Path(self.run_name, "trials", f"{number}-deployed")).is_symlink():
            link.symlink_to(self.root / "deployed")

    @precondition(lambda self: self.run_name != "run-2")
    @rule()
    def start_run_with_reuse(self):
        source_trials, self.finished_model_scores = list(self.finished_trials.values()), []
        self.source_run_name, self.run_name = self.run_name, f"run-{int(self.run_name[-1]) + 1}"
        self.trial_budget, self.finished_trials = 3, {}
        self.run_search(time=0.02, workers=1)
        assert all(
            any(is_trial_preserved(previous, current) for current in hpsearch.result(self.run_name).trials)
            for previous in source_trials
        )
        self.run_search()

    def assert_run_is_consistent(self, result, has_finished=True):
        assert result.folder == Path(self.run_name)
        assert {path: path.read_bytes() for path in self.protected_files} == self.protected_files
        summary, trials = result.summary, result.trials
        finished_trials = {trial["trial"]: trial for trial in trials if trial["score"] is not None and not trial["cut"]}
        for previous in self.finished_trials.values():
            assert is_trial_preserved(previous, next(trial for trial in trials if trial["trial"] == previous["trial"]))
        self.finished_trials = finished_trials

        finalists = summary["confirmation"]["finalists"] if summary["confirmation"] else []
        scores = [trial["score"] for trial in trials[len(finalists) :] if trial["score"] is not None]
        assert scores == sorted(scores)
        assert [trial["trial"] for trial in trials[: len(finalists)]] == [entry["trial"] for entry in finalists]
        assert result.best_score == (min(entry["mean"] for entry in finalists) if finalists else scores[0])
        if has_finished:
            with open(f"{self.run_name}/ranking.csv") as stream:
                assert [int(row["trial"]) for row in csv.DictReader(stream)] == [trial["trial"] for trial in trials]
            best_config = yaml.safe_load(Path(self.run_name, "best.yaml").read_text())
            assert (best_config["space"], best_config["trial_seed"]) == (trials[0]["params"], trials[0]["seed"])
            assert best_config.get("stop_after", best_config["epochs"]) == trials[0]["epochs"]
        self.check_objective_outputs(result, has_finished)


class TableRunStateMachine(RunStateMachine):
    def build_config(self):
        config = build_trainer_config(epochs=40)
        config["trainer"] |= {
            "validation": str(write_blobs_csv("validation.csv", 60, 1)),
            "test": str(write_blobs_csv("test.csv", 60, 2)),
        }
        return config

    def check_objective_outputs(self, result, has_finished):
        def compute_expected_loss(source, table):
            probabilities = hpsearch.load_model(source).predict_proba(table)
            return pytest.approx(-np.log(probabilities[np.arange(60), np.arange(60) % 3]).mean(), rel=1e-4)

        if has_finished:
            self.finished_model_scores = [result.trials[0]["score"]]
            assert result.trials[0]["score"] == compute_expected_loss(result.folder / "model.npz", "validation.csv")
        # After a kill, the last saved final model is loaded. It is the new model if the kill followed the save.
        assert compute_expected_loss(result, "validation.csv") in [
            *self.finished_model_scores,
            result.trials[0]["score"],
        ]
        if has_finished:
            assert result.trials[0]["score"] == compute_expected_loss(result, "validation.csv")
        if has_finished or result.summary["test"]:
            assert result.summary["test"]["loss"] == compute_expected_loss(result, "test.csv")


class FunctionRunStateMachine(RunStateMachine):
    def build_config(self):
        write_file("data", "")
        return build_function_config(OBJECTIVE_SOURCE.format(score_offset=0), {"x": UNIT_RANGE}, epochs=6, keep=1)

    @rule()
    def simulate_outage(self):
        self.trial_budget += 8
        os.remove("data")
        with pytest.raises(hpsearch.UserError, match="'data'"):
            self.run_search()
        write_file("data", "")
        self.assert_run_is_consistent(hpsearch.result(self.run_name), has_finished=False)
        self.run_search()
        first_round = [trial for trial in hpsearch.result(self.run_name).trials if trial["round"] == 1]
        assert [trial["error"] for trial in first_round] == [None] * self.trial_budget

    @precondition(lambda self: not self.source_run_name)
    @rule(changes_code=st.booleans())
    def edit_objective(self, changes_code):
        self.score_offset += 10 * changes_code
        write_file(
            "objective.py",
            OBJECTIVE_SOURCE.format(score_offset=self.score_offset) + f"# after {self.trial_budget} trials",
        )
        assert hpsearch.plan("c.yaml", out=self.run_name).place.resumes != changes_code
        self.trial_budget += 1
        self.run_search(accept_changes=changes_code)

    def check_objective_outputs(self, result, has_finished):
        for trial in result.trials:
            assert trial["score"] is None or trial["older_code"] == (trial["score"] < self.score_offset)
        best_trial = result.trials[0]
        if has_finished and not best_trial["older_code"]:
            paths = [path for path in result.folder.glob("trials/*/weights.txt") if "backup" not in path.parent.name]
            contents = {
                path.read_text()
                for path in paths
                if path.parent.name.split("-")[0] == str(best_trial["trial"]) and not path.parent.is_symlink()
            }
            assert contents == {f"{best_trial['params']['x']} {best_trial['seed']}"}


@pytest.mark.parametrize("machine_class", [TableRunStateMachine, FunctionRunStateMachine])
def test_invariants_hold_after_any_command_sequence(machine_class):
    example_count = int(os.environ.get("SEQUENCES", 4))
    run_state_machine_as_test(
        machine_class, settings=settings(max_examples=example_count, stateful_step_count=9, phases=[Phase.generate])
    )
