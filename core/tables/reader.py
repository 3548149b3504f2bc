"""Opening a table file in any format, and streaming its rows as text."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import IO, Any

import polars as pl

from core.errors import InvalidInput
from core.tables import json_rows
from core.tables.cells import find_cell_errors, join_key_parts, normalize_cells, unwrap_native_numbers
from core.tables.constants import (
    BATCH_CELLS,
    BATCH_ROWS,
    ERRORS_FILE_COLUMNS,
    EXTRA_CELLS,
    NOT_GIVEN,
    PROBLEM,
    ROW,
    Marker,
    get_cell_column,
)
from core.tables.dates import AMBIGUOUS_DATE_HINT, detect_date_orders, read_dates
from core.tables.delimited import DelimitedFile
from core.tables.header import ColumnSpec, check_header
from core.tables.json_rows import JsonFile
from core.tables.number_columns import AMBIGUOUS_NUMBER_HINT, detect_decimal_marks, read_numbers
from core.tables.options import MAX_FILE_BYTES, ReadOptions
from core.tables.parquet import ParquetFile
from core.tables.schema import NUMERIC_KINDS, FileField, FileSchema
from core.tables.text import TextFile
from core.tables.workbook import Workbook

__all__ = ["PROBLEM", "ROW", "Table", "open_table", "read_titles"]

type Source = DelimitedFile | JsonFile | ParquetFile | Workbook

# What PostgreSQL and MySQL write for NULL.
DEFAULT_NULL_VALUES = ("\\N",)
# In a field that cannot hold them as text, these mean "no value" too.
DASHES = ("-", "\u2013", "\u2014")
DASH_IS_NULL_KINDS = (*NUMERIC_KINDS, "boolean", "date", "timestamp")
NOTATION_DETECTORS: dict[str, Callable[[pl.Series], set[Any]]] = {
    "decimal_mark": detect_decimal_marks,
    "date_order": detect_date_orders,
}


def open_table(
    file: IO[bytes], *, columns: Sequence[str], required: Sequence[str] = (), options: ReadOptions | None = None
) -> Table:
    """Open a file whose `columns` are all text. `rows.RowReader` parses typed fields."""
    fields = [FileField(name, required=name in required) for name in dict.fromkeys([*columns, *required])]
    return Table(file, FileSchema(scope="", fields=fields), options or ReadOptions())


def read_titles(file: IO[bytes], schema: FileSchema, options: ReadOptions) -> list[str]:
    """Return the titles that `ReadOptions.columns` may name, whether or not the file has the required columns."""
    header = _open_source(file, ColumnSpec(schema, options), options).header
    check_header(header)
    return [label for label in header.labels if label not in ERRORS_FILE_COLUMNS]


def _open_source(file: IO[bytes], spec: ColumnSpec, options: ReadOptions) -> Source:
    if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
        raise InvalidInput(f"The file is larger than {MAX_FILE_BYTES >> 30} GiB. Split it.")
    file.seek(0)
    signature = file.read(5)
    if signature.startswith(b"PK\x03\x04"):
        return Workbook(file, spec, options.sheet)
    if signature.startswith(b"PAR1") and signature[4:] < b" " and signature[4:] not in b"\t\r\n":
        return ParquetFile(file, spec)
    if signature.startswith(b"\xd0\xcf\x11\xe0"):
        raise InvalidInput("The file is an old or password-protected Office file. Save it as XLSX without a password.")
    text = TextFile(file, options.encoding)
    if opening := json_rows.OPENING.match(next(text.iter_blocks(), "")):
        return JsonFile(text, spec, is_array=opening[1].startswith("["))
    return DelimitedFile(text, spec)


class Table:
    """An open table file. `file` must be seekable. Raises `InvalidInput` if it is no table or lacks a column.

    `mapping` has the title of each field that the file has, and `ignored` the other titles. `labels` names every
    column by index, and `detected` holds the options that were inferred from the file so far.
    """

    def __init__(self, file: IO[bytes], schema: FileSchema, options: ReadOptions) -> None:
        spec = ColumnSpec(schema, options)
        self._schema, self._options = schema, options
        self._source = _open_source(file, spec, options)
        header = self._source.header
        self.delimiter = self._source.delimiter
        self.is_errors_file = set(ERRORS_FILE_COLUMNS) <= set(header.titles)
        self._is_export = self.delimiter in (",", None) and set() < set(schema.export_titles) <= set(header.titles)
        self.indexes_by_field = spec.locate_fields(header)
        self.labels = {index: label for index, label in enumerate(header.labels) if label not in ERRORS_FILE_COLUMNS}
        self.mapping = {
            name: ", ".join(header.labels[index] for index in indexes)
            for name, indexes in self.indexes_by_field.items()
        }
        used = self._get_indexes(self.mapping)
        self.ignored = [label for index, label in self.labels.items() if index not in used]
        # The indexes of JSON keys that the first block lacks, and a later row may have.
        self.late_indexes: set[int] = set()
        if isinstance(self._source, JsonFile):
            self._add_late_columns(self._source, spec)
        self.detected: dict[str, str | None] = {}
        self._notation_fields = {
            "decimal_mark": set(schema.get_names_of_kind(*NUMERIC_KINDS)),
            "date_order": set(schema.get_names_of_kind("date")),
        }

    def preview(self, rows: int = 10) -> pl.DataFrame:
        """Return the first rows, shaped like a batch."""
        schema = {ROW: pl.Int64, **dict.fromkeys([PROBLEM, *self._schema.field_names], pl.String)}
        return next(self.iter_batches(), pl.DataFrame(schema=schema)).head(rows)

    def count_rows(self) -> int:
        """Return the approximate row count. Raises `InvalidInput` if the file cannot be read to its end."""
        return self._row_count

    def batches(self, *, empty: str | None = None) -> Iterator[pl.DataFrame]:
        """`iter_batches`, after checking that the file can be read to its end."""
        self.count_rows()
        yield from self.iter_batches(empty=empty)

    def iter_batches(
        self, *, empty: str | None = None, keep_cells: bool = False, max_rows: int = BATCH_ROWS
    ) -> Iterator[pl.DataFrame]:
        """Yield ROW, PROBLEM and every field, as trimmed text. A row with a PROBLEM must not be loaded.

        An empty cell reads as `empty`. A field that the file, or a JSON row, does not have is null. With `keep_cells`,
        the batch also has every column of `labels`, and EXTRA_CELLS if a row is too long.
        """
        indexes = sorted(self._get_indexes(self.indexes_by_field) | (self.labels.keys() if keep_cells else set()))
        # Fields that the file lacks take memory too.
        max_rows = min(max(BATCH_CELLS // max(len(self._schema.fields), len(indexes)), 1), max_rows)
        for block in self._source.iter_blocks(indexes):
            for rows in block.iter_slices(max_rows):
                yield self._build_batch(rows, indexes, empty, keep_cells)

    def numbers(self, cells: pl.Series) -> pl.DataFrame:
        """`read_numbers` for a batch's column, with the file's decimal mark."""
        return self._read_in_notation(cells, "decimal_mark", read_numbers, AMBIGUOUS_NUMBER_HINT)

    def dates(self, cells: pl.Series) -> pl.DataFrame:
        """`read_dates` for a batch's column, with the file's date order."""
        return self._read_in_notation(cells, "date_order", read_dates, AMBIGUOUS_DATE_HINT)

    def get_notation(self, option: str) -> Any:
        """Return `decimal_mark` or `date_order` as specified, or as detected so far, or None."""
        return getattr(self._options, option) or self.detected.get(option)

    def detect_notation(self, option: str) -> Any:
        """Return `option` as specified, or else the one value that the file's fields of that kind prove, or None.

        The first call reads the whole file. An errors file proves nothing, since it is only a part of the original.
        """
        if not getattr(self._options, option) and option not in self.detected:
            values = set() if self.is_errors_file else self._collect_notations(option)
            if option == "decimal_mark" and self._is_export:
                values = values or {"point"}
            self.detected[option] = values.pop() if len(values) == 1 else None
        return self.get_notation(option)

    def _read_in_notation(
        self, cells: pl.Series, option: str, read: Callable[[pl.Series, Any], pl.DataFrame], hint: str
    ) -> pl.DataFrame:
        if cells.name not in self._notation_fields[option]:
            # `open_table` declares no kinds.
            self._notation_fields[option].add(cells.name)
            self.detected.pop(option, None)
        notation = self.get_notation(option)
        parsed = read(cells, notation)
        if not notation and parsed["problem"].str.ends_with(hint).any() and (notation := self.detect_notation(option)):
            return read(cells, notation)
        return parsed

    def _collect_notations(self, option: str) -> set[str]:
        values: set[str] = set()
        indexes = sorted(self._get_indexes(self._notation_fields[option]))
        for block in self._source.iter_blocks(indexes) if indexes else ():
            for cells in block.filter(pl.col(PROBLEM).is_null()).select(map(get_cell_column, indexes)):
                text = normalize_cells(cells, unescape_formulas=True)
                # A native number keeps its prefix here, so it proves nothing about the numbers that are text.
                values |= NOTATION_DETECTORS[option](text.filter(~text.is_in(self._options.null_values)))
            if len(values) > 1:
                break
        return values

    @cached_property
    def _row_count(self) -> int:
        return self._source.count_rows()

    def _get_indexes(self, field_names: Iterable[str]) -> set[int]:
        return {index for name in field_names for index in self.indexes_by_field.get(name, ())}

    def _add_late_columns(self, source: JsonFile, spec: ColumnSpec) -> None:
        for name, titles in spec.titles_by_field.items():
            if name not in self.indexes_by_field and titles and titles[0] not in self.labels.values():
                index = source.add_key(titles[0])
                self.indexes_by_field[name], self.labels[index] = [index], titles[0]
                self.late_indexes.add(index)

    def _build_batch(self, block: pl.DataFrame, indexes: list[int], empty: str | None, keep: bool) -> pl.DataFrame:
        unescape = isinstance(self._source, DelimitedFile | Workbook)
        cells = {index: normalize_cells(block[get_cell_column(index)], unescape_formulas=unescape) for index in indexes}
        problems: list[pl.Series | None] = [block[PROBLEM]]
        columns = []
        for field in self._schema.fields:
            parts = {
                index: self._read_field(field, cells[index]) for index in self.indexes_by_field.get(field.name, ())
            }
            problems += [find_cell_errors(part, self.labels.get(index, "")) for index, part in parts.items()]
            column = join_key_parts(list(parts.values())) if parts else pl.Series(dtype=pl.String).clear(block.height)
            columns.append((column if empty == "" else column.replace("", empty)).alias(field.name))
        if self.is_errors_file:
            problems += [find_cell_errors(cells[index], self.labels[index], only_row_markers=True) for index in indexes]
        if keep:
            columns += [self._unwrap_numbers(cells[index]) for index in indexes]
            columns += [block[EXTRA_CELLS]] if EXTRA_CELLS in block else []
        problem = pl.select(pl.coalesce(pl.lit(reasons) for reasons in problems if reasons is not None)).to_series()
        return pl.DataFrame([block[ROW], problem.alias(PROBLEM), *columns])

    def _read_field(self, field: FileField, cells: pl.Series) -> pl.Series:
        cells = self._unwrap_numbers(cells, pad_ambiguous=field.kind in NUMERIC_KINDS)
        if field.kind == "translations":
            cells = cells.str.strip_prefix(f"{Marker.OBJECT} ")
        if (is_null := cells.is_in(self.get_null_values(field))).any():
            cells = cells.set(is_null.fill_null(False), "")
        if (self.is_errors_file or self._schema.allows_not_given) and field.name not in self._schema.key_fields:
            cells = cells.replace(NOT_GIVEN, None)
        return cells

    def get_null_values(self, field: FileField) -> list[str]:
        """Return the cell texts that `field` reads as empty."""
        dashes = DASHES if field.kind in DASH_IS_NULL_KINDS else ()
        return [*DEFAULT_NULL_VALUES, *dashes, *(text.strip() for text in self._options.null_values)]

    def _unwrap_numbers(self, cells: pl.Series, *, pad_ambiguous: bool = False) -> pl.Series:
        return cells if self.delimiter else unwrap_native_numbers(cells, pad_ambiguous=pad_ambiguous)
