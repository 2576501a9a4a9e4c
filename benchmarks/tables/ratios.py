"""The summary and the formatting of error ratios."""

from statistics import median

from benchmarks.common import compute_geometric_mean

SUMMARY_STATISTICS = {"**geometric mean**": compute_geometric_mean, "**median**": median, "**worst**": max}


def summarize_ratios(ratios: list[float | None]) -> list[float | None]:
    """Return each of `SUMMARY_STATISTICS` over the `ratios` that are not None."""
    known_ratios = [ratio for ratio in ratios if ratio is not None]
    return [statistic(known_ratios) if known_ratios else None for statistic in SUMMARY_STATISTICS.values()]


def format_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.3f}"
