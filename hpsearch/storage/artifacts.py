"""Retain or delete the files that trials, repeats and stages write to a run directory.

`select_retained_artifacts` is a pure function that selects the files to retain. `ArtifactStore` deletes the files
that are not selected.
"""

import math
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from hpsearch.core.files import get_file_mode, restrict_permissions
from hpsearch.core.ranking import Ranking
from hpsearch.core.task import CHECKPOINT_MARKER_FILE
from hpsearch.core.trial import Trial
from hpsearch.storage.events import FinalistsConfirmed
from hpsearch.storage.file_names import CURVE_FILE, LOG_FILE, MODEL_FILE, PREDICTIONS_FILE
from hpsearch.storage.history import rank_trials
from hpsearch.storage.inventory import BOOKKEEPING_FILES, DirectoryInventory, list_entries
from hpsearch.storage.records.manifest import DirectoryRecord
from hpsearch.storage.run import Run

# The suffix matches the directories of a trial's other seeds and earlier attempts.
TRIAL_DIRECTORY_PATTERN = re.compile(r"trials/(\d+)(-.+)?")
STAGE_DIRECTORY_PATTERN = re.compile(r"stages/(\d+)")
MAX_STAGE_CHECKPOINTS = 12  # An older stage is retrained when it is needed.


@dataclass(frozen=True)
class RetentionPolicy:
    """Hold the limits on the files that a run retains.

    Attributes:
        output_count: The number of best trials that retain their output files, or None for all trials.
        model_count: The number of best trials that retain their models.
        checkpoint_pattern: The glob pattern of the checkpoint files that hpsearch itself writes, if any.
        max_checkpoint_count: The maximum number of checkpoints. A paused trial without a checkpoint restarts from
            epoch 0 and produces the same result.
        max_checkpoint_bytes: The maximum total size of the checkpoints. The best checkpoint is always retained.
    """

    output_count: int | None = None
    model_count: int = 0
    checkpoint_pattern: str | None = None
    max_checkpoint_count: int = 32
    max_checkpoint_bytes: int = 256 << 20


@dataclass(frozen=True)
class RetainedArtifacts:
    """Hold the numbers of the trials whose outputs, models and checkpoints are retained."""

    outputs: set[int]
    models: set[int]
    checkpoints: set[int]
    candidates: set[int]  # The next selection requires only these trials and the trials that finish later.
    max_model_loss: float  # A new trial with a higher loss cannot retain its model.


def select_retained_artifacts(
    trials: Mapping[int, Trial],
    ranking: Ranking,
    confirmation: FinalistsConfirmed | None,
    checkpoint_sizes: Mapping[int, int],
    policy: RetentionPolicy,
) -> RetainedArtifacts:
    """Select the files of `trials` that `policy` retains. `checkpoint_sizes` is in bytes, by trial number.

    `trials` may be all trials of the run, or the `candidates` of the previous selection plus the trials finished since.
    """
    if not (policy.output_count or policy.model_count or checkpoint_sizes):
        return RetainedArtifacts(set(trials if policy.output_count is None else ()), set(), set(), set(), -math.inf)
    pareto_front = (
        _get_trial_numbers(ranking.compute_pareto_front(trials.values())) if ranking.secondary_objectives else set()
    )
    ranked_trials = rank_trials(trials, ranking, confirmation)
    outputs = _get_trial_numbers(ranked_trials[: policy.output_count]) | pareto_front if policy.output_count else set()

    models, max_model_loss = set(), -math.inf
    if policy.model_count:
        model_trials = select_model_trials(trials.values(), ranking, policy.model_count)
        models = _get_trial_numbers([*model_trials, *filter(ranking.is_feasible, ranked_trials[:1])]) | pareto_front
        is_full = len(model_trials) >= policy.model_count and not ranking.secondary_objectives
        max_model_loss = max(map(ranking.compute_loss, model_trials)) if is_full else math.inf

    checkpoints = _select_checkpoints(ranked_trials, checkpoint_sizes, policy)

    # The finalists and the trial with the best score determine whether a confirmation is still valid.
    finalists = {finalist["trial"] for finalist in confirmation.finalists} if confirmation else set()
    best_scoring_trial = _get_trial_numbers(ranking.sort_trials(trials.values(), limit=1))
    candidates = outputs | models | checkpoints | finalists | best_scoring_trial
    return RetainedArtifacts(
        set(trials) if policy.output_count is None else outputs, models, checkpoints, candidates, max_model_loss
    )


def _select_checkpoints(
    ranked_trials: list[Trial], checkpoint_sizes: Mapping[int, int], policy: RetentionPolicy
) -> set[int]:
    """Return the numbers of the best `ranked_trials` whose checkpoints fit within the limits of `policy`."""
    numbers, total_bytes = set[int](), 0
    for trial in [trial for trial in ranked_trials if trial.number in checkpoint_sizes][: policy.max_checkpoint_count]:
        total_bytes += checkpoint_sizes[trial.number]
        if numbers and total_bytes > policy.max_checkpoint_bytes:
            break
        numbers.add(trial.number)
    return numbers


