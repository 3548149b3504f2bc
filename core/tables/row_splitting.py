"""Splitting rows of cells, as CSV files and workbooks have them, into columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from core.tables.constants import BATCH_CELLS, EXTRA_CELLS, PROBLEM, ROW, Marker, get_cell_column
from core.tables.header import Header, build_second_header_error

# Joining a row's cells and splitting them in Polars is several times faster than transposing them in Python.
CELL_SEPARATOR = "\0"

# What may differ between a header and its repeat, besides case. A BOM in mid-file also keeps quotes from being parsed.
# Unlike in `normalize_title`, other symbols count, so that swapping `price €` and `price $` is noticed.
_TITLE_NOISE = r'[\s\x{feff}"_.-]'
_TOTALS = re.compile(r"[\s\0]*(grand |sub)?(totals?|sum):?\s*\0[\W\d]*", re.IGNORECASE)
_TOTALS_PROBLEM = "The last row looks like a row of totals. Remove it, or move it up if it is a record."


@dataclass
class JoinedRows:
    """Consecutive rows, each with its cells joined by CELL_SEPARATOR, and their problems by index."""

    joined: list[str] | pl.Series
    problems: dict[int, str] = field(default_factory=dict)


def split_into_columns(blocks: Iterable[JoinedRows], header: Header, indexes: Sequence[int]) -> Iterator[pl.DataFrame]:
    """Yield ROW, PROBLEM, EXTRA_CELLS and the columns `indexes`. A last row of totals gets a PROBLEM."""
    totals = None
    for rows in _iter_data_rows(blocks, header):
        if totals is not None:
            yield _split_rows(totals, header, indexes)
        totals = rows.tail(1) if _is_totals_row(rows["joined"][-1]) else None
        for part in (rows if totals is None else rows.head(-1)).iter_slices(BATCH_CELLS // len(header.titles)):
            yield _split_rows(part, header, indexes)
    if totals is not None:
        yield _split_rows(totals.with_columns(pl.lit(_TOTALS_PROBLEM).alias(PROBLEM)), header, indexes)


def _is_totals_row(joined: str) -> bool:
    cells = joined.split(CELL_SEPARATOR)
    return bool(_TOTALS.fullmatch(joined)) and "" in cells and any(map(str.isdigit, joined))


def _iter_data_rows(blocks: Iterable[JoinedRows], header: Header) -> Iterator[pl.DataFrame]:
    """Number the rows, and drop the header, the rows above it, and blank rows."""
    joined, first_row = pl.col("joined"), 1
    for rows in blocks:
        problems = pl.repeat(None, len(rows.joined), dtype=pl.String, eager=True)
        if rows.problems:
            problems.scatter(list(rows.problems), list(rows.problems.values()))
        frame = (
            pl.DataFrame({"joined": pl.Series(rows.joined, dtype=pl.String), PROBLEM: problems})
            .with_row_index(ROW, offset=first_row)
            .filter(
                pl.col(ROW) > header.row,
                joined.str.contains(r"[^\s\x00]") | pl.col(PROBLEM).is_not_null(),
            )
        )
        first_row += len(rows.joined)
        # In a single column, the title may be a value.
        if len(header.titles) > 1:
            frame = _drop_repeated_headers(frame, header)
        if frame.height:
            yield frame


def _drop_repeated_headers(rows: pl.DataFrame, header: Header) -> pl.DataFrame:
    """Concatenated files repeat their header. Raises `InvalidInput` if a later header has other columns.

    A row is a header if it begins with one of the titles, and has most of them.
    """
    joined, cells = pl.col("joined"), pl.col("cells")
    titles = pl.select(_normalize_titles(pl.lit(CELL_SEPARATOR.join(header.titles)))).item()
    distinct_titles = titles.filter(titles != "").unique()
    first_cell = joined.str.strip_chars_start(f' \t\xa0\ufeff"{CELL_SEPARATOR}').str.splitn(CELL_SEPARATOR, 2).struct[0]
    repeats = (
        rows.filter(_normalize_text(first_cell).is_in(distinct_titles.implode()))
        .select(ROW, cells=_normalize_titles(joined))
        .with_columns(title_count=cells.list.set_intersection(distinct_titles.implode()).list.len())
        .filter((cells == titles.implode()) | (pl.col("title_count") > max(len(distinct_titles) / 2, 1)))
    )
    for row_number in repeats.filter(cells != titles.implode())[ROW]:
        raise build_second_header_error(header.row, row_number)
    return rows.join(repeats, ROW, "anti", maintain_order="left") if repeats.height else rows


def _normalize_titles(joined: pl.Expr) -> pl.Expr:
    """Return the list of a row's cells, without _TITLE_NOISE, case and trailing empty cells."""
    return _normalize_text(joined).str.strip_chars_end(CELL_SEPARATOR).str.split(CELL_SEPARATOR)


def _normalize_text(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(_TITLE_NOISE, "").str.to_lowercase()


def _split_rows(rows: pl.DataFrame, header: Header, indexes: Sequence[int]) -> pl.DataFrame:
    joined, cells = pl.col("joined"), pl.col("cells").struct
    width, padded_width = len(header.labels), len(header.titles)
    if rows[PROBLEM].null_count() < rows.height:
        marked = pl.when(pl.col(PROBLEM).is_null()).then(joined).otherwise(f"{Marker.UNPARSED} " + joined)
        rows = rows.with_columns(joined=marked)
    # The last part is the unsplit rest of the row, or null.
    rows = rows.with_columns(cells=joined.str.splitn(CELL_SEPARATOR, width + 1))
    rest, row = cells[width], pl.col(ROW).cast(pl.Int64)
    # Spreadsheets pad every row to the widest. A value in that padding means that the cells have shifted.
    has_too_many = rest.str.count_matches(CELL_SEPARATOR, literal=True) >= padded_width - width
    is_too_long = (has_too_many | rest.str.contains(r"[^\s\x00]")).fill_null(False)
    is_ragged = is_too_long | cells[width - 1].is_null()
    columns = [cells[index].alias(get_cell_column(index)) for index in indexes]
    if not rows.select(is_ragged.any()).item():
        return rows.select(row, PROBLEM, *columns)
    cell_count = joined.str.count_matches(CELL_SEPARATOR, literal=True) + 1
    problem = pl.when(is_ragged).then(pl.format(f"The header has {width} cells, but this row has {{}}.", cell_count))
    return rows.select(
        row,
        pl.coalesce(PROBLEM, problem),
        pl.when(is_too_long).then(rest.str.split(CELL_SEPARATOR)).alias(EXTRA_CELLS),
        *(column.fill_null(Marker.MISSING.value) for column in columns),
    )
