"""Messages in a schema registry's wire format: a zero byte, the schema's id, and the payload."""

import threading
import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from django.conf import settings

from core.errors import ServiceUnavailable
from handbook.definitions.format import FormatName
from handbook.formats.json import MAGIC_BYTE
from handbook.formats.schema_nodes import Deserializer, Document, UnreadableMessage

if TYPE_CHECKING:
    from confluent_kafka.schema_registry import Schema

HEADER_LENGTH = 5
REQUEST_TIMEOUT_SECONDS = 5
# How long the registry's answer that it has no such schema is reused, so that many messages cost one request.
UNKNOWN_ID_CACHE_SECONDS = 2
# After a failed request, no other is sent for this many times its duration, so that a hanging registry blocks little.
OUTAGE_BACKOFF_FACTOR = 10
MAX_REFERENCE_COUNT = 200

_SCHEMA_NOT_FOUND = 40403
_FORMAT_BY_SCHEMA_TYPE: dict[str, FormatName] = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json_schema"}

# The text of each schema that another refers to, by the name under which it does so. Each follows its own references.
type References = dict[str, str]


class RegistryUnavailable(ServiceUnavailable):
    """The message may be valid, so it must be read again later."""


class RegisteredFormat(NamedTuple):
    name: FormatName
    deserialize: Deserializer


class SchemaRegistry:
    def __init__(self, config: dict[str, str]) -> None:
        """`config` holds settings of confluent-kafka's SchemaRegistryClient. Raises RegistryUnavailable."""
        from confluent_kafka.schema_registry import SchemaRegistryClient  # Slow to import.

        if "url" not in config:
            raise RegistryUnavailable("REFDESK_SCHEMA_REGISTRY_URL is not set.")
        try:
            self._client = SchemaRegistryClient({"timeout": REQUEST_TIMEOUT_SECONDS, "max.retries": 0} | config)
        except (OSError, TypeError, ValueError) as error:
            # The client quotes an invalid URL, which may hold a password.
            cause = "the URL must start with http" if str(error).startswith("Invalid url") else error
            raise RegistryUnavailable(f"A REFDESK_SCHEMA_REGISTRY_ setting is invalid: {cause}.") from None
        self._lock = threading.Lock()
        self._formats: dict[bytes, RegisteredFormat] = {}
        self._last_failure: tuple[bytes | None, float, Callable[[], Exception]] = (None, 0, Exception)

    def get_format(self, raw: bytes) -> RegisteredFormat:
        """The format of the schema that the message `raw` names. Raises UnreadableMessage or RegistryUnavailable."""
        header = raw[:HEADER_LENGTH]
        if registered := self._formats.get(header):
            return registered
        if len(header) < HEADER_LENGTH or not header.startswith(MAGIC_BYTE):
            hint = ' It looks like JSON: set `source.format = "json"`.' if raw.lstrip().startswith(b"{") else ""
            raise UnreadableMessage("wrong_format", f"The message does not start with a registry's schema id.{hint}")
        with self._lock:
            failed_header, expires_at, build_error = self._last_failure
            if failed_header in (None, header) and time.monotonic() < expires_at:
                raise build_error()
            registered = self._formats[header] = self._load_format(header)
        return registered

    def _load_format(self, header: bytes) -> RegisteredFormat:
        started_at, schema_id = time.monotonic(), int.from_bytes(header[1:])
        try:
            return _compile_schema(schema_id, *self._fetch_schema(schema_id))
        except UnreadableMessage as error:
            arguments = (error.code, str(error))
            expires_at = time.monotonic() + UNKNOWN_ID_CACHE_SECONDS
            self._last_failure = (header, expires_at, lambda: UnreadableMessage(*arguments))
            raise
        except RegistryUnavailable as error:
            message, now = str(error), time.monotonic()
            expires_at = now + OUTAGE_BACKOFF_FACTOR * (now - started_at)
            self._last_failure = (None, expires_at, lambda: RegistryUnavailable(message))
            raise

    def _fetch_schema(self, schema_id: int) -> tuple[Schema, References]:
        from confluent_kafka.schema_registry import SchemaRegistryError

        schema = None
        try:
            schema = self._client.get_schema(schema_id)
            return schema, dict(self._fetch_references(schema, set()))
        except SchemaRegistryError as error:
            if error.error_code == _SCHEMA_NOT_FOUND or (schema and error.http_status_code == 404):
                subject = f"a schema that schema {schema_id} refers to" if schema else f"the schema id {schema_id}"
                text = f"The registry does not have {subject}. Replay this once it does."
                raise UnreadableMessage("unknown_schema", text) from None
            cause = f"it answered with status {error.http_status_code}"
        except Exception as error:  # The client lets through whatever httpx, its OAuth library or a wrong body raises.
            cause = type(error).__name__
        raise RegistryUnavailable(f"The schema registry (REFDESK_SCHEMA_REGISTRY_URL) is unavailable: {cause}.")

    def _fetch_references(self, schema: Schema, visited: set[str]) -> Iterator[tuple[str, str]]:
        for reference in schema.references or ():
            if (name := str(reference.name)) not in visited and len(visited) < MAX_REFERENCE_COUNT:
                visited.add(name)
                referenced = self._client.get_version(str(reference.subject), reference.version or 1, True).schema
                yield from self._fetch_references(referenced, visited)
                yield name, str(referenced.schema_str)


