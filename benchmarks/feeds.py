"""Sends whole lists through Kafka, and times a consumer that is already running."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import orjson
from django.db import connection

from benchmarks.harness import check_equal
from core.kafka.clients import OrderedProducer
from handbook.models import ListState, PublisherState
from handbook.replica.history import get_last_change_id

COUNTRY_TOPIC = "handbooks.after-country"
TIMEOUT_SECONDS = 180
# Each partition is applied in order, and this many of the last rows include the last row of each.
TAIL_ROW_COUNT = 100

type Row = dict[str, Any]


@dataclass(frozen=True)
class Feed:
    """A topic, and the table in which its consumer stores each row's `event_id`."""

    topic: str
    table: str = "handbook_syncstate"
    key_column: str = "key"
    event_id_column: str = "last_event_id"
    key_prefix: str = ""
    encode: Callable[[Row], bytes] = orjson.dumps

    def count_rows(self, tag: str, rows: list[Row] | None = None) -> int:
        query = f"SELECT count(*) FROM {self.table} WHERE starts_with({self.event_id_column}, %s)"
        condition = f"{self.key_column} = ANY (%s)" if rows else f"starts_with({self.key_column}, %s)"
        keys = [f"{self.key_prefix}{row['id']}" for row in rows] if rows else self.key_prefix
        return int(execute_statement(f"{query} AND {condition}", [tag, keys])[0][0])


class TransactionalSource:
    """A list is sent in one Kafka transaction, which shows it all at once on commit."""

    def __init__(self) -> None:
        self._producer = OrderedProducer(transactional_id="benchmark-source", queue_buffering_max_messages=0)
        self._producer.producer.init_transactions(60)

    def send_rows(self, feed: Feed, rows: list[Row]) -> str:
        """Return the tag with which each event's id begins."""
        tag = uuid.uuid4().hex[:24]
        self._producer.producer.begin_transaction()
        for number, row in enumerate(rows):
            self._producer.send(feed.topic, row["id"], feed.encode(row | {"event_id": f"{tag}{number:012x}"}))
        self._producer.flush()
        self._producer.producer.commit_transaction(60)
        return tag

    def time_delivery(self, feed: Feed, rows: list[Row], *, until_published: bool = False) -> float:
        """Seconds from the commit until every row carries the id of the event just sent."""
        tag, tail = self.send_rows(feed, rows), rows[-TAIL_ROW_COUNT:]
        started_at = time.perf_counter()
        wait_until(lambda: feed.count_rows(tag, tail) == len(tail))
        if until_published:
            wait_for_publisher()
        seconds = time.perf_counter() - started_at
        check_equal(f"rows stored from {feed.topic}", feed.count_rows(tag), len(rows))
        return seconds


def clear_replica(countries: list[Row]) -> None:
    """Leave only the countries."""
    wait_for_publisher()
    execute_statement("TRUNCATE handbook_entry, handbook_syncstate, handbook_uniquevalue, handbook_change CASCADE")
    ListState.objects.update(live=0)
    producer = OrderedProducer()
    for country in countries:
        producer.send(COUNTRY_TOPIC, country["id"], orjson.dumps(country))
    producer.flush()
    wait_until(lambda: ListState.objects.get(type="country").live == len(countries))
    wait_for_publisher()
    execute_statement("CHECKPOINT")


def wait_for_publisher() -> None:
    last_id = get_last_change_id()
    wait_until(lambda: PublisherState.objects.get().published_id >= last_id)


def wait_until(is_done: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition still does not hold after {TIMEOUT_SECONDS} s.")
        time.sleep(0.05)


def execute_statement(statement: str, parameters: list[Any] | None = None) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []
