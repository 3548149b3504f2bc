"""Turns the bytes of a Kafka message into an event, a delete or a poison message."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from core.fields.kinds import FieldKind
from core.fields.paths import parse_path, resolve_path
from handbook.consumer.columns import ColumnReader
from handbook.definitions.catalog import Catalog
from handbook.definitions.format import KafkaSource
from handbook.definitions.paths import get_input_paths, get_key_paths
from handbook.definitions.schema import ListSchema
from handbook.events.messages import Deletion, Event, Message, Poison, RejectionReason, Truncation
from handbook.formats import debezium
from handbook.formats.debezium import UNAVAILABLE_BYTES
from handbook.formats.json import JSON_ERRORS, MAGIC_BYTE, JsonDeserializer
from handbook.formats.registry import deserialize_registered, make_registry_deserializer
from handbook.formats.schema_nodes import Deserializer, Document, SchemaNode, UnreadableMessage

# Returns the message's headers. It is a function because few messages need them.
type HeaderGetter = Callable[[], Any]


class MessageDecoder:
    """For a source whose messages are rows."""

    def __init__(self, schema: ListSchema, source: KafkaSource, catalog: Catalog) -> None:
        self._list_name = schema.name
        self._source = source
        embedded_only = [item.list_name for item in schema.embeddings if catalog.is_embedded_only(item.list_name)]
        self.paths = get_input_paths(schema, source, embedded_only)
        self.key_paths = get_key_paths(schema, source, self.paths)
        self._columns = ColumnReader(schema, source, self.paths, embedded_only)
        self._key_columns = ColumnReader(schema, source, self.key_paths)
        self._reader = self._columns.reader
        has_exact_numbers = any(item.kind == FieldKind.NUMBER for item in schema.inputs.values())
        self._json = JsonDeserializer(has_exact_numbers=has_exact_numbers)
        self.deserialize = self._choose_deserializer()
        is_plain_json = self.deserialize == self._json.deserialize_plain and not source.deletes
        self._decode_plain_json = self._json.decode_json if is_plain_json else None

    def decode_message(self, key: bytes | None, value: bytes | None, get_headers: HeaderGetter = list) -> Message:
        """What one Kafka message says, whatever its bytes are. It raises only RegistryUnavailable."""
        if value is None:
            return self._build_deletion(self._decode_key(key), get_headers)
        if (decode_json := self._decode_plain_json) and not value.count(UNAVAILABLE_BYTES):
            # A valid plain JSON event is the common case, so it skips the calls below.
            try:
                if type(row := decode_json(value)) is dict and type(event := self._reader.read_row(row)) is Event:
                    return event
            except JSON_ERRORS:
                pass
        return self._decode_value(key, value, get_headers)

    def deserialize_key(self, key: bytes) -> Document:
        """A key's format is independent of the value's. Raises UnreadableMessage or RegistryUnavailable."""
        if self._source.format != "json" and key.startswith(MAGIC_BYTE):
            return deserialize_registered(key)
        if self._source.key_paths or key.startswith((b"{", b'"')):
            is_wrapped = self._source.key_paths and all(path[0] == "payload" for path in self.key_paths.values())
            return (self._json.deserialize_wrapped if is_wrapped else self._json.deserialize_connect)(key)
        try:
            return key.decode(), None
        except UnicodeDecodeError:
            raise UnreadableMessage("not_utf8", "The key is not UTF-8 text.") from None

    def _choose_deserializer(self) -> Deserializer:
        if self._source.format != "json":
            return make_registry_deserializer(self._source.format)
        if self._source.is_debezium:
            return self._json.deserialize_connect
        is_wrapped = any(path[0] == "payload" for path in self.paths.values())
        return self._json.deserialize_wrapped if is_wrapped else self._json.deserialize_plain

    def _decode_value(self, key: bytes | None, value: bytes, get_headers: HeaderGetter) -> Message:
        try:
            document, node = self.deserialize(value)
        except UnreadableMessage as error:
            return self._build_poison(key, error.code, str(error))
        if type(document) is not dict:
            return self._build_poison(key, "not_an_object", "The message is not a JSON object.")
        message = self._read_document(document, node, key, value, get_headers)
        if type(message) is Poison:
            message.key = message.key or self._decode_key(key)
            message.reason.text += self._get_format_hint(document)
        return message

    def _read_document(
        self,
        document: dict[str, Any],
        node: SchemaNode | None,
        key: bytes | None,
        raw: bytes,
        get_headers: HeaderGetter,
    ) -> Message:
        if (deletes := self._source.deletes) and resolve_path(document, parse_path(deletes.when)) == deletes.equals:
            deleted = resolve_path(document, parse_path(deletes.id)) if deletes.id else None
            entry_key = self._read_id(deleted) or self._decode_key(key) or self._reader.read_key(document)
            return self._build_deletion(entry_key, get_headers)
        return self._columns.read_row(document, node, raw)

    def _get_format_hint(self, document: dict[str, Any]) -> str:
        is_wrapped = document.keys() == {"schema", "payload"}
        if debezium.is_change_event(document["payload"] if is_wrapped else document):
            return ' The message looks like Debezium\'s: set `source.envelope = "debezium"`.'
        if is_wrapped and not self._source.root:
            return ' The message looks like Kafka Connect\'s, with a schema: set `source.root = "payload"`.'
        return ""

    def _decode_key(self, key: bytes | None) -> str | None:
        """A message's key is the id, as plain text or as a string, or an object that holds the key fields."""
        try:
            document, node = (None, None) if key is None else self.deserialize_key(key)
        except UnreadableMessage:
            return None
        if type(document) is dict:
            return self._key_columns.read_key(document, node)
        # Kafka Connect's string converter writes an object as `Struct{id=1}`.
        return None if self._source.key_paths or str(document).startswith("Struct{") else self._read_id(document)

    def _read_id(self, value: Any) -> str | None:
        if type(value) is dict:
            return self._key_columns.read_key(value, None)
        return None if value is None else self._reader.parse_id(value)

    def _build_deletion(self, entry_key: str | None, get_headers: HeaderGetter) -> Deletion | Poison:
        if entry_key is None:
            return self._build_poison(None, "missing_id", "The message is a delete, and has no readable id.")
        return Deletion(self._list_name, entry_key)

    def _build_poison(self, key: bytes | None, code: str, text: str) -> Poison:
        return Poison(self._list_name, self._decode_key(key), RejectionReason(code, text))


