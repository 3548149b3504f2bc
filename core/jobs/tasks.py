from celery import shared_task

from core.jobs.execution import recovery, worker
from core.jobs.uploads import storage


# Acknowledged on receipt: the claim in PostgreSQL, not redelivery by Redis, is what gets a lost chunk run again.
@shared_task(name="jobs.run_chunk", acks_late=False)
def run_chunk(*, chunk_id: int) -> None:
    worker.run_chunk(chunk_id)


@shared_task(name="jobs.recover")
def recover_lost_chunks() -> None:
    recovery.recover_lost_chunks()


@shared_task(name="jobs.prune")
def prune_uploads() -> None:
    storage.prune_uploads()
