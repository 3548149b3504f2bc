"""JSON responses, read by dotted path."""

from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw

from core.fields.paths import parse_path, resolve_path
from ingestion.sweeps.fetching.failures import BadReply

_NULL = Raw(b"null")
ENCODING_HINT = 'If the supplier does not send UTF-8, set its encoding, such as encoding = "windows-1251".'
_SHALLOW_DECODER = msgspec.json.Decoder(dict[str, Raw] | list[Raw])
_VALUE_DECODER = msgspec.json.Decoder(float_hook=Decimal)
decode_json = _VALUE_DECODER.decode
# Raised for invalid syntax, invalid UTF-8, an exponent out of range and excessive nesting.
DECODE_ERRORS = (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError)


def format_available_names(value: Any) -> str:
    """Return the member names of `value`, for an error about a wrong path."""
    return f" (available: {', '.join(list(value)[:20])})" if isinstance(value, dict) and value else ""


class JsonDocument:
    """Decodes only the requested levels, so that a response with a million rows needs little more than its bytes."""

    def __init__(self, body: bytes, content_type: str) -> None:
        try:
            self._root = msgspec.json.decode(body, type=Raw)
        except DECODE_ERRORS:
            hint = f" {ENCODING_HINT}" if b"\0" in body[:4] else ""
            raise BadReply(
                f"The response is not valid JSON ({len(body):,} bytes of {content_type or '?'}).{hint}"
            ) from None
        self._levels: dict[tuple[str, ...], dict[str, Raw] | list[Raw] | None] = {}

    def get_value(self, path: str) -> Any:
        """Return the value at `path`, or None if it does not exist."""
        raw = self._get_raw(parse_path(path))
        try:
            return None if raw is None else decode_json(raw)
        except DECODE_ERRORS as error:
            raise BadReply(f"The value at `{path}` cannot be read: {error}.") from None

    def has_path(self, path: str) -> bool:
        return self._get_raw(parse_path(path)) is not None

    def is_null(self, path: str) -> bool:
        """Return whether the value at `path`, or one of its parents, is an explicit JSON null."""
        steps = parse_path(path)
        return any(self._get_raw(steps[: depth + 1]) == _NULL for depth in range(len(steps)))

    def get_rows(self, path: str, *, allow_object: bool = False) -> list[Raw] | None:
        """Return the undecoded rows at `path`, or None for a JSON null. With `allow_object`, an object is one row."""
        steps = parse_path(path)
        raw, level = self._get_raw(steps), self._decode_level(steps)
        if raw is None:
            available = format_available_names(self._decode_level(steps[:-1]) or self._decode_level(()))
            raise BadReply(f"The response has nothing at `{path}`{available}.")
        if isinstance(level, list):
            return level
        if allow_object and level is not None:
            return [raw]
        if raw == _NULL:
            return None
        raise BadReply(f"The response has no list of rows at `{path}`{format_available_names(level)}.")

    def _get_raw(self, steps: tuple[str, ...]) -> Raw | None:
        return resolve_path(self._decode_level(steps[:-1]), steps[-1:]) if steps else self._root

    def _decode_level(self, steps: tuple[str, ...]) -> dict[str, Raw] | list[Raw] | None:
        if steps not in self._levels:
            raw = self._get_raw(steps)
            try:
                self._levels[steps] = None if raw is None else _SHALLOW_DECODER.decode(raw)
            except DECODE_ERRORS:
                self._levels[steps] = None
        return self._levels[steps]