class DebeziumDecoder(MessageDecoder):
    """For a source whose messages are Debezium's change events."""

    def _read_document(
        self,
        document: dict[str, Any],
        node: SchemaNode | None,
        key: bytes | None,
        raw: bytes,
        get_headers: HeaderGetter,
    ) -> Message:
        operation = document.get("op")
        if operation in debezium.ROW_OPERATIONS and type(document.get("after")) is dict:
            return self._columns.read_row(document, node, raw)
        if operation == debezium.TRUNCATE:
            return Truncation(self._list_name)
        if operation == debezium.DELETE:
            # Where the table has a key, the other columns of `before` may be placeholders such as 0.
            before = document.get("before"), node and node.fields.get("before")
            entry_key = self._decode_key(key) if key else self._key_columns.read_key(*before)
            return self._build_deletion(entry_key, get_headers)
        text = "The message is not a Debezium change event, with `op` and `after`."
        hint = "" if "op" in document else ' If it is the row itself, set `source.envelope = "none"`.'
        return self._build_poison(key, "wrong_envelope", text + hint)

    def _get_format_hint(self, document: dict[str, Any]) -> str:
        return ""

    def _build_deletion(self, entry_key: str | None, get_headers: HeaderGetter) -> Deletion | Poison:
        if entry_key is None:
            columns = ", ".join(f"`{'.'.join(path)}`" for path in self.key_paths.values())
            text = (
                f"The message is a delete, and its key has no readable {columns}. The list's key must be the table's, "
                "or the connector's `message.key.columns`, and `key.converter` must write an object."
            )
            return self._build_poison(None, "missing_id", text)
        return Deletion(self._list_name, entry_key, successor_key=self._read_successor_key(get_headers))

    def _read_successor_key(self, get_headers: HeaderGetter) -> str | None:
        try:
            new_key = dict(get_headers() or ()).get(debezium.NEW_KEY_HEADER)
        except UnicodeDecodeError, SystemError:
            return None  # The client cannot return a header whose name is not UTF-8.
        return self._decode_key(new_key)


@lru_cache(maxsize=1024)
def get_decoder(catalog: Catalog, list_name: str) -> MessageDecoder:
    schema = catalog[list_name]
    source = schema.definition.source
    assert isinstance(source, KafkaSource)
    return (DebeziumDecoder if source.is_debezium else MessageDecoder)(schema, source, catalog)
