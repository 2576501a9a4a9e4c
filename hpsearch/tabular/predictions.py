"""Write predictions as CSV."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpsearch.core.errors import UserError
from hpsearch.core.files import escape_spreadsheet_formula
from hpsearch.tabular.model import Model

# A formatted probability is a prefix such as ",0.123" and a suffix such as "4567". Both are stored as integers, which
# NumPy copies faster than strings. The suffix overwrites the last two bytes of the 8-byte prefix, which are padding.
PROBABILITY_FIELD = np.dtype({"names": ["prefix", "suffix"], "formats": ["u8", "u4"], "offsets": [0, 6]})
PREFIX_TABLE = np.array([b",%.3f" % (number / 1000) for number in range(1001)], "S8").view(PROBABILITY_FIELD["prefix"])
SUFFIX_TABLE = np.array([b"%04d" % number for number in range(10_000)]).view(PROBABILITY_FIELD["suffix"])
NEEDS_ESCAPING_PATTERN = r'^[-=+@\t]|[",\r\n]'


class PredictionWriter:
    """Formats the predictions of `model` as CSV, and passes the bytes to `write_bytes`.

    Args:
        model: The model that made the predictions.
        passthrough_names: The names of the columns that precede the prediction.
        write_bytes: The callback that receives each chunk of CSV bytes.
        is_verbatim: Whether to leave cells that a spreadsheet would evaluate as formulas unescaped.
        include_probabilities: Whether to write a probability column for each class.

    Raises:
        UserError: If a name in `passthrough_names` is also the name of a prediction column.
    """

    def __init__(
        self,
        model: Model,
        passthrough_names: list[str],
        write_bytes: Callable[[Any], object],
        is_verbatim: bool = False,
        include_probabilities: bool = True,
    ) -> None:
        self.model, self.write_bytes, self.is_verbatim = model, write_bytes, is_verbatim
        self.include_probabilities = include_probabilities and bool(model.class_names)
        self.row_count = 0
        self.first_escaped_cell: str | None = None  # the first cell that was prefixed with an apostrophe
        output_names = ["prediction", *(f"probability_{name}" for name in model.class_names if include_probabilities)]
        for name in set(passthrough_names) & set(output_names):
            raise UserError(f"The column '{name}' cannot be kept, because the predictions have a column of that name.")
        self._pending_header = ",".join(map(self._escape_cell, [*passthrough_names, *output_names])).encode() + b"\n"
        self._escaped_class_names = pa.array(list(map(self._escape_cell, model.class_names)), pa.string())

    def write_predictions(self, predictions: np.ndarray, passthrough_columns: list[Any]) -> None:
        """Write a line per row of `predictions`. Each of `passthrough_columns` is an Arrow array of strings."""
        if self.model.class_names:
            cells = self._escaped_class_names.take(self.model.select_class_indexes(predictions))
        else:
            cells = pa.array(predictions).cast(pa.string())
        if passthrough_columns:
            cells = pc.binary_join_element_wise(*map(self._escape_column, passthrough_columns), cells, ",")
        line_endings = _format_probabilities(predictions) if self.include_probabilities else b"\n"
        lines = pc.binary_join_element_wise(cells.cast(pa.binary()), line_endings, b"")
        self.flush_header()  # deferred until now, so that a rejected input file produces no output
        self.write_bytes(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
        self.row_count += len(predictions)

    def flush_header(self) -> None:
        """Write the CSV header line if it is still pending."""
        self.write_bytes(self._pending_header)
        self._pending_header = b""

    def _escape_cell(self, text: str) -> str:
        escaped = text if self.is_verbatim else escape_spreadsheet_formula(text)
        self.first_escaped_cell = self.first_escaped_cell or (text if escaped != text else None)
        return '"' + escaped.replace('"', '""') + '"' if set(escaped) & set('",\r\n') else escaped

    def _escape_column(self, cells: Any) -> Any:
        cells = cells.fill_null("")
        needs_escaping = pc.match_substring_regex(cells, NEEDS_ESCAPING_PATTERN)
        escaped_cells = pa.array(map(self._escape_cell, cells.filter(needs_escaping).to_pylist()), pa.string())
        return pc.replace_with_mask(cells, needs_escaping, escaped_cells)


def _format_probabilities(probabilities: np.ndarray) -> pa.Array:
    """Return each row of `probabilities` as bytes such as `,0.1234567,0.8765433` and a newline, by table lookups."""
    row_count, class_count = probabilities.shape
    fixed_point_values = np.rint(probabilities * np.float64(10**7)).astype(np.int32)
    prefix_indexes = fixed_point_values // 10_000
    text = np.full((row_count, class_count * PROBABILITY_FIELD.itemsize + 1), ord("\n"), np.uint8)
    fields = text[:, :-1].view(PROBABILITY_FIELD)
    fields["prefix"] = PREFIX_TABLE.take(prefix_indexes)
    fields["suffix"] = SUFFIX_TABLE.take(fixed_point_values - prefix_indexes * 10_000)
    return pa.Array.from_buffers(pa.binary(text.shape[1]), row_count, [None, pa.py_buffer(text)]).cast(pa.binary())
