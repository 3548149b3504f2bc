"""The rows of a query on a PostgreSQL database."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.metadata import version
from tempfile import TemporaryFile
from typing import Any

import certifi
import psycopg
from msgspec import Raw, msgpack
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import TextLoader
from xxhash import xxh3_64_intdigest, xxh3_128

from core.errors import Refused
from core.fields.kinds import FieldKind
from handbook.definitions.catalog import Catalog
from handbook.definitions.format import FieldDefinition, SqlSource
from handbook.definitions.inference import Sample
from handbook.definitions.schema import ListSchema
from handbook.events.reader import RowReader
from handbook.formats.logical_types import TEXT_KINDS, format_text
from handbook.pulls.base import (
    Batches,
    PulledMessage,
    PullRequest,
    attach_row,
    build_missing_columns_error,
    get_columns,
)
from handbook.source_secrets import redact_secret

# The URI may override these. The empty password and password file keep libpq from using Refdesk's own.
CONNECTION_DEFAULTS = {
    "password": "",
    "passfile": "/nonexistent",
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 6,
    "application_name": "refdesk pull",
}

# A socket's directory, or a loopback address.
_LOCAL_HOST = re.compile(r"/.*|localhost|127(\.\d+){3}|::1")
_TLS_HINT = ". Add `sslrootcert=FILE` to the URI for a private CA, or `sslmode=disable` for a server without TLS."

_CONFIGURE_TRANSACTION = (
    "SELECT set_config('statement_timeout', %s, true), set_config('TimeZone', 'UTC', true), "
    "set_config('DateStyle', 'ISO', true), set_config('cursor_tuple_fraction', '1', true)"
)
# Any other type is read as its text, which the field's parser validates as it does a file's cell.
_NATIVE_TYPE_OIDS = {psycopg.postgres.types[name].oid for name in ("bool", "int2", "int4", "int8", "float4", "float8")}
_TIMESTAMPTZ_OID = psycopg.postgres.types["timestamptz"].oid
_KIND_BY_OID = {
    psycopg.postgres.types[name].oid: kind
    for kind, names in {
        FieldKind.BOOLEAN: ["bool"],
        FieldKind.INTEGER: ["int2", "int4", "int8"],
        FieldKind.FLOAT: ["float4", "float8"],
        FieldKind.NUMBER: ["numeric"],
        FieldKind.DATE: ["date"],
        FieldKind.TIMESTAMP: ["timestamptz"],
    }.items()
    for name in names
}

_split_rows, _decode_row = msgpack.Decoder(list[Raw]).decode, msgpack.Decoder().decode


class _TimestampLoader(TextLoader):
    def load(self, data: Any) -> str:
        text = bytes(data).decode()
        return f"{text[:-3].replace(' ', 'T')}Z" if text.endswith("+00") else text


def iter_sql_batches(catalog: Catalog, schema: ListSchema, source: SqlSource, request: PullRequest) -> Batches:
    """Raises NotModified before the first batch if the query's result has `request.content_digest`."""
    columns = get_columns(catalog, schema, source.columns)
    reader = RowReader(schema, {name: (column,) for name, column in columns.items()})
    with _open_query(source.query, request) as cursor:
        type_oids = {column.name: column.type_code for column in cursor.description or ()}
        if missing := [column for column in columns.values() if column not in type_oids]:
            raise build_missing_columns_error(missing, type_oids)
        text_columns = {
            column
            for name, column in columns.items()
            if schema.inputs[name].kind in TEXT_KINDS and type_oids[column] in _NATIVE_TYPE_OIDS
        }

        def read_rows(encoded_rows: list[Raw]) -> list[PulledMessage]:
            rows = [dict(zip(type_oids, _decode_row(encoded), strict=True)) for encoded in encoded_rows]
            for column in text_columns:
                for row in rows:
                    if (value := row[column]) is not None:
                        row[column] = format_text(value)
            return [attach_row(reader.read_row(row), row) for row in rows]

        batches = map(_split_rows, _fetch_batches(cursor, request))
        if schema.embeddings:  # Each row also states another list's entry, so none can be skipped.
            yield from map(read_rows, batches)
        else:
            seed = xxh3_64_intdigest(msgpack.encode([version("refdesk"), schema.definition, type_oids]))
            yield from request.read_encoded_rows(batches, read_rows, seed)


