"""Test that identifiers, row indexes and constant columns are excluded, and that text and quantities are not."""

import hashlib
import uuid

import numpy as np
import pytest

from hpsearch.tabular.data.feature_selection import get_exclusion_reason, refine_column_type
from hpsearch.tabular.data.features.text_detection import has_text_features
from hpsearch.tabular.io.table import Column, ColumnType
from tests.tabular.data.text_columns import WORDS, build_column, generate_texts
from tests.tabular.io.test_tables import format_csv, load_dataset_from_file


def test_non_feature_columns_are_excluded_unless_the_config_declares_their_kind():
    rng = np.random.default_rng(0)
    columns = {
        "n": range(100),
        "customerID": rng.integers(10**9, size=100),
        "code": [f"x{number}" for number in range(100)],
        "same": ["k"] * 100,
        "remark": [f"this is remark number {number}" if number % 9 == 0 else "" for number in range(100)],
        "area": rng.choice(10**5, 100, replace=False),
        "children": ["0", "1", "2", "3+"] * 25,
        "label": "ab" * 50,
    }
    text = format_csv([list(columns), *zip(*columns.values(), strict=True)])
    summary = load_dataset_from_file(text).summary
    assert (summary["numeric"], summary["categorical"], summary["text"]) == (["area"], ["children"], ["remark"])
    assert summary["ignored"] == {
        "n": "a row index",
        "customerID": "an identifier",
        "code": "an identifier",
        "same": "constant",
    }
    assert load_dataset_from_file(text, column_kinds={"n": "numeric", "area": "ignore"}).summary["numeric"] == ["n"]


def classify_column(name, column):
    """Return the exclusion reason of `column`, else "tags" for a category with text features, else its kind."""
    column = refine_column_type(name, column)
    kind = "tags" if column.type.kind == "categorical" and has_text_features(column.type) else column.type.kind
    return get_exclusion_reason(name, column, np.arange(len(column.values)) % 7) or kind


def generate_random_strings(alphabet, length):
    return list(map("".join, np.random.default_rng(0).choice(list(alphabet), (600, length))))


LOWER_CASE = "abcdefghijklmnopqrstuvwxyz"
NAMES = [f"{first.title()} {last.title()}" for first in WORDS[:25] for last in WORDS[25:49]]
DIGESTS = [hashlib.sha256(bytes(number)).hexdigest() for number in range(600)]
TAG_LISTS = generate_texts(2000, 2, WORDS[:15], separator="|")
STRING_CASES = {
    "names": ("name", NAMES, "text"),
    "repeated_names": ("name", NAMES * 3, "text"),
    "single_words": ("surname", [name.replace(" ", "").title() for name in NAMES], "text"),
    "slugs": ("url", [f"https://example.com/{name.replace(' ', '-')}/" for name in NAMES], "text"),
    "sentences": ("review", generate_texts(600, 30), "text"),
    "email_subjects": ("subject", generate_texts(600, 5), "text"),
    "chinese": ("title", generate_random_strings("的一是不了人我在有他这中大来上国个到说们", 12), "text"),
    "numeric_tags": ("tags", generate_texts(600, 4, list(map(str, range(40))), separator=";"), "text"),
    "tags": ("genres", TAG_LISTS, "tags"),
    "frequent_phrases": ("plan", NAMES[:30] * 50, "categorical"),
    "repeated_words": ("city", WORDS * 10, "categorical"),
    "patients": ("patient", NAMES, "an identifier"),
    "uuids": ("key", [str(uuid.UUID(digest[:32])) for digest in DIGESTS], "an identifier"),
    "digests": ("key", DIGESTS, "an identifier"),
    "paths": ("file", [f"data/images/train/raw/{digest[:12]}.jpg" for digest in DIGESTS], "an identifier"),
    "serial_numbers": ("key", [f"Invoice {number}" for number in range(600)], "an identifier"),
    "random_letters": ("key", generate_random_strings(LOWER_CASE + LOWER_CASE.upper(), 11), "an identifier"),
    "upper_case_codes": ("key", [name.replace(" ", "_").upper() for name in NAMES], "an identifier"),
    "card_numbers": ("key", generate_texts(600, 4, list(map(str, range(1000, 10_000)))), "an identifier"),
    "grouped_digests": ("key", [" ".join(d[i : i + 4] for i in range(0, 32, 4)) for d in DIGESTS], "an identifier"),
}


@pytest.mark.parametrize(("name", "cells", "expected"), STRING_CASES.values(), ids=STRING_CASES)
def test_strings_are_classified_by_their_content(name, cells, expected):
    assert classify_column(name, build_column(cells, "categorical")) == expected


@pytest.mark.parametrize(
    ("name", "start", "expected"),
    [
        ("year", 1900, "numeric"),
        ("Jahr", 1900, "numeric"),
        ("dayOfStudy", 1, "numeric"),
        ("age", 0, "numeric"),
        ("offset", -60, "numeric"),
        ("n", 1, "a row index"),
        ("page", 1, "a row index"),
        ("invoice", 5000, "a row index"),
        ("order_id", 1900, "a row index"),
    ],
)
def test_consecutive_quantities_are_not_row_indexes(name, start, expected):
    assert classify_column(name, Column(ColumnType("numeric"), np.arange(start, start + 120.0))) == expected


@pytest.mark.parametrize("distinct_count", [50, 500])
@pytest.mark.parametrize(
    ("name", "is_quantity"),
    [
        *((name, True) for name in ("lines_of_code", "LinesOfCode", "visits_per_id", "num_sku", "avg orders by zip")),
        *((name, False) for name in ("store_id", "place_of_service_code", "type_of_code", "ship_to_zip", "num_id")),
    ],
)
def test_counts_of_ids_or_codes_are_numeric(name, is_quantity, distinct_count):
    column = Column(ColumnType("numeric"), np.arange(1000.0) % distinct_count * 3)
    is_key_or_code = classify_column(name, column) != "numeric"
    assert is_key_or_code == (not is_quantity and (distinct_count == 50 or name.endswith("id")))
