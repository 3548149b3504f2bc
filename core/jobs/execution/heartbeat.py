"""A worker's two liveness signals: a lease, and the database session that renews it."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import structlog
from django.conf import settings
from django.db import Error, connection
from django.db.models import DateTimeField, Expression, Func

from core.jobs.execution.transitions import sql
from core.jobs.models import Chunk
from core.jobs.work import Work

log = structlog.get_logger(__name__)

HEARTBEAT_INTERVAL_SECONDS = 0.5


def build_lease_expiry() -> Expression:
    # Not the start of the statement, which may have waited for a lock.
    return Func(function="clock_timestamp", output_field=DateTimeField()) + timedelta(
        seconds=settings.REFDESK_JOB_LEASE_SECONDS
    )


@contextmanager
def run_heartbeat(work: Work) -> Iterator[None]:
    """Renew the lease from a dedicated session. It is mostly idle, so PostgreSQL detects a dead process at once."""
    finished = threading.Event()
    with ThreadPoolExecutor(1, thread_name_prefix="heartbeat") as thread:
        try:
            thread.submit(sql.execute, "name_heartbeat_session", token=str(work.chunk.token)).result()
            thread.submit(_renew_lease_until, work, finished)
            yield
        finally:
            finished.set()
            thread.submit(lambda: connection.close())


def _renew_lease_until(work: Work, finished: threading.Event) -> None:
    chunk = work.chunk
    try:
        while not finished.wait(HEARTBEAT_INTERVAL_SECONDS):
            Chunk.objects.filter_by_claim(chunk).update(
                lease_expires_at=build_lease_expiry(), fraction_done=chunk.fraction_done, note=chunk.note
            )
    except Error as error:
        # Cancelling and reclaiming both close this connection, after which the chunk will be reclaimed.
        log.warning("job-heartbeat-ended", job=chunk.job_id, chunk=chunk.pk, error=str(error))
        work.lost.set()