def sample_query(source: SqlSource, request: PullRequest) -> Sample:
    """The first `request.batch_size` rows, with the kinds that their columns' types state."""
    with _open_query(source.query, request) as cursor:
        kinds = {column.name: _KIND_BY_OID.get(column.type_code) for column in cursor.description or ()}
        rows = [dict(zip(kinds, record, strict=True)) for record in cursor.fetchmany(request.batch_size)]
    table = re.search(r"\bfrom\s+(?:\w+\.)?\"?(\w+)", source.query, re.IGNORECASE)
    fields = {name: FieldDefinition(kind=kind) for name, kind in kinds.items() if kind}
    return Sample(rows=rows, name=table[1] if table else "", fields=fields, source=source)


def _fetch_batches(cursor: psycopg.ServerCursor[Any], request: PullRequest) -> Iterator[bytes]:
    """Yield each batch as MessagePack. A result that may be unchanged is first spooled to a file, whole."""
    digest = xxh3_128(msgpack.encode([(column.name, column.type_code) for column in cursor.description or ()]))
    spooled_sizes = []
    with TemporaryFile() as spool:
        while records := cursor.fetchmany(request.batch_size):
            digest.update(encoded := msgpack.encode(records))
            if not request.content_digest:
                yield encoded
                continue
            spooled_sizes.append(spool.write(encoded))
            request.on_wait()
        request.update_digest(digest.hexdigest())
        spool.seek(0)
        for size in spooled_sizes:
            yield spool.read(size)


@contextmanager
def _open_query(query: str, request: PullRequest) -> Iterator[psycopg.ServerCursor[Any]]:
    """A server-side cursor over `query`, in a read-only transaction. Raises Refused, also for a later fetch."""
    if not (uri := request.secret):
        raise Refused("The list has no secret. Enter its connection URI on its Source page, or with `set-secret`.")
    given = conninfo_to_dict(uri)
    parameters: dict[str, Any] = CONNECTION_DEFAULTS | _get_tls_defaults(given) | given | {"client_encoding": "UTF8"}
    try:
        # Closing without a commit rolls back, and needs no answer from the server.
        with closing(psycopg.connect(**parameters, prepare_threshold=None)) as connection:
            connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
            connection.execute(_CONFIGURE_TRANSACTION, [f"{request.timeout_seconds}s"])
            with connection.cursor("refdesk_pull") as cursor:
                cursor.execute(query.encode())
                _prepare_columns(cursor)
                yield cursor
    except psycopg.Error as error:
        cause = error.diag.message_primary or str(error).strip().partition("\n")[0]
        hint = _TLS_HINT if "sslmode" not in given and re.search("SSL|certificate", cause) else ""
        raise Refused(
            f"The query failed: {redact_secret(cause, parameters['password'])}{hint}", code="query_failed"
        ) from None


def _get_tls_defaults(given: Mapping[str, Any]) -> dict[str, str]:
    """By default libpq verifies no certificate, and would give the password and the rows to whoever answers."""
    hosts = str(given.get("hostaddr") or given["host"]).split(",")
    if "sslmode" in given or all(map(_LOCAL_HOST.fullmatch, hosts)):
        return {}
    return {"sslmode": "verify-full", "sslrootcert": certifi.where()}


def _prepare_columns(cursor: psycopg.ServerCursor[Any]) -> None:
    names = [column.name for column in cursor.description or ()]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise Refused(f"The query has several columns named {repeated!r}. Give each its own name with AS.")
    for oid in {column.type_code for column in cursor.description or ()} - _NATIVE_TYPE_OIDS:
        cursor.adapters.register_loader(oid, _TimestampLoader if oid == _TIMESTAMPTZ_OID else TextLoader)
