"""Claiming a chunk, running its step, and recording how that ended."""

import uuid
from contextlib import nullcontext

import structlog
from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.db import connection, transaction
from django.db.models.functions import Now
from structlog.contextvars import bound_contextvars

from core.accounts.roles import require_permission
from core.errors import RateLimited, Refused, ServiceUnavailable
from core.jobs.execution.heartbeat import build_lease_expiry, run_heartbeat
from core.jobs.execution.transitions import (
    lock_job,
    requeue_chunk,
    retry_or_dead_letter_chunk,
    terminate_job,
    update_job_status,
)
from core.jobs.models import Chunk, Status
from core.jobs.registry import get_kind, load_step
from core.jobs.work import LeaseLost, Postponed, Work, escape_nul

log = structlog.get_logger(__name__)


def run_chunk(chunk_id: int) -> None:
    """Safe to call at any time and any number of times: it does nothing unless the chunk is ready."""
    chunk = Chunk.objects.ready().select_related("job__submitted_by").filter(pk=chunk_id).first()
    if chunk is None:
        return
    offered_token, chunk.token, chunk.note = chunk.token, uuid.uuid4(), ""
    work = Work(chunk.job, chunk)
    with bound_contextvars(job=chunk.job_id, correlation_id=chunk.job.correlation_id), run_heartbeat(work):
        if not _claim_chunk(chunk, offered_token):
            return
        try:
            _run_step(work)
        except Exception as error:
            _record_failure(chunk, error)


def run_ready_chunks() -> None:
    """Run chunks in this process until none is ready. For tests and benchmarks."""
    while chunk := Chunk.objects.ready().first():
        run_chunk(chunk.pk)


@transaction.atomic
def _claim_chunk(chunk: Chunk, offered_token: uuid.UUID) -> bool:
    job = lock_job(chunk.job_id)
    chunk.attempts += 1
    if chunk.checkpoint is None:
        chunk.counts, chunk.fraction_done = {}, 0
    claimed = Chunk.objects.filter(pk=chunk.pk, token=offered_token).update(
        status=Status.RUNNING,
        token=chunk.token,
        attempts=chunk.attempts,
        counts=chunk.counts,
        note="",
    )
    if claimed:
        if chunk.checkpoint is None:
            chunk.row_errors.all().delete()
        # After the deletion, which may take longer than a lease.
        Chunk.objects.filter(pk=chunk.pk).update(lease_expires_at=build_lease_expiry())
        job.status, job.started_at = Status.RUNNING, job.started_at or Now()
        job.save(update_fields=["status", "started_at"])
    return bool(claimed)


def _run_step(work: Work) -> None:
    kind = get_kind(work.job.kind)
    require_permission(work.user, kind.permission)
    step = load_step(work.chunk.step)
    with work.transaction() if kind.atomic else nullcontext():
        step(work, **work.chunk.arguments)
        work.finish()


def _record_failure(chunk: Chunk, error: Exception) -> None:
    if connection.connection and not connection.is_usable():
        connection.close()
    with transaction.atomic():
        job = lock_job(chunk.job_id)
        if not Chunk.objects.filter_by_claim(chunk).exists():
            log.warning("job-chunk-fenced", chunk=chunk.pk)
            return
        cause = escape_nul(str(error))
        match error:
            case Postponed(seconds=delay) | RateLimited(retry_after_seconds=delay):
                chunk.attempts -= 1
                requeue_chunk(chunk, cause, delay_seconds=delay)
                update_job_status(job)
            case LeaseLost():
                retry_or_dead_letter_chunk(job, chunk, "the worker lost its database session.")
            case Refused() | PermissionDenied() if not isinstance(error, ServiceUnavailable):
                terminate_job(job, Status.FAILED, cause)
            case _:
                log.error("job-chunk-crashed", chunk=chunk.pk, exc_info=error)
                delay = settings.REFDESK_JOB_RETRY_SECONDS * 4 ** (chunk.attempts - 1)
                retry_or_dead_letter_chunk(job, chunk, f"{type(error).__name__}: {cause}", delay_seconds=delay)
