"""Parquet."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import NamedTemporaryFile
from typing import IO

import orjson
import polars as pl

from core.errors import InvalidInput
from core.tables.constants import (
    BATCH_CELLS,
    BATCH_ROWS,
    BATCH_TEXT_BYTES,
    NATIVE_NUMBER,
    PROBLEM,
    ROW,
    UNSTORABLE,
    Marker,
    get_cell_column,
)
from core.tables.header import ColumnSpec, Header, normalize_title
from core.tables.options import MAX_FILE_BYTES, MAX_PARQUET_CELLS


class ParquetFile:
    """A struct column that no field expects is read as one column for each member, such as `region.id`."""

    delimiter = None

    def __init__(self, file: IO[bytes], spec: ColumnSpec) -> None:
        # Polars reads a file object whole, and a path in parts. The copy is deleted with this object.
        self._copy = NamedTemporaryFile(suffix=".parquet")  # noqa: SIM115
        file.seek(0)
        shutil.copyfileobj(file, self._copy)
        self._copy.flush()
        expected = set(map(normalize_title, spec.titles))
        with _translate_errors():
            self._frame = pl.scan_parquet(self._copy.name, glob=False, low_memory=True)
            self._columns: dict[str, pl.Expr] = {}
            for index, (name, dtype) in enumerate(self._frame.collect_schema().items()):
                if isinstance(dtype, pl.Struct) and normalize_title(name) not in expected:
                    for position, member in enumerate(dtype.fields):
                        self._columns[f"{name}.{member.name}"] = pl.nth(index).struct[position]
                else:
                    self._columns[name] = pl.nth(index)
            row_count = self._frame.select(pl.len()).collect().item()
        if row_count * len(self._columns) > MAX_PARQUET_CELLS:
            raise InvalidInput(f"The file has {row_count:,} rows, and over {MAX_PARQUET_CELLS:,} cells. Split it.")
        self.header = Header(0, [title.strip().replace("\0", "") for title in self._columns])

    def count_rows(self) -> int:
        """Decode the whole file, so that damage or too much text is found before any row is loaded."""
        row_count = text_bytes = 0
        for block in self._iter_typed_blocks(range(len(self._columns))):
            row_count += block.height
            text_bytes += int(_measure_rows(block).sum())
            if text_bytes > MAX_FILE_BYTES:
                raise InvalidInput(f"The file unpacks to over {MAX_FILE_BYTES >> 30} GiB of text. Split it.")
        return row_count

    def iter_blocks(self, indexes: Sequence[int]) -> Iterator[pl.DataFrame]:
        first_row = 1
        for block in self._iter_typed_blocks(indexes):
            # Dictionary encoding stores a repeated string once, but each cell is copied when it is trimmed.
            part_numbers = _measure_rows(block).cum_sum() // BATCH_TEXT_BYTES
            offset = 0
            for size in part_numbers.unique_counts():
                cells = pl.DataFrame(map(_format_column, block.slice(offset, size)))
                numbers = pl.int_range(first_row, first_row + size, dtype=pl.Int64).alias(ROW)
                yield cells.with_columns(numbers, pl.lit(None, pl.String).alias(PROBLEM))
                offset, first_row = offset + size, first_row + size

    def _iter_typed_blocks(self, indexes: Sequence[int]) -> Iterator[pl.DataFrame]:
        columns = list(self._columns.values())
        frame = self._frame.select(columns[index].alias(get_cell_column(index)) for index in indexes)
        with _translate_errors():
            yield from frame.collect_batches(chunk_size=min(BATCH_ROWS, BATCH_CELLS // len(indexes)))


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InvalidInput(f"The file is not readable Parquet ({str(error).splitlines()[0][:200]}).") from None


def _measure_rows(block: pl.DataFrame) -> pl.Series:
    """Return the bytes of text in each row."""
    text = pl.selectors.string(include_categorical=True) | pl.selectors.enum()
    sizes = block.select(text.cast(pl.String).str.len_bytes(), pl.col(pl.Binary).bin.size())
    return sizes.cast(pl.Int64).sum_horizontal() if sizes.width else pl.zeros(block.height, pl.Int64, eager=True)


def _format_column(column: pl.Series) -> pl.Series:
    """Return the column as text, with "" for null."""
    dtype = column.dtype
    if dtype.is_float() or dtype.is_decimal():
        text = NATIVE_NUMBER + (column.cast(pl.String).str.strip_suffix(".0") if dtype.is_float() else column.cast(str))
    elif isinstance(dtype, pl.Datetime):
        text = column.dt.to_string("iso:strict")
    elif dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
        text = pl.Series(map(_format_value, column.to_list()), dtype=pl.String)
    else:
        text = column.cast(pl.String)
    return text.str.replace_all("\0", UNSTORABLE, literal=True).fill_null("").alias(column.name)


def _format_value(value: object) -> str | None:
    match value:
        case None:
            return None
        case bytes():
            return value.decode(errors="replace").replace("\ufffd", UNSTORABLE)
        case dict() | list():
            return f"{Marker.OBJECT} {orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS).decode()}"
    return str(value)
