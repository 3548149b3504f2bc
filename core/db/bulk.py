"""Sending many rows to PostgreSQL in one statement."""

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import orjson
from psycopg import postgres
from psycopg.adapt import Dumper
from psycopg.pq import Format
from psycopg.sql import SQL, Identifier

from core.db.sql import open_raw_cursor

_TEXT_OID = postgres.types["text"].oid


class _TextArrayDumper(Dumper):
    """For a flat list of strings with no None. psycopg's general array dumper takes four times as long."""

    format = Format.BINARY
    oid = postgres.types["text"].array_oid

    def dump(self, obj: Sequence[str]) -> bytes:
        return _dump_text_array(*obj)


@lru_cache(maxsize=1024)
def _dump_text_array(*texts: str) -> bytes:
    """Cached, since neighboring rows mostly have the same references."""
    # The number of dimensions, whether there is a null, the elements' type, the length and the first index.
    data = struct.pack("!iiIii", 1, False, _TEXT_OID, len(texts), 1)
    for text in texts:
        element = text.encode()
        data += len(element).to_bytes(4) + element
    return data


def copy_rows(table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Insert `rows` with binary COPY. Their values are in the order of `columns`, and have those columns' types."""
    names = {"table": Identifier(table), "columns": SQL(", ").join(map(Identifier, columns))}
    with open_raw_cursor() as cursor:
        cursor.adapters.register_dumper(None, _TextArrayDumper)
        cursor.execute(SQL("SELECT {columns} FROM {table} LIMIT 0").format(**names))
        types = [column.type_code for column in cursor.description or ()]
        with cursor.copy(SQL("COPY {table} ({columns}) FROM STDIN (FORMAT binary)").format(**names)) as stream:
            stream.set_types(types)
            for row in rows:
                stream.write_row(row)


def format_array(values: Sequence[Any]) -> str:
    """Return the PostgreSQL array literal of `values`: text, numbers, booleans, timestamps or None.

    psycopg formats arrays in Python. A JSON array has the same syntax unless it contains an escape sequence.
    """
    elements = orjson.dumps(values).decode()[1:-1]
    if "\\" in elements:
        elements = ",".join(map(_format_element, values))
    return f"{{{elements}}}"


def _format_element(value: Any) -> str:
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return orjson.dumps(value).decode()