def select_model_trials(trials: Collection[Trial], ranking: Ranking, count: int) -> list[Trial]:
    """Return the best `count` feasible `trials` plus the Pareto front, or an empty list if `count` is 0.

    Reused trials are excluded, because they have no model.
    """
    trained_trials = [trial for trial in trials if not trial.is_reused]
    selected = {
        trial.number: trial
        for trial in (*ranking.select_top_trials(trained_trials, count), *ranking.compute_pareto_front(trained_trials))
    }
    return list(selected.values()) if count else []


def _get_trial_numbers(trials: Collection[Trial]) -> set[int]:
    return {trial.number for trial in trials}


class ArtifactStore:
    """Apply `policy` to the files of `run`, which must be open for writing.

    The cost per finished trial scales with the number of retained trials, not with the run's total trial count.
    """

    def __init__(self, run: Run, policy: RetentionPolicy) -> None:
        self._run, self._history, self._policy = run, run.history, policy
        self._run_directory = run.directory.absolute()
        self._mode = get_file_mode(run.directory)
        self._inventory = DirectoryInventory(run.directory)
        self._directories: dict[int, set[str]] = defaultdict(set)  # by trial number
        for name in self._inventory.list_directories():
            self._index_directory(name)
        self._running_trials: set[int] = set()  # The files of these resumed trials must not be deleted.
        self._checkpoint_sizes: dict[int, int] = {}
        self._retained = RetainedArtifacts(set(), set(), set(), set(), max_model_loss=float("inf"))

    def _get_relative_name(self, directory: str | Path) -> str:
        """Return the path of `directory` relative to the run directory, which is its name in the inventory."""
        absolute_path = directory if Path(directory).is_absolute() else Path(directory).absolute()
        return str(absolute_path).removeprefix(f"{self._run_directory}/")

    def _index_directory(self, name: str) -> None:
        if match := TRIAL_DIRECTORY_PATTERN.fullmatch(name):
            self._directories[int(match[1])].add(name)

    def reserve_directory(self, directory: str | Path) -> None:
        """Reserve `directory` for a job, and delete the files of any earlier attempt in it."""
        self._inventory.reserve_directory(name := self._get_relative_name(directory))
        self._index_directory(name)

    def record_directory(self, directory: str | Path) -> None:
        """Record the files that a job has written to `directory`, and apply the run's permissions."""
        self._inventory.record_contents(self._get_relative_name(directory))
        if self._mode != 0o666:
            for path in (Path(directory), Path(directory, LOG_FILE), Path(directory, CURVE_FILE)):
                restrict_permissions(path, self._mode)

    def rename_directory(self, directory: Path, new_directory: Path) -> None:
        self._inventory.rename_directory(
            self._get_relative_name(directory), new_name := self._get_relative_name(new_directory)
        )
        self._index_directory(new_name)

    def delete_directory(self, directory: Path) -> None:
        self._inventory.delete_directory(self._get_relative_name(directory))

    def prune_directory(self, directory: Path) -> None:
        """Delete the output files in `directory`, except its log, learning curve, model and predictions."""
        self._delete_outputs(self._get_relative_name(directory))

    def _delete_outputs(self, name: str) -> None:
        record = self._inventory.get_record(name)
        if record and (record.files or record.state == "running"):
            self._inventory.save_record(DirectoryRecord(name, "pruned", record.files))
            self._inventory.delete_files(
                name, lambda entry: entry not in (LOG_FILE, CURVE_FILE, MODEL_FILE, PREDICTIONS_FILE)
            )
            self._inventory.save_record(DirectoryRecord(name, "pruned"))

    def mark_directory_incomplete(self, directory: Path) -> None:
        """Record that the files in `directory` do not correspond to its trial's score, and delete its outputs."""
        self._delete_outputs(name := self._get_relative_name(directory))
        self._inventory.save_record(DirectoryRecord(name, "pruned"))

    def is_missing_outputs(self, trial: Trial) -> bool:
        """Return whether `trial` wrote output files that the policy retains, but that are now missing or incomplete."""
        directory = self._run.find_trial_directory(trial)
        record = self._inventory.get_record(self._get_relative_name(directory))
        if not record or self._policy.output_count == 0 or self._policy.checkpoint_pattern:
            return False
        return record.state != "complete" or bool(record.files and not directory.exists())

    def begin_continuation(self, trial: Trial) -> None:
        """Protect the files of a paused or truncated `trial` from deletion while it is resumed."""
        directory, backup = self._run.get_trial_directory(trial.number), self._run.get_backup_directory(trial)
        if directory.exists() and not backup.exists():
            self.rename_directory(directory, backup)
        self._running_trials.add(trial.number)
        self._checkpoint_sizes.pop(trial.number, None)
        self._retained = self._select_artifacts(self._retained.candidates)

    @property
    def max_model_loss(self) -> float:
        """Return the highest loss with which a new trial retains its model."""
        return self._retained.max_model_loss

    def should_save_model(self, trial: Trial) -> bool:
        return (
            bool(self._policy.model_count)
            and trial.number in self._select_artifacts(self._retained.candidates, trial).models
        )

    def commit_trial(self, trial: Trial) -> None:
        """Apply the policy after `trial` has finished, deleting the files that are no longer retained.

        The journal must already contain the result of `trial`.
        """
        self._running_trials.discard(trial.number)
        self._measure_checkpoint(trial)
        if trial.resume_epochs and trial.number not in self._checkpoint_sizes:
            # The trial's directory still has a copy of the checkpoint that it resumed from.
            self._delete_checkpoint(trial.number)
        self._apply_policy(self._retained.candidates | {trial.number})

    def apply_policy(self, keep_checkpoints: bool = True) -> None:
        """Apply the policy to all trials, and delete all checkpoints unless `keep_checkpoints` is true.

        The caller must ensure that no trial is running.
        """
        self._running_trials.clear()
        for trial in self._history.trials.values():
            self._measure_checkpoint(trial)
        self._apply_policy(self._history.trials)
        if not keep_checkpoints:
            for number in self._directories:
                self._delete_checkpoint(number)

    def _select_artifacts(self, numbers: Iterable[int], new_trial: Trial | None = None) -> RetainedArtifacts:
        history = self._history
        trials = {number: history.trials[number] for number in numbers if number in history.trials}
        trials = {number: trial for number, trial in trials.items() if number not in self._running_trials}
        trials |= {new_trial.number: new_trial} if new_trial else {}
        return select_retained_artifacts(
            trials, history.ranking, history.confirmation, self._checkpoint_sizes, self._policy
        )

    def _apply_policy(self, numbers: Collection[int]) -> None:
        self._retained = retained = self._select_artifacts(numbers)
        for number in numbers:
            if number in self._running_trials:
                continue
            if number not in retained.outputs and self._policy.output_count is not None:
                self._checkpoint_sizes.pop(number, None)
                for name in self._directories[number]:
                    self._delete_outputs(name)
            if number not in retained.checkpoints and number in self._checkpoint_sizes:
                self._delete_checkpoint(number)
            if number not in retained.models and self._policy.model_count:
                for name in self._directories[number]:
                    self._inventory.delete_files(name, lambda entry: entry == MODEL_FILE)

    def _measure_checkpoint(self, trial: Trial) -> None:
        pattern = self._policy.checkpoint_pattern
        if not pattern or not trial.is_partial:
            return
        directory = self._run.find_trial_directory(trial)
        if (directory / CHECKPOINT_MARKER_FILE).exists():
            self._checkpoint_sizes[trial.number] = sum(path.stat().st_size for path in directory.glob(pattern))

    def _delete_checkpoint(self, number: int) -> None:
        self._checkpoint_sizes.pop(number, None)
        if pattern := self._policy.checkpoint_pattern:
            for name in self._directories[number]:
                self._inventory.delete_files(
                    name, lambda entry: entry == CHECKPOINT_MARKER_FILE or fnmatch(entry, pattern)
                )

    def prune_stages(self, scratch_directory: Path) -> None:
        """Delete the directories of all but the last `MAX_STAGE_CHECKPOINTS` babysit stages.

        The current stage and the best stage are always retained. Each directory is renamed to `scratch_directory`
        before it is deleted.
        """
        stages = self._history.stages
        retained = {stages.head, self._history.best_stage, *list(stages)[-MAX_STAGE_CHECKPOINTS:]}
        for name in self._inventory.list_directories():
            match = STAGE_DIRECTORY_PATTERN.fullmatch(name)
            if match and int(match[1]) not in retained and (self._run_directory / name).exists():
                # The rename is atomic, so a kill cannot leave a partially deleted stage.
                self.rename_directory(self._run_directory / name, scratch_directory)
                self.delete_directory(scratch_directory)

    def import_outputs(self, source_run: Run, source_trials: dict[int, Trial]) -> None:
        """Copy the output files of the best reused trial and of the Pareto front from `source_run`.

        The directory of each other reused trial that had output files is marked as incomplete.

        `source_trials` maps the number of each reused trial in this run to that trial in `source_run`.
        """
        if self._policy.checkpoint_pattern:  # The built-in trainer's only output is its model.
            return
        source_inventory = DirectoryInventory(source_run.directory)
        best_numbers = select_retained_artifacts(
            self._history.trials,
            self._history.ranking,
            self._history.confirmation,
            {},
            replace(self._policy, output_count=1),
        ).outputs
        for number, trial in source_trials.items():
            source, directory = source_run.find_trial_directory(trial), self._run.get_trial_directory(number)
            record = source_inventory.get_record(source.relative_to(source_run.directory).as_posix())
            was_pruned = bool(record and record.state != "complete")
            if number in best_numbers and self._policy.output_count != 0 and source.is_dir() and not was_pruned:
                self.reserve_directory(directory)
                shutil.copytree(source, directory, symlinks=True)
                self.record_directory(directory)
            elif was_pruned or any(entry not in BOOKKEEPING_FILES for entry in list_entries(source)):
                self.mark_directory_incomplete(directory)
