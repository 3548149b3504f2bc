"""Each list has a lock that its writers hold until they commit. Appending to the change log has one more."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

import structlog
from django.db import OperationalError, transaction
from psycopg.errors import LockNotAvailable

from core.db.locks import acquire_lock
from core.db.sql import open_raw_cursor
from handbook.definitions.catalog import Catalog, get_catalog
from handbook.models import ResyncRun

log = structlog.get_logger(__name__)

# How long a request or a command waits for a lock before it fails with "try again".
DEFAULT_LOCK_TIMEOUT_SECONDS = 5
PERIODIC_LOCK_TIMEOUT_SECONDS = 1
# A holder that is paused for this long loses its session, and so its locks.
MAX_IDLE_SECONDS = 30

_SET_TIMEOUTS = (
    "SELECT set_config('lock_timeout', %s, true), set_config('idle_in_transaction_session_timeout', %s, true)"
)


def lock_lists(
    names: Iterable[str], *, include_runs: bool, timeout_seconds: float | None
) -> tuple[Catalog, list[ResyncRun]]:
    """Lock the lists that a write to `names` can change, and return the catalog and those lists' active runs.

    With `include_runs`, every list of those runs is locked too. Call it once in a transaction, before any other lock.
    Raises NotFound for an unknown name, and OperationalError after `timeout_seconds`.
    """
    names = set(names)
    with open_raw_cursor() as cursor:
        cursor.execute(_SET_TIMEOUTS, [f"{int(1000 * (timeout_seconds or 0))}ms", f"{MAX_IDLE_SECONDS}s"])
    while True:
        catalog = get_catalog()
        requested = {catalog.get_list(name).name for name in names}
        locked = catalog.get_affected_lists(_add_run_lists(catalog, requested) if include_runs else requested)
        with transaction.atomic():
            for name in sorted(locked):
                acquire_lock(f"refdesk:handbook:list:{name}")
            if get_catalog() is catalog and (not include_runs or _add_run_lists(catalog, requested) <= locked):
                return catalog, _get_active_runs(locked)
            # A definition changed or a run started meanwhile. Rolling back releases the locks, to take all in order.
            transaction.set_rollback(True)


@contextmanager
def skip_if_locked() -> Iterator[float]:
    """For periodic work, which must not queue behind a lock: yields the timeout to use, and swallows its expiry."""
    try:
        yield PERIODIC_LOCK_TIMEOUT_SECONDS
    except OperationalError as error:
        if not isinstance(error.__cause__, LockNotAvailable):
            raise
        log.warning("periodic-work-skipped", cause="A list's lock is held.")


def lock_change_log() -> datetime:
    """Return the database's time once the lock is held, so that times rise in the order of commits."""
    with open_raw_cursor() as cursor:
        [(locked_at,)] = cursor.execute("SELECT handbook_lock_change_log()").fetchall()
    return locked_at  # type: ignore[no-any-return]


def _add_run_lists(catalog: Catalog, names: set[str]) -> set[str]:
    group = {member for name in names for member in catalog.get_run_group(name)}
    return group.union(*(run.types for run in _get_active_runs(group)))


def _get_active_runs(names: set[str]) -> list[ResyncRun]:
    return [run for run in ResyncRun.objects.active().order_by("pk") if names.intersection(run.types)]
