"""Infer the type of a column and convert its raw cells to values, one batch at a time."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpsearch.core.errors import UserError
from hpsearch.tabular.io import dates, numbers, type_inference, utc_offsets
from hpsearch.tabular.io.batches import TableSource
from hpsearch.tabular.io.cells import format_structured_cells, mask_missing_values, parse_numeric_cells
from hpsearch.tabular.io.sentinels import mask_sentinel
from hpsearch.tabular.io.table import (
    DEFAULT_MISSING_VALUES,
    MINUTES_PER_DAY,
    MISSING_CODE,
    NUMERIC_CODE_STYLE,
    Column,
    ColumnType,
    TableReadOptions,
    normalize_category,
)
from hpsearch.tabular.io.target import infer_label_type, is_continuous_target
from hpsearch.tabular.io.type_inference import AmbiguousCellError

MAX_EXACT_FLOAT32_INTEGER = 2**24
MAX_VALUE_MAGNITUDE = 1e37  # larger values are parsed as missing
MAX_INVALID_LABEL_FRACTION = 0.02  # the limit for an undeclared target to be inferred as continuous
NEGLIGIBLE_INVALID_FRACTION = 0.001  # up to this fraction, invalid cells cannot change a column's inferred type
TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
STRING_KINDS = ("categorical", "text")  # the kinds whose values are indexes into the distinct strings
TYPE_NAME_BY_KIND = {"numeric": "number", "date": "date", "time": "time"}


class ColumnReader:
    """A column reader converts the batches of one column, with the type inferred from the first batch with a value.

    Args:
        name: The name of the column in `source`.
        expected_type: The type from training or from the config, or None to infer the type.
        source: The table that contains the column.
        read_options: The parsing options.
        keeps_float64: Whether numbers are always stored as float64, which a target column requires.
    """

    def __init__(
        self,
        name: str,
        expected_type: ColumnType | None,
        source: TableSource,
        read_options: TableReadOptions,
        keeps_float64: bool = False,
    ) -> None:
        self.name = name
        self.expected_type = expected_type
        self.source = source
        self.read_options = read_options
        self.keeps_float64 = keeps_float64
        self.missing_values = expected_type.missing_values if expected_type else read_options.missing

        self.type: ColumnType | None = None
        self.is_kind_inferred_from_text = False
        self.ambiguity_error: UserError | None = None
        self.notes: list[str] = []
        self.utc_offsets: set[int | None] = set()

        # Values are appended to one buffer, because concatenating chunks at the end would double the peak memory.
        self.buffer = bytearray()
        self.dtype: np.dtype[Any] = np.dtype(np.float32)
        self.row_count = 0
        self.categories: list[str] = []
        self.category_codes: dict[str, int] = {}
        self.missing_markers: set[str] = set()  # the strings that were parsed as missing

        self.non_null_count = 0
        self.invalid_count = 0
        self.first_invalid_cell = ""  # the cell's line number and text, for messages
        self.first_invalid_text = ""

    def add_cells(self, cells: Any, line_numbers: np.ndarray, file_decimal_mark: str | None) -> None:
        """Convert the Arrow array `cells`, whose rows are at `line_numbers`, and append the values to the buffer.

        `file_decimal_mark` is the decimal mark detected across the columns of the file, or None.
        """
        values = self._convert_cells(cells, line_numbers, file_decimal_mark)
        self.row_count += len(line_numbers)
        if values is None:
            return
        if not self.buffer or values.itemsize > self.dtype.itemsize:
            previous_values = self.get_values(self.row_count - len(values))
            self.dtype, self.buffer = values.dtype, bytearray(previous_values.astype(values.dtype))
        self.buffer += np.ascontiguousarray(values, self.dtype).data

    def get_values(self, row_count: int) -> np.ndarray:
        """Return the buffered values, or `row_count` missing values if the buffer is empty."""
        if self.buffer:
            return np.frombuffer(self.buffer, self.dtype)
        is_categorical = self._effective_type.kind in STRING_KINDS
        return np.broadcast_to(np.int32(MISSING_CODE) if is_categorical else np.float32("nan"), row_count)

    @property
    def needs_reparsing(self) -> bool:
        """Return whether the type inferred from the entire column might differ from that of the first batch."""
        if self.ambiguity_error or not self.type or self.type.kind == "ignore":
            return bool(self.ambiguity_error)
        values = self.get_values(self.row_count)[:: max(1, self.row_count // type_inference.SAMPLE_SIZE)]
        if self.type.kind not in STRING_KINDS:
            if self.invalid_count and len(np.unique(values)) <= type_inference.LOW_CARDINALITY_THRESHOLD:
                return True
            return self.invalid_count > NEGLIGIBLE_INVALID_FRACTION * self.non_null_count
        texts = [self.categories[code] for code in values[values != MISSING_CODE]]
        sample = type_inference.sample_cells(pa.array(texts, pa.string()))
        if not self.is_kind_inferred_from_text or not len(sample):
            return False
        return type_inference.infer_kind_and_unit(sample)[0] != "categorical"

    def flush_column(self) -> Column:
        """Return the rows added since the previous flush. Raise UserError if the column's format is ambiguous."""
        if self.ambiguity_error:
            raise self.ambiguity_error
        column_type, values = self._effective_type, self.get_values(self.row_count)
        if column_type.kind == "date":
            if self._is_unfitted:
                column_type = replace(column_type, first_year=dates.infer_first_year(values, column_type.first_year))
                column_type = replace(column_type, utc_offsets=sorted(self.utc_offsets, key=str))
                values = values - column_type.fixed_utc_offset / MINUTES_PER_DAY
            values = dates.resolve_centuries(values, column_type.first_year)
        elif not self.expected_type:
            column_type = type_inference.refine_time_kind(self.name, column_type, values)
        column_type = replace(column_type, is_lenient=self.invalid_count > 0, is_declared=False)
        column = Column(column_type, values, self.categories, sorted(self.missing_markers - {""}))
        self.buffer, self.row_count, self.category_codes, self.categories = bytearray(), 0, {}, []
        return column

    @property
    def _effective_type(self) -> ColumnType:
        return self.type or self.expected_type or ColumnType("numeric")

    @property
    def _is_unfitted(self) -> bool:
        """Return whether the column has no type from training, so that its unit and century must be inferred."""
        return not self.expected_type or self.expected_type.is_declared

    def _convert_cells(self, cells: Any, line_numbers: np.ndarray, file_decimal_mark: str | None) -> np.ndarray | None:
        """Return the values of `cells`, or None if the column is ignored or its type is not yet determined."""
        cells = format_structured_cells(cells, self.expected_type)
        arrow_type = cells.type
        cells = mask_missing_values(cast_to_text_or_number(cells), self.missing_values)
        if not self.type and not self.ambiguity_error:
            try:
                self.type = self._infer_type(cells, arrow_type, file_decimal_mark)
            except AmbiguousCellError as error:
                self.ambiguity_error = self._build_ambiguity_error(cells, line_numbers, error)
        if self.type is None or self.type.kind == "ignore":
            return None
        if self.type.kind in STRING_KINDS:
            return self._encode_categories(cells.cast(pa.string()))
        if self.type.kind == "date" and not self.type.unit:
            values, invalid_indexes = self._parse_dates(cells, line_numbers, self.type)
        else:
            values, invalid_indexes = parse_numeric_cells(cells, self.type)
        if pa.types.is_duration(arrow_type) and self.type.unit:
            values = values / TICKS_PER_SECOND[arrow_type.unit]
        if len(invalid_indexes):
            self._record_invalid_cells(cells, line_numbers, invalid_indexes)
        self.non_null_count += len(cells) - cells.null_count
        max_magnitude = np.fmax.reduce(np.abs(values), initial=0)
        if max_magnitude > MAX_VALUE_MAGNITUDE:
            values = np.where(np.abs(values) > MAX_VALUE_MAGNITUDE, np.nan, values)
        if self.type.sentinel is not None:
            values = mask_sentinel(values, self.type.sentinel)
        needs_float64 = self.keeps_float64 or self.type.kind == "date" or max_magnitude >= MAX_EXACT_FLOAT32_INTEGER
        return values if needs_float64 else values.astype(np.float32)

    def _parse_dates(
        self, cells: Any, line_numbers: np.ndarray, column_type: ColumnType
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of `cells` and the indexes of the invalid cells, or raise UserError for a UTC offset."""
        parsed = dates.parse_dates(cells.cast(pa.string()), column_type.style)
        if self._is_unfitted:  # `flush_column` converts the local times, once all offsets are known
            self.utc_offsets |= utc_offsets.find_utc_offsets(parsed)
            return parsed.local_days, parsed.invalid_indexes
        if incompatible_time := utc_offsets.find_incompatible_time(parsed, column_type):
            index, reason = incompatible_time
            location = f"{self.source.name}, line {line_numbers[index]}"
            raise UserError(f"{location}: {cells[index].as_py()!r} in {self.name!r} {reason}.")
        return utc_offsets.convert_to_column_values(parsed, column_type), parsed.invalid_indexes

    def _infer_type(self, cells: Any, arrow_type: Any, file_decimal_mark: str | None) -> ColumnType | None:
        """Return the type of `cells`, whose type in the source is `arrow_type`, or None if they are all missing."""
        expected_type = self.expected_type
        if expected_type and expected_type.kind in (*STRING_KINDS, "ignore"):
            return expected_type
        base_type = expected_type or ColumnType("numeric", is_lenient=True, missing_values=self.missing_values)
        if pa.types.is_dictionary(arrow_type) and not expected_type:
            return replace(base_type, kind="categorical")
        if pa.types.is_duration(arrow_type):
            return replace(base_type, unit=numbers.MINUTES_UNIT) if self._is_unfitted else base_type
        if not expected_type and (date_type := type_inference.infer_numeric_date_type(cells, self.name, base_type)):
            return date_type
        is_text = pa.types.is_string(cells.type)
        if is_text and not (self._expects_decimal_point(file_decimal_mark) and numbers.are_plain_numbers(cells)):
            return self._infer_text_type(cells, base_type, file_decimal_mark)
        # Plain numbers are the common case, and need no pattern matching.
        if not expected_type and type_inference.are_compact_dates(cells):
            return replace(base_type, kind="date")
        return replace(base_type, style="." if is_text else base_type.style)

    def _infer_text_type(self, cells: Any, column_type: ColumnType, file_decimal_mark: str | None) -> ColumnType | None:
        """Return `column_type` with the kind, unit and style inferred from the text `cells`, or None if undetermined.

        This method handles the cells that are not plain numbers.
        """
        expected_type = self.expected_type
        sample = type_inference.sample_cells(cells)
        if not len(sample):  # "none" and "-" are missing values among numbers, but may be categories
            self.is_kind_inferred_from_text = not expected_type and len(pc.unique(cells)) > 1
            return replace(column_type, kind="categorical") if self.is_kind_inferred_from_text else None
        if not expected_type:
            kind, unit = type_inference.infer_kind_and_unit(sample)
            column_type = replace(column_type, kind=kind, unit=unit)
            self.is_kind_inferred_from_text = True
        elif expected_type.kind == "numeric" and self._is_unfitted:
            column_type = replace(column_type, unit=numbers.infer_unit(sample))
        if column_type.kind == "numeric":
            decimal_mark = self.read_options.decimal or type_inference.infer_decimal_mark(
                numbers.strip_units(cells, column_type.unit), expected_type, file_decimal_mark, self.source.separator
            )
            return replace(column_type, style=decimal_mark)
        if column_type.kind == "date":
            order, is_from_spacing = type_inference.infer_date_order(cells, expected_type, self.read_options)
            if is_from_spacing:
                self.notes.append(
                    f"The dates in {self.name!r} are read as {order}, because only that order spaces them evenly. "
                    "To override that, set 'date_order:' under 'trainer:'."
                )
            return replace(column_type, style=order)
        return column_type

    def _expects_decimal_point(self, file_decimal_mark: str | None) -> bool:
        """Return whether `expected_type`, the read options and `file_decimal_mark` select "." as the decimal mark."""
        if self.expected_type and (self.expected_type.kind == "date" or self.expected_type.style == ","):
            return False
        default_mark = "," if self.source.separator == ";" else "."
        return (self.read_options.decimal or file_decimal_mark or default_mark) == "."

    def _build_ambiguity_error(self, cells: Any, line_numbers: np.ndarray, error: AmbiguousCellError) -> UserError:
        line_number = line_numbers[pc.index(pc.match_substring(cells, error.cell), True).as_py()]
        return UserError(
            f"{self.source.name}, line {line_number}: '{error.cell}' in the column '{self.name}' is ambiguous. "
            f"Set {' or '.join(error.suggested_settings)} under 'trainer:' (for predict, the option of that name)."
        )

    def _record_invalid_cells(self, cells: Any, line_numbers: np.ndarray, invalid_indexes: np.ndarray) -> None:
        """Count the `cells` at `invalid_indexes`. Raise UserError unless the column's type is lenient."""
        assert self.type
        self.invalid_count += len(invalid_indexes)
        if not self.first_invalid_cell:
            index = invalid_indexes[0]
            text = self.first_invalid_text = str(cells[index].as_py())[:40]
            type_name = TYPE_NAME_BY_KIND[self.type.kind]
            self.first_invalid_cell = f"line {line_numbers[index]}: {text!r} in {self.name!r} is not a {type_name}"
        if not self.type.is_lenient:
            raise UserError(
                f"{self.source.name}, {self.first_invalid_cell}, which was the column's type in training. "
                "Correct the cell or leave it empty."
            )

    def _encode_categories(self, cells: Any) -> np.ndarray:
        if self.type and self.type.style == NUMERIC_CODE_STYLE:
            cells = pc.replace_substring_regex(cells, r"^\s*0+(\d)", r"\1")
        encoded_cells = cells.fill_null("").dictionary_encode()
        codes = [self._encode_category(text.strip()) for text in encoded_cells.dictionary.to_pylist()]
        return np.array(codes, np.int32)[np.asarray(encoded_cells.indices)]

    def _encode_category(self, text: str) -> int:
        """Return the category code of `text`, or MISSING_CODE. A new category is appended to `categories`."""
        sentinel = self._effective_type.sentinel  # numeric codes were numbers when the sentinel was inferred
        is_sentinel = sentinel is not None and normalize_category(text) == f"{sentinel:.0f}"
        if not text or is_sentinel or (self.missing_values is None and text.lower() in DEFAULT_MISSING_VALUES):
            self.missing_markers.add(text)
            return MISSING_CODE
        code = self.category_codes.setdefault(normalize_category(text), len(self.categories))
        if code == len(self.categories):
            self.categories.append(text)
        return code


class _ColumnBatch(NamedTuple):
    cells: Any
    line_numbers: np.ndarray
    file_decimal_mark: str | None


class BufferedColumnReader(ColumnReader):
    """A buffered reader stores all raw cells of a column, so that `parse_buffer` can convert them as one batch."""

    def __init__(
        self,
        name: str,
        expected_type: ColumnType | None,
        source: TableSource,
        read_options: TableReadOptions,
        keeps_float64: bool = False,
    ) -> None:
        super().__init__(name, expected_type, source, read_options, keeps_float64)
        self.batches: list[_ColumnBatch] = []

    def add_cells(self, cells: Any, line_numbers: np.ndarray, file_decimal_mark: str | None) -> None:
        self.batches.append(_ColumnBatch(cells, line_numbers, file_decimal_mark))

    def concatenate_cells(self) -> Any:
        """Return all stored cells as one Arrow array, which is text if the batches differ in type."""
        arrays = [batch.cells for batch in self.batches]
        if len({cells.type for cells in arrays}) > 1 or pa.types.is_dictionary(arrays[0].type):
            arrays = [cast_to_text_or_number(cells).cast(pa.string()) for cells in arrays]
        return pa.concat_arrays(arrays)

    def parse_buffer(self, expected_type: ColumnType | None) -> ColumnReader:
        """Return a new reader that has converted all stored cells with `expected_type`."""
        reader = ColumnReader(self.name, expected_type, self.source, self.read_options, self.keeps_float64)
        line_numbers = np.concatenate([batch.line_numbers for batch in self.batches])
        reader.add_cells(self.concatenate_cells(), line_numbers, self.batches[0].file_decimal_mark)
        return reader


class TargetColumnReader(BufferedColumnReader):
    """A target reader buffers the target column, because inferring whether it is continuous requires all its rows."""

    numeric_column: Column | None = None  # set by `parse_target` if the target may be either categorical or continuous

    def parse_target(self) -> ColumnReader:
        """Return a reader that has converted the target, as numeric if it is continuous and else as categorical."""
        if self.expected_type:
            return self.parse_buffer(self.expected_type)
        if reader := self._parse_if_numeric():
            if is_continuous_target(reader.get_values(reader.row_count)):
                return reader
            self.numeric_column = reader.flush_column()
        return self.parse_buffer(ColumnType.from_kind("categorical", self.read_options))

    def _parse_if_numeric(self) -> ColumnReader | None:
        if pa.types.is_dictionary(self.batches[0].cells.type):
            return None
        cells = cast_to_text_or_number(self.concatenate_cells())
        sample = numbers.trim_and_mask_cells(cells[:: 1 + len(cells) // 100_000].cast(pa.string()))
        distinct_cells = pc.unique(sample.drop_null())
        if len(distinct_cells) <= 2 or type_inference.infer_kind_and_unit(distinct_cells[:1000])[0] != "numeric":
            return None
        reader = self.parse_buffer(ColumnType.from_kind("numeric", self.read_options))
        is_mostly_valid = reader.invalid_count <= MAX_INVALID_LABEL_FRACTION * reader.non_null_count
        return reader if is_mostly_valid and not reader.ambiguity_error else None

    def infer_label_type(self, categories: list[str]) -> str:
        """Return the label type of `categories`: "text", "int", "float" or "bool".

        A string column of a format that stores column types is always "text".
        """
        arrow_type = self.batches[0].cells.type
        value_type = arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type
        if pa.types.is_floating(value_type):
            return "float"
        is_integer_or_boolean = pa.types.is_integer(value_type) or pa.types.is_boolean(value_type)
        return infer_label_type(categories) if is_integer_or_boolean or not self.source.has_types else "text"


def cast_to_text_or_number(cells: Any) -> Any:
    """Return `cells` cast to strings, integers or floats. Parquet files and data frames may have any Arrow type."""
    arrow_type = cells.type
    if pa.types.is_string(arrow_type) or pa.types.is_integer(arrow_type):
        return cells
    if pa.types.is_floating(arrow_type):
        return pc.if_else(pc.is_nan(cells), None, cells) if arrow_type != pa.float16() else cells.cast(pa.float32())
    if pa.types.is_decimal(arrow_type) or pa.types.is_duration(arrow_type):
        return cells.cast(pa.float64() if pa.types.is_decimal(arrow_type) else pa.int64())
    if pa.types.is_dictionary(arrow_type):
        return cast_to_text_or_number(cells.dictionary).take(cells.indices)
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:  # lists, structs and binary data cannot be features
        return pa.nulls(len(cells), pa.string())
