"""The `Study` class, which creates the sampler, pruner and scheduler, issues trials, and records their results.

A study requires no workers, and performs no file I/O unless its history is persistent. `hpsearch tell` imports this
module, so the sampler and pruner implementations are imported only when a scheduler is built, and the config only for
type checking.
"""

import itertools
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpsearch.core.job import Job, OverfittingRule
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Params, Trial, TrialStep, derive_seed
from hpsearch.pruners.base import Pruner
from hpsearch.samplers.base import Sampler, SamplerPriors
from hpsearch.schedulers.base import TrialScheduler, TrialSuggestion
from hpsearch.schedulers.deterministic import DEFAULT_WINDOW_OPTIONS, DeterministicScheduler, WindowOptions
from hpsearch.storage import events
from hpsearch.storage.history import History, Round

if TYPE_CHECKING:
    from hpsearch.config.loader import Config
    from hpsearch.storage.run import Run

SamplerFactory = Callable[[SearchSpace, SearchSpace, int, SamplerPriors], Sampler]
PrunerFactory = Callable[[SearchSpace, Ranking, int | None, OverfittingRule | None], Pruner]


@dataclass(frozen=True)
class StudySettings:
    """The settings of a `Study`. Each attribute that is not listed here holds the config key of the same name.

    Attributes:
        ranking: The objectives and metric constraints by which trials are ordered.
        is_asynchronous: Whether the caller runs the trials, so that a suggestion must never wait for a result.
        sampler_class: The sampler's class, or None for Bayesian optimization (coarse_to_fine).
        sampler_seed: The sampler's seed, or None to derive one for each round from `seed`.
        last_epoch: The epoch at which every trial stops, which is below `epochs` under `stop_after`.
        cost_metric: The value of `search.cost`.
    """

    ranking: Ranking
    seed: int = 0
    is_asynchronous: bool = False
    sampler_class: type[Sampler] | None = None
    sampler_seed: int | None = None
    trial_seed: int | None = None
    epochs: int | None = None
    last_epoch: int | None = None
    early_stopping: bool = False
    window: int = 1
    cost_metric: str | None = None

    @classmethod
    def from_config(cls, config: Config, is_asynchronous: bool = False) -> StudySettings:
        settings, search = config.settings, config.settings.search
        return cls(
            ranking=config.ranking,
            seed=settings.seed,
            is_asynchronous=is_asynchronous,
            sampler_class=search.sampler_class,
            trial_seed=settings.trial_seed,
            epochs=settings.epochs,
            last_epoch=settings.last_epoch,
            early_stopping=bool(search.early_stopping),
            window=search.window or 1,
            cost_metric=search.cost,
        )


