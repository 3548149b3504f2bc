"""Transaction-level advisory locks. They are released at commit or rollback, so they work through any pooler."""

from core.db.sql import open_raw_cursor


def acquire_lock(name: str, *, namespace: int = 0, shared: bool = False) -> None:
    """Wait for the lock `name`. Raises OperationalError if the session's `lock_timeout` expires first."""
    _call_lock_function("pg_advisory_xact_lock", name, namespace, shared)


def try_acquire_lock(name: str, *, namespace: int = 0, shared: bool = False) -> bool:
    """Take the lock `name` if it is free, and return whether it was."""
    return bool(_call_lock_function("pg_try_advisory_xact_lock", name, namespace, shared))


def _call_lock_function(function: str, name: str, namespace: int, shared: bool) -> object:
    query = f"SELECT {function}{'_shared' if shared else ''}(hashtextextended(%s, %s))"
    with open_raw_cursor() as cursor:
        return cursor.execute(query.encode(), [name, namespace]).fetchall()[0][0]
