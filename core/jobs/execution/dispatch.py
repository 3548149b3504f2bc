"""Sending ready chunks to Celery. A message is only a hint: a lost one is sent again, and a repeat does nothing."""

import structlog
from celery import signature
from django.core.cache import cache
from kombu.exceptions import OperationalError

from core.jobs.models import Chunk

log = structlog.get_logger(__name__)

RESEND_AFTER_SECONDS = 60


def dispatch_chunks() -> None:
    from redis import RedisError  # Slow to import, and every command loads this module.

    ready = Chunk.objects.ready().values_list("pk", "token")
    chunk_id_by_cache_key = {f"job-chunk-sent:{token}": chunk_id for chunk_id, token in ready}
    try:
        # The cache keys are in Redis with the messages, so after a flush the next call sends everything.
        sent = cache.get_many(chunk_id_by_cache_key)
        for cache_key, chunk_id in chunk_id_by_cache_key.items():
            if cache_key not in sent:
                signature("jobs.run_chunk", kwargs={"chunk_id": chunk_id}).apply_async(queue="jobs", retry=False)
                cache.set(cache_key, True, RESEND_AFTER_SECONDS)
    except (RedisError, OperationalError) as error:
        log.warning("job-dispatch-deferred", error=str(error))
