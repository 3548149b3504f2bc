"""A simulated source that edits its cities continuously, and records every message in the operation log."""

import itertools
import random
import string
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import orjson
from confluent_kafka import KafkaError, Message

from sandbox.drills.operation_log import OperationLog, SentEvent
from sandbox.drills.topics import create_producer

TOPIC = "handbooks.after-{}"
TOPICS = (TOPIC.format("country"), TOPIC.format("city"))
# The broker's timestamp records exactly when a message became readable, however late its acknowledgement comes.
TOPIC_CONFIG = {"message.timestamp.type": "LogAppendTime"}
COUNTRIES, CITIES = 10, 1_500
# Edits go to a few cities, so that one batch often holds several versions of a key.
HOT_KEY_COUNT = 12
EDIT_INTERVAL_SECONDS = 0.05


@dataclass
class Row:
    type: str
    id: str
    content: dict[str, Any]
    version: int = 1


class UpstreamSimulator:
    """Thread-safe."""

    def __init__(self, address: str, log: OperationLog, rng: random.Random) -> None:
        self._log, self._rng = log, rng
        # During a resync, a new key would restart the quiet period, and a stale version would open a conflict.
        self._is_in_resync = False
        self._lock = threading.RLock()
        self._producer = create_producer(address)
        self._numbers = itertools.count(1)
        self._codes = map("".join, itertools.product(string.ascii_uppercase, repeat=2))
        self._cities: dict[str, Row] = {}
        self._countries = [self._create_country() for _ in range(COUNTRIES)]
        for _ in range(CITIES):
            self._create_city(rng.choice(self._countries))
        self._hot_cities = list(self._cities.values())[:HOT_KEY_COUNT]

    def send_all_rows(self) -> None:
        for row in [*self._countries, *self._cities.values()]:
            self._send_row(row)

    def edit_until_stopped(self, stopping: threading.Event) -> None:
        """Also collects the broker's acknowledgements."""
        resync_weights = {self._rename_random_city: 70, self._resend_random_city: 10}
        other_weights = {
            self._send_stale_version: 10,
            self._add_city: 6,
            self._send_poison: 3,
            self._add_city_before_country: 1,
        }
        while not stopping.wait(EDIT_INTERVAL_SECONDS):
            with self._lock:
                edits = resync_weights if self._is_in_resync else resync_weights | other_weights
                self._rng.choices(list(edits), list(edits.values()))[0]()
            self._producer.poll(0)

    @contextmanager
    def restrict_edits(self) -> Iterator[None]:
        """During the block, send only the current versions of existing cities."""
        with self._lock:
            self._is_in_resync = True
        yield
        self._is_in_resync = False

    def is_flushed(self) -> bool:
        return not self._producer.flush(0.1)

    def reemit_cities(self) -> list[SentEvent]:
        """Send every city, over a second or so."""
        sent: list[SentEvent] = []
        with self._lock:
            cities = list(self._cities.values())
        for start in range(0, len(cities), 200):
            sent += map(self._send_row, cities[start : start + 200])
            time.sleep(0.1)
        return sent

    def drop_cities(self, count: int) -> list[Row]:
        """Each is renamed first, so that its last message is a change which the checker can find in its history."""
        with self._lock:
            dropped = self._rng.sample([city for city in self._cities.values() if city not in self._hot_cities], count)
            for city in dropped:
                self._rename_row(self._cities.pop(city.id))
        return dropped

    def resend_cities(self, cities: Iterable[Row]) -> None:
        """Send dropped cities after all, changed or not."""
        with self._lock:
            for city in cities:
                self._cities[city.id] = city
                self._rng.choice([self._rename_row, self._send_row])(city)

    def _rename_random_city(self) -> None:
        self._rename_row(self._rng.choice(self._hot_cities))

    def _resend_random_city(self) -> None:
        self._send_row(self._rng.choice(self._hot_cities))

    def _send_stale_version(self) -> None:
        """Repeat the previous version. Other values under a lower version would be a conflict."""
        city = self._rng.choice(self._hot_cities)
        if city.version > 2:
            content = city.content | {"name": f"City {city.id}, version {city.version - 1}"}
            self._send_row(Row("city", city.id, content, city.version - 1))

    def _add_city(self) -> None:
        self._send_row(self._create_city(self._rng.choice(self._countries)))

    def _add_city_before_country(self) -> None:
        country = self._create_country()
        self._send_row(self._create_city(country))
        self._producer.flush(0.3)
        self._send_row(country)

    def _send_poison(self) -> None:
        name = f"poison-{next(self._numbers)}"
        value = self._rng.choice([b"\xff" + name.encode(), orjson.dumps({"id": name, "name": "In no country"})])
        self._log.poison.append(value)
        self._producer.produce(TOPIC.format("city"), value, name)

    def _create_country(self) -> Row:
        number = str(next(self._numbers))
        return Row("country", number, {"name": f"Country {number}", "alpha2": next(self._codes)})

    def _create_city(self, country: Row) -> Row:
        number, region = str(next(self._numbers)), f"{country.id}-{self._rng.randrange(3)}"
        self._log.regions[f"region:{region}"] = {"name": f"Region {region}", "country_id": country.id}
        city = Row("city", number, {"name": f"City {number}", "country_id": country.id, "region_id": region})
        self._cities[number] = city
        return city

    def _rename_row(self, row: Row) -> None:
        row.version += 1
        row.content = row.content | {"name": f"City {row.id}, version {row.version}"}
        self._send_row(row)

    def _send_row(self, row: Row) -> SentEvent:
        def record_delivery(error: KafkaError | None, message: Message) -> None:
            sent.stored_at = None if error else message.timestamp()[1] / 1000

        with self._lock:
            sent = SentEvent(f"{row.type}:{row.id}", str(uuid.uuid4()), row.version, row.content, time.time())
            event = {"event_id": sent.event_id, "id": row.id, "version": row.version, **row.content}
            if region := event.pop("region_id", None):
                event["region"] = {"id": region, "name": self._log.regions[f"region:{region}"]["name"]}
            self._log.events.append(sent)
            self._producer.produce(TOPIC.format(row.type), orjson.dumps(event), row.id, on_delivery=record_delivery)
        return sent
