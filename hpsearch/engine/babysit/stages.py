"""Train one model in stages. Each stage is a job that resumes from the checkpoint of its parent stage.

Stage 0 is the untrained model.
"""

import math
from pathlib import Path

from hpsearch.core.errors import NoTrialSucceeded, UserError
from hpsearch.core.job import Job, JobResult
from hpsearch.core.trial import Params
from hpsearch.engine.finalization import save_final_outputs
from hpsearch.engine.session import JobGenerator, Session
from hpsearch.samplers.random import get_start_point
from hpsearch.storage import events
from hpsearch.storage.file_names import MODEL_FILE

DEFAULT_STAGES_PER_TRIAL = 10
DEFAULT_EPOCH_COUNT = 30


class Babysitter:
    """Trains, rolls back and replays the stages of a babysit run. `stage_epochs` defaults to a tenth of `epochs`."""

    def __init__(self, session: Session, stage_epochs: int | None) -> None:
        self.session, self.run, self.history = session, session.run, session.run.history
        self.stages, self.space = self.history.stages, session.config.space
        self.rules = session.objective.create_stage_rules(self.space)
        self.epoch_count = session.config.settings.epochs or DEFAULT_EPOCH_COUNT
        self.stage_epoch_count = stage_epochs or math.ceil(self.epoch_count / DEFAULT_STAGES_PER_TRIAL)
        self._working_directory = self.run.get_stage_directory(0).with_name("training")

    def get_stage_params(self, stage_number: int) -> Params:
        """Return the parameters of stage `stage_number`, or the initial parameters for stage 0."""
        if not stage_number:
            return get_start_point(self.space, self.rules.initial_params)
        return dict(self.stages[stage_number].trial.params)

    def count_trained_epochs(self, stage_number: int) -> int:
        """Return the total number of epochs in stage `stage_number` and its ancestors."""
        return sum(stage.trial.epoch_count for stage in self.stages.get_lineage(stage_number))

    def find_learning_rate_name(self, params: Params) -> str | None:
        return next((name for name in self.rules.LEARNING_RATE_NAMES if name in params), None)

    def execute_request(
        self, rollback_stage: int | None, changes: Params, stage_count: int | None
    ) -> JobGenerator[None]:
        """Roll back to `rollback_stage`, apply `changes` to its parameters, and train `stage_count` stages.

        `stage_count` defaults to 0 for a rollback without changes, and to 1 otherwise. If the same request was
        interrupted, only its remaining stages are trained.
        """
        stages, arguments = self.stages, (rollback_stage, changes, stage_count, self.stage_epoch_count)
        if stage_count is None:
            stage_count = 0 if rollback_stage is not None and not changes else 1
        request = stages.pending_request
        if request and request.arguments != arguments:
            request = None
        finished_count = len(stages) - request.previous_stage_count if request else 0
        first_parent = stages.head if rollback_stage is None or finished_count else rollback_stage
        if first_parent and (first_parent not in stages or stages[first_parent].trial.has_diverged):
            raise UserError(
                f"There is no stage {first_parent} to roll back to. The stage must exist and must not have diverged; "
                "stage 0 is the untrained model."
            )
        params = self.rules.apply_changes(self.get_stage_params(first_parent), changes, has_started=bool(first_parent))
        if not request:
            self.history.record_event(events.StagesRequested(arguments, previous_stage_count=len(stages)))
        self.set_head(first_parent)
        for index in range(finished_count, stage_count):
            if index and stages[len(stages)].trial.has_diverged:
                break
            yield from self.train_stage(stages.head, params, self.stage_epoch_count, "asked")

    def end_request(self) -> None:
        """Record that the pending request has ended, so that an identical request is executed again in full."""
        if self.stages.pending_request:
            self.history.record_event(events.StagesRequested(None))

    def train_stage(
        self,
        parent_number: int,
        params: Params,
        epoch_count: int,
        reason: events.StageReason,
        perturbed_parameter: str = "",
    ) -> JobGenerator[events.StageFinished]:
        """Train a child of stage `parent_number` with `params` for at most `epoch_count` epochs, and return its event.

        The new stage is recorded, and becomes the head unless its training diverged.
        """
        study = self.session.study
        params = self.space.add_derived_params(params)
        trained_count = self.count_trained_epochs(parent_number)
        epoch_count = self.rules.limit_epoch_count(params, epoch_count, trained_count, self.epoch_count)
        number = study.next_stage_number
        result = yield from self._train_checkpoint(number, parent_number, params, epoch_count)
        trial = result.trial
        if trial.error and not trial.has_diverged:
            raise NoTrialSucceeded(f"Stage {number} failed. The earlier stages are saved.\n\n{trial.error}")
        train_losses = [metrics.get("train_loss", math.nan) for metrics in result.epoch_metrics]
        train_curve = list(filter(math.isfinite, train_losses))
        stage = study.record_stage(trial, parent_number, epoch_count, reason, train_curve, perturbed_parameter)
        self.session.artifacts.prune_stages(self._working_directory)
        self.session.reporter.report_trial(trial)
        return stage

    def set_head(self, stage_number: int) -> None:
        """Set the head, which is the stage that training continues from, to `stage_number`."""
        if stage_number != self.stages.head:
            self.history.record_event(events.StageRolledBack(stage_number))

    def replay_stages(self) -> JobGenerator[None]:
        """Retrain the current branch from stage 0, and raise NoTrialSucceeded unless every score is bit-identical."""
        if not self.stages.head:
            raise UserError(f"Run {self.run.directory} has no stages to replay.")
        parent_directory, directory = (self._working_directory.with_name(f"replay-{index}") for index in (1, 2))
        try:
            for stage in self.stages.get_current_branch():
                result = yield self._create_stage_job(
                    directory, stage.parent_number, parent_directory, stage.trial.params, stage.requested_epochs
                )
                if result.trial.curve != stage.trial.curve:
                    raise NoTrialSucceeded(
                        f"The replay of stage {stage.number} gave different scores. "
                        "The code is not deterministic, or the machine or its libraries differ."
                    )
                parent_directory, directory = directory, parent_directory
        finally:
            self.session.artifacts.delete_directory(parent_directory)
            self.session.artifacts.delete_directory(directory)

    def finalize_run(self) -> None:
        """Save the model of the best stage as the final model, and end the pending request."""
        self.session.run_generator(self._restore_checkpoint(self.history.best_stage))
        save_final_outputs(self.session)
        self.end_request()

    def _restore_checkpoint(self, stage_number: int) -> JobGenerator[None]:
        """Retrain stage `stage_number` if its checkpoint has been deleted."""
        if stage_number and not self.run.get_stage_directory(stage_number).exists():
            stage = self.stages[stage_number]
            yield from self._train_checkpoint(
                stage_number, stage.parent_number, stage.trial.params, stage.requested_epochs
            )

    def _train_checkpoint(
        self, stage_number: int, parent_number: int, params: Params, epoch_count: int
    ) -> JobGenerator[JobResult]:
        """Train stage `stage_number` from the checkpoint of stage `parent_number`, and return the job's result.

        The job writes to the working directory, which is then renamed atomically to the stage's directory.
        """
        yield from self._restore_checkpoint(parent_number)
        directory, parent_directory = self._working_directory, self.run.get_stage_directory(parent_number)
        result = yield self._create_stage_job(directory, parent_number, parent_directory, params, epoch_count)
        self.session.save_model(result, directory / MODEL_FILE)
        self.session.artifacts.rename_directory(directory, self.run.get_stage_directory(stage_number))
        return result

    def _create_stage_job(
        self, directory: Path, parent_number: int, parent_directory: Path, params: Params, epoch_count: int
    ) -> Job:
        study, first_epoch = self.session.study, self.count_trained_epochs(parent_number)
        return study.create_job(
            study.create_babysit_trial(params),
            directory,
            max_epochs=self.epoch_count,
            first_epoch=first_epoch,
            last_epoch=first_epoch + epoch_count,
            checkpoint_directory=str(parent_directory.absolute()) if parent_number else None,
            saves_checkpoint=True,
            max_model_loss=math.inf,
        )
