"""What Calamine does not report of a workbook, read from its XML: sizes, zero-padded formats and unsaved formulas."""

import re
import zipfile
from array import array
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO
from xml.etree import ElementTree
from xml.parsers import expat

import polars as pl

from core.errors import InvalidInput
from core.tables.constants import Marker
from core.tables.options import MAX_WORKBOOK_CELLS, MAX_WORKBOOK_SHARED_TEXT_BYTES, MAX_WORKBOOK_UNPACKED_BYTES

XML_BLOCK_BYTES = 2**22
MAX_METADATA_BYTES = 32 * 2**20
OVERRIDE_SCHEMA = {"row": pl.Int64, "column": pl.Int64, "text": pl.String}

# A cell with content. Cells that are only styled close themselves.
_CELL = r"(?s)<(?:\w+:)?c(?:\s[^<>]*[^/<>])?>.*?</(?:\w+:)?c>"
# Such as `00000` or `000\-0000`.
_ZERO_PADDED_FORMAT = re.compile(r"00[0\- ]*0|00")


def scan_workbook(file: IO[bytes]) -> dict[str, pl.DataFrame]:
    """Check the limits, and return by sheet name the cells whose text differs from Calamine's value.

    Calamine allocates the rectangle around all cells and copies a shared string into each cell that uses it, so a
    small file could exhaust memory. Raises `InvalidInput` for a workbook past a limit.
    """
    with zipfile.ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InvalidInput("The file is a ZIP archive, not an XLSX workbook. Unpack it, or save it as XLSX or CSV.")
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_UNPACKED_BYTES:
            raise InvalidInput(f"The workbook unpacks to over {MAX_WORKBOOK_UNPACKED_BYTES >> 20} MiB. Save it as CSV.")
        scanner = _Scanner(archive)
        return {name: scanner.scan_sheet(path) for name, path in scanner.get_sheet_paths().items()}


