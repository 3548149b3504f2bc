"""JSON with a registered JSON Schema. The schema gives the kinds of values; the list's definition validates them."""

from typing import Any

import orjson

from core.fields.kinds import FieldKind
from core.fields.paths import resolve_path
from handbook.formats.json import JsonDeserializer
from handbook.formats.logical_types import build_logical_node
from handbook.formats.schema_nodes import Deserializer, SchemaNode

# A schema may refer to itself, so this ends the recursion.
MAX_DEPTH = 4

_KIND_BY_TYPE = {
    "integer": FieldKind.INTEGER,
    "number": FieldKind.FLOAT,
    "boolean": FieldKind.BOOLEAN,
    "string": FieldKind.TEXT,
}
_KIND_BY_FORMAT = {"date": FieldKind.DATE, "date-time": FieldKind.TIMESTAMP, "uuid": FieldKind.IDENTIFIER}


def compile_schema(text: str, references: dict[str, str]) -> Deserializer:
    documents = {name: orjson.loads(referenced_text) for name, referenced_text in references.items()}
    documents[""] = orjson.loads(text)
    root = _build_node(documents[""], documents, MAX_DEPTH)
    decode_json = JsonDeserializer(has_exact_numbers=True).decode_json
    return lambda payload: (decode_json(payload), root)


def _build_node(schema: Any, documents: dict[str, Any], depth: int) -> SchemaNode:
    """`documents` holds each referenced schema by name, and the one that contains `schema` under ""."""
    if type(schema) is not dict or depth < 0:
        return SchemaNode()
    if reference := schema.get("$ref"):
        name, _, pointer = reference.partition("#")
        target = resolve_path(documents.get(name), tuple(pointer.split("/")[1:]))
        return _build_node(target, documents | {"": documents.get(name)}, depth - 1)
    if branches := schema.get("oneOf") or schema.get("anyOf"):
        values = [branch for branch in branches if resolve_path(branch, ("type",)) != "null"]
        node = _build_node(values[0], documents, depth) if len(values) == 1 else SchemaNode()
        node.is_nullable |= len(values) < len(branches)
        return node
    types = schema["type"] if type(schema.get("type")) is list else [schema.get("type")]
    value_types = [name for name in types if name != "null"]
    kind = _KIND_BY_TYPE.get(str(value_types[0])) if len(value_types) == 1 else None
    # Kafka Connect's converter names a logical type in the title.
    logical_node = build_logical_node(schema.get("title"), resolve_path(schema, ("connect.parameters", "scale")) or 0)
    node = logical_node or SchemaNode(_KIND_BY_FORMAT.get(schema.get("format", ""), kind))
    node.is_nullable, node.has_default = "null" in types or None in types, schema.get("default") is not None
    for name, field_schema in schema.get("properties", {}).items():
        field = node.fields[name] = _build_node(field_schema, documents, depth - 1)
        field.is_nullable |= type(schema.get("required")) is not list or name not in schema["required"]
    return node
