"""Reclaiming the chunks of dead or unresponsive workers."""

import structlog
from django.db import transaction

from core.jobs.execution.dispatch import dispatch_chunks
from core.jobs.execution.transitions import end_sessions, lock_job, retry_or_dead_letter_chunk, sql
from core.jobs.models import Chunk

log = structlog.get_logger(__name__)


def recover_lost_chunks() -> None:
    """Requeue the chunks of lost workers, and dispatch every ready chunk that has not been sent."""
    lost = sql.fetch_all("lost_chunks")
    # First, because a paused worker may hold the row locks that reclaiming needs.
    end_sessions(token for _, _, token, _ in lost)
    for chunk_id, job_id, token, died in lost:
        with transaction.atomic():
            job = lock_job(job_id)
            if chunk := Chunk.objects.filter_by_claim(Chunk(pk=chunk_id, token=token)).first():
                log.warning("job-worker-lost", job=job_id, chunk=chunk_id, died=died)
                retry_or_dead_letter_chunk(job, chunk, "the worker died." if died else "the worker stopped answering.")
    dispatch_chunks()
