"""Parsing a file's rows into typed fields, and comparing them with stored values.

In a parsed row each field is canonical text, "" if its cell is empty, or null if the row does not give it.
"""

from collections.abc import Iterator
from typing import IO

import polars as pl

from core.tables.cells import join_key_parts
from core.tables.constants import BATCH_ROWS, DIGEST, ERROR_COLUMN, KEY, OUTCOME, PROBLEM, ROW, STORED, Outcome
from core.tables.options import ReadOptions
from core.tables.reader import Table
from core.tables.schema import FileField, FileSchema
from core.tables.values import parse_cells

REQUIRED_REASON = "A value is required."

is_accepted = pl.col(PROBLEM).is_null()


class RowReader:
    """Opens `file`, which must be seekable. Raises `InvalidInput` if it is no table or lacks a required column."""

    def __init__(self, file: IO[bytes], schema: FileSchema, options: ReadOptions) -> None:
        self.schema, self.options = schema, options
        self.table = Table(file, schema, options)

    @property
    def key_title(self) -> str:
        return ", ".join(map(self.get_title, self.schema.key_fields))

    def get_title(self, field_name: str) -> str:
        return self.table.mapping.get(field_name, field_name)

    def iter_batches(self, max_rows: int = BATCH_ROWS) -> Iterator[pl.DataFrame]:
        """Yield batches of unparsed cells, for `parse_batch`."""
        return self.table.iter_batches(empty="", keep_cells=True, max_rows=max_rows)

    def parse_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Return ROW, PROBLEM, ERROR_COLUMN, each field, DIGEST, and KEY if the schema has key fields."""
        columns: dict[str, pl.Series] = {}
        problems: dict[str, pl.Series] = {}
        for field in self.schema.fields:
            columns[field.name], reasons = self._parse_field(field, batch[field.name])
            title = self.get_title(field.name)
            problems[title] = problems[title].fill_null(reasons) if title in problems else reasons
        digests = pl.DataFrame(columns).hash_rows().reinterpret(signed=True)
        if self.schema.key_fields:
            columns[KEY] = join_key_parts([columns[name] for name in self.schema.key_fields])
        return _merge_problems(batch.select(ROW, PROBLEM).with_columns(**columns, **{DIGEST: digests}), problems)

    def merge_stored(self, rows: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
        """Complete parsed `rows` from `stored`, which has KEY and a column of canonical text or null for each field.

        Each field then holds the value to store, with null for none, and `<field>#stored` the present one. OUTCOME is
        created, updated or unchanged. A row that would leave a required field without a value is rejected.
        """
        names = [name for name in self.schema.field_names if name in stored]
        present = stored.select(KEY, pl.col(names).name.suffix(STORED), pl.lit(True).alias(STORED))
        rows = rows.join(present, KEY, "left", maintain_order="left").with_columns(
            pl.when(pl.col(name).is_null()).then(name + STORED).when(pl.col(name) != "").then(name).alias(name)
            for name in names
        )
        is_changed = pl.any_horizontal(False, *(pl.col(name).ne_missing(pl.col(name + STORED)) for name in names))
        outcome = (
            pl.when(pl.col(STORED).is_null())
            .then(pl.lit(Outcome.CREATED.value))
            .when(is_changed)
            .then(pl.lit(Outcome.UPDATED.value))
            .otherwise(pl.lit(Outcome.UNCHANGED.value))
        )
        rows = rows.with_columns(outcome.alias(OUTCOME)).drop(STORED)
        for field in self.schema.fields:
            if field.required:
                rows = reject_rows(rows, pl.col(field.name).is_null(), REQUIRED_REASON, self.get_title(field.name))
        return rows

    def _parse_field(self, field: FileField, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        is_key = field.name in self.schema.key_fields
        if self.options.clear_missing or is_key or (field.required and not self.schema.allows_partial_rows):
            cells = cells.fill_null("")
        is_empty = (cells == "").fill_null(False)
        has_empty = is_empty.any()
        values, problems = parse_cells(self.table, field.kind, cells.set(is_empty, None) if has_empty else cells)
        if field.check:
            values, check_problems = field.check(values).select("value", "problem")
            problems = problems.fill_null(check_problems)
        if has_empty:
            values = values.set(is_empty, "")
            problems = problems.set(is_empty, REQUIRED_REASON) if field.required or is_key else problems
        return values, problems


def reject_rows(rows: pl.DataFrame, condition: pl.Expr, reason: str | pl.Expr, title: str = "") -> pl.DataFrame:
    """Give the accepted rows that meet `condition` a PROBLEM, about the column `title`."""
    is_rejected = rows.select(is_accepted & condition).to_series()
    if not is_rejected.any():
        return rows
    return rows.with_columns(
        pl.when(is_rejected)
        .then(pl.lit(reason) if isinstance(reason, str) else reason)
        .otherwise(PROBLEM)
        .alias(PROBLEM),
        pl.when(is_rejected).then(pl.lit(title)).otherwise(ERROR_COLUMN).alias(ERROR_COLUMN),
    )


def _merge_problems(rows: pl.DataFrame, problems: dict[str, pl.Series]) -> pl.DataFrame:
    """Combine `problems`, by title, into PROBLEM and ERROR_COLUMN. A row that already has a PROBLEM keeps it."""
    reasons = {title: pl.lit(column) for title, column in problems.items() if column.null_count() < len(column)}
    if not reasons:
        return rows.with_columns(pl.lit("").alias(ERROR_COLUMN))
    combined = pl.concat_str(reasons.values(), separator=" ", ignore_nulls=True).replace("", None)
    titles = (pl.when(is_accepted, reason.is_not_null()).then(pl.lit(title)) for title, reason in reasons.items())
    return rows.with_columns(
        pl.coalesce(PROBLEM, combined), pl.concat_str(titles, separator=", ", ignore_nulls=True).alias(ERROR_COLUMN)
    )