def get_registry() -> SchemaRegistry:
    return _create_registry(tuple(settings.SCHEMA_REGISTRY.items()))


def deserialize_registered(raw: bytes) -> Document:
    """Deserialize `raw` in whichever format its schema has."""
    return get_registry().get_format(raw).deserialize(raw)


def make_registry_deserializer(format_name: str) -> Deserializer:
    """The deserializer raises UnreadableMessage, also for a schema of another format, and RegistryUnavailable."""
    deserializers: dict[bytes, Deserializer] = {}

    def deserialize(raw: bytes) -> Document:
        if (deserialize_payload := deserializers.get(raw[:HEADER_LENGTH])) is None:
            name, deserialize_payload = get_registry().get_format(raw)
            if name != format_name:
                text = f'The schema of the message is not {format_name}: set `source.format = "{name}"`.'
                raise UnreadableMessage("wrong_format", text)
            deserializers[raw[:HEADER_LENGTH]] = deserialize_payload
        return deserialize_payload(raw)

    return deserialize


@lru_cache(maxsize=4)
def _create_registry(config: tuple[tuple[str, str], ...]) -> SchemaRegistry:
    return SchemaRegistry(dict(config))


def _compile_schema(schema_id: int, schema: Schema, references: References) -> RegisteredFormat:
    if (name := _FORMAT_BY_SCHEMA_TYPE.get(schema.schema_type or "AVRO")) is None:
        raise UnreadableMessage("invalid_schema", f"Schema {schema_id} has the unknown type {schema.schema_type!r}.")
    # Each format's library is slow to import.
    compile_schema = import_module(f"handbook.formats.{name}").compile_schema
    # The libraries raise many unrelated exception types for invalid input.
    try:
        deserialize_payload = compile_schema(schema.schema_str, references)
    except Exception as error:
        raise UnreadableMessage("invalid_schema", f"Schema {schema_id} is invalid: {_describe_error(error)}.") from None

    def deserialize(raw: bytes) -> Document:
        try:
            return deserialize_payload(raw[HEADER_LENGTH:])  # type: ignore[no-any-return]
        except Exception as error:
            text = f"The message does not fit schema {schema_id}: {_describe_error(error)}."
            raise UnreadableMessage(f"not_{name}", text) from None

    return RegisteredFormat(name, deserialize)


def _describe_error(error: Exception) -> str:
    """`repr` escapes NUL and surrogates, which PostgreSQL cannot store."""
    return repr(str(error)[:200].rstrip("."))[1:-1] or type(error).__name__
