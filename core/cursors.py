"""The opaque cursors of paged results."""

import base64
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import orjson
from django.core.exceptions import ValidationError

from core.errors import InvalidInput


def encode_cursor(key: Sequence[Any]) -> str:
    return base64.urlsafe_b64encode(orjson.dumps(key)).decode().rstrip("=")


def decode_cursor(cursor: str, parsers: Iterable[Callable[[Any], Any]]) -> tuple[Any, ...]:
    """Return the key in `cursor`, with one of `parsers` applied to each part. Raises InvalidInput."""
    try:
        values = orjson.loads(base64.urlsafe_b64decode(f"{cursor}=="))
        key = tuple(parse(value) for parse, value in zip(parsers, values, strict=True))
        if any(value is None or "\0" in str(value) for value in key):
            raise ValueError(key)
    except ValueError, TypeError, ValidationError:
        raise InvalidInput(f"cursor must be the `next` value of a page of this list; got {cursor[:100]!r}.") from None
    return key
