"""Measure the time and peak memory of every command and its Python call, against another library or a lower bound."""

import contextlib

from benchmarks.common import create_argument_parser, create_temporary_directory, print_machine_info, print_table
from benchmarks.surface import formats, loops, network, reports, scripts, starts, tables, training, trials
from benchmarks.surface.timing import DEFAULT_HEADER, TimingOptions

MODULES = (starts, tables, formats, training, trials, scripts, loops, reports, network)
MODULES_BY_NAME = {module.__name__.rpartition(".")[2]: module for module in MODULES}


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=MODULES_BY_NAME, default=list(MODULES_BY_NAME))
    parser.add_argument(
        "--repeats", type=int, default=TimingOptions().repeat_count, help="the number of runs to take the median of"
    )
    arguments = parser.parse_args()
    options = TimingOptions(repeat_count=arguments.repeats)
    print_machine_info()
    for module in map(MODULES_BY_NAME.get, arguments.parts):
        with create_temporary_directory() as directory, contextlib.chdir(directory):
            print_table(getattr(module, "HEADER", DEFAULT_HEADER), module.generate_rows(options))


if __name__ == "__main__":
    main()
