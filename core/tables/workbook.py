"""XLSX."""

import datetime as dt
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from core.errors import InvalidInput
from core.tables.constants import BATCH_TEXT_BYTES, NATIVE_NUMBER, UNSTORABLE, Marker
from core.tables.header import ColumnSpec, Header, format_names
from core.tables.options import HEADER_WITHIN_ROWS
from core.tables.row_splitting import CELL_SEPARATOR, JoinedRows, split_into_columns
from core.tables.workbook_xml import scan_workbook

BLOCK_CELLS = 200_000
# Spreadsheets keep 15 significant digits and turn the rest into zeros.
MIN_ROUNDED_NUMBER = 1e15

_READ_ERRORS = (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ParseError, ExpatError)


class Workbook:
    delimiter = None

    def __init__(self, file: IO[bytes], spec: ColumnSpec, sheet_name: str | None) -> None:
        try:
            self._overrides = scan_workbook(file)
            file.seek(0)
            self._sheet, self.header = self._choose_sheet(CalamineWorkbook.from_filelike(file), spec, sheet_name)
        except _READ_ERRORS as error:
            raise InvalidInput(f"The file is not a readable XLSX workbook ({error}). Save it again as XLSX.") from None

    def count_rows(self) -> int:
        return max(self._sheet.total_height + 1 - self.header.row, 0)

    def iter_blocks(self, indexes: Sequence[int]) -> Iterator[pl.DataFrame]:
        return split_into_columns(self._iter_joined_rows(), self.header, indexes)

    def _iter_joined_rows(self) -> Iterator[JoinedRows]:
        rows, character_count = list[str](), 0
        max_row_count = BLOCK_CELLS // len(self.header.titles)
        for cells in self._iter_text_rows(self._sheet):
            rows.append(CELL_SEPARATOR.join(cells))
            character_count += len(rows[-1])
            if len(rows) >= max_row_count or character_count > BATCH_TEXT_BYTES:
                yield JoinedRows(rows)
                rows, character_count = [], 0
        yield JoinedRows(rows)

    def _iter_text_rows(self, sheet: CalamineSheet) -> Iterator[list[str]]:
        """Yield every row from the sheet's first, so that their count gives the row numbers that the user sees."""
        if not sheet.height or sheet.start is None:
            return
        overrides = self._overrides[sheet.name].sort("row").iter_rows()
        override, first_column = next(overrides, None), sheet.start[1] + 1
        rows, row_number = sheet.iter_rows(preserve_errors=True), 0
        while (cells := _read_next_row(rows, sheet.width)) is not None or override:
            cells, row_number = cells or [""] * sheet.width, row_number + 1
            while override and override[0] <= row_number:
                if 0 <= (index := override[1] - first_column) < len(cells):
                    cells[index] = override[2]
                override = next(overrides, None)
            yield cells

    def _choose_sheet(
        self, book: CalamineWorkbook, spec: ColumnSpec, sheet_name: str | None
    ) -> tuple[CalamineSheet, Header]:
        candidates = []
        for name in _select_sheet_names(book, sheet_name):
            if name not in self._overrides:
                raise InvalidInput(f"The workbook lacks the data of the sheet “{name}”. Save it again as XLSX.")
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = islice(self._iter_text_rows(sheet), HEADER_WITHIN_ROWS)
            header = spec.choose_header([cell.removeprefix(NATIVE_NUMBER) for cell in row] for row in rows)
            candidates.append((sheet, header))
        matching = [sheet.name for sheet, header in candidates if spec.is_satisfied_by(header)]
        if len(matching) > 1:
            raise InvalidInput(
                f"The sheets {format_names(matching)} all have the required columns. Name one (--sheet)."
            )
        return max(candidates, key=lambda candidate: (spec.score_header(candidate[1]), candidate[1].title_count))


def _select_sheet_names(book: CalamineWorkbook, sheet_name: str | None) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if sheet_name:
        names = [sheet.name for sheet in sheets if sheet.name.casefold() == sheet_name.casefold()]
    else:
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if not names:
        expected = f"sheet {format_names([sheet_name])}" if sheet_name else "visible sheet"
        raise InvalidInput(f"The workbook has no {expected}. It has {format_names(sheet.name for sheet in sheets)}.")
    return names


def _read_next_row(rows: Iterator[Sequence[object]], width: int) -> list[str] | None:
    try:
        return list(map(_format_cell, next(rows)))
    except StopIteration:
        return None
    except OverflowError, ValueError:
        # Calamine converts a row as a whole, so its other cells are not available.
        return [Marker.TIME.value] * width


def _format_cell(value: object) -> str:
    match value:
        case str():
            return value.replace("\0", UNSTORABLE)
        case bool():
            return "true" if value else "false"
        case float() | int():
            text = f"{value:.15g}"
            if abs(value) >= MIN_ROUNDED_NUMBER:
                return f"{Marker.ROUNDED} {text}"
            return NATIVE_NUMBER + text if "." in text else text
        case dt.date() | dt.time():
            return value.isoformat()
        case CellError():
            return value.value
    return str(value)
