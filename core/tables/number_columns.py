"""Parsing a column of numbers. Plain decimals are converted in Polars, and the rest by `parse_number`."""

import polars as pl

from core.tables.numbers import AMBIGUOUS_PATTERN, AmbiguousNumberError, NumberError, detect_decimal_mark, parse_number
from core.tables.options import DecimalMark

AMBIGUOUS_NUMBER_HINT = "The file's other numbers do not settle it. Give --decimal-mark point or comma."

_CANONICAL = r"^(?:0|-?[1-9][0-9]{0,99}|-?(?:0|[1-9][0-9]{0,99})\.[0-9]{0,99}[1-9])$"
_PLAIN_DECIMAL = r"^(?:0|-?[1-9][0-9]{0,99})[.,][0-9]{1,99}$"
_AMBIGUOUS = f"^{AMBIGUOUS_PATTERN}$"


def read_numbers(cells: pl.Series, decimal_mark: DecimalMark | None = None) -> pl.DataFrame:
    """Return `value`, the canonical text (`-1234.5`), and `problem`. An empty cell has neither."""
    values = cells.cast(pl.String).replace("", None).alias("value")
    problems = pl.repeat(None, len(values), dtype=pl.String, eager=True).alias("problem")
    indexes = (~values.str.contains(_CANONICAL) | values.str.contains(_AMBIGUOUS)).arg_true()
    if not indexes.is_empty():
        parsed = _parse_cells(values.gather(indexes), decimal_mark)
        values, problems = values.scatter(indexes, parsed["value"]), problems.scatter(indexes, parsed["problem"])
    return pl.DataFrame([values, problems])


def detect_decimal_marks(cells: pl.Series) -> set[DecimalMark]:
    """Return each decimal mark that is the only valid one for some cell."""
    # Only the shape of a number matters, and a column has few.
    shapes = cells.filter(cells.str.contains("[.,]")).str.replace_many(list("23456789"), ["1"]).unique()
    return {mark for shape in shapes if (mark := detect_decimal_mark(shape))}


def _parse_cells(cells: pl.Series, decimal_mark: DecimalMark | None) -> pl.DataFrame:
    cell = pl.col("cell")
    is_plain = cells.str.contains(_PLAIN_DECIMAL) & ~cells.str.contains(_AMBIGUOUS)
    plain = cell.str.replace(",", ".", literal=True).str.strip_chars_end("0").str.strip_suffix(".")
    others = pl.DataFrame(
        [(text, *_parse_cell(text, decimal_mark)) for text in cells.filter(~is_plain).unique()],
        schema=dict.fromkeys(("cell", "value", "problem"), pl.String),
        orient="row",
    )
    parsed = cells.to_frame("cell").join(others, "cell", "left", maintain_order="left")
    return parsed.select(pl.when(is_plain).then(plain).otherwise("value").alias("value"), "problem")


def _parse_cell(text: str, decimal_mark: DecimalMark | None) -> tuple[str | None, str | None]:
    try:
        return parse_number(text, decimal_mark), None
    except AmbiguousNumberError as error:
        return None, f"{error} {AMBIGUOUS_NUMBER_HINT}"
    except NumberError as error:
        return None, str(error)
