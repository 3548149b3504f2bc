"""Parses the JSON values of a row. Each function raises ValueError with a predicate, such as "is not text"."""

import re
from decimal import Decimal
from typing import Any

from core.tables.numbers import AMBIGUOUS_PATTERN, AmbiguousNumberError, NumberError, detect_decimal_mark
from core.tables.numbers import parse_number as canonicalize_number
from core.tables.options import DecimalMark

MAX_CODE_LENGTH = 200
MAX_TEXT_LENGTH = 100_000
MAX_NUMBER_LENGTH = 60
MAX_DEPTH = 20
_PLAIN_NUMBER = re.compile(rf"(?!{AMBIGUOUS_PATTERN}\Z)-?[0-9]+(?:\.[0-9]+)?")
_FRACTION = {"point": re.compile(r"\.([0-9]+)[^0-9]*\Z"), "comma": re.compile(r",([0-9]+)[^0-9]*\Z")}


def parse_number(value: Any, decimal_mark: DecimalMark | None) -> int | Decimal:
    """Text follows the number rules of table files, in which `decimal_mark` decides only `1.234` and `1,234`."""
    if type(value) is int and abs(value) < 10**18:
        return value
    if type(value) is str:
        value = Decimal(value) if _PLAIN_NUMBER.fullmatch(value) else _parse_formatted_number(value, decimal_mark)
    if type(value) is Decimal and -30 < value.adjusted() < 18 and len(str(value)) < MAX_NUMBER_LENGTH:
        return value
    raise ValueError("is out of range" if type(value) in (int, Decimal) else "is not a number")


def _parse_formatted_number(text: str, decimal_mark: DecimalMark | None) -> Decimal:
    try:
        integer, _, fraction = canonicalize_number(text, decimal_mark).partition(".")
    except AmbiguousNumberError:
        raise ValueError("is ambiguous (set decimal_comma = true or decimal_comma = false)") from None
    except NumberError:
        raise ValueError("is not a number") from None
    # The canonical form drops trailing zeros, which a price keeps.
    if sent_fraction := _FRACTION[detect_decimal_mark(text) or decimal_mark or "point"].search(text):
        fraction = fraction.ljust(len(sent_fraction[1]), "0")
    return Decimal(f"{integer}.{fraction}")


def parse_text(value: Any, max_length: int = MAX_TEXT_LENGTH) -> str:
    if type(value) is str:
        text = value.strip()
    elif type(value) in (int, Decimal):
        # Some encoders write the code 5521 as 5521.0.
        text = str(value).removesuffix(".0")
    else:
        raise ValueError("is not text")
    if "\0" in text or len(text) > max_length:
        raise ValueError(f"contains a NUL character or is over {max_length:,} characters long")
    return text


def parse_code(value: Any) -> str:
    if code := parse_text(value, MAX_CODE_LENGTH):
        return code
    raise ValueError("is blank")


def parse_currency(value: Any) -> str:
    if type(value) is str and len(value) == 3 and value.isascii() and value.isalpha():
        return value.upper()
    raise ValueError("is not a three-letter code")


def validate_attribute(value: Any, depth: int = 0) -> Any:
    """Return `value` if a `jsonb` column can store it."""
    if type(value) is str:
        parse_text(value)
    elif type(value) is Decimal and (abs(value.adjusted()) > 300 or len(str(value)) > 300):
        raise ValueError("is out of range")
    elif type(value) in (list, dict):
        if depth > MAX_DEPTH:
            raise ValueError(f"is nested more than {MAX_DEPTH} deep")
        for element in [*value, *value.values()] if type(value) is dict else value:
            validate_attribute(element, depth + 1)
    return value
