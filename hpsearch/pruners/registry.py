"""The registry of pruners, in order of precedence."""

from hpsearch.core.ranking import Ranking
from hpsearch.pruners.base import Pruner
from hpsearch.pruners.learning_curve import LearningCurvePruner
from hpsearch.pruners.multi_objective import ParetoFrontPruner

PRUNERS: tuple[type[Pruner], ...] = (LearningCurvePruner, ParetoFrontPruner)


def select_pruner_class(ranking: Ranking) -> type[Pruner]:
    """Return the first pruner in `PRUNERS` that supports `ranking`."""
    return next(pruner_class for pruner_class in PRUNERS if pruner_class.supports_ranking(ranking))
