"""Pauses the partitions whose next message needs a schema registry that is unavailable, while the others go on."""

import time
from collections.abc import Iterable

from confluent_kafka import Consumer, TopicPartition

from handbook.consumer.batch import PartitionSpan

PAUSE_SECONDS = 2


class PartitionPauser:
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._resume_times: dict[tuple[str, int], float] = {}

    def update_partitions(self, spans: Iterable[PartitionSpan]) -> None:
        """Move each span's partition back to its `retry_offset` and pause it, and resume those that are due."""
        for span in spans:
            if span.retry_offset is not None:
                position = TopicPartition(span.topic, int(span.partition), span.retry_offset)
                self._consumer.pause([position])
                self._consumer.seek(position)
                self._resume_times[position.topic, position.partition] = time.monotonic() + PAUSE_SECONDS
        for assigned in self._consumer.assignment() if self._resume_times else ():
            if time.monotonic() > self._resume_times.get((assigned.topic, assigned.partition), float("inf")):
                self._consumer.resume([assigned])
                del self._resume_times[assigned.topic, assigned.partition]
