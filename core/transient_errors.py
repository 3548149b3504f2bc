"""Database errors that are worth a retry, as the API, the admin and the commands report them."""

import psycopg

from core.db.connection_errors import get_connection_error_message
from core.errors import ServiceUnavailable

LOCK_ERRORS = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected)
LOCK_MESSAGE = (
    "Another operation holds a lock that this one needs, so its transaction was rolled back. "
    "Try again in a few seconds."
)


def is_lock_error(error: BaseException) -> bool:
    """Check this before `get_connection_error_message`, which also matches these errors."""
    return isinstance(error, LOCK_ERRORS) or isinstance(error.__cause__, LOCK_ERRORS)


def convert_transient_error(error: BaseException | None) -> ServiceUnavailable | None:
    """Return the error to show to a web client, or None if `error` is not transient."""
    if error is None or isinstance(error, ServiceUnavailable):
        return error
    if is_lock_error(error):
        return ServiceUnavailable(LOCK_MESSAGE, code="lock_timeout")
    if get_connection_error_message(error):
        return ServiceUnavailable(
            "PostgreSQL did not answer. Try again in a few seconds. "
            "If you were changing something, check whether the change was saved before you repeat it."
        )
    return None
