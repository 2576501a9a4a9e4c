"""Compare `babysit --auto`, with an initial learning rate 100 times too high or too low, with 60 random trials."""

from pathlib import Path

import hpsearch
from benchmarks.common import create_argument_parser, create_temporary_directory, print_table

HEADER = ["table", "random search", "from 100 × too high", "full trials", "from 100 × too low", "full trials"]
LEARNING_RATE_FACTORS = (100, 0.01)


def compare_on_table(table_path: Path) -> list:
    """Return the row for `table_path`: the random search's score, then each babysit run's score and cost in trials."""
    config = {"trainer": {"data": str(table_path), "target": "label"}, "search": {"method": "random"}}
    with create_temporary_directory() as directory:
        baseline = hpsearch.run(config, out=directory / "random", quiet=True)
        resolved_config = hpsearch.plan(config).config
        row = [table_path.stem, baseline.best_score]
        for factor in LEARNING_RATE_FACTORS:
            space = resolved_config.space.to_dict()  # every other parameter starts at its default
            initial_rate = baseline.best_params["learning_rate"] * factor
            space["learning_rate"] = {"min": 1e-7, "max": 10.0, "scale": "log", "start": initial_rate}
            result = hpsearch.babysit(config | {"space": space}, auto=True, out=directory / str(factor), quiet=True)
            relative_difference = result.best_score / baseline.best_score - 1
            equivalent_trial_count = result.trials[0]["epochs"] / resolved_config.settings.epochs
            row += [f"{result.best_score:.3g} ({relative_difference:+.0%})", equivalent_trial_count]
    return row


if __name__ == "__main__":
    arguments = create_argument_parser(__doc__, with_data_directory=True).parse_args()
    print_table(HEADER, map(compare_on_table, sorted((arguments.data / "tables").glob("*.csv"))))
