import itertools
import random
import uuid
from collections.abc import Iterator

import orjson
from confluent_kafka import KafkaError, KafkaException, Producer

from sandbox.upstream.lists import Lists

TOPIC_PREFIX = "handbooks.after-"


class TalentHandbook:
    """The source's own database. Every edit is silent: only `send_rows` sends anything."""

    def __init__(self, lists: Lists, *, topic_prefix: str = TOPIC_PREFIX) -> None:
        self.lists = lists
        self._topic_prefix = topic_prefix

    def count_rows(self) -> dict[str, int]:
        regions = {city["region"]["id"] for city in self.lists["city"].values()}
        return {kind: len(rows) for kind, rows in self.lists.items()} | {"region": len(regions)}

    def delete_row(self, kind: str, row_id: str) -> None:
        del self.lists[kind][row_id]

    def rename_row(self, kind: str, row_id: str, name: str) -> None:
        row = self.lists[kind][row_id]
        row.update(name=name, version=row["version"] + 1)

    def rekey_row(self, kind: str, row_id: str, new_id: str) -> None:
        self.lists[kind][new_id] = self.lists[kind].pop(row_id) | {"id": new_id, "version": 1}

    def apply_drift(self, *, seed: int, drop: int, rename: int, rekey: int) -> None:
        """Drop, rename and re-key that many cities, always the same ones for one seed."""
        cities = self.lists["city"]
        chosen = iter(random.Random(seed).sample(list(cities), drop + rename + rekey))
        for city_id in itertools.islice(chosen, drop):
            self.delete_row("city", city_id)
        for city_id in itertools.islice(chosen, rename):
            self.rename_row("city", city_id, f"{cities[city_id]['name']} (renamed)")
        for city_id in chosen:
            self.rekey_row("city", city_id, f"{city_id}-{seed}")

    def load_release(self, lists: Lists) -> None:
        """Move to another release. Only the rows that differ get a higher version."""
        for kind, rows in lists.items():
            for row_id, row in rows.items():
                if before := self.lists[kind].get(row_id):
                    row["version"] = before["version"]
                    row["version"] += row != before
        self.lists = lists

    def generate_messages(self) -> Iterator[tuple[str, str, bytes]]:
        """The topic, key and value of an event for every live row."""
        for kind, rows in self.lists.items():
            topic = self._topic_prefix + kind
            for row_id, row in rows.items():
                yield topic, row_id, orjson.dumps({"event_id": uuid.uuid4(), **row})

    def send_rows(self, bootstrap_servers: str, *, stop_at: float = 1.0) -> int:
        """Send every live row, or only the first `stop_at` of them (0.5 is half). Returns how many were sent."""
        failures: list[KafkaError] = []
        producer = Producer(
            {
                "bootstrap.servers": bootstrap_servers,
                "enable.idempotence": True,
                "partitioner": "murmur2_random",
                "compression.type": "lz4",
                "linger.ms": 20,
                "message.timeout.ms": 60_000,
                "queue.buffering.max.messages": 0,  # No limit: the lists are in memory already.
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _message: failures.append(error),
                "log_level": 3,
            }
        )
        count = int(stop_at * sum(map(len, self.lists.values())))
        for topic, key, value in itertools.islice(self.generate_messages(), count):
            producer.produce(topic, value, key)
        producer.flush()
        if failures:
            raise KafkaException(failures[0])
        return count
