"""Statements kept in `.sql` files, and the psycopg cursor that runs them."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any

import psycopg
from django.db import connection


@cache
def load_statement(package: str, name: str) -> bytes:
    """The text of `<package>/sql/<name>.sql`."""
    return (files(package) / "sql" / f"{name}.sql").read_bytes()


@contextmanager
def open_raw_cursor() -> Iterator[psycopg.Cursor[Any]]:
    """A cursor in Django's transaction that binds parameters on the server and can `copy`. Raises Django's errors."""
    connection.close_if_health_check_failed()
    connection.ensure_connection()
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as cursor:
        yield cursor


def get_database_time() -> datetime:
    """The one clock that all hosts share. Unlike `now()`, it moves on within a transaction."""
    with open_raw_cursor() as cursor:
        return cursor.execute("SELECT clock_timestamp()").fetchall()[0][0]  # type: ignore[no-any-return]


class Statements:
    """The `sql/` directory of one package: `Statements("handbook").execute("insert_candidates", run_id=1)`."""

    def __init__(self, package: str) -> None:
        self.package = package

    def execute(self, name: str, /, **parameters: Any) -> int:
        """Return the number of rows affected."""
        with open_raw_cursor() as cursor:
            return cursor.execute(load_statement(self.package, name), parameters).rowcount

    def iter_batches(self, name: str, batch_size: int, /, **parameters: Any) -> Generator[list[tuple[Any, ...]]]:
        """Read the rows through a server-side cursor, which needs a transaction."""
        with open_raw_cursor() as raw_cursor, raw_cursor.connection.cursor(name, binary=True) as cursor:
            cursor.execute(load_statement(self.package, name), parameters)
            while rows := cursor.fetchmany(batch_size):
                yield rows

    def fetch_all(self, name: str, /, **parameters: Any) -> list[tuple[Any, ...]]:
        with open_raw_cursor() as cursor:
            return cursor.execute(load_statement(self.package, name), parameters).fetchall()
