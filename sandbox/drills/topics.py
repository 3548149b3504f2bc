"""The source's side of Kafka, and how far Refdesk has read it."""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from sandbox.drills.client import Client
from sandbox.drills.cluster import Cluster

PARTITION_COUNT = 4
REQUEST_TIMEOUT_SECONDS = 5
_CLIENT_SETTINGS = {"reconnect.backoff.max.ms": 500, "log_level": 0}


def create_producer(address: str) -> Producer:
    """Its messages never time out, so delivery survives any outage."""
    settings = {"enable.idempotence": True, "message.timeout.ms": 0, "allow.auto.create.topics": False}
    return Producer({"bootstrap.servers": address, **_CLIENT_SETTINGS, **settings})


class TopicAdmin:
    """Each method retries until it succeeds, or until `client` aborts its waits."""

    def __init__(self, cluster: Cluster, client: Client) -> None:
        self._cluster, self._client = cluster, client
        self._admin = self._create_admin_client()

    def create_topic(self, name: str, config: dict[str, str] | None = None) -> None:
        topic = NewTopic(name, PARTITION_COUNT, config=config or {})
        self._send_request(
            f"create {name}",
            lambda admin: admin.create_topics([topic], request_timeout=REQUEST_TIMEOUT_SECONDS),
            tolerated_code=KafkaError.TOPIC_ALREADY_EXISTS,
        )

    def delete_topic(self, name: str) -> None:
        self._send_request(
            f"delete {name}",
            lambda admin: admin.delete_topics([name], request_timeout=REQUEST_TIMEOUT_SECONDS),
            tolerated_code=KafkaError.UNKNOWN_TOPIC_OR_PART,
        )

    def delete_records(self, name: str) -> None:
        """Delete every message that the topic has, as its retention would."""
        ends = [TopicPartition(name, *item) for item in enumerate(self.fetch_end_offsets(name))]
        self._send_request(
            f"delete the records of {name}",
            lambda admin: admin.delete_records(ends, request_timeout=REQUEST_TIMEOUT_SECONDS),
        )

    def fetch_end_offsets(self, name: str) -> list[int]:
        request = {TopicPartition(name, number): OffsetSpec.latest() for number in range(PARTITION_COUNT)}
        results = self._send_request(
            f"list the offsets of {name}",
            lambda admin: admin.list_offsets(request, request_timeout=REQUEST_TIMEOUT_SECONDS),
        )
        return [results[partition].offset for partition in request]

    def wait_until_consumed(self, name: str, *, is_idle: bool) -> None:
        """Wait until Refdesk has committed every message that the topic has now.

        If the source `is_idle`, an offset beyond the end belongs to a log that was since truncated, and does not count.
        """
        ends = self.fetch_end_offsets(name)

        def is_consumed() -> bool:
            stored = self.fetch_value("SELECT next_offsets FROM handbook_sourcetopic WHERE name = %s", name) or {}
            offsets = [stored.get(str(number), 0) for number in range(PARTITION_COUNT)]
            if is_idle:
                # Asked again each time, since an answer from around a broker's crash may be too low.
                return offsets == self.fetch_end_offsets(name)
            return all(map(operator.ge, offsets, ends, strict=True))

        self._client.wait_until(f"the consumer to reach the end of {name}", is_consumed)

    def fetch_value(self, query: str, *parameters: object) -> Any:
        """Return the first value that `query` selects, or None if it selects no row."""

        def try_query() -> tuple[Any, ...] | None:
            with suppress(psycopg.OperationalError), psycopg.connect(self._cluster.postgres.address) as database:
                return database.execute(query.encode(), parameters).fetchone() or (None,)
            return None

        return self._client.wait_until("PostgreSQL to answer", try_query)[0]

    def _create_admin_client(self) -> AdminClient:
        return AdminClient({"bootstrap.servers": self._cluster.kafka.address, **_CLIENT_SETTINGS})

    def _send_request(
        self, description: str, send: Callable[[AdminClient], Any], tolerated_code: int | None = None
    ) -> Any:
        """`send` returns futures by topic or partition. Return their results under the same keys."""

        def try_request() -> list[Any] | None:
            admin = self._admin  # It must outlive its requests, although another thread may replace it.
            try:
                return [{key: future.result() for key, future in send(admin).items()}]
            except KafkaException as error:
                # A client that has cached a leader epoch never accepts the lower one of a restored broker.
                self._admin = self._create_admin_client()
                return [None] if error.args[0].code() == tolerated_code else None

        return self._client.wait_until(f"Kafka to {description}", try_request)[0]
