"""Measure the accuracy of the leak and baseline findings on clean data, injected leaks and shuffled labels."""

import numpy as np
import pandas as pd

import hpsearch
from benchmarks.common import create_argument_parser, create_temporary_directory, print_table

MAX_SAMPLE_ROWS = 1500
SHUFFLE_COUNT = 4


def generate_leaking_columns(labels: pd.Series, is_regression: bool) -> dict[str, pd.Series]:
    """Return synthetic columns, by name, that each leak `labels` in a different way."""
    rng = np.random.default_rng(0)
    noise_mask = rng.random(len(labels)) < 0.01
    if is_regression:
        return {"noisy copy": labels * rng.normal(1.2, 0.02, len(labels)), "rank": labels.rank() + noise_mask / 2}
    class_indexes = pd.Series(labels.factorize()[0])
    columns = {
        "noisy copy": class_indexes.mask(noise_mask, rng.permutation(class_indexes)).map("status {}".format),
        "amount": class_indexes + rng.random(len(labels)),
    }
    if class_indexes.max() == 1:
        columns["gaps"] = pd.Series(rng.random(len(labels))).mask((class_indexes == 0) & ~noise_mask)
    return columns


def has_baseline_finding(frame: pd.DataFrame, task: str, seed: int) -> bool:
    with create_temporary_directory() as directory:
        result = hpsearch.run(frame, target="label", task=task, trials=2, seed=seed, out=directory, quiet=True)
        return any(finding["kind"] == "baseline" for finding in result.summary["findings"])


def detect_leaking_columns(frame: pd.DataFrame, task: str, seed: int | None = None) -> set[str]:
    return {leak["column"] for leak in hpsearch.plan(frame, target="label", task=task, seed=seed).data["leaks"]}


def evaluate_findings(frame: pd.DataFrame, task: str) -> dict[str, list[bool]]:
    """Return, by test case title, whether the leak or baseline finding was reported in each repetition on `frame`."""
    injected_columns = generate_leaking_columns(frame.label, task == "regression")
    detected_names = detect_leaking_columns(frame.assign(**injected_columns), task)
    sample = frame.sample(min(len(frame), MAX_SAMPLE_ROWS), random_state=0)
    return {
        "false leak": [bool(detect_leaking_columns(frame, task, seed)) for seed in range(3)],
        "planted leak named": [name in detected_names for name in injected_columns],
        "false baseline finding": [has_baseline_finding(sample, task, 0)],
        "shuffled labels called so": [
            has_baseline_finding(sample.assign(label=np.random.default_rng(seed).permutation(sample.label)), task, seed)
            for seed in range(SHUFFLE_COUNT)
        ],
    }


def main() -> None:
    data_directory = create_argument_parser(__doc__, with_data_directory=True).parse_args().data
    detections_by_title: dict[str, list[bool]] = {}
    for subdirectory, task in (("tables", "classification"), ("regression", "regression")):
        for path in sorted(data_directory.glob(f"{subdirectory}/*.csv")):
            for title, detections in evaluate_findings(pd.read_csv(path), task).items():
                detections_by_title.setdefault(title, []).extend(detections)
    rows = ([title, sum(detections), len(detections)] for title, detections in detections_by_title.items())
    print_table(["", "times", "of"], rows)


if __name__ == "__main__":
    main()
