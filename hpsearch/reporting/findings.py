"""Findings about a search: diagnostic messages, each with an optional follow-up command."""

from typing import TypedDict

from hpsearch.analysis.convergence import LATE_PHASE_FRACTION
from hpsearch.analysis.response_surface import compute_min_trial_count
from hpsearch.analysis.study_analysis import StudyAnalysis
from hpsearch.core.errors import format_list, format_trial_numbers
from hpsearch.core.search_space import NumericParameter
from hpsearch.core.trial import Trial
from hpsearch.reporting.text import format_count, format_value, quote_shell_argument
from hpsearch.storage.file_names import CONFIG_FILE
from hpsearch.storage.run import Run, RunState

MIN_LISTED_IMPORTANCE = 0.03
MIN_CONVERGENCE_TRIAL_COUNT = 10
ROUNDED_SCORE_DIGITS = 4  # a score with at most this many significant digits is assumed to have been rounded
RELATION_PHRASES = {"==": "is", ">=": "is at least", "<=": "is at most"}


class Finding(TypedDict):
    """A diagnostic message as the JSON report lists it. `command` is the suggested next command, if any."""

    kind: str
    text: str
    command: str | None


def create_finding(kind: str, text: str, command: str | None = None) -> Finding:
    return {"kind": kind, "text": text, "command": command}


