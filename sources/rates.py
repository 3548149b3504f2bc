import re
from typing import NamedTuple

from django.core.exceptions import ValidationError

_RATE = re.compile(r"([1-9][0-9]{0,6}) */ *([1-9][0-9]{0,4})? *(s|min|h|d)")
_UNIT_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400}


class Rate(NamedTuple):
    """At most `requests` requests in any window of `seconds` seconds."""

    requests: int
    seconds: float


def parse_rate(text: str) -> Rate | None:
    """Parse a rate such as `150/30s`. Return None for empty `text`, and raise ValueError if it is invalid."""
    if not text:
        return None
    if not (match := _RATE.fullmatch(text)):
        raise ValueError(f"{text!r} is not a rate. Write it like 5/s, 150/30s, 100/min, 1000/h or 5000/d")
    requests, count, unit = match.groups()
    return Rate(int(requests), int(count or 1) * _UNIT_SECONDS[unit])


def validate_rate(text: str) -> None:
    try:
        parse_rate(text)
    except ValueError as error:
        raise ValidationError(f"{error}.") from None
