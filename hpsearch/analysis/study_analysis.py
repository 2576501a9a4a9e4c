"""Runs every analysis of a study's trials. docs/method.md gives the error rate of each analysis."""

from dataclasses import dataclass

import numpy as np

from hpsearch.analysis.convergence import ConvergenceOptions, assess_convergence, find_limiting_bounds
from hpsearch.analysis.failure_regions import FailureRegionOptions, find_failure_region
from hpsearch.analysis.importance import ImportanceOptions, compute_importance
from hpsearch.analysis.ineffective_parameters import IneffectiveParameterOptions, find_ineffective_parameters
from hpsearch.analysis.response_surface import ResponseSurface, ResponseSurfaceOptions
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Trial


@dataclass(frozen=True)
class AnalysisOptions:
    """The thresholds of `StudyAnalysis`.

    Attributes:
        failure_region: The options of the test for a failure region.
        ineffective_parameters: The options of the detection of ineffective parameters.
        response_surface: The options of the model of the loss.
        importance: The options of the importance estimate.
        convergence: The options of the tests for limiting bounds and convergence.
    """

    failure_region: FailureRegionOptions = FailureRegionOptions()
    ineffective_parameters: IneffectiveParameterOptions = IneffectiveParameterOptions()
    response_surface: ResponseSurfaceOptions = ResponseSurfaceOptions()
    importance: ImportanceOptions = ImportanceOptions()
    convergence: ConvergenceOptions = ConvergenceOptions()


DEFAULT_ANALYSIS_OPTIONS = AnalysisOptions()


class StudyAnalysis:
    """The results of all analyses of a study's trials.

    Attributes:
        failure_region: The region in which failures are concentrated, or None.
        ineffective_parameters: The names of the parameters whose values give identical results.
        has_enough_trials: Whether there are enough scored trials to fit a response surface.
        outlier_trial_numbers: The numbers of the trials whose losses are far from their leave-one-out predictions.
        importance: The importance of each tunable parameter.
        limiting_bounds: The parameter and side of each bound beyond which the loss is likely to be lower.
        convergence: "improving", "levelled off", or None if the trials support neither.
    """

    def __init__(
        self,
        space: SearchSpace,
        ranked_trials: list[Trial],
        ranking: Ranking,
        options: AnalysisOptions = DEFAULT_ANALYSIS_OPTIONS,
    ) -> None:
        """Analyze `ranked_trials`, which belong to `space` and are sorted best first by `ranking`."""
        self.failure_region = find_failure_region(space, ranked_trials, options.failure_region)
        self.ineffective_parameters = find_ineffective_parameters(space, ranked_trials, options.ineffective_parameters)

        failure_region_numbers = self.failure_region.failed_trial_numbers if self.failure_region else frozenset()
        surface = ResponseSurface(space, ranked_trials, ranking, failure_region_numbers, options.response_surface)
        self.has_enough_trials = surface.has_enough_trials
        self.outlier_trial_numbers = surface.outlier_trial_numbers
        self.importance = compute_importance(surface, options.importance)
        self.limiting_bounds = find_limiting_bounds(surface, options.convergence)

        eligible_trials = [
            trial
            for trial in sorted(ranked_trials, key=lambda trial: trial.number)
            if ranking.is_feasible(trial) and trial.number not in self.outlier_trial_numbers
        ]
        points = space.encode_params([trial.params for trial in eligible_trials])
        losses = np.array(list(map(ranking.compute_loss, eligible_trials)))
        self.convergence = assess_convergence(surface, points, losses, options.convergence)
