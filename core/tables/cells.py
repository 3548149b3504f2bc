"""Normalizing the text of cells, and recognizing cells that hold no usable value."""

import polars as pl

from core.tables.constants import NATIVE_NUMBER, UNSTORABLE, Marker
from core.tables.numbers import AMBIGUOUS_PATTERN

# The apostrophe that `csv_export.escape_formula` puts before a cell that a spreadsheet would run.
_ESCAPED_FORMULA = r"^'('*[=+\-@\t\r])"
_SPREADSHEET_ERROR = (
    r"^#(?:N/A|NAME\?|GETTING_DATA|(?:DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|ERROR)!)$"
)

MARKER_REASONS = {
    Marker.ROUNDED: "is a number of over 15 digits, which a spreadsheet rounds. Format it as text and enter it again.",
    Marker.FORMULA: "is a formula with no saved value. Open the workbook in a spreadsheet and save it.",
    Marker.TIME: "cannot be read, since a cell of this row overflows its time format. Format that cell as a number.",
    Marker.NOT_TEXT: "holds a NUL or another character that is not text.",
    Marker.OBJECT: "must be text, but is an object or an array. Map one member of an object, such as `name.common`.",
    Marker.MISSING: f"was missing from the original row. Replace {Marker.MISSING} with its value.",
    Marker.UNPARSED: f"is from a row that could not be parsed. Correct the row and remove {Marker.UNPARSED}",
}
# These are about the whole row, so they count in an ignored column too.
ROW_MARKERS = (Marker.MISSING, Marker.UNPARSED)


def normalize_cells(cells: pl.Series, *, unescape_formulas: bool) -> pl.Series:
    """Trim and compose the text, and mark cells that PostgreSQL cannot store."""
    cells = cells.str.strip_chars()
    # Cheap searches spare most columns the costly rewrites.
    if _has_non_ascii(cells):
        is_unstorable = cells.str.contains(UNSTORABLE, literal=True).fill_null(False)
        if is_unstorable.any():
            marked = f"{Marker.NOT_TEXT} " + cells.str.replace_all(UNSTORABLE, "\ufffd", literal=True)
            cells = marked.zip_with(is_unstorable, cells).alias(cells.name)
        cells = cells.str.normalize("NFC")
    if unescape_formulas and cells.str.starts_with("'").any():
        cells = cells.str.replace(_ESCAPED_FORMULA, "${1}")
    return cells


def unwrap_native_numbers(cells: pl.Series, *, pad_ambiguous: bool = False) -> pl.Series:
    """Remove NATIVE_NUMBER. With `pad_ambiguous`, 2.375 becomes 2.3750, which no decimal mark can change."""
    if not _has_non_ascii(cells):
        return cells
    if pad_ambiguous:
        cells = cells.str.replace(f"^{NATIVE_NUMBER}({AMBIGUOUS_PATTERN})$", "${1}0")
    return cells.str.replace_all(NATIVE_NUMBER, "", literal=True)


def find_cell_errors(cells: pl.Series, title: str, *, only_row_markers: bool = False) -> pl.Series | None:
    """Return a reason for each cell that holds a marker or a spreadsheet error, or None if no cell can."""
    if not cells.str.starts_with("#").any():
        return None
    cell, subject = pl.lit(cells), f"The cell under “{title}” "
    reasons = [
        pl.when(cell.str.starts_with(marker.value)).then(pl.lit(subject + MARKER_REASONS[marker]))
        for marker in (ROW_MARKERS if only_row_markers else Marker)
    ]
    if not only_row_markers:
        reason = f"{subject}holds the spreadsheet error " + cell + ". If it means no value, give it as --null."
        reasons.append(pl.when(cell.str.contains(_SPREADSHEET_ERROR)).then(reason))
    return pl.select(pl.coalesce(reasons)).to_series()


def join_key_parts(parts: list[pl.Series]) -> pl.Series:
    """Return `a:b`, with `%` and `:` in a part percent-encoded. It is empty if a part is. One part is unchanged."""
    if len(parts) == 1:
        return parts[0]
    encoded = [pl.lit(part.replace("", None)).str.replace_many(["%", ":"], ["%25", "%3A"]) for part in parts]
    return pl.select(pl.concat_str(encoded, separator=":").fill_null("")).to_series()


def _has_non_ascii(cells: pl.Series) -> bool:
    return (cells.str.len_bytes() != cells.str.len_chars()).any()
