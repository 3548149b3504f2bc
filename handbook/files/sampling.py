"""A table file's first rows, as a sample from which to propose a definition."""

from typing import IO

import polars as pl

from core.fields.kinds import FieldKind
from core.tables.constants import PROBLEM, Marker, get_cell_column
from core.tables.dates import AMBIGUOUS_DATE_HINT, read_dates
from core.tables.number_columns import read_numbers
from core.tables.options import ReadOptions
from core.tables.reader import DASHES, DEFAULT_NULL_VALUES, Table, read_titles
from core.tables.schema import FileField, FileSchema
from handbook.definitions.format import FieldDefinition
from handbook.definitions.inference import Sample, make_identifier
from handbook.definitions.kind_inference import is_code_name

MAX_SAMPLE_CELLS = 500_000
# A rare `91,267` among integers is more likely two codes than a decimal.
MIN_COMMA_SHARE = 0.25
_MARKED_CELL = f"^({'|'.join(marker.value for marker in Marker if marker is not Marker.OBJECT)}|#N/A$)"
_GROUPED_NUMBER = r"^-?(0|[1-9][0-9]*)([., '][0-9]+)*$"


def sample_file(file: IO[bytes], options: ReadOptions, *, name: str) -> Sample:
    """`name` is the file's. Raises InvalidInput if it is no table."""
    first_title = read_titles(file, FileSchema(scope="", fields=[]), options)[0]
    table = Table(file, FileSchema(scope="", fields=[FileField(first_title)]), options)
    columns = _read_columns(table, [*DEFAULT_NULL_VALUES, *options.null_values])
    kinds = {cells.name: _detect_local_notation(cells) for cells in columns}
    return Sample(
        rows=pl.DataFrame(columns).to_dicts(),
        name=name.rsplit(".", 1)[0],
        fields={title: FieldDefinition(kind=kind) for title, kind in kinds.items() if kind},
    )


def _read_columns(table: Table, null_values: list[str]) -> list[pl.Series]:
    batches, remaining_count = [], MAX_SAMPLE_CELLS // len(table.labels)
    for batch in table.iter_batches(keep_cells=True, max_rows=remaining_count):
        batches.append(batch.head(remaining_count).select(PROBLEM, *map(get_cell_column, table.labels)))
        if (remaining_count := remaining_count - batch.height) <= 0:
            break
    if not batches:
        return []
    rows = pl.concat(batches)
    if rows[PROBLEM].has_nulls():
        rows = rows.filter(pl.col(PROBLEM).is_null())
    columns = []
    for index, title in table.labels.items():
        cells = rows[get_cell_column(index)].alias(title)
        if not cells.str.starts_with(f"{Marker.OBJECT} ").any():
            is_empty = cells.is_in(["", *null_values, *DASHES]) | cells.str.contains(_MARKED_CELL)
            columns.append(cells.set(is_empty.fill_null(False), None))
    return columns


def _detect_local_notation(cells: pl.Series) -> FieldKind | None:
    """The kind of a column such as `1.234,5` or `31.01.2024`, which only the reader of table files can parse."""
    values = cells.drop_nulls().unique()
    if values.is_empty() or is_code_name(make_identifier(cells.name)):
        return None
    if values.str.contains(r"^\w+[-/., ]+\w+[-/., ]+[0-9]+$").all():
        problems = read_dates(values)["problem"].drop_nulls()
        if problems.str.ends_with(AMBIGUOUS_DATE_HINT).all():
            return FieldKind.DATE
    comma_count = values.str.contains(",", literal=True).sum()
    has_commas = values.str.contains(_GROUPED_NUMBER).all() and comma_count >= MIN_COMMA_SHARE * len(values)
    if has_commas and not all(read_numbers(values, mark)["value"].has_nulls() for mark in ("point", "comma")):
        return FieldKind.NUMBER
    return None
