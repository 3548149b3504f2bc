"""Parsing one number in any common notation. It does not import Polars."""

import math
import re
import unicodedata
from decimal import Decimal

from core.tables.options import DecimalMark

# `1.234` and `1,234`: the only notation whose value depends on the decimal mark.
AMBIGUOUS_PATTERN = r"-?[1-9][0-9]{0,2}[.,][0-9]{3}"

# Spaces and apostrophes only ever group thousands. Indian groups have two digits, except the last.
_SPACE_GROUPED = r"[1-9][0-9]{0,2}(?:[ '\u2019][0-9]{3})+"
_COMMA_GROUPED = r"[1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
_POINT_GROUPED = r"[1-9][0-9]{0,2}(?:\.[0-9]{3})+"
_EXPONENT = r"(?:[eE][+-]?[0-9]{1,3})?"
_PATTERNS: dict[DecimalMark, re.Pattern[str]] = {
    "point": re.compile(rf"-?(?:(?:[0-9]*\.)?[0-9]+{_EXPONENT}|(?:{_SPACE_GROUPED}|{_COMMA_GROUPED})(?:\.[0-9]+)?)"),
    "comma": re.compile(rf"-?(?:(?:[0-9]*,)?[0-9]+{_EXPONENT}|(?:{_SPACE_GROUPED}|{_POINT_GROUPED})(?:,[0-9]+)?)"),
}
_TO_PLAIN = {"point": str.maketrans("", "", ", '\u2019"), "comma": str.maketrans(",", ".", ". '\u2019")}
_AMBIGUOUS = re.compile(AMBIGUOUS_PATTERN)
_SYMBOL = re.compile(r"^(?P<sign>[(+-]?)(?P<prefix>[^\w\s.,(+-]) ?| ?(?P<suffix>[^\w\s.,)+-])(?P<close>\)?)$")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")


class NumberError(ValueError):
    """The text is not a number. The message quotes it."""


class AmbiguousNumberError(NumberError):
    """The text has two values, depending on the decimal mark. The caller adds how to specify the mark."""


def parse_number(text: str, decimal_mark: DecimalMark | None = None) -> str:
    """Return the canonical form of `text`: no grouping, exponent or redundant zero, as in `-1234.5`.

    `decimal_mark` decides only `1.234` and `1,234`; without it they raise `AmbiguousNumberError`. Text that is not a
    finite number raises `NumberError`.
    """
    bare = _strip_currency_and_sign(text)
    marks = _get_valid_marks(bare)
    if not marks:
        raise NumberError(f"“{text[:40]}” is not a number.")
    if _AMBIGUOUS.fullmatch(bare):
        if decimal_mark is None:
            raise AmbiguousNumberError(f"“{text[:40]}” is ambiguous: its mark may separate thousands or decimals.")
        marks = [decimal_mark]
    plain = bare.translate(_TO_PLAIN[marks[0]])
    if not math.isfinite(float(plain)):
        raise NumberError(f"“{text[:40]}” is too large a number.")
    canonical = f"{Decimal(plain):f}"
    canonical = canonical.rstrip("0").removesuffix(".") if "." in canonical else canonical
    return "0" if canonical == "-0" else canonical


def detect_decimal_mark(text: str) -> DecimalMark | None:
    """Return the decimal mark if `text` is a number under only one of the two, as `12,5` and `1,234,567` are."""
    marks = _get_valid_marks(_strip_currency_and_sign(text))
    return marks[0] if len(marks) == 1 else None


def _get_valid_marks(bare: str) -> list[DecimalMark]:
    return [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(bare)]


def _strip_currency_and_sign(text: str) -> str:
    """Remove a currency symbol, and rewrite `5-`, `(5)` and `+5` as `-5`, `-5` and `5`."""
    text = unicodedata.normalize("NFKC", text).strip().replace("\u2212", "-")
    if (symbol := _SYMBOL.search(text)) and unicodedata.category(symbol["prefix"] or symbol["suffix"]) == "Sc":
        text = text[: symbol.start()] + (symbol["sign"] or symbol["close"] or "") + text[symbol.end() :]
    if negative := _NEGATIVE.fullmatch(text):
        return f"-{negative[1] or negative[2]}"
    return text if text.startswith("+-") else text.removeprefix("+")
