"""Parsing a column of cells as a kind of field. Each parser returns `value`, as canonical text, and `problem`."""

from collections.abc import Callable
from datetime import UTC, datetime

import orjson
import polars as pl

from core.tables.reader import Table
from core.tables.schema import FieldKind

TRUE_WORDS = ("true", "t", "yes", "y", "1")
FALSE_WORDS = ("false", "f", "no", "n", "0")
# How a spreadsheet saves a long number, such as the barcode 4006381333931.
_ROUNDED_IDENTIFIER = r"^[1-9](?:[.,][0-9]+)?[eE]\+[0-9]{2,3}$"

_value, _problem = pl.col("value"), pl.col("problem")


def parse_cells(table: Table, kind: FieldKind, cells: pl.Series) -> pl.DataFrame:
    """Parse a field's column from a batch of `table`. A null cell has neither a value nor a problem."""
    match kind:
        case "text":
            return accept_cells(cells)
        case "identifier" | "reference":
            reason = "is a number that a spreadsheet has rounded. Format the column as text, and enter it again."
            return reject_values(accept_cells(cells), _value.str.contains(_ROUNDED_IDENTIFIER), reason)
        case "number" | "float":
            return table.numbers(cells)
        case "integer":
            is_invalid = _value.is_not_null() & _value.cast(pl.Int64, strict=False).is_null()
            return reject_values(table.numbers(cells), is_invalid, "is not a whole number of at most 64 bits.")
        case "date":
            return table.dates(cells).with_columns(_value.cast(pl.String))
        case "boolean":
            return parse_distinct_cells(cells, _parse_boolean)
        case "timestamp":
            return parse_distinct_cells(cells, _parse_timestamp)
        case "translations":
            return parse_distinct_cells(cells, _parse_translations)


def accept_cells(cells: pl.Series) -> pl.DataFrame:
    return cells.to_frame("value").with_columns(problem=pl.lit(None, pl.String))


def reject_values(parsed: pl.DataFrame, condition: pl.Expr, reason: str) -> pl.DataFrame:
    """Give each value that meets `condition` the problem `“value” reason`."""
    is_rejected = parsed.select(condition).to_series()
    if not is_rejected.any():
        return parsed
    return parsed.select(
        value=pl.when(is_rejected).then(None).otherwise(_value),
        problem=pl.when(is_rejected).then("“" + _value.str.head(40) + f"” {reason}").otherwise(_problem),
    )


def parse_distinct_cells(cells: pl.Series, parse: Callable[[str], str]) -> pl.DataFrame:
    """Call `parse` once for each distinct cell. The message of a ValueError follows the quoted cell as its problem."""
    rows: list[tuple[str, str | None, str | None]] = []
    for text in cells.drop_nulls().unique():
        try:
            rows.append((text, parse(text), None))
        except ValueError as error:
            rows.append((text, None, f"“{text[:40]}” {error}"))
    parsed = pl.DataFrame(rows, schema=dict.fromkeys(("cell", "value", "problem"), pl.String), orient="row")
    return cells.to_frame("cell").join(parsed, "cell", "left", maintain_order="left").drop("cell")


def _parse_boolean(text: str) -> str:
    if text.lower() not in (*TRUE_WORDS, *FALSE_WORDS):
        raise ValueError("is not true or false.")
    return "true" if text.lower() in TRUE_WORDS else "false"


def _parse_timestamp(text: str) -> str:
    """Return RFC 3339 in UTC. A time without an offset is in UTC."""
    try:
        timestamp = datetime.fromisoformat(text.upper().removesuffix("UTC").strip())
        timestamp = timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        raise ValueError("is not a timestamp. Write it as 2024-01-31T12:00:00Z.") from None
    return timestamp.isoformat().replace("+00:00", "Z")


def _parse_translations(text: str) -> str:
    """Return a JSON object with sorted keys. A language whose text is null is left out."""
    try:
        translations = orjson.loads(text)
    except orjson.JSONDecodeError:
        translations = None
    if not isinstance(translations, dict) or not all(isinstance(item, str | None) for item in translations.values()):
        raise ValueError('is not a JSON object of texts, such as {"de": "Wien"}.')
    present = {language: item for language, item in translations.items() if item is not None}
    if any("\0" in language + item for language, item in present.items()):
        raise ValueError("holds a NUL character.")
    return orjson.dumps(present, option=orjson.OPT_SORT_KEYS).decode()
