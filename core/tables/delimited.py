"""CSV and TSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import polars as pl

from core.errors import InvalidInput
from core.tables.constants import UNSTORABLE
from core.tables.header import ColumnSpec, Header
from core.tables.options import HEADER_WITHIN_ROWS, MAX_ROW_CHARACTERS
from core.tables.row_splitting import CELL_SEPARATOR, JoinedRows, split_into_columns
from core.tables.text import TextFile

DELIMITERS = ",;\t|"
# Restarting after every line of one unterminated row would take quadratic time.
MAX_REPARSED_LINES = 50_000
# The pattern of a regular row grows with its number of cells.
MAX_REGULAR_WIDTH = 200


class DelimitedFile:
    def __init__(self, text: TextFile, spec: ColumnSpec) -> None:
        self._text = text
        lines = list(islice(_iter_lines(next(text.iter_whole_lines(), "")), 2 * HEADER_WITHIN_ROWS))
        candidates = [_try_delimiter(lines, delimiter, spec) for delimiter in DELIMITERS]
        _, self.delimiter, self.header = max(candidates, key=lambda candidate: candidate[0])

    def count_rows(self) -> int:
        return max(self._text.count_lines() - self.header.row, 0)

    def iter_blocks(self, indexes: Sequence[int]) -> Iterator[pl.DataFrame]:
        return split_into_columns(self._iter_rows(), self.header, indexes)

    def _iter_rows(self) -> Iterator[JoinedRows]:
        unfinished: list[str] = []
        width = len(self.header.titles)
        for block in chain(self._text.iter_whole_lines(), [""]):
            if not unfinished and (rows := _parse_regular_block(block, self.delimiter, width)):
                yield rows
                continue
            lines = [*unfinished, *_iter_lines(block)]
            rows, unfinished = _parse_lines(lines, self.delimiter, width, is_final=not block)
            yield rows


def _try_delimiter(lines: list[str], delimiter: str, spec: ColumnSpec) -> tuple[tuple[object, ...], str, Header]:
    """Return a score for `delimiter`, with the header that it gives."""
    joined = _parse_lines(lines, delimiter, 0, is_final=True)[0].joined
    rows = [row.split(CELL_SEPARATOR) for row in joined[:HEADER_WITHIN_ROWS]]
    header = spec.choose_header(rows)
    aligned_row_count = sum(len(row) == len(header.titles) > 1 for row in rows)
    return (spec.score_header(header), aligned_row_count, header.title_count), delimiter, header


def _iter_lines(block: str) -> Iterator[str]:
    return io.StringIO(block.replace("\0", UNSTORABLE), newline="")


def _parse_regular_block(block: str, delimiter: str, width: int) -> JoinedRows | None:
    """Parse a block in which each line is one well-formed row of `width` cells, or return None.

    Polars is faster than `csv` and releases the GIL, but cannot say which line of a block is broken.
    """
    separator = re.escape(delimiter)
    cell = rf'(?:"(?:[^"\r\n\x00]|"")*"|[^"\r\n\x00{separator}]*)'
    row = f"{cell}(?:{separator}{cell}){{{width - 1}}}"
    if not 1 < width <= MAX_REGULAR_WIDTH or not pl.Series([block]).str.contains(rf"\A(?:{row}\r?\n)+\z").item():
        return None
    # Behind a header line, Polars cannot take the block's first characters for a BOM or a compression format.
    text = delimiter.join(map(str, range(width))) + "\n" + block
    cells = pl.read_csv(text.encode(), separator=delimiter, infer_schema=False, empty_string_is_null=False)
    joined = cells.select(pl.concat_str(pl.all(), separator=CELL_SEPARATOR)).to_series()
    return None if (joined.str.len_bytes() > csv.field_size_limit()).any() else JoinedRows(joined)


def _parse_lines(lines: list[str], delimiter: str, width: int, *, is_final: bool) -> tuple[JoinedRows, list[str]]:
    """Return the rows, and the lines of a last row that the next block may finish.

    A row with broken quoting costs only its first line: parsing restarts on the next, so that a stray quote does not
    consume the rows below it.
    """
    joined: list[str] = []
    rows, start, reparsed_count = JoinedRows(joined), 0, 0
    append, join = joined.append, CELL_SEPARATOR.join
    while start < len(lines):
        remaining = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(remaining, delimiter=delimiter, skipinitialspace=True, strict=True)
        parsed_count = 0
        try:
            for cells in reader:
                if reader.line_num > parsed_count + 1:
                    _check_multiline_row(lines[start + parsed_count : start + reader.line_num], delimiter, width)
                append(join(cells))
                parsed_count = reader.line_num
            break
        except csv.Error as error:
            broken = lines[start + parsed_count : start + reader.line_num]
            if "end of data" in str(error) and not is_final and sum(map(len, broken)) <= MAX_ROW_CHARACTERS:
                return rows, broken
            reparsed_count += len(broken)
            if reparsed_count > 2 * len(lines) + MAX_REPARSED_LINES:
                raise InvalidInput("The file is not a table: its quote marks do not pair up.") from None
            if problem := _describe_broken_line(broken[0], delimiter):
                rows.problems[len(joined)] = problem
            append(broken[0].rstrip("\r\n").replace(delimiter, CELL_SEPARATOR))
            start += parsed_count + 1
    return rows, []


def _check_multiline_row(lines: list[str], delimiter: str, width: int) -> None:
    """Raise `csv.Error` if each line is a complete row by itself: two stray quotes have then joined several rows."""
    is_common_in_text = delimiter in ",;"
    if width < 2 or (is_common_in_text and (width < 3 or len(lines) < 3)):
        return
    if all(line.count(delimiter) == width - 1 for line in lines if line.strip("\r\n")):
        raise csv.Error("stray quotes")


def _describe_broken_line(line: str, delimiter: str) -> str | None:
    if len(line) > csv.field_size_limit():
        return f"A cell is longer than {csv.field_size_limit():,} characters."
    # Most tab-separated files quote nothing, so there a quote is plain text.
    return None if delimiter == "\t" else 'A quoted cell is not closed. Inside quotes, write a quote mark twice ("").'
