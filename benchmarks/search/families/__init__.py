"""The registry of the families of benchmark problems."""

from benchmarks.search.families.sparse import SparseProblem
from benchmarks.search.families.surrogates import LCBench, XGBoost
from benchmarks.search.families.tables import FCNet, NASBench, NoisyFCNet, TaskSet
from benchmarks.search.families.wide import WideRangeProblem

FAMILIES = {
    "lcbench": LCBench,
    "fcnet": FCNet,
    "nasbench": NASBench,
    "xgboost": XGBoost,
    "taskset": TaskSet,
    "wide": WideRangeProblem,
    "noisy": NoisyFCNet,
    "sparse": SparseProblem,
}
