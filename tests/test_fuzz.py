"""Test that a corrupted file is either parsed or rejected with an error message, and never causes a traceback.

The environment variable FUZZ sets the number of cases.
"""

import gzip
import io
import json
import os
import random
import re
from contextlib import suppress
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

import hpsearch
from hpsearch.core.errors import UserError
from hpsearch.core.task import TrialError
from hpsearch.usercode.metrics.files import MetricFiles
from hpsearch.usercode.metrics.reader import MetricQuery, MetricReader
from tests.helpers import write_file
from tests.tabular.io.test_arff import format_arff
from tests.tabular.io.test_arrow_formats import serialize_ipc_stream
from tests.tabular.io.test_formats import CONTENT_BY_FILE_NAME, RECORDS, REFERENCE_CSV
from tests.tabular.io.test_tables import CSV_VARIANTS, HEADER, format_csv, generate_people_rows, load_dataset_from_file
from tests.usercode.metrics.test_reader import read_output

CASE_COUNT = int(os.environ.get("FUZZ", 60))
FRAGMENTS = [
    *"\"',;|\t\n\r \0{}[]:-+.%$()@?#&*!\\/é\ufeff\u2028٣²",
    *[
        "\n\n",
        '""',
        "null",
        "true",
        "nan",
        "inf",
        "-1",
        "0",
        "1e-9",
        "1e999",
        "9" * 25,
        "9" * 5000,
        "[]",
        "{}",
        "[[1]]",
    ],
    *['{"a": 1}', "\\ud800", "31/02/2020", "0000-00-00", "99:99", "12kg", "1,234", "label", "\x1b[A", "\x08"],
]
TOKEN = re.compile(rb"[\w.-]+|.", re.S)


def corrupt_content(content, rng):
    tokens = TOKEN.findall(content if isinstance(content, bytes) else content.encode())
    for _ in range(rng.choice([1, 1, 2, 4, 12])):
        index = int(len(tokens) * rng.random() ** rng.choice([1, 4]))  # An exponent of 4 favors header tokens.
        copy_index, fragment = rng.randrange(len(tokens) + 1), rng.choice(FRAGMENTS).encode()
        tokens[index : index + rng.choice([0, 1, 1, 1, 3, 20, len(tokens) * (rng.random() < 0.2)])] = rng.choice(
            [
                [fragment],
                [fragment],
                [fragment],
                [],
                tokens[copy_index : copy_index + rng.randrange(12)],
                [rng.randbytes(1)],
            ]
        )
    return b"".join(tokens)


