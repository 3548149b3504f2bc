"""Finds the settings of a Debezium connector that give wrong values without making a message invalid."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from confluent_kafka import Message as KafkaMessage

from core.fields.paths import JsonPath, resolve_path
from handbook.consumer.decoding import MessageDecoder, get_decoder
from handbook.definitions.catalog import Catalog
from handbook.definitions.format import KafkaSource
from handbook.definitions.schema import ListSchema
from handbook.formats.logical_types import TEXT_KINDS, looks_like_base64
from handbook.formats.schema_nodes import Document, UnreadableMessage

NULL_SETTING = "value.converter.replace.null.with.default=false"


def find_risks(catalog: Catalog, list_name: str, messages: Sequence[KafkaMessage]) -> list[str]:
    """Return a warning for each risk that `messages`, oldest first, show. Raises RegistryUnavailable."""
    schema, decoder = catalog[list_name], get_decoder(catalog, list_name)
    source = schema.definition.source
    if not (isinstance(source, KafkaSource) and source.is_debezium):
        return []
    rows, keys = list[Document](), list[Document]()
    for message in messages:
        with suppress(UnreadableMessage):
            if (value := message.value()) and resolve_path((document := decoder.deserialize(value))[0], ("after",)):
                rows.append(document)
                keys.append(decoder.deserialize_key(key) if (key := message.key()) else (None, None))
    if not keys:
        return []
    return [*_check_defaults(decoder, rows), *_check_base64(schema, decoder, rows), *_check_key(decoder, keys[-1])]


def _check_defaults(decoder: MessageDecoder, rows: list[Document]) -> Iterator[str]:
    if (root := rows[-1][1]) is None:
        yield (
            "The messages have no schema, so a NULL that the connector replaced with its column's default cannot be "
            f"detected. Make sure that the connector has `{NULL_SETTING}`."
        )
        return
    nodes = {path: root.find_node(path) for path in decoder.paths.values()}
    paths = [path for path, node in nodes.items() if node and node.is_nullable and node.has_default]
    # A null in such a column, under the latest schema, shows that the setting is in place.
    if paths and not any(node is root and resolve_path(row, path) is None for row, node in rows for path in paths):
        yield (
            f"A NULL in {_format_paths(paths)} arrives as the column's default, unless the connector has "
            f"`{NULL_SETTING}`. No message shows that it has."
        )


def _check_base64(schema: ListSchema, decoder: MessageDecoder, rows: list[Document]) -> Iterator[str]:
    for name, path in decoder.paths.items():
        field = schema.definition.fields.get(name)
        if rows[-1][1] is None and schema.inputs[name].kind in TEXT_KINDS and not (field and field.scale is not None):
            values = [value for row, _ in rows if (value := resolve_path(row, path)) is not None]
            if looks_like_base64(values):
                yield f"{_format_paths([path])} looks like base64. If the column is NUMERIC, give `{name}` its `scale`."


def _check_key(decoder: MessageDecoder, key: Document) -> Iterator[str]:
    columns = list(key[0]) if type(key[0]) is dict else []
    if columns and set(columns) != {path[0] for path in decoder.key_paths.values()}:
        yield (
            f"The messages are keyed by {_format_paths([(column,) for column in columns])}, and the list by "
            f"{_format_paths(list(decoder.key_paths.values()))}, so deletes and key updates cannot be followed. "
            "Change the list's `key`, or the connector's `message.key.columns`."
        )


def _format_paths(paths: list[JsonPath]) -> str:
    return ", ".join(f"`{'.'.join(path)}`" for path in paths)
