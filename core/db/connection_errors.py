"""Tells a PostgreSQL outage, which is worth another try, from a fault in Refdesk."""

import psycopg
from django.db import connection

SESSION_FAILURES = (psycopg.OperationalError, psycopg.errors.IdleInTransactionSessionTimeout)


def get_connection_error_message(error: BaseException) -> str | None:
    """What went wrong with PostgreSQL, in one line, if that is why `error` was raised."""
    # Django wraps most of psycopg's errors, but not those of a server-side cursor.
    if isinstance(error, SESSION_FAILURES) or isinstance(error.__cause__, SESSION_FAILURES):
        return str(error).splitlines()[0]
    # Pydantic raises its own error for one that it meets while reading an attribute, and names no cause.
    if connection.errors_occurred and not connection.is_usable():
        return "the connection was lost"
    return None
