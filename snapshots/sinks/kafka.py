"""Sends a snapshot to Kafka, one message per row."""

from collections.abc import Callable
from contextlib import suppress
from typing import IO

from confluent_kafka import KafkaException

from core.errors import Refused
from core.kafka import clients
from core.kafka.topics import ensure_topics, get_cleanup_policies
from snapshots.config import SnapshotConfig
from snapshots.generator import SnapshotSummary

PROGRESS_INTERVAL_ROWS = 10_000


class KafkaSink:
    def __init__(self, config: SnapshotConfig, topic: str) -> None:
        self._config, self._topic = config, topic
        self._sender: clients.OrderedProducer | None = None

    def send(self, summary: SnapshotSummary, file: IO[bytes], on_progress: Callable[[int], object]) -> None:
        """Return when the broker has acknowledged every line of `file`. `on_progress` receives the row count so far.

        Raises KafkaException if delivery fails, and Refused if the topic is compacted.
        """
        sender = self._sender = self._sender or self._create_producer()
        key, config_header = summary.date.isoformat().encode(), ("world", self._config.fingerprint.encode())
        file.seek(0)
        try:
            for row_number, line in enumerate(file, 1):
                headers = [("row", b"%d" % row_number), config_header]
                if row_number == summary.rows:
                    # The hash tells readers that the snapshot is complete, so it must never follow a gap.
                    sender.flush()
                    headers.append(("sha256", summary.sha256.encode()))
                sender.send(self._topic, key, line[:-1], headers)
                if row_number % PROGRESS_INTERVAL_ROWS == 0:
                    on_progress(row_number)
            sender.flush()
        finally:
            # Discard queued messages, so that a failed attempt does not interleave with the next one.
            sender.producer.purge()

    def _create_producer(self) -> clients.OrderedProducer:
        ensure_topics([self._topic], {"cleanup.policy": "delete"})
        # Credentials that may write need not be allowed to read a topic's settings.
        with suppress(KafkaException):
            if "compact" in get_cleanup_policies([self._topic])[self._topic]:
                raise Refused(
                    f"The topic {self._topic} is compacted, so it would keep only the last row of each snapshot. "
                    "Set its cleanup.policy to delete."
                )
        return clients.OrderedProducer()