class Study:
    """Issues jobs with `ask` and records their trials with `tell`, in the round that `open_round` has opened.

    Args:
        config: A config, or only the settings that a study uses.
        history: The recorded results, to which this study appends. The default is an empty in-memory history.
        get_priors: Returns the sampler's priors for a round's search space.
        sampler_factory: Replaces the sampler's class, and is called with the arguments of `Sampler`.
        pruner_factory: Replaces the pruner's class, and is called with the arguments of `Pruner`.
        window_options: The growth settings of the deterministic scheduler's window.
    """

    def __init__(
        self,
        config: Config | StudySettings,
        history: History | None = None,
        get_priors: Callable[[SearchSpace], SamplerPriors] = lambda space: SamplerPriors(),
        *,
        sampler_factory: SamplerFactory | None = None,
        pruner_factory: PrunerFactory | None = None,
        window_options: WindowOptions = DEFAULT_WINDOW_OPTIONS,
    ) -> None:
        self.settings = config if isinstance(config, StudySettings) else StudySettings.from_config(config)
        self.history = history or History(self.settings.ranking)
        self.round_number = 0
        self._get_priors, self._window_options = get_priors, window_options
        self._sampler_factory, self._pruner_factory = sampler_factory, pruner_factory
        self._full_space: SearchSpace | None = None
        self._scheduler: TrialScheduler | None = None
        # Maps the trial number of each pending job to (suggestion, is_user_added).
        self._issued: dict[int, tuple[TrialSuggestion, bool]] = {}
        self._shared_run: Run | None = None
        self._last_rejected_number = 0

    def attach_run(self, run: Run) -> None:
        """Replace this study's history with the history of `run`, an ask-and-tell run whose lock the caller holds.

        Other processes may share `run`, so each trial number is claimed atomically in the run directory. The sampler
        retains its observed results.
        """
        self.history, self._shared_run, self._last_rejected_number = run.history, run, 0

    def open_round(
        self,
        number: int,
        space: SearchSpace,
        max_trials: int | None,
        time_limit: float | None = None,
        *,
        full_space: SearchSpace | None = None,
    ) -> None:
        """Start round `number` in `space`, or continue it with a budget of `max_trials` and `time_limit` seconds.

        `full_space` must contain every trial that the sampler observes. It defaults to the union of all rounds' spaces.
        """
        history = self.history
        recorded_round = history.rounds.get(number)
        if not recorded_round or (recorded_round.max_trials, recorded_round.time_limit) != (max_trials, time_limit):
            history.record_event(events.RoundOpened(number, space, max_trials, time_limit, started_at=time.time()))
        self.round_number, self._full_space = number, full_space
        if not self.settings.is_asynchronous:
            self.requeue_trials(history.unverified_failures if history.has_scored_trial else history.trials)
        elif self._scheduler and (self._scheduler.round_number, self._scheduler.max_trials) != (number, max_trials):
            self._scheduler = None

    def end_round(self, reason: events.RoundEndReason) -> None:
        """Record that the current round has ended. If `reason` is "time", the full time limit counts as elapsed."""
        remaining_seconds = max(0.0, (self.current_round.time_limit or 0) - self.current_round.elapsed_seconds)
        ended_at = self.history.elapsed_seconds + (remaining_seconds if reason == "time" else 0.0)
        self.history.record_event(events.RoundEnded(self.round_number, reason, ended_at=ended_at))

    def requeue_trials(self, numbers: Collection[int]) -> None:
        """Revert the failures of the trials in `numbers`, so that they use no budget and the sampler skips them."""
        if numbers:
            self.history.record_event(events.FailuresRequeued(sorted(numbers)))
        self._scheduler, self._issued = self._create_scheduler(), {}

    def accept_failures(self) -> None:
        """Record that the unverified failures were caused by their parameters, and not by an outage."""
        self.history.record_event(events.FailuresAccepted())

    @property
    def current_round(self) -> Round:
        return self.history.rounds[self.round_number]

    @property
    def scheduler(self) -> TrialScheduler:
        """The current round's scheduler. An asynchronous study builds it on first use."""
        if self._scheduler is None:
            self._scheduler = self._create_scheduler()
        return self._scheduler

    @property
    def sampler(self) -> Sampler:
        return self.scheduler.sampler

    def _create_scheduler(self) -> TrialScheduler:
        from hpsearch.pruners.overfitting import OverfittingPruner
        from hpsearch.pruners.registry import select_pruner_class
        from hpsearch.samplers.ensemble import EnsembleSampler
        from hpsearch.samplers.gp.sampler import CoarseToFineSampler
        from hpsearch.schedulers.asynchronous import AsynchronousScheduler

        settings, ranking, space = self.settings, self.history.ranking, self.current_round.space
        priors = replace(self._get_priors(space), cost_metric=settings.cost_metric, ranking=ranking)
        seed = settings.sampler_seed
        if seed is None:
            seed = derive_seed(settings.seed, "points", self.round_number)
        sampler_factory = self._sampler_factory or settings.sampler_class or CoarseToFineSampler
        pruner_factory = self._pruner_factory or select_pruner_class(ranking)
        if priors.prioritize_members and sampler_factory is CoarseToFineSampler:
            sampler_factory, pruner_factory = EnsembleSampler, OverfittingPruner
        sampler = sampler_factory(space, self._full_space or self.history.compute_union_space(), seed, priors)
        overfitting_rule = priors.overfitting_rule if settings.early_stopping else None
        pruner = pruner_factory(space, ranking, settings.epochs, overfitting_rule)
        if settings.is_asynchronous:
            return AsynchronousScheduler(sampler, pruner, self.round_number, self.current_round.max_trials)
        return DeterministicScheduler(
            sampler,
            pruner,
            self.round_number,
            self.current_round.max_trials,
            finished_steps=self.history.steps,
            early_stopping=settings.early_stopping,
            window=settings.window,
            last_epoch=settings.last_epoch,
            window_options=self._window_options,
        )

    # The next four members implement `StudyView`.

    @property
    def finished_trials(self) -> Mapping[int, Trial]:
        return self.history.trials

    @property
    def finished_steps(self) -> Mapping[int, TrialStep]:
        return self.history.steps

    @property
    def pending_trials(self) -> list[Trial]:
        return [event.trial for event in self.history.pending_trials.values()]

    def find_free_number(self, after: int | None = None) -> int:
        """Return the lowest unused trial number above `after`, which defaults to the highest number in use."""
        finished, pending = self.history.trials, self.history.pending_trials
        if after is None:
            after = max([self._last_rejected_number, *finished, *pending])
        return next(number for number in itertools.count(after + 1) if number not in finished and number not in pending)

    def ask(self) -> Job | None:
        """Return the next job, or None if the round is fully scheduled or the next job depends on a pending result."""
        while suggestion := self.scheduler.suggest_trial(self):
            if job := self._issue_job(suggestion, self.round_number, is_user_added=False):
                return job
        return None

    def issue_user_trial(self, params: Params) -> Job:
        """Return the job of a new trial with `params`, which counts against no round's budget."""
        step = max(self.history.steps, default=0) + 1
        while True:
            suggestion = TrialSuggestion(self.find_free_number(), params, step)
            if job := self._issue_job(suggestion, self.history.last_round, is_user_added=True):
                return job

    def suggest_in_subspace(self, number: int, pending_params: list[Params], subspace: SearchSpace) -> Params:
        """Return the sampler's suggested parameters in `subspace` for trial `number`, without issuing a trial.

        `pending_params` are the parameters of the running trials. This method is for an asynchronous caller that
        numbers and stores its own trials, such as Optuna.
        """
        from hpsearch.schedulers.asynchronous import AsynchronousScheduler

        assert isinstance(self.scheduler, AsynchronousScheduler)
        return self.scheduler.suggest_in_subspace(self, number, pending_params, subspace)

    def _issue_job(self, suggestion: TrialSuggestion, round_number: int, is_user_added: bool) -> Job | None:
        """Return the job for `suggestion`, or None if another process has claimed its trial number."""
        trial = suggestion.paused_trial
        if not trial:
            seed = self._derive_trial_seed(suggestion.number)
            trial = Trial(suggestion.number, round_number, suggestion.params, seed, is_user_added=is_user_added)
        if not self.settings.is_asynchronous:
            self._issued[trial.number] = suggestion, is_user_added
        elif not self._record_pending_trial(trial):
            return None
        return self.create_job(
            trial, params=suggestion.params, pruning_rule=suggestion.pruning_rule, paused_trial=suggestion.paused_trial
        )

    def _record_pending_trial(self, trial: Trial) -> bool:
        """Record `trial` as pending and return True, or return False if another process has claimed its number."""
        event = events.TrialAsked(trial, time.time())
        if self._shared_run:
            from hpsearch.storage.claims import claim_trial_number

            if not claim_trial_number(self._shared_run.directory, event):
                self._last_rejected_number = trial.number
                self._shared_run.load_claims()  # the next suggestion must exclude the other process's parameters
                return False
        self.history.record_event(event)
        return True

    def create_job(self, trial: Trial, directory: Path | None = None, **overrides: Any) -> Job:
        """Return a job that trains `trial` in `directory`. `overrides` replace fields of the `Job`."""
        fields: dict[str, Any] = {
            "number": trial.number,
            "round": trial.round,
            "params": trial.params,
            "seed": trial.seed,
            "max_epochs": self.settings.epochs,
            "last_epoch": self.settings.last_epoch,
            "directory": str(directory.absolute()) if directory else "",
        }
        return Job(**(fields | overrides))

    def _derive_trial_seed(self, number: int) -> int:
        fixed_seed = self.settings.trial_seed
        return derive_seed(self.settings.seed, "trial", number) if fixed_seed is None else fixed_seed

    @staticmethod
    def derive_repeat_seed(trial_seed: int, index: int) -> int:
        """Return the seed of repeat `index`, derived from `trial_seed`. Repeat 1 uses `trial_seed` directly instead."""
        return derive_seed(trial_seed, "repeat", index)

    def derive_confirmation_seeds(self, seed_count: int) -> list[int]:
        """Return the `seed_count` seeds on which `confirm` trains every finalist."""
        return [derive_seed(self.settings.seed, "confirm", index) for index in range(seed_count)]

    def create_babysit_trial(self, params: Params) -> Trial:
        """Return the single trial of a babysit run, with the `params` of one of its stages."""
        return Trial(1, 1, params, derive_seed(self.settings.seed, "babysit"))

    def tell(self, trial: Trial) -> None:
        """Record the result of `trial`.

        For a resumed trial, `trial.curve` must cover all epochs, and `trial.duration_seconds` only the last job. If
        this study did not schedule `trial`, for example because it was trained externally or retrained, the result
        replaces any earlier result with the same trial number.
        """
        if trial.number not in self._issued:
            self.history.record_event(events.TrialFinished(trial))
            return
        suggestion, is_user_added = self._issued.pop(trial.number)
        if paused_trial := suggestion.paused_trial:
            trial.resume_epochs = [*paused_trial.resume_epochs, paused_trial.epoch_count]
            trial.duration_seconds = round(trial.duration_seconds + paused_trial.duration_seconds, 6)
        if is_user_added:
            trial.is_user_added = True
        round_number = None if is_user_added else self.round_number
        self.history.record_event(
            events.TrialFinished(trial, suggestion.step, round_number, suggestion.last_observed_step)
        )

    def record_seed_result(self, trial: Trial) -> None:
        """Record `trial` as the result of one seed under `repeats`, before the mean over all seeds is available."""
        self.history.record_event(events.SeedFinished(trial))

    def record_confirmation_repeat(self, trial: Trial) -> None:
        """Record the result of the finalist `trial` on one confirmation seed."""
        self.history.record_event(events.RepeatFinished(trial))

    def record_new_score(self, trial: Trial) -> None:
        """Replace the recorded score, metrics and curve with those of the retrained `trial`."""
        assert trial.score is not None
        self.history.record_event(events.TrialRescored(trial.number, trial.score, trial.metrics, trial.curve))

    def record_stage(
        self,
        trial: Trial,
        parent_number: int,
        requested_epochs: int,
        reason: events.StageReason,
        train_curve: list[float],
        perturbed_parameter: str,
    ) -> events.StageFinished:
        """Record `trial` as the next stage of a babysit run, and return that stage. See `StageFinished`."""
        stage = events.StageFinished(
            self.next_stage_number, parent_number, requested_epochs, reason, trial, train_curve, perturbed_parameter
        )
        self.history.record_event(stage)
        return stage

    @property
    def next_stage_number(self) -> int:
        return len(self.history.stages) + 1

    def assign_import_numbers(self, trials: Iterable[Trial]) -> dict[int, int]:
        """Return a mapping from the original number of each of the imported `trials` to its number in this study."""
        return {trial.number: number for number, trial in enumerate(trials, self.find_free_number())}

    def record_imported_trials(
        self, trials: list[Trial], repeats: list[Trial], confirmation: events.FinalistsConfirmed | None
    ) -> None:
        """Record another run's renumbered `trials`, their confirmation `repeats`, and the resulting `confirmation`."""
        self.history.record_event(events.TrialsReused(trials, repeats, confirmation))
