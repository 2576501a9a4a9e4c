"""Time a search of a script against running the script directly once per trial, and time `init` on a script."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import hpsearch
from benchmarks.common import write_config
from benchmarks.surface.timing import (
    BenchmarkCase,
    Measurement,
    TimingOptions,
    create_program_timer,
    delete_runs,
    format_result_row,
    format_sizes,
    measure_medians,
)

TRIAL_COUNTS = (3, 15, 75)
RECORD_COUNTS = (300, 3000, 30_000)
FLAG_COUNTS = (10, 100, 1000)
# Each script writes the metrics file named by its key. The placeholder `{}` is the exclusive end of the step range.
SCRIPT_TEMPLATES = {
    "m.csv": "print('step,val_loss', *(f'{{n}},{{1 / n}}' for n in range(1, {})), sep='\\n', file=open('m.csv', 'w'))",
    "m.jsonl": "import json; open('m.jsonl', 'w').writelines("
    "json.dumps(dict(step=n, val_loss=1 / n)) + '\\n' for n in range(1, {}))",
}
SWEEP_CONFIG = {
    "command": [sys.executable, "${program}", "${args}"],
    "program": "script.py",
    "method": "bayes",
    "run_cap": 100,
    "metric": {"name": "loss"},
    "parameters": {"x": {"min": 0.0, "max": 1.0}},
}


def measure_script_search(config: dict, script_source: str, trial_count: int, options: TimingOptions) -> Measurement:
    Path("script.py").write_text(script_source)
    config_path = write_config(Path(), config)
    baseline = create_program_timer(
        f"import subprocess, sys\nfor _ in range({trial_count}): subprocess.run([sys.executable, 'script.py'])"
    )
    arguments = ["run", config_path, "--trials", trial_count, "-q"]
    python_call = partial(hpsearch.run, config_path, trials=trial_count, quiet=True)
    return measure_medians(BenchmarkCase(arguments, python_call, baseline, delete_runs), options)


def measure_metrics_file(file_name: str, record_count: int, options: TimingOptions) -> Measurement:
    config = {"command": [sys.executable, "script.py", "{x}"], "metrics_from": file_name, "metric": "val_loss"}
    config |= {"goal": "minimize", "space": {"x": [1]}}
    return measure_script_search(config, SCRIPT_TEMPLATES[file_name].format(record_count + 1), 1, options)


def measure_init(flag_count: int, options: TimingOptions) -> Measurement:
    lines = (f"parser.add_argument('--dropout-{index}', type=float, default=0.1)" for index in range(flag_count))
    Path("script.py").write_text("\n".join(["import argparse", "parser = argparse.ArgumentParser()", *lines]))
    baseline = create_program_timer("import ast; ast.parse(open('script.py').read())")
    delete_config = partial(Path("script.yaml").unlink, missing_ok=True)
    case = BenchmarkCase(["init", "script.py"], partial(hpsearch.init, "script.py"), baseline, delete_config)
    return measure_medians(case, options)


def generate_rows(options: TimingOptions) -> Iterator[list]:
    measurements = [measure_script_search(SWEEP_CONFIG, "print('loss: 1')", count, options) for count in TRIAL_COUNTS]
    yield format_result_row("run, a W&B sweep", format_sizes(TRIAL_COUNTS, "trials"), "the script alone", measurements)
    for file_name in SCRIPT_TEMPLATES:
        measurements = [measure_metrics_file(file_name, record_count, options) for record_count in RECORD_COUNTS]
        input_label = format_sizes(RECORD_COUNTS, "records")
        yield format_result_row(f"run, metrics_from {file_name}", input_label, "the script alone", measurements)
    measurements = [measure_init(flag_count, options) for flag_count in FLAG_COUNTS]
    yield format_result_row("init, a script", format_sizes(FLAG_COUNTS, "flags"), "Python parses it", measurements)
