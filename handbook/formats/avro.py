"""Avro. Each message is read with the schema that wrote it, so a change of schema needs no action."""

from io import BytesIO
from typing import Any

import orjson
from fastavro import parse_schema, schemaless_reader

from core.fields.kinds import FieldKind
from handbook.formats.logical_types import build_logical_node
from handbook.formats.schema_nodes import Deserializer, Document, SchemaNode

_KIND_BY_TYPE = {
    **dict.fromkeys(["int", "long"], FieldKind.INTEGER),
    **dict.fromkeys(["float", "double"], FieldKind.FLOAT),
    **dict.fromkeys(["string", "enum"], FieldKind.TEXT),
    "boolean": FieldKind.BOOLEAN,
    "map": FieldKind.TRANSLATIONS,
}
# fastavro decodes these by itself.
_KIND_BY_LOGICAL_TYPE = {
    **dict.fromkeys(["timestamp-millis", "timestamp-micros"], FieldKind.TIMESTAMP),
    **dict.fromkeys(["local-timestamp-millis", "local-timestamp-micros"], FieldKind.IDENTIFIER),
    **dict.fromkeys(["uuid", "time-millis", "time-micros"], FieldKind.IDENTIFIER),
    "decimal": FieldKind.NUMBER,
    "date": FieldKind.DATE,
}


def compile_schema(text: str, references: dict[str, str]) -> Deserializer:
    named_schemas: dict[str, Any] = {}
    for referenced_text in references.values():
        parse_schema(orjson.loads(referenced_text), named_schemas)
    schema = parse_schema(orjson.loads(text), named_schemas)
    root = _build_node(schema, named_schemas, {})

    def deserialize(payload: bytes) -> Document:
        stream = BytesIO(payload)
        value = schemaless_reader(stream, schema, None)
        if stream.tell() != len(payload):
            raise ValueError(f"{len(payload) - stream.tell()} bytes are left over")
        return value, root

    return deserialize


def _build_node(schema: Any, named_schemas: dict[str, Any], records: dict[str, dict[str, SchemaNode]]) -> SchemaNode:
    """`records` holds the fields of each record so far, since a record may contain itself."""
    if type(schema) is list:
        branches = [branch for branch in schema if branch != "null"]
        node = _build_node(branches[0], named_schemas, records) if len(branches) == 1 else SchemaNode()
        node.is_nullable = len(branches) < len(schema)
        return node
    if type(schema) is str:
        schema = named_schemas.get(schema) or {"type": schema}
    if kind := _KIND_BY_LOGICAL_TYPE.get(schema.get("logicalType")):
        node = SchemaNode(kind)
    else:
        node = build_logical_node(schema.get("connect.name")) or SchemaNode(_KIND_BY_TYPE.get(schema["type"]))
    node.is_nullable, node.has_default = False, "connect.default" in schema
    if schema["type"] == "record" and not node.logical_type:
        if schema["name"] not in records:
            fields = records[schema["name"]] = {}
            fields |= {field["name"]: _build_node(field["type"], named_schemas, records) for field in schema["fields"]}
        node.fields = records[schema["name"]]
    return node
