"""Turns the rows of a table file into messages for the replica. Nothing here queries the database."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import polars as pl
from msgspec import Struct

from core.errors import InvalidInput
from core.fields.kinds import FieldKind
from core.tables.constants import ERROR_COLUMN, PROBLEM, ROW
from core.tables.duplicate_keys import FIRST_DIGEST, FIRST_ROW, DuplicateKeyIndex
from core.tables.options import ReadOptions
from core.tables.rows import RowReader as TableRowReader
from handbook.definitions.schema import ListSchema
from handbook.events.messages import Event, Poison, RejectionReason
from handbook.events.reader import RowReader
from handbook.files.schema import ARCHIVED_COLUMN, build_file_schema

BATCH_ROW_COUNT = 10_000
# The most rows that one transaction applies. It equals the rows of a preview, which is therefore exact.
MAX_MERGED_ROW_COUNT = 100_000

_GIVEN = "#given"
_DTYPE_BY_KIND = {FieldKind.FLOAT: pl.Float64, FieldKind.INTEGER: pl.Int64}


class FileRow(Struct, gc=False):
    number: int
    # None if the row is marked as archived. A Poison's `reason.field` is a field's name, or else the column's title.
    message: Event | Poison | None
    # The number of an earlier row with the same key and values. Such a repeat must not be applied again.
    repeated_number: int | None = None


class ListFileReader(TableRowReader):
    """Raises InvalidInput if `file` is no table or lacks a required column. `open_list_file` creates one."""

    def __init__(
        self, file: IO[bytes], schema: ListSchema, options: ReadOptions, directory: Path, *, allows_partial_rows: bool
    ) -> None:
        super().__init__(file, build_file_schema(schema, allows_partial_rows=allows_partial_rows), options)
        self.list_schema = schema
        self._duplicates = DuplicateKeyIndex(directory)
        self._get_row_reader = lru_cache(maxsize=256)(lambda names: RowReader.for_flat_rows(schema, names))

    @property
    def has_dependent_rows(self) -> bool:
        """Whether a row's outcome can depend on another row: on its parent's, or on one with the same unique value."""
        return bool(self.list_schema.parent_fields or self.list_schema.unique_fields)

    def check_dry_run_size(self) -> None:
        """Raises InvalidInput if a dry run, which rolls back each batch, could report other outcomes than the load."""
        if self.has_dependent_rows and self.table.count_rows() > MAX_MERGED_ROW_COUNT:
            raise InvalidInput(
                f"In a list with a parent or a unique field, a dry run takes at most {MAX_MERGED_ROW_COUNT:,} rows. "
                f"The file has about {self.table.count_rows():,}."
            )

    def iter_batches(self, max_rows: int = BATCH_ROW_COUNT) -> Iterator[pl.DataFrame]:
        """Rows that can depend on each other form one batch."""
        batches = super().iter_batches(max_rows)
        if not self.has_dependent_rows:
            yield from batches
            return
        pending = pl.DataFrame()
        for batch in batches:
            pending = pl.concat([pending, batch], how="diagonal")
            if pending.height >= MAX_MERGED_ROW_COUNT:
                yield pending.head(MAX_MERGED_ROW_COUNT)
                pending = pending.slice(MAX_MERGED_ROW_COUNT)
        if pending.height:
            yield pending

    def iter_rows(self) -> Iterator[list[FileRow]]:
        """The whole file, a batch at a time. Raises InvalidInput first if it cannot be read to its end."""
        self.table.count_rows()
        return map(self.read_rows, self.iter_batches())

    def read_rows(self, batch: pl.DataFrame) -> list[FileRow]:
        """Call it for every batch, in order: the first valid row of a key wins over any later, different one."""
        parsed = self.parse_batch(batch)
        names = [name for name in self.list_schema.inputs if parsed[name].null_count() < parsed.height]
        # A null cell is not given, and keeps the stored value. Most files give the same cells in every row.
        flags = (pl.col(name).is_not_null().cast(pl.UInt8) for name in names)
        given_flags = parsed.select(ROW, pl.concat_str(pl.lit(""), *flags).alias(_GIVEN))[_GIVEN]
        readers = {text: self._get_row_reader(_select_names(names, text)) for text in given_flags.unique()}
        cells = parsed.select(ROW, PROBLEM, ERROR_COLUMN, ARCHIVED_COLUMN, *map(self._decode_column, names))
        titles, columns = cells.columns, (column.to_list() for column in cells)
        rows = [
            FileRow(values[0], self._read_message(dict(zip(titles, values, strict=False)), readers[text]))
            for text, values in zip(given_flags.to_list(), zip(*columns, strict=True), strict=True)
        ]
        self._find_duplicates(rows)
        return rows

    def _decode_column(self, name: str) -> pl.Expr:
        """Polars converts a valid number's canonical text much faster than its field's parser. "" becomes null."""
        dtype = _DTYPE_BY_KIND.get(self.list_schema.inputs[name].kind)
        return pl.col(name).cast(dtype, strict=False) if dtype else pl.col(name)

    def _read_message(self, row: dict[str, Any], reader: RowReader) -> Event | Poison | None:
        if row[PROBLEM]:
            reason = RejectionReason("invalid_row", row[PROBLEM], row[ERROR_COLUMN])
            return reader.build_poison(row, reason)
        if row[ARCHIVED_COLUMN] == "true":
            return None
        return reader.read_row(row)

    def _find_duplicates(self, rows: list[FileRow]) -> None:
        events = [(row, row.message) for row in rows if type(row.message) is Event]
        if not events:
            return
        first_rows = self._duplicates.find_first_rows(
            pl.Series([row.number for row, _ in events], dtype=pl.Int64),
            pl.Series([event.key for _, event in events]),
            pl.Series(digests := [_compute_row_digest(event) for _, event in events], dtype=pl.Int64),
        )
        for (row, event), digest, number, first_digest in zip(
            events, digests, first_rows[FIRST_ROW].to_list(), first_rows[FIRST_DIGEST].to_list(), strict=True
        ):
            if digest != first_digest:
                reason = RejectionReason(
                    "duplicate_key", f"Row {number} has this key, with other values.", self.key_title
                )
                row.message = Poison(event.type, event.key, reason, event.version, embedded=event.embedded)
            elif number != row.number:
                row.repeated_number = number


@contextmanager
def open_list_file(
    file: IO[bytes], schema: ListSchema, options: ReadOptions, *, allows_partial_rows: bool = False
) -> Iterator[ListFileReader]:
    """`file` must be seekable. With `allows_partial_rows`, it needs no column for a required field."""
    with TemporaryDirectory(prefix="refdesk-") as directory:
        yield ListFileReader(file, schema, options, Path(directory), allows_partial_rows=allows_partial_rows)


def _select_names(names: list[str], flags: str) -> tuple[str, ...]:
    return tuple(name for name, flag in zip(names, flags, strict=True) if flag == "1")


def _compute_row_digest(event: Event) -> int:
    return hash((event.digest, *[row.digest for row in event.embedded]))
