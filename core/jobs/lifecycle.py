"""The use cases: submit, cancel and retry a job."""

import uuid
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.postgres.functions import RandomUUID
from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now
from structlog.contextvars import get_contextvars

from core import audit
from core.accounts.roles import require_permission
from core.db.locks import acquire_lock
from core.errors import InvalidInput, NotFound, RateLimited, Refused
from core.jobs.execution.dispatch import dispatch_chunks
from core.jobs.execution.transitions import lock_job, terminate_job, update_job_status
from core.jobs.models import ACTIVE, CANCELLABLE, RETRYABLE, Job, Status, Upload
from core.jobs.registry import KINDS, Kind, get_kind

MAX_KEY_LENGTH = 255
QUEUE_LOCK = "refdesk job queue"


@transaction.atomic
def submit(
    *,
    kind: Kind,
    acting_user: User,
    params: dict[str, Any] | None = None,
    title: str = "",
    upload: Upload | None = None,
    lane: str = "",
    exclusive: bool = False,
    idempotency_key: str = "",
) -> Job:
    """Queue a job, whose first step gets `params` as keyword arguments.

    `lane` is a concurrency key: jobs that share one run one at a time, in order. With `exclusive`, an active job in
    the lane raises `Refused`. A repeated `idempotency_key` of one user returns the first job, or raises `Refused` if
    the inputs differ. Raises `RateLimited` when the queue is full.
    """
    require_permission(acting_user, kind.permission)
    if len(idempotency_key) > MAX_KEY_LENGTH or not idempotency_key.isprintable():
        raise InvalidInput(
            f"idempotency_key {idempotency_key[:40]!r} is unprintable or over {MAX_KEY_LENGTH} characters."
        )
    params = params or {}
    # Serializing submissions makes the capacity check, the idempotency check and each lane's order exact.
    acquire_lock(QUEUE_LOCK)
    if idempotency_key and (
        earlier := _find_job_by_idempotency_key(acting_user, idempotency_key, kind, params, upload)
    ):
        return earlier
    if exclusive and (blocking_job := Job.objects.active().filter(lane=lane).first()):
        raise Refused(
            f"Job {blocking_job.pk} ({blocking_job.title}) has not finished. Wait for it, or cancel it.",
            code="lane_busy",
        )
    _check_queue_capacity()
    context = get_contextvars()
    job = Job.objects.create(
        kind=kind.name,
        title=title or kind.label,
        params=params,
        upload=upload,
        lane=lane,
        submitted_by=acting_user,
        idempotency_key=idempotency_key,
        correlation_id=context.get("correlation_id") or context.get("request_id") or uuid.uuid4().hex,
    )
    job.chunks.create(phase=[0], step=kind.step, arguments=params)
    audit.record_event("job.submitted", actor=acting_user, target=job, kind=kind.name)
    transaction.on_commit(dispatch_chunks)
    return job


@transaction.atomic
def cancel_job(*, job_id: int, acting_user: User) -> Job:
    """Stop the job. What it has committed stays, and its workers can commit nothing more."""
    job = _lock_job_as(job_id, acting_user)
    if job.status not in CANCELLABLE:
        raise Refused(f"Job {job.pk} has already ended as {job.status}.")
    terminate_job(job, Status.CANCELLED, f"Cancelled by {acting_user.username}.")
    audit.record_event("job.cancelled", actor=acting_user, target=job)
    return get_job(job_id)


@transaction.atomic
def retry_job(*, job_id: int, acting_user: User, overwrite: bool = False) -> Job:
    """Queue the unfinished part of the job again, with the same inputs and fresh attempts.

    Raises `Refused`, with the code `superseded`, if that would overwrite a later job's data and `overwrite` is false.
    """
    acquire_lock(QUEUE_LOCK)
    job = _lock_job_as(job_id, acting_user)
    if job.status not in RETRYABLE:
        raise Refused(f"Job {job.pk} is {job.status}. Only a failed, dead-lettered or cancelled job can be retried.")
    if job.upload and not job.upload.file:
        raise Refused(f"The file of job {job.pk} is no longer kept. Upload it again.")
    if not overwrite and (later := find_superseding_job(job)):
        raise Refused(
            f"Retrying job {job.pk} would overwrite the newer data of job {later.pk} ({later.title}). "
            "To do that, use Retry and overwrite on the job's page, or overwrite=true in the API.",
            code="superseded",
        )
    _check_queue_capacity()
    job.chunks.filter(status=Status.CANCELLED).update(
        status=Status.QUEUED, token=RandomUUID(), attempts=0, note="", not_before=Now()
    )
    job.error, job.queued_at = "", Now()
    update_job_status(job, Status.QUEUED)
    audit.record_event("job.retried", actor=acting_user, target=job, overwrite=overwrite)
    return get_job(job_id)


def find_superseding_job(job: Job) -> Job | None:
    """Return the latest job that wrote, or is about to write, the data of `job` after `job` was submitted."""
    if not (job.lane and get_kind(job.kind).overwrites) or job.is_dry_run:
        return None
    kinds = [kind.name for kind in KINDS.values() if kind.overwrites]
    later = Job.objects.filter(lane=job.lane, kind__in=kinds, queued_at__gt=job.created_at).exclude(pk=job.pk)
    writes = Q(status__in=(*ACTIVE, Status.COMPLETED)) | Q(rows_ok__gt=0)
    return later.filter(writes).exclude(params__contains={"dry_run": True}).first()


def get_job(job_id: int) -> Job:
    try:
        return Job.objects.get(pk=job_id)
    except Job.DoesNotExist:
        raise NotFound(f"There is no job {job_id}.") from None


def _lock_job_as(job_id: int, acting_user: User) -> Job:
    require_permission(acting_user, get_kind(get_job(job_id).kind).permission)
    return lock_job(job_id)


def _find_job_by_idempotency_key(
    user: User, key: str, kind: Kind, params: dict[str, Any], upload: Upload | None
) -> Job | None:
    with_key = Job.objects.filter(submitted_by=user, idempotency_key=key)
    earlier = with_key.first()
    with_same_inputs = with_key.filter(kind=kind.name, params=params, upload__sha256=upload.sha256 if upload else None)
    if earlier and not with_same_inputs.exists():
        raise Refused(
            f"idempotency_key {key!r} was used by job {earlier.pk} with other inputs.", code="idempotency_key_reused"
        )
    return earlier


def _check_queue_capacity() -> None:
    if Job.objects.active().count() >= settings.REFDESK_JOB_QUEUE_CAPACITY:
        raise RateLimited(
            f"The queue is full: {settings.REFDESK_JOB_QUEUE_CAPACITY} jobs are unfinished. Try again in a minute.",
            retry_after_seconds=60,
        )
