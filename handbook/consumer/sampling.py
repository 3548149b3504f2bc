"""A topic's latest messages, as a sample from which to propose a definition. It detects the format and the envelope."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka import Message as KafkaMessage
from msgspec.structs import replace

from core.errors import InvalidInput, ServiceUnavailable
from core.fields.kinds import FieldKind
from core.fields.paths import JsonPath, format_path, resolve_path
from handbook.consumer.preview import read_latest_messages
from handbook.definitions.format import FieldDefinition, KafkaSource
from handbook.definitions.inference import Sample, make_identifier
from handbook.definitions.kind_inference import flatten_object, infer_field
from handbook.definitions.validation import TOPIC_NAME
from handbook.formats import debezium
from handbook.formats.json import MAGIC_BYTE, JsonDeserializer
from handbook.formats.logical_types import NUMERIC_KINDS, get_schema_converter, looks_like_base64
from handbook.formats.registry import deserialize_registered, get_registry
from handbook.formats.schema_nodes import Document, SchemaNode, UnreadableMessage
from handbook.keys import join_id_parts

SAMPLE_MESSAGE_COUNT = 1_000
MAX_SCHEMA_DEPTH = 3

_json = JsonDeserializer(has_exact_numbers=False)

# A message's key, or else its index, and the row that it states.
type Rows = dict[bytes | int, dict[str, Any]]


def sample_topic(topic: str, group: str) -> Sample:
    """Commits no offset. Raises InvalidInput if the topic has no recent row, and ServiceUnavailable."""
    if not TOPIC_NAME.fullmatch(topic):
        raise InvalidInput(f"topic must be letters, digits, dots, hyphens and underscores; got {topic!r}.")
    try:
        messages = read_latest_messages(topic, group, SAMPLE_MESSAGE_COUNT)
    except KafkaException as error:
        raise ServiceUnavailable(f"The topic {topic} cannot be read: {error.args[0].str()}.") from error
    if not messages:
        raise InvalidInput(f"The topic {topic} does not exist, or has no messages.")
    return sample_messages(topic, messages)


def sample_messages(topic: str, messages: list[KafkaMessage]) -> Sample:
    """`messages` are oldest first. The latest readable one decides the format and the schema."""
    documents = [(message, *document) for message in messages if (document := _deserialize_row(message.value()))]
    if not documents:
        raise InvalidInput(
            f"None of the latest {len(messages):,} messages of {topic} is a JSON object, or has a registered schema."
        )
    latest, latest_value, node = documents[-1]
    raw = latest.value() or b""
    source = KafkaSource(topic=topic, format=get_registry().get_format(raw).name if raw[:1] == MAGIC_BYTE else "json")
    if debezium.is_change_event(latest_value):
        source, node = replace(source, envelope="debezium"), node and node.fields.get("after")
        documents = [(message, value["after"], None) for message, value, _ in documents if _has_row(value)]
    prefix = ("payload",) if node and source.format == "json" and not source.is_debezium else ()
    leaves = {(*prefix, *path): leaf for path, leaf in _iter_leaves(node)} if node else {}
    rows: Rows = {
        message.key() or index: _read_row({"payload": value} if prefix else value, leaves, source)
        for index, (message, value, _) in enumerate(documents)
    }
    return Sample(
        rows=list(rows.values()),
        name=topic.rsplit(".", 1)[-1],
        # A table's `version` column need not rise with each change, and the partition orders them anyway.
        has_events=not source.is_debezium,
        fields=_state_fields(rows, leaves) if leaves else _find_decimal_fields(rows) if source.is_debezium else {},
        key=_find_object_key(latest.key(), prefix) or _find_text_key(rows),
        source=source,
    )


def _deserialize_document(raw: bytes | None) -> Document:
    with suppress(UnreadableMessage):
        if raw:
            return deserialize_registered(raw) if raw.startswith(MAGIC_BYTE) else _json.deserialize_connect(raw)
    return None, None


def _deserialize_row(raw: bytes | None) -> Document | None:
    document = _deserialize_document(raw)
    return document if type(document[0]) is dict else None


def _has_row(change_event: dict[str, Any]) -> bool:
    return type(change_event.get("after")) is dict


def _iter_leaves(node: SchemaNode, parent_path: JsonPath = ()) -> Iterator[tuple[JsonPath, SchemaNode]]:
    for name, child in node.fields.items() if len(parent_path) < MAX_SCHEMA_DEPTH else ():
        if child.kind:
            yield (*parent_path, name), child
        yield from _iter_leaves(child, (*parent_path, name))


def _read_row(value: dict[str, Any], leaves: dict[JsonPath, SchemaNode], source: KafkaSource) -> dict[str, Any]:
    """The row by path. With a schema it has every column, as text."""
    if leaves:
        return {format_path(path): _read_text(value, path, node) for path, node in leaves.items()}
    if not source.is_debezium:
        return flatten_object(value)
    return {format_path((name,)): None if debezium.is_unavailable(value, (name,)) else value[name] for name in value}


def _read_text(row: dict[str, Any], path: JsonPath, node: SchemaNode) -> Any:
    value, convert = resolve_path(row, path), get_schema_converter(node, FieldKind.TEXT)
    with suppress(ValueError):
        if not (value is None or debezium.is_unavailable(row, path)):
            return convert(value) if convert else value
    return None


def _state_fields(rows: Rows, leaves: dict[JsonPath, SchemaNode]) -> dict[str, FieldDefinition]:
    """The schema gives each kind, and the values tell codes and long texts from other text."""
    fields = {}
    for path, node in leaves.items():
        column, field = format_path(path), FieldDefinition(kind=node.kind or FieldKind.TEXT)
        if field.kind == FieldKind.TEXT:
            values = [value for row in rows.values() if (value := row[column])]
            field = infer_field(make_identifier(path[-1]), values) or field
            if field.kind in (*NUMERIC_KINDS, FieldKind.BOOLEAN):
                field = FieldDefinition(kind=FieldKind.IDENTIFIER)
        fields[column] = field
    return fields


def _find_decimal_fields(rows: Rows) -> dict[str, FieldDefinition]:
    """Without a schema. As numbers they need a `scale`, which the preview asks for; as text they would be stored."""
    fields = {}
    for column in {column for row in rows.values() for column in row}:
        values = [value for row in rows.values() if (value := row.get(column)) is not None]
        if looks_like_base64(values) or any(resolve_path(value, ("scale",)) is not None for value in values):
            fields[column] = FieldDefinition(kind=FieldKind.NUMBER)
    return fields


def _find_object_key(raw: bytes | None, prefix: JsonPath) -> tuple[str, ...]:
    key = _deserialize_document(raw)[0]
    return tuple(format_path((*prefix, name)) for name in key) if type(key) is dict else ()


def _find_text_key(rows: Rows) -> tuple[str, ...]:
    """The one or two columns whose values form each message's key as `a` or `a:b`, so that tombstones name entries."""
    texts = {_format_key(key): row for key, row in rows.items() if isinstance(key, bytes)}
    first_key, first_row = next(iter(texts.items()), ("", {}))
    columns = [column for column, value in first_row.items() if str(value) in first_key]
    for key_columns in (*permutations(columns, 1), *permutations(columns, 2)):
        if all(_format_id([row.get(column) for column in key_columns]) == key for key, row in texts.items()):
            return key_columns
    return ()


def _format_key(raw: bytes) -> str:
    return str(_deserialize_document(raw)[0]) if raw.startswith(MAGIC_BYTE) else raw.decode(errors="replace").strip('"')


def _format_id(parts: list[Any]) -> str:
    return join_id_parts(parts) if len(parts) > 1 else str(parts[0])
