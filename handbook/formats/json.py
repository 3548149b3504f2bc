"""JSON: plain, or inside the `schema` and `payload` wrapper of Kafka Connect's JSON converter."""

from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from core.fields.kinds import FieldKind
from handbook.formats.logical_types import build_logical_node
from handbook.formats.schema_nodes import Document, SchemaNode, UnreadableMessage

JSON_ERRORS = (UnicodeDecodeError, msgspec.MsgspecError, ArithmeticError, RecursionError)
# The first byte of a schema registry's wire format. Four more hold the schema's id.
MAGIC_BYTE = b"\0"

_KIND_BY_CONNECT_TYPE = {
    **dict.fromkeys(["int8", "int16", "int32", "int64"], FieldKind.INTEGER),
    **dict.fromkeys(["float", "double"], FieldKind.FLOAT),
    "boolean": FieldKind.BOOLEAN,
    "string": FieldKind.TEXT,
    "map": FieldKind.TRANSLATIONS,
}


class _ConnectWrapper(Struct, forbid_unknown_fields=True):
    # Undecoded, since it is most of each message and rarely changes.
    schema: Raw
    payload: Any


class JsonDeserializer:
    def __init__(self, *, has_exact_numbers: bool) -> None:
        """With `has_exact_numbers`, a number with a fraction becomes a Decimal instead of a float."""
        float_hook = Decimal if has_exact_numbers else None
        self.decode_json = msgspec.json.Decoder(float_hook=float_hook).decode
        self._decode_wrapper = msgspec.json.Decoder(_ConnectWrapper, float_hook=float_hook).decode

    def deserialize_plain(self, raw: bytes) -> Document:
        try:
            return self.decode_json(raw), None
        except JSON_ERRORS as error:
            raise _build_json_error(raw, error) from None

    def deserialize_connect(self, raw: bytes) -> Document:
        """Accepts a message with the wrapper or without it."""
        try:
            wrapper = self._decode_wrapper(raw)
        except JSON_ERRORS:
            return self.deserialize_plain(raw)
        try:
            return wrapper.payload, _parse_connect_schema(bytes(wrapper.schema))
        except (AttributeError, KeyError, TypeError, ValueError, *JSON_ERRORS):
            raise UnreadableMessage("invalid_schema", "The message's `schema` is not a Kafka Connect schema.") from None

    def deserialize_wrapped(self, raw: bytes) -> Document:
        """For paths that start at `payload`. A `schema` that is not Kafka Connect's is an ordinary value."""
        with suppress(UnreadableMessage):
            payload, node = self.deserialize_connect(raw)
            if node:
                return {"schema": None, "payload": payload}, _wrap_node(node)
        return self.deserialize_plain(raw)


@lru_cache(maxsize=1024)
def _wrap_node(node: SchemaNode) -> SchemaNode:
    return SchemaNode(fields={"payload": node})


@lru_cache(maxsize=1024)
def _parse_connect_schema(text: bytes) -> SchemaNode | None:
    schema = msgspec.json.decode(text)
    return None if schema is None else _build_connect_node(schema)


def _build_connect_node(schema: dict[str, Any]) -> SchemaNode:
    node = build_logical_node(schema.get("name"), (schema.get("parameters") or {}).get("scale", 0)) or SchemaNode(
        _KIND_BY_CONNECT_TYPE.get(schema["type"]),
        fields={field["field"]: _build_connect_node(field) for field in schema.get("fields", ())},
    )
    node.is_nullable, node.has_default = bool(schema.get("optional")), schema.get("default") is not None
    return node


def _build_json_error(raw: bytes, error: Exception) -> UnreadableMessage:
    if raw.startswith(MAGIC_BYTE) and len(raw) > 5:
        schema_id = int.from_bytes(raw[1:5])
        return UnreadableMessage(
            "wrong_format",
            f"The message is not JSON. It looks like a schema registry's, with the schema id {schema_id}: "
            'set `source.format` to "avro", "protobuf" or "json_schema".',
        )
    try:
        raw.decode()
    except UnicodeDecodeError:
        return UnreadableMessage("not_utf8", "The message is not UTF-8 text.")
    return UnreadableMessage("not_json", f"The message is not JSON: {error}.")
