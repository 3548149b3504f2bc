"""Dotted paths into decoded JSON."""

import re
from functools import cache
from typing import Any

type JsonPath = tuple[str, ...]

_SEGMENT = re.compile(r'\["([^"]+)"\]|([^.\[\]]+)')


@cache
def parse_path(path: str) -> JsonPath:
    """Split `path` into segments. `rows[0].id` equals `rows.0.id`, and a name that contains a dot is `["a.b"]`."""
    return tuple(quoted or plain for quoted, plain in _SEGMENT.findall(path))


def format_path(path: JsonPath) -> str:
    """The inverse of `parse_path`, for segments that are not empty and contain no double quote."""
    segments = (f'["{segment}"]' if re.search(r"[.\[\]]", segment) else f".{segment}" for segment in path)
    return "".join(segments).removeprefix(".")


def resolve_path(value: Any, path: JsonPath) -> Any:
    """Return the element of `value` at `path`, or None if a segment does not exist."""
    for segment in path:
        if type(value) is dict:
            value = value.get(segment)
        elif type(value) is list and segment.isdecimal() and int(segment) < len(value):
            value = value[int(segment)]
        else:
            return None
    return value
