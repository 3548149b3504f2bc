"""The kinds of field, and a parser for each that validates one decoded value and returns its canonical form.

A parser takes a value that is neither None nor "". It returns a JSON-serializable value, or None for blank input. The
message of its ValueError completes the sentence "`field` ...".
"""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any

import orjson

MAX_ID_LENGTH = 200
MAX_TEXT_LENGTH = 500
MAX_BIGINT = 2**63 - 1
MAX_NUMBER_DIGITS = 100
MAX_TRANSLATION_COUNT = 300
TRUE_WORDS = frozenset(("true", "t", "yes", "y", "1"))
FALSE_WORDS = frozenset(("false", "f", "no", "n", "0"))

RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.IGNORECASE | re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")

type Parser = Callable[[Any], Any]


class FieldKind(StrEnum):
    TEXT = "text"
    IDENTIFIER = "identifier"
    INTEGER = "integer"
    FLOAT = "float"
    NUMBER = "number"
    BOOLEAN = "boolean"
    DATE = "date"
    TIMESTAMP = "timestamp"
    REFERENCE = "reference"
    TRANSLATIONS = "translations"


def make_text_parser(max_length: int, *, accepts_integer: bool = False) -> Parser:
    def parse_value(value: Any) -> str | None:
        if type(value) is not str:
            if not (accepts_integer and type(value) is int):
                raise ValueError("must be text or an integer" if accepts_integer else "must be text")
            value = str(value)
        if len(value) > max_length:
            raise ValueError(f"is longer than {max_length} characters")
        if "\0" in value:
            raise ValueError("contains a NUL character")
        return value.strip() or None

    return parse_value


parse_text = make_text_parser(MAX_TEXT_LENGTH)
parse_identifier = make_text_parser(MAX_ID_LENGTH, accepts_integer=True)


def make_integer_parser(minimum: float | None = None, maximum: float | None = None) -> Parser:
    lower = -MAX_BIGINT if minimum is None else max(math.ceil(minimum), -MAX_BIGINT)
    upper = MAX_BIGINT if maximum is None else min(math.floor(maximum), MAX_BIGINT)

    def parse_value(value: Any) -> Any:
        if type(value) is not int:
            is_decoded_number = type(value) in (float, Decimal)
            if not (float(value).is_integer() if is_decoded_number else _INTEGER.fullmatch(str(value).strip())):
                raise ValueError("must be an integer")
            value = int(value)
        if not lower <= value <= upper:
            raise _build_range_error(lower, upper)
        return value

    return parse_value


def make_float_parser(minimum: float | None = None, maximum: float | None = None) -> Parser:
    largest = math.nextafter(math.inf, 0)
    lower, upper = -largest if minimum is None else minimum, largest if maximum is None else maximum

    def parse_value(value: Any) -> Any:
        if type(value) is not float:
            value = float(_parse_decimal(value))
        if not lower <= value <= upper:
            raise _build_range_error(minimum, maximum)
        return value

    return parse_value


def make_number_parser(minimum: float | None = None, maximum: float | None = None) -> Parser:
    """An exact number becomes text with no exponent and no trailing zeros, so that equal numbers compare equal."""
    lower = Decimal("-Infinity" if minimum is None else str(minimum))
    upper = Decimal("Infinity" if maximum is None else str(maximum))

    def parse_value(value: Any) -> str:
        number = _parse_decimal(value)
        if not lower <= number <= upper:
            raise _build_range_error(minimum, maximum)
        # Counting the digits is slow, and a short text cannot have too many.
        has_many_digits = len(str(number)) > MAX_NUMBER_DIGITS and len(number.as_tuple().digits) > MAX_NUMBER_DIGITS
        if has_many_digits or abs(number.adjusted()) > MAX_NUMBER_DIGITS:
            raise ValueError(f"has more than {MAX_NUMBER_DIGITS} digits")
        text = f"{number:f}" if number else "0"
        return text.rstrip("0").rstrip(".") if "." in text else text

    return parse_value


def parse_boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in TRUE_WORDS and word not in FALSE_WORDS:
        raise ValueError("must be true or false")
    return word in TRUE_WORDS


def parse_date(value: Any) -> str:
    text = str(value).strip()
    try:
        return date.fromisoformat(text if _ISO_DATE.fullmatch(text) else "").isoformat()
    except ValueError:
        raise ValueError("must be a date such as 2026-06-01") from None


def parse_datetime(value: Any) -> datetime:
    text = str(value).strip().upper()
    try:
        return datetime.fromisoformat(text if RFC_3339.fullmatch(text) else "").astimezone(UTC)
    except ValueError, OverflowError:
        raise ValueError("must be an RFC 3339 timestamp with an offset, such as 2026-06-01T12:00:00Z") from None


def parse_timestamp(value: Any) -> str:
    return parse_datetime(value).isoformat().replace("+00:00", "Z")


def parse_translations(value: Any) -> dict[str, str] | None:
    """Accepts an object, or its JSON text as a table cell holds it. Keys are sorted."""
    try:
        names = orjson.loads(value) if type(value) is str else value
        if type(names) is dict and len(names) <= MAX_TRANSLATION_COUNT:
            parsed = {parse_identifier(key): parse_text(name) for key, name in names.items() if name is not None}
            return {key: parsed[key] for key in sorted(parsed) if parsed[key]} or None
    except ValueError, TypeError:
        pass
    raise ValueError(f'must be an object of up to {MAX_TRANSLATION_COUNT} texts, such as {{"de": "Wien"}}')


def _parse_decimal(value: Any) -> Decimal:
    text = str(value).strip()
    if not _NUMBER.fullmatch(text):
        raise ValueError("must be a number")
    return Decimal(text)


def _build_range_error(minimum: float | None, maximum: float | None) -> ValueError:
    bounds = [f"{word} {bound}" for word, bound in (("at least", minimum), ("at most", maximum)) if bound is not None]
    return ValueError(f"must be {' and '.join(bounds) or 'a finite number'}")
