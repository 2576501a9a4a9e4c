"""The command-line options that select datasets and control the storing of results."""

import argparse
from collections.abc import Mapping

from benchmarks.tables.sources import add_data_directories_argument


def create_benchmark_parser(description: str, datasets_by_group: Mapping[str, list]) -> argparse.ArgumentParser:
    """Return a parser with `description` whose `--groups` and `--tables` select from `datasets_by_group`."""
    parser = argparse.ArgumentParser(description=description)
    add_data_directories_argument(parser)
    names = [dataset.name for datasets in datasets_by_group.values() for dataset in datasets]
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument(
        "--groups", nargs="+", choices=datasets_by_group, default=["development"], help="default: development"
    )
    selection.add_argument("--tables", nargs="+", choices=names, metavar="NAME", help="select datasets by name")
    storage = parser.add_mutually_exclusive_group()
    storage.add_argument("--rerun", action="store_true", help="run again and replace the stored results")
    storage.add_argument("--no-store", action="store_true", help="run again and leave the stored results unchanged")
    return parser


def select_datasets[Dataset](
    options: argparse.Namespace, datasets_by_group: Mapping[str, list[Dataset]]
) -> dict[str, list[Dataset]]:
    """Return the datasets of `datasets_by_group` that `options` selects, by group. Empty groups are omitted."""
    if not options.tables:
        return {group: datasets_by_group[group] for group in options.groups}
    return {
        group: selected_datasets
        for group, datasets in datasets_by_group.items()
        if (selected_datasets := [dataset for dataset in datasets if dataset.name in options.tables])
    }
