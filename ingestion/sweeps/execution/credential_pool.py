"""A fetcher over stored credentials, which writes their usage and the transport log."""

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Self

from django.db import transaction
from redis import RedisError

from core.errors import Refused, ServiceUnavailable
from ingestion.sweeps.connectors.base import Connector
from ingestion.sweeps.fetching.fetcher import Fetcher
from ingestion.sweeps.fetching.messages import Key
from ingestion.sweeps.models import TransportEntry
from sources import credentials
from sources.models import Credential, Source
from sources.rates import parse_rate
from sources.results import KeyUsage
from sources.states import KeyHealth

SYNC_INTERVAL_SECONDS = 1


class CredentialPool:
    def __init__(
        self,
        source: Source,
        connector: Connector,
        keys: Sequence[Credential],
        *,
        max_wait_seconds: float,
        job_id: int | None = None,
    ) -> None:
        """If `keys` is empty, requests are unauthenticated. `max_wait_seconds` limits the wait for a rate limit."""
        self._source, self._job_id, self._synced_at = source, job_id, time.monotonic()
        self._rejections: dict[int, str] = {}
        limit = connector.limits.key
        decrypted = [
            Key(
                key.pk,
                key.ref,
                key.customer,
                key.username,
                credentials.decrypt_secret(key),
                parse_rate(key.budget or limit),
                is_fallback=credentials.is_recently_rejected(key),
            )
            for key in keys
        ]
        self.fetcher = Fetcher(
            source, connector, decrypted or [Key(rate=parse_rate(limit))], max_wait_seconds=max_wait_seconds
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.fetcher.close()
        self._write_log()
        if isinstance(error, RedisError):
            raise ServiceUnavailable("Redis, which holds the rate limits, did not answer.") from None

    @property
    def is_sync_due(self) -> bool:
        return time.monotonic() - self._synced_at >= SYNC_INTERVAL_SECONDS

    def sync(self) -> None:
        """Write the transport log and remove deactivated keys. Raises Refused if the source was disabled."""
        self._synced_at = time.monotonic()
        self._write_log()
        if Source.objects.filter(pk=self._source.pk).exclude(disabled_at=None).exists():
            raise Refused(f"{self._source} was disabled.", code="source_disabled")
        for key_id in self._source.credentials.filter(is_active=False).values_list("pk", flat=True):
            self.fetcher.rotator.remove_key(key_id)

    def _write_log(self) -> None:
        queue = self.fetcher.request_records
        request_records = [queue.popleft() for _ in range(len(queue))]
        if not request_records:
            return
        usage_by_key: dict[int, KeyUsage] = defaultdict(KeyUsage)
        for record in request_records:
            usage = usage_by_key[record.key.id]
            usage.requests += 1
            usage.failures += bool(record.error)
            # A request that was in flight may succeed after its key has been rejected.
            if record.health == KeyHealth.REJECTED:
                self._rejections[record.key.id] = record.error
            rejection = self._rejections.get(record.key.id)
            usage.health, usage.error = (KeyHealth.REJECTED, rejection) if rejection else (record.health, record.error)
        with transaction.atomic():
            credentials.record_key_usage(usage_by_key)
            TransportEntry.objects.bulk_create(
                TransportEntry(
                    source=self._source,
                    key=record.key.ref,
                    job_id=self._job_id,
                    at=datetime.fromtimestamp(record.at, UTC),
                    request=record.request,
                    status=record.status,
                    milliseconds=max(round(record.seconds * 1000), 0),
                    size=record.size,
                    error=record.error,
                )
                for record in request_records
            )