def serialize_with(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def create_workbook():
    book = openpyxl.Workbook()
    for row in [HEADER, *generate_people_rows()]:
        book.active.append(row)
    return serialize_with(book.save)


IRREGULAR_COLUMNS = [
    ["weight", "lap", "day", "store_id", "price", "label"],
    *(
        [f"{n * 7 % 50}kg", f"1:{n:02}.5", f"{n % 28 + 1}/{n % 12 + 1}/9{n % 9}", n % 5, f"${n},000", n / 7]
        for n in range(60)
    ),
]
ARFF_ATTRIBUTES = ["size integer", "'start time' date 'd/M/yy HH:mm Z'", "note string", "label {a,'b c'}"]
ARFF_ROWS = [
    f"{n},'{n % 28 + 1}/{n % 12 + 1}/21 09:{n:02} +0100',\"it\\'s\",a" if n % 2 else f"{{0 {n}, 3 'b c'}}"
    for n in range(60)
]
TABLES = {
    "text": [
        ("t.csv", REFERENCE_CSV),
        ("t.csv", format_csv(IRREGULAR_COLUMNS)),
        *(("t.csv", format_rows(generate_people_rows())) for format_rows in CSV_VARIANTS.values()),
    ],
    "typed text": [(name, content) for name, content in CONTENT_BY_FILE_NAME.items() if isinstance(content, str)],
    "arff": [("t.arff", format_arff(ARFF_ATTRIBUTES, ARFF_ROWS))],
    "binary": [
        *((name, content) for name, content in CONTENT_BY_FILE_NAME.items() if isinstance(content, bytes)),
        ("t.csv.gz", gzip.compress(REFERENCE_CSV.encode(), mtime=0)),
        ("t.xlsx", create_workbook()),
        ("t.arrows", serialize_ipc_stream(pa.Table.from_pylist(RECORDS))),
        ("t.parquet", serialize_with(lambda file: pyarrow.parquet.write_table(pa.Table.from_pylist(RECORDS), file))),
        ("t.feather", serialize_with(lambda file: pyarrow.feather.write_feather(pa.Table.from_pylist(RECORDS), file))),
    ],
}
CONFIGS = [
    """
program: train.py
method: bayes
run_cap: 3
metric: {name: loss, goal: minimize}
early_terminate: {type: hyperband}
command: ["${env}", python, "${program}", "${args_no_hyphens}"]
parameters:
  lr: {min: 0.001, max: 0.1, distribution: log_uniform_values}
  size: {min: 8, max: 64, q: 8, distribution: q_log_uniform_values}
  noise: {mu: 0, sigma: 1, distribution: normal}
  net:
    parameters:
      kind: {values: [a, b], probabilities: [0.5, 0.5]}
""",
    """
program: train.py
method: grid
metric: {name: loss}
parameters:
  drop: {min: 0.1, max: 0.5, q: 0.2, distribution: q_uniform}
  depth: {value: 2}
""",
    """
command: python train.py {args}
metric: [loss, size]
goal: [minimize, maximize]
require: ["ms <= 10"]
epochs: 3
timeout: 10m
space:
  lr: {min: 1e-4, max: 1, scale: log, zero: 0.2, start: 0.01}
  kind: [a, b]
  depth: {min: 2, max: 8, step: 2, when: {kind: [b]}}
derived: {half: lr / 2}
constraints: [lr < 0.9]
search: {trials: 4, method: random}
""",
]
EPOCHS = [{"epoch": epoch, "val_loss": 1 / epoch, "train": {"acc": 0.5}} for epoch in range(1, 5)]
METRIC_FILES = {
    "m.csv": "epoch,val_loss,acc\n1,,0.5\n1,0.9,\n2,0.8,0.6\n",
    "m.jsonl": "\n".join(map(json.dumps, EPOCHS)),
    "m.json": json.dumps({"log_history": EPOCHS}),
    "history.json": json.dumps({"loss": [2, 1], "val_loss": [0.9, 0.8]}),
}
OUTPUTS = [
    "Epoch 1/3 [10/78] loss: 1.2 (1.3) val_loss: 0,25 acc: 745/768 (97%)\nEpoch 2/3 val_loss=tensor(1,250.5)\n",
    "Epoch 0: 50%|██ | 2/4 [00:01, val_loss=0.5]\rEpoch 1: 100%|████| 4/4 [00:02, val_loss=0.4]\n",
    "epoch  train loss  val_loss\n1      0.9         0.8\n2                  0.7\n| val_loss | 0.12 |\n",
    '{"eval_loss": 0.12, "epoch": 0.25, "step": 3}\n[rank0] [7] valid-loss:0.12\nValidation results\nloss: 3/4\n',
]


def create_generators():
    return map(random.Random, range(CASE_COUNT))


@pytest.mark.slow
@pytest.mark.parametrize("kind", TABLES)
def test_corrupt_tables_are_read_or_refused(kind):
    success_count = 0
    for rng in create_generators():
        name, content = rng.choice(TABLES[kind])
        with suppress(UserError):
            dataset = load_dataset_from_file(corrupt_content(content, rng), name, needs_rich_encoder=True)
            assert sum(map(len, dataset.iter_encoded_blocks())) == len(dataset.labels)
            success_count += 1
    assert success_count < CASE_COUNT


def test_corrupt_configs_are_loaded_or_refused():
    write_file("train.py", "")
    for text in CONFIGS:
        assert hpsearch.plan(write_file("c.yaml", text)).points
    for rng in create_generators():
        Path("c.yaml").write_bytes(corrupt_content(rng.choice(CONFIGS), rng))
        with suppress(UserError):
            hpsearch.plan("c.yaml", trials=3)


def test_corrupt_metric_files_are_read_or_refused():
    success_count = 0
    for rng in create_generators():
        name, reader = (
            rng.choice(list(METRIC_FILES)),
            MetricReader(MetricQuery("val_loss", epochs=rng.choice([None, 3]))),
        )
        Path(name).unlink(missing_ok=True)
        files = MetricFiles(name, reader.has_metric)
        Path(name).write_bytes(corrupt_content(METRIC_FILES[name], rng))
        with suppress(TrialError):
            for line in files.read_new_lines(has_exited=True):
                reader.add_line(line)
            reader.finish_input()
            success_count += bool(list(reader.read_new_reports()))
    assert 0 < success_count < CASE_COUNT


def test_corrupt_output_is_read_or_refused():
    success_count = 0
    for rng in create_generators():
        text = corrupt_content(rng.choice(OUTPUTS), rng).decode(errors="replace")
        with suppress(TrialError):
            reader, scores = read_output(text, chunk=rng.choice([7, 10**9]), epochs=rng.choice([None, 3]))
            success_count += bool(
                [
                    (reader.format_scored_line(index), reader.get_secondary_metrics(index))
                    for index in range(len(scores))
                ]
            )
    assert 0 < success_count < CASE_COUNT
