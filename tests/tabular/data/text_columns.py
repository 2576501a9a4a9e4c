"""Generate the texts and columns of the text tests."""

import numpy as np

from hpsearch.tabular.io.table import MISSING_CODE, Column, ColumnType

WORDS = (  # noqa: SIM905
    "account after again arrived autumn basket before bridge candle castle check copper delivery desert engine evening "
    "forest garden harbor hunter invoice island item kitchen ladder letter market meadow morning needle orange order "
    "parcel pepper planet please question river saddle season silver station street summer thanks timber today valley "
    "window winter"
).split()


def generate_texts(row_count, word_count, words=WORDS, separator=" ", seed=0):
    """Return `row_count` texts, each of `word_count` random `words` joined by `separator`."""
    return list(map(separator.join, np.random.default_rng(seed).choice(words, (row_count, word_count)).tolist()))


def build_column(cells, kind="text"):
    """Return a column of `kind` with the strings `cells`, in which None is a missing value."""
    categories = [cell for cell in dict.fromkeys(cells) if cell is not None]
    code_by_cell = {cell: code for code, cell in enumerate(categories)} | {None: MISSING_CODE}
    return Column(ColumnType(kind), np.array([code_by_cell[cell] for cell in cells], np.int32), categories)
