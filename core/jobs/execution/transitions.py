"""How chunks and jobs change status. Each function runs in a transaction that holds the job's row lock."""

import uuid
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from typing import Any

import structlog
from django.conf import settings
from django.db import transaction
from django.db.models.functions import Now

from core.alerts import clear_alert, raise_alert
from core.db.sql import Statements
from core.jobs.execution.dispatch import dispatch_chunks
from core.jobs.models import ACTIVE, Chunk, Job, Status

log = structlog.get_logger(__name__)
sql = Statements("core.jobs")

DEAD_LETTER_ALERT = "job_dead_lettered"


def lock_job(job_id: int) -> Job:
    # `no_key`, because running steps insert rows that refer to the job.
    return Job.objects.select_for_update(no_key=True).get(pk=job_id)


def end_sessions(tokens: Iterable[uuid.UUID]) -> None:
    sql.execute("end_sessions", tokens=[str(token) for token in tokens])


def requeue_chunk(chunk: Chunk, note: str, *, delay_seconds: float = 0) -> None:
    Chunk.objects.filter(pk=chunk.pk).update(
        status=Status.QUEUED,
        token=uuid.uuid4(),
        attempts=chunk.attempts,
        note=note,
        not_before=Now() + timedelta(seconds=delay_seconds),
    )


def retry_or_dead_letter_chunk(job: Job, chunk: Chunk, cause: str, *, delay_seconds: float = 0) -> None:
    """Requeue `chunk` after a crashed or lost attempt, or dead-letter `job` if that was the last attempt."""
    if chunk.attempts < settings.REFDESK_JOB_MAX_ATTEMPTS:
        requeue_chunk(chunk, f"Attempt {chunk.attempts} failed: {cause}", delay_seconds=delay_seconds)
        update_job_status(job)
    else:
        terminate_job(job, Status.DEAD_LETTERED, f"Gave up after {chunk.attempts} attempts. The last: {cause}")


def terminate_job(job: Job, status: Status, error: str) -> None:
    """End the job early. Finished chunks stay finished, so a retry does only the rest."""
    end_sessions(job.chunks.filter(status=Status.RUNNING).values_list("token", flat=True))
    job.chunks.filter(status__in=ACTIVE).update(status=Status.CANCELLED, token=uuid.uuid4())
    job.error = error
    update_job_status(job, status)


def update_job_status(job: Job, status: Status | None = None) -> None:
    """Recompute the job's totals from its chunks, and its status too unless `status` is given."""
    statuses: set[str] = set()
    counts: Counter[str] = Counter()
    report: dict[str, Any] = {}
    for chunk_status, chunk_counts, chunk_report in job.chunks.values_list("status", "counts", "report"):
        statuses.add(chunk_status)
        counts.update(chunk_counts)
        report |= chunk_report
    job.rows_ok, job.rows_failed = counts.pop("ok", 0), counts.pop("failed", 0)
    job.result = {**counts, **report}
    job.status = status or _derive_job_status(statuses, job.rows_failed)
    job.finished_at = None if job.is_active else Now()
    job.save()
    if not job.is_active:
        totals = {"ok": job.rows_ok, "failed": job.rows_failed}
        transaction.on_commit(partial(log.info, "job-ended", job=job.pk, kind=job.kind, status=job.status, **totals))
    if job.status == Status.DEAD_LETTERED:
        raise_alert(DEAD_LETTER_ALERT, f"{job}. {job.error}", subject=str(job.pk), link=job.get_absolute_url())
    elif status:
        clear_alert(DEAD_LETTER_ALERT, subject=str(job.pk))
    transaction.on_commit(dispatch_chunks)


def _derive_job_status(chunk_statuses: set[str], rows_failed: int) -> Status:
    if chunk_statuses == {Status.COMPLETED}:
        return Status.COMPLETED_WITH_ERRORS if rows_failed else Status.COMPLETED
    return Status.QUEUED if chunk_statuses == {Status.QUEUED} else Status.RUNNING