class _Scanner:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._paths = {path.lower().replace("\\", "/"): path for path in archive.namelist()}
        self._workbook = self._parse_metadata("xl/workbook.xml")
        self._padded_formats = self._read_padded_formats()
        self._string_sizes = self._read_string_sizes()
        # A library that cannot calculate writes 0 as each formula's value, and asks for a calculation on opening.
        self._has_placeholder_values = any(
            element.get("fullCalcOnLoad") in ("1", "true") for element in self._workbook.iterfind("{*}calcPr")
        )
        self._cell_count = self._shared_text_bytes = 0

    def get_sheet_paths(self) -> dict[str, str]:
        targets = {
            link.get("Id"): link.get("Target", "") for link in self._parse_metadata("xl/_rels/workbook.xml.rels")
        }
        paths = {}
        for sheet in self._workbook.iterfind("{*}sheets/{*}sheet"):
            link_id = next((value for name, value in sheet.items() if name.endswith("}id")), None)
            target = targets.get(link_id, "")
            path = str(PurePosixPath("/" if target.startswith("xl/") else "/xl", target)).lower().removeprefix("/")
            if path in self._paths:
                paths[sheet.get("name", "")] = self._paths[path]
        return paths

    def scan_sheet(self, path: str) -> pl.DataFrame:
        overrides = [pl.DataFrame(schema=OVERRIDE_SCHEMA)]
        row_count = column_count = cell_count = 0
        with self._archive.open(path) as xml:
            for cells in _iter_cells(xml):
                extent = cells.select(pl.col("row", "column").max().fill_null(0)).row(0)
                row_count, column_count = max(row_count, extent[0]), max(column_count, extent[1])
                cell_count += cells.height
                if self._cell_count + max(cell_count, row_count * column_count) > MAX_WORKBOOK_CELLS:
                    raise InvalidInput(
                        f"The workbook has over {MAX_WORKBOOK_CELLS:,} cells: a sheet spans {row_count:,} rows and "
                        f"{column_count:,} columns. Delete any stray cells far from the table, or save it as CSV."
                    )
                self._add_shared_text(cells)
                overrides.append(self._find_overrides(cells))
        self._cell_count += max(cell_count, row_count * column_count)
        return pl.concat(overrides)

    def _add_shared_text(self, cells: pl.DataFrame) -> None:
        indexes = cells.filter(type="s")["value"].str.strip_chars().cast(pl.UInt32, strict=False).drop_nulls()
        self._shared_text_bytes += int(
            self._string_sizes.gather(indexes.filter(indexes < len(self._string_sizes))).sum()
        )
        if self._shared_text_bytes > MAX_WORKBOOK_SHARED_TEXT_BYTES:
            raise InvalidInput(
                f"The workbook's cells hold over {MAX_WORKBOOK_SHARED_TEXT_BYTES >> 20} MiB of text. Save it as CSV."
            )

    def _find_overrides(self, cells: pl.DataFrame) -> pl.DataFrame:
        value, cell_type = pl.col("value"), pl.col("type")
        # A text formula may have "" as its saved value.
        is_unsaved = (value.is_null() & (cell_type != "inlineStr")) | ((value == "") & (cell_type != "str"))
        if self._has_placeholder_values:
            is_unsaved |= (value == "0") & (cell_type == "n")
        is_unsaved = (pl.col("has_formula") & is_unsaved).fill_null(False)
        is_padded = (cell_type == "n") & pl.col("style").is_in(list(self._padded_formats))
        selected = cells.filter(is_unsaved | (is_padded & value.str.contains(r"^[0-9]{1,15}(\.0+)?$")))
        if selected["row"].has_nulls():
            raise InvalidInput("The workbook's cells have no addresses. Open it in a spreadsheet and save it again.")
        texts = [
            Marker.FORMULA.value if has_no_value else _pad_digits(digits.partition(".")[0], self._padded_formats[style])
            for has_no_value, digits, style in selected.select(is_unsaved, value, "style").iter_rows()
        ]
        return selected.select("row", "column").with_columns(text=pl.Series(texts, dtype=pl.String))

    def _parse_metadata(self, path: str) -> ElementTree.Element:
        if path not in self._paths:
            return ElementTree.Element("missing")
        if self._archive.getinfo(self._paths[path]).file_size > MAX_METADATA_BYTES:
            raise InvalidInput(f"The workbook's {path} is over {MAX_METADATA_BYTES >> 20} MiB. Save it as CSV.")
        return ElementTree.fromstring(self._archive.read(self._paths[path]))

    def _read_padded_formats(self) -> dict[str, str]:
        """Return the format code of each style, by index, that shows a number with leading zeros."""
        styles = self._parse_metadata("xl/styles.xml")
        codes = {
            element.get("numFmtId"): re.sub(r'[\\"]', "", element.get("formatCode", "").partition(";")[0])
            for element in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        style_codes = (codes.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/{*}xf"))
        return {
            str(index): code
            for index, code in enumerate(style_codes)
            if len(code) <= 40 and _ZERO_PADDED_FORMAT.fullmatch(code)
        }

    def _read_string_sizes(self) -> pl.Series:
        sizes = array("q", [0])

        def start_element(name: str, attributes: object) -> None:
            if name == "si" or name.endswith(":si"):
                sizes.append(0)

        def add_text(text: str) -> None:
            sizes[-1] += len(text.encode())

        if path := self._paths.get("xl/sharedstrings.xml"):
            parser = expat.ParserCreate()
            parser.StartElementHandler, parser.CharacterDataHandler = start_element, add_text
            with self._archive.open(path) as xml:
                parser.ParseFile(xml)
        return pl.Series(sizes[1:], dtype=pl.Int64)


def _iter_cells(xml: IO[bytes]) -> Iterator[pl.DataFrame]:
    """Yield `row` and `column` (from 1), `type`, `style`, `value` and `has_formula` of the cells with content."""
    cell = pl.col("cell")

    def extract_attribute(name: str) -> pl.Expr:
        return cell.str.extract(rf"""^[^>]*\s{name}\s*=\s*["']([^"']*)""")

    remainder = ""
    while block := xml.read(XML_BLOCK_BYTES).decode("latin-1"):
        text = remainder + block
        end = max(text.rfind("</c>"), text.rfind(":c>"), text.rfind("</row>"), text.rfind(":row>"), -4) + 4
        text, remainder = text[:end], text[end:]
        if len(remainder) > 2 * XML_BLOCK_BYTES:
            raise InvalidInput(f"The workbook has a cell of over {XML_BLOCK_BYTES >> 20} MiB. Save it as CSV.")
        cells = pl.Series("cell", [text]).str.extract_all(_CELL).explode().drop_nulls().to_frame()
        cells = cells.select(
            address=extract_attribute("r").str.to_uppercase(),
            type=extract_attribute("t").fill_null("n"),
            style=extract_attribute("s").fill_null("0"),
            value=cell.str.extract(r"<(?:\w+:)?v(?:\s[^>]*)?/?>([^<]*)"),
            has_formula=cell.str.contains(r"<(?:\w+:)?f[\s/>]"),
        ).with_columns(letters=pl.col("address").str.strip_chars_end("0123456789"))
        numbers = {letters: _parse_column_letters(letters) for letters in cells["letters"].drop_nulls().unique()}
        yield cells.with_columns(
            row=pl.col("address").str.extract("([0-9]+)$").cast(pl.Int64, strict=False),
            column=pl.col("letters").replace_strict(numbers, default=None, return_dtype=pl.Int64),
        )


def _parse_column_letters(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters[-8:])))


def _pad_digits(digits: str, format_code: str) -> str:
    """Fill the zeros of `format_code` from the right: 417 with `000-00` is `004-17`."""
    width = format_code.count("0")
    digits = digits.zfill(width)
    return digits[:-width] + format_code.replace("0", "{}").format(*digits[-width:])
