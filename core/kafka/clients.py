"""Kafka clients with safe settings."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient
from django.conf import settings

TIMEOUT_SECONDS = 10
_client_log = logging.getLogger("librdkafka")


def get_target_cluster_config() -> dict[str, Any]:
    return {"logger": _client_log, **settings.KAFKA}


def get_source_cluster_config() -> dict[str, Any]:
    """A source on a cluster of its own inherits nothing, so our credentials never reach it."""
    inherited = {} if "bootstrap.servers" in settings.SOURCE_KAFKA else settings.KAFKA
    return {"logger": _client_log, **inherited, **settings.SOURCE_KAFKA}


def create_consumer(cluster: Mapping[str, Any], group: str, **overrides: Any) -> Consumer:
    """A consumer that commits nothing by itself. `overrides` are librdkafka settings with `_` for `.`."""
    # librdkafka waits a whole second before fetching again once its queue has been full.
    tuning = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100, "queued.max.messages.kbytes": 16_384}
    required = {
        "group.id": group,
        "group.protocol": "classic",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "earliest",
        "isolation.level": "read_committed",
    }
    return Consumer({**tuning, **cluster, **required, **_to_librdkafka_names(overrides)})


class OrderedProducer:
    """An ordered producer whose `flush` raises unless the broker acknowledged every message."""

    def __init__(self, **overrides: Any) -> None:
        self._failure: KafkaError | None = None
        tuning = {"compression.type": "lz4", "linger.ms": 20, "message.timeout.ms": 30_000}
        required = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # The same partition for a key as Java producers choose.
            "delivery.report.only.error": True,
            "on_delivery": self._record_failure,
        }
        self.producer = Producer(
            {**tuning, **get_target_cluster_config(), **required, **_to_librdkafka_names(overrides)}
        )

    def send(self, topic: str, key: bytes | str | None, value: bytes | str | None, headers: Any = None) -> None:
        while True:
            try:
                return self.producer.produce(topic, value, key, headers=headers)
            except BufferError:
                self.producer.poll(0.05)
                self._raise_failure()

    def flush(self) -> None:
        try:
            self.producer.flush()
        except SystemError as error:
            # How the client reports a fatal error while deliveries are pending. Sometimes it loses the cause.
            if isinstance(error.__cause__, KafkaException):
                raise error.__cause__ from None
            reason = "The producer was fenced or had a fatal error. The log of librdkafka has the cause."
            raise KafkaException(KafkaError(KafkaError._FATAL, reason)) from error
        self._raise_failure()

    def _record_failure(self, error: KafkaError | None, _message: Message) -> None:
        self._failure = self._failure or error

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise KafkaException(failure)


@contextmanager
def open_admin_client(cluster: Mapping[str, Any]) -> Iterator[AdminClient]:
    """A request only ever times out, so this raises the cause instead: a wrong password, an untrusted certificate."""
    causes: deque[KafkaError] = deque(maxlen=20)
    options: dict[str, Any] = {**cluster, "error_cb": causes.append}
    admin = AdminClient(options)
    try:
        yield admin
    except KafkaException as error:
        admin.poll(0)
        specific_causes = [cause for cause in causes if cause.code() != KafkaError._ALL_BROKERS_DOWN]
        if specific_causes and error.args[0].code() in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT):
            raise KafkaException(specific_causes[-1]) from error
        raise


def _to_librdkafka_names(overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("_", "."): value for name, value in overrides.items()}
