"""`/healthz` and `/readyz`. They need no credentials, so they name a dependency and leave its error to the log."""

import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
from django.conf import settings
from django.core.cache import cache
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import connection
from django.http import HttpRequest, JsonResponse

from core.kafka import clients

log = structlog.get_logger(__name__)

KAFKA_TIMEOUT_SECONDS = 2
STORAGE_TIMEOUT_SECONDS = 5

# The storage API has no timeout, so its probe runs on another thread.
_storage_executor = ThreadPoolExecutor(1, "storage-probe")


def check_liveness(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


def check_readiness(request: HttpRequest) -> JsonResponse:
    probes: dict[str, Callable[[], object]] = {
        "postgresql": _probe_postgresql,
        "redis": partial(cache.get, "readyz"),
        "kafka": partial(_probe_kafka, clients.get_target_cluster_config()),
    }
    if settings.SOURCE_KAFKA:
        probes["source_kafka"] = partial(_probe_kafka, clients.get_source_cluster_config())
    probes["storage"] = _probe_storage
    down = [name for name, probe in probes.items() if not _run_probe(name, probe)]
    return JsonResponse({"status": "unavailable" if down else "ok", "down": down}, status=503 if down else 200)


def _run_probe(name: str, probe: Callable[[], object]) -> bool:
    try:
        probe()
    except Exception as error:  # Each storage back end has exception classes of its own.
        log.warning("dependency-down", dependency=name, error=str(error) or type(error).__name__)
        return False
    return True


def _probe_postgresql() -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")


def _probe_kafka(cluster: dict[str, Any]) -> None:
    with clients.open_admin_client(cluster) as client:
        client.describe_cluster(request_timeout=KAFKA_TIMEOUT_SECONDS).result()


def _probe_storage() -> None:
    future = _storage_executor.submit(_write_and_read_file)
    try:
        future.result(STORAGE_TIMEOUT_SECONDS)
    finally:
        future.cancel()


def _write_and_read_file() -> None:
    """Only a write detects a full or read-only store."""
    name = f"readyz/{uuid.uuid4()}"
    try:
        name = default_storage.save(name, ContentFile(b"ok"))
        with default_storage.open(name) as file:
            file.read()
    except Exception:
        with suppress(Exception):  # A full disk leaves an empty file. The first error is the one to log.
            default_storage.delete(name)
        raise
    default_storage.delete(name)