class SearchDiagnostics:
    """Derives the findings of `run` from its history and from `analysis`, the statistical analysis of its trials.

    Each `_check_*` method returns one finding, or None if that finding does not apply.
    """

    def __init__(self, run: Run, run_state: RunState) -> None:
        self.run = run
        self.history = run.history
        self.run_state = run_state
        self.space = self.history.compute_union_space()
        self.analysis = StudyAnalysis(self.space, self.history.rank_trials(), self.history.ranking)

    def collect_findings(self) -> list[Finding]:
        """Return the applicable findings in display order. A babysit run and a run without trials have none."""
        if self.history.stages or not self.history.trials:
            return []
        findings = [
            self._check_metric_constraints(),
            self._check_ineffective_parameters(),
            self._check_outlier_best_trial(),
            self._check_outdated_code(),
            self._check_truncated_trials(),
            self._check_rounded_scores(),
            self._describe_confirmation() or self._check_unconfirmed_ranking(),
            *(self._describe_limiting_bound(parameter, side) for parameter, side in self.analysis.limiting_bounds),
            self._check_importance(),
            self._check_failures(),
            self._check_run_state() or self._check_convergence(),
        ]
        return [finding for finding in findings if finding]

    @property
    def _is_ask_tell_run(self) -> bool:
        return self.run.manifest.search.get("mode") == "ask"

    def _format_command(self, subcommand: str, *options: str) -> str:
        """Return the command line that applies `subcommand` with `options` to the run directory."""
        return " ".join(["hpsearch", subcommand, quote_shell_argument(self.run.directory), *options])

    def _format_run_command(self, *options: str) -> str:
        """Return the command line that runs the saved config with `options`."""
        return " ".join(["hpsearch", "run", quote_shell_argument(self.run.directory / CONFIG_FILE), *options])

    def _format_constrained_metrics(self, trial: Trial) -> str:
        metrics = trial.effective_result[1]
        names = dict.fromkeys(constraint.metric for constraint in self.history.ranking.metric_constraints)
        return " and ".join(f"{name} {format_value(metrics[name])}" for name in names if name in metrics)

    def _check_metric_constraints(self) -> Finding | None:
        history, constraints = self.history, self.history.ranking.metric_constraints
        if not constraints or not history.has_scored_trial:
            return None
        if not history.get_best_trial():
            [nearest_trial] = history.rank_trials(limit=1)
            text = (
                f"No trial meets {format_list(constraints)}. The nearest is trial {nearest_trial.number}, "
                f"with {self._format_constrained_metrics(nearest_trial)}. Loosen the cap, or widen the space."
            )
            return create_finding("infeasible", text, self._format_command("refine", "--widen"))
        infeasible_finalists = [
            trial
            for trial in history.trials.values()
            if trial.confirmed_result and not history.ranking.is_feasible(trial)
        ]
        if not infeasible_finalists:
            return None
        means = "; ".join(
            f"trial {trial.number} has {self._format_constrained_metrics(trial)}" for trial in infeasible_finalists[:5]
        )
        return create_finding("infeasible", f"On fresh seeds {means}, which breaks {format_list(constraints)}.")

    def _check_ineffective_parameters(self) -> Finding | None:
        if not (names := self.analysis.ineffective_parameters):
            return None
        pronoun = "them" if len(names) > 1 else "it"
        cause = "The network does not use" if self.run.manifest.data else "That usually means that your code ignores"
        text = (
            f"Trials that differ only in {format_list(names)} give identical results. "
            f"{cause} {pronoun}: check that, or take {pronoun} out of the space."
        )
        return create_finding("no_effect", text, self._format_command("show"))

    def _check_outlier_best_trial(self) -> Finding | None:
        best_trial = self.history.get_best_trial()
        is_outlier = best_trial and best_trial.number in self.analysis.outlier_trial_numbers
        if not best_trial or not is_outlier or self.history.get_valid_confirmation():
            return None
        text = f"The winner, trial {best_trial.number}, scores far better than trials like it, so it may be a fluke."
        return create_finding("confirm", text, None if self._is_ask_tell_run else self._format_command("confirm"))

    def _check_outdated_code(self) -> Finding | None:
        outdated_count = sum(trial.has_outdated_code for trial in self.history.trials.values())
        if not outdated_count:
            return None
        changed_sources = format_list(self.history.accepted_changes, 5) or "the code"
        text = (
            f"{outdated_count:,} of {format_count(len(self.history.trials), 'trial')} ran before {changed_sources} "
            "changed, so their scores may not compare with the later ones."
        )
        return create_finding("changes", text)

    def _check_truncated_trials(self) -> Finding | None:
        trials = self.history.trials
        numbers = sorted(trial.number for trial in trials.values() if trial.is_truncated)
        if not numbers:
            return None
        text = f"The time limit cut {format_trial_numbers(numbers)} short. Such a trial is ranked by its score so far."
        time_limit = self.history.rounds[1].time_limit
        if time_limit and any(trials[number].round == 1 for number in numbers):
            return create_finding("cut", text, self._format_run_command(f"--time {2 * time_limit:g}s"))
        return create_finding("cut", text)

    def _check_rounded_scores(self) -> Finding | None:
        """Return a finding if the top trials tie on a score with at most `ROUNDED_SCORE_DIGITS` significant digits."""
        top_trials = self.history.ranking.select_top_trials(self.history.trials.values(), limit=50)
        tied_trials = [trial for trial in top_trials if trial.score == top_trials[0].score]
        if len(tied_trials) < 2 or not tied_trials[0].scored_line:
            return None
        score = tied_trials[0].score
        if float(f"{score:.{ROUNDED_SCORE_DIGITS}g}") != score:
            return None
        text = (
            f"The best {len(tied_trials)} trials tie at {format_value(score)}, so rounding may hide their differences. "
            "Print more digits, or read the metric from a file with 'metrics_from:'."
        )
        return create_finding("rounding", text, self._format_command("show"))

    def _describe_confirmation(self) -> Finding | None:
        """Return a finding with the result of `confirm`, or None if the run has no valid confirmation."""
        if not (confirmation := self.history.get_valid_confirmation()):
            return None
        finalists, seed_count = confirmation.finalists, confirmation.seed_count
        tied_numbers = [str(finalist["trial"]) for finalist in finalists[1:] if finalist["verdict"] == "tie"]
        if self.history.ranking.secondary_objectives:
            dominated_numbers = [finalist["trial"] for finalist in finalists if finalist["verdict"] != "on the front"]
            verdict = "no finalist beats another"
            if dominated_numbers:
                verdict = f"{format_trial_numbers(dominated_numbers)} fell behind the other finalists"
            text = f"On {seed_count} fresh seeds, {verdict}. The front now goes by their means."
        else:
            verdict = "is better than the other finalists"
            if tied_numbers:
                verdict = f"ties with trial {' and '.join(tied_numbers)}"
            text = f"On {seed_count} fresh seeds, trial {finalists[0]['trial']} has the best mean and {verdict}."
        if confirmation.excluded_seed_count:
            failed_numbers = [finalist["trial"] for finalist in finalists if None in finalist["scores"]]
            text += (
                f" {format_trial_numbers(failed_numbers).capitalize()} failed on {confirmation.excluded_seed_count} "
                "of them, which count for no finalist."
            )
        if confirmation.is_unseeded:
            text += " The command takes no seed: add {seed} to it, so that finalists meet the same ones."
        if confirmation.has_constant_scores:
            text += " Every repeat gave the same score, so the code takes no seed from hpsearch or has no randomness."
        elif tied_numbers:
            return create_finding("confirm", text, self._format_command("confirm", f"--seeds {2 * seed_count}"))
        return create_finding("confirm", text)

    def _check_unconfirmed_ranking(self) -> Finding | None:
        top_trials = self.history.ranking.select_top_trials(self.history.trials.values(), limit=2)
        if len(top_trials) < 2 or self._is_ask_tell_run or top_trials[0].number in self.analysis.outlier_trial_numbers:
            return None
        command = self._format_command("confirm")
        if self.history.ranking.secondary_objectives:
            return create_finding("confirm", "A trial's place on the front may be luck.", command)
        best_trial, second_trial = top_trials
        margin = format_value(abs(float(best_trial.score or 0) - float(second_trial.score or 0)), 2)
        seed_count = len(best_trial.seed_results)
        seed_phrase = f"{seed_count} seeds" if seed_count > 1 else "one seed"
        text = f"Trial {best_trial.number} leads by {margin} on {seed_phrase}, which may be luck."
        return create_finding("confirm", text, command)

    def _describe_limiting_bound(self, parameter: NumericParameter, side: str) -> Finding:
        bound = format_value(parameter.canonicalize_value(parameter.low if side == "min" else parameter.high))
        text = f"The best trials crowd the {side} of {parameter.name} ({bound}); better values may lie beyond."
        return create_finding("edge", text, self._format_command("refine", "--widen"))

    def _check_importance(self) -> Finding | None:
        if len(self.space.tunable_parameters) < 2 or not self.history.has_scored_trial:
            return None
        importances, covers_space = self.analysis.importance
        command = self._format_command("refine")
        if not importances:
            text = "There are too few trials to tell which parameters matter"
            if self.analysis.has_enough_trials:
                return create_finding("importance", f"{text}: so far the scores look like noise.", command)
            min_trial_count = compute_min_trial_count(self.space)
            return create_finding("importance", f"{text}; it takes about {min_trial_count}.", command)
        entries = [
            f"{name} {importance.fraction:.0%} ±{importance.uncertainty:.0%}"
            for name, importance in importances.items()
            if importance.fraction >= MIN_LISTED_IMPORTANCE
        ]
        scope = "" if covers_space else ", among the values tried"
        metric_label = self.run.metric if self.history.ranking.secondary_objectives else "the score"
        text = f"What moves {metric_label}{scope}: {', '.join(entries)}"
        if unlisted_count := len(importances) - len(entries):
            text += f"; {format_count(unlisted_count, 'other')} little, as far as the trials show"
        return create_finding("importance", f"{text}.", command)

    def _check_failures(self) -> Finding | None:
        trials = sorted(self.history.trials.values(), key=lambda trial: trial.number)
        failed_trials = [trial for trial in trials if trial.score is None]
        if not failed_trials:
            return None
        verb = "diverged" if all(trial.has_diverged for trial in failed_trials) else "failed"
        text = f"{len(failed_trials):,} of {format_count(len(trials), 'trial')} {verb}"
        if region := self.analysis.failure_region:
            condition = f"{region.name} {RELATION_PHRASES[region.relation]} {format_value(region.value, 3)}"
            text += f": {len(region.failed_trial_numbers):,} of the {region.trial_count:,} where {condition}"
        text += f". The first: {failed_trials[0].error_summary[:200]}"
        return create_finding("failures", text, self._format_command("show", f"--trial {failed_trials[0].number}"))

    def _check_run_state(self) -> Finding | None:
        if self.run_state == "running":
            return create_finding("progress", "The search is still running, so all this may change.")
        if self.run_state == "interrupted":
            command = self._format_run_command() if self.history.last_round == 1 else self._format_command("refine")
            return create_finding("progress", "The search was interrupted before its end.", command)
        return None

    def _check_convergence(self) -> Finding | None:
        last_round = self.history.rounds.get(self.history.last_round)
        numbers = sorted(trial.number for trial in self.history.trials.values() if trial.score is not None)
        if len(numbers) < MIN_CONVERGENCE_TRIAL_COUNT or not last_round or last_round.end_reason == "space":
            return None
        late_numbers = numbers[int(len(numbers) * (1 - LATE_PHASE_FRACTION)) :]
        command = self._format_command("refine")
        if self.history.ranking.secondary_objectives:
            late_pareto_count = sum(trial.number >= late_numbers[0] for trial in self.history.compute_pareto_front())
            text = f"{late_pareto_count:,} of the last {len(late_numbers):,} trials joined the front."
            return create_finding("progress", text, command) if late_pareto_count else None
        if self.analysis.convergence == "improving":
            text = f"The search was still improving in its last {len(late_numbers):,} trials."
            return create_finding("progress", text, command)
        if self.analysis.convergence == "levelled off" and not self.analysis.limiting_bounds:
            text = "The search had levelled off: the trials show little left to gain in this space."
            return create_finding("progress", text)
        return None
