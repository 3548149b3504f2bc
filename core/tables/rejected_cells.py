"""The cells that the errors file holds for a rejected row.

They are the file's own, except where the rest of the file or an option decided a value. Those are rewritten so that
they have the same value by themselves: `1.250` becomes `1250`, `03/04/2024` an ISO date, and a null marker empty.
"""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from core.tables.constants import EXTRA_CELLS, NOT_GIVEN, get_cell_column
from core.tables.dates import read_dates
from core.tables.number_columns import read_numbers
from core.tables.numbers import AMBIGUOUS_PATTERN
from core.tables.rows import RowReader
from core.tables.schema import NUMERIC_KINDS, FileField


def iter_rejected_cells(reader: RowReader, batch: pl.DataFrame) -> Iterator[dict[str, str | None]]:
    """Yield the cells of each row of `batch` by title, in the file's order. Extra cells follow as `#extra_cells N`."""
    table = reader.table
    fields_by_index = defaultdict[int, list[FileField]](list)
    for field in reader.schema.fields:
        for index in table.indexes_by_field.get(field.name, ()):
            fields_by_index[index].append(field)
    columns = [_rewrite_cells(reader, batch, index, fields_by_index[index]) for index in table.labels]
    late_labels = {table.labels[index] for index in table.late_indexes}
    extras = batch[EXTRA_CELLS].to_list() if EXTRA_CELLS in batch else [None] * batch.height
    for cells, extra_cells in zip(pl.DataFrame(columns).iter_rows(), extras, strict=True):
        values = {
            label: cell or None
            for label, cell in zip(table.labels.values(), cells, strict=True)
            if not (cell == NOT_GIVEN and label in late_labels)
        }
        yield values | {f"{EXTRA_CELLS} {number}": cell for number, cell in enumerate(extra_cells or (), 1)}


def _rewrite_cells(reader: RowReader, batch: pl.DataFrame, index: int, fields: list[FileField]) -> pl.Series:
    cells = batch[get_cell_column(index)]
    if not fields:
        return cells
    null_values = set.intersection(*(set(reader.table.get_null_values(field)) for field in fields))
    cells = cells.replace(list(null_values), [""] * len(null_values))
    if any(field.name in reader.schema.key_fields for field in fields):
        return cells
    # A column that fills fields of different kinds has no notation that suits them all.
    kinds, field_cells = {field.kind for field in fields}, batch[fields[0].name]
    if kinds <= set(NUMERIC_KINDS):
        cells = _rewrite_numbers(reader, field_cells).alias(cells.name)
    elif kinds == {"date"}:
        needs_order = read_dates(field_cells)["problem"].is_not_null()
        dates = reader.table.dates(field_cells)["value"].cast(pl.String)
        cells = dates.fill_null(cells).zip_with(needs_order, cells).alias(cells.name)
    return cells.fill_null(NOT_GIVEN)


def _rewrite_numbers(reader: RowReader, cells: pl.Series) -> pl.Series:
    needs_rewrite = read_numbers(cells)["problem"].is_not_null()
    values = reader.table.numbers(cells)["value"].str.replace(f"^({AMBIGUOUS_PATTERN})$", "${1}0")
    if reader.table.get_notation("decimal_mark") == "comma":
        # A spreadsheet that uses decimal commas would misread a point.
        needs_rewrite |= cells.str.contains(".", literal=True).fill_null(False)
        values = values.str.replace(".", ",", literal=True)
    return values.fill_null(cells).zip_with(needs_rewrite, cells)
