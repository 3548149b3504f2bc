"""The real city list from real Kafka: Refdesk beside Debezium's JDBC sink and Quix Streams' sink.

Each consumer is running and idle before its clock starts. Refdesk's bootstrap ends when everything is published.
"""

import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice

import orjson

from benchmarks import feeds
from benchmarks.baselines import city_rows, debezium
from benchmarks.feeds import COUNTRY_TOPIC, Feed, Row, TransactionalSource, execute_statement
from benchmarks.harness import (
    BASELINES_DIRECTORY,
    BenchmarkContext,
    BenchmarkResult,
    check_equal,
    create_baseline_environment,
    track_peak_memory,
)
from core.accounts.roles import get_system_user
from core.kafka.clients import OrderedProducer, create_consumer, get_target_cluster_config
from core.kafka.topics import ensure_topics
from handbook.definitions.format import parse_definition
from handbook.models import Change
from handbook.publishing.messages import get_topic_name
from handbook.replica.history import get_last_change_id, iter_states
from handbook.services.definitions import define_list
from sandbox.processes import ChildProcess
from sandbox.upstream.lists import load_lists

_BASELINE_FEED = Feed("", city_rows.TABLE_NAME, "id", "event_id")
FEEDS = {
    "Refdesk": Feed("handbooks.after-city", key_prefix="city:"),
    "Wide list": Feed("wide-site", key_prefix="site:"),
    "Quix Streams": replace(_BASELINE_FEED, topic="quix-city"),
    "Debezium": replace(
        _BASELINE_FEED, topic="debezium-city", encode=lambda row: orjson.dumps(city_rows.build_city_row(row))
    ),
}
BOOTSTRAP_TARGETS = {"Debezium": 1.5, "Quix Streams": 3}
WARM_UP_ROW_COUNT = 20_000
EVENTS_PER_SECOND = 1_000
WIDE_FIELD_KINDS = {
    "name": "text",
    "latitude": "float",
    "longitude": "float",
    "opened_on": "date",
    "is_open": "boolean",
    "updated_at": "timestamp",
    "budget": "number",
    **{f"note_{number}": "text" for number in range(5)},
    **{f"code_{number}": "identifier" for number in range(3)},
    **{f"count_{number}": "integer" for number in range(4)},
}


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    lists = load_lists()
    cities = list(islice(lists["city"].values(), bench.scale_count(len(lists["city"]))))
    benchmark = ConsumerBenchmark(bench, list(lists["country"].values()), cities)
    ensure_topics([*(feed.topic for feed in FEEDS.values()), COUNTRY_TOPIC])
    execute_statement(city_rows.CREATE_TABLE)
    _define_wide_list()
    with bench.start_process("worker", "consumer") as consumer, bench.start_process("worker", "publisher") as publisher:
        with track_peak_memory(consumer.pid) as consuming, track_peak_memory(publisher.pid) as publishing:
            yield from benchmark.compare_consumers()
        peaks = f"consumer {consuming.megabytes:.0f} MB, publisher {publishing.megabytes:.0f} MB"
        yield BenchmarkResult("memory_mb", max(consuming.megabytes, publishing.megabytes), 500, peaks, at_most=True)
        if bench.is_selected("latency_p99_ms"):
            yield benchmark.measure_latency("latency_p99_ms", 250)
        if bench.is_selected("latency_during_bootstrap_p99_ms"):
            yield benchmark.measure_latency("latency_during_bootstrap_p99_ms", 2_000, during_bootstrap=True)


class ConsumerBenchmark:
    def __init__(self, bench: BenchmarkContext, countries: list[Row], cities: list[Row]) -> None:
        self.bench, self.countries, self.cities = bench, countries, cities
        self.sites = [_build_site(number, city) for number, city in enumerate(cities[: len(cities) // 2])]
        self.source = TransactionalSource()

    def compare_consumers(self) -> Iterator[BenchmarkResult]:
        bench = self.bench
        has_baselines = bench.is_selected("bootstrap_vs_debezium", "bootstrap_vs_quix_streams", "reemission_vs_peers")
        has_wide_list = bench.is_selected("wide_list_bootstrap", "wide_list_reemission")
        if not (has_baselines or has_wide_list or bench.is_selected("memory_mb")):
            return
        baselines = list(BOOTSTRAP_TARGETS) if has_baselines else []
        names = ["Refdesk", *baselines, *(["Wide list"] if has_wide_list else [])]
        with ExitStack() as running:
            for name in baselines:
                running.callback(self._start_baseline(name).stop)
            for name in names:
                self._clear_tables()
                self.source.time_delivery(FEEDS[name], self._get_rows(name)[: bench.scale_count(WARM_UP_ROW_COUNT)])
            for _ in range(bench.rounds):
                for name in names:
                    self._load_twice(name)
        for name in baselines:
            result_name = f"bootstrap_vs_{name.lower().replace(' ', '_')}"
            yield bench.compare_timings(
                result_name, "Refdesk bootstrap", f"{name} bootstrap", target=BOOTSTRAP_TARGETS[name]
            )
        if baselines:
            fastest = min((f"{name} reemission" for name in baselines), key=bench.get_median_time)
            yield bench.compare_timings("reemission_vs_peers", "Refdesk reemission", fastest, target=3)
        if has_wide_list:
            yield from map(self._compare_per_byte, ("bootstrap", "reemission"))

    def measure_latency(self, name: str, target: int, *, during_bootstrap: bool = False) -> BenchmarkResult:
        """From just before an edit is sent until a downstream consumer holds it."""
        self._clear_tables()
        total, delays = self.bench.scale_count(15 * EVENTS_PER_SECOND), list[float]()
        threads = [threading.Thread(target=self._send_edits, args=[total])]
        if during_bootstrap:
            threads.append(threading.Thread(target=self.source.send_rows, args=[FEEDS["Wide list"], self.sites]))
        with closing(create_consumer(get_target_cluster_config(), name, auto_offset_reset="latest")) as downstream:
            downstream.subscribe([get_topic_name("city")])
            feeds.wait_until(lambda: downstream.poll(0.1) is None and downstream.assignment())
            downstream.poll(1)
            for thread in threads:
                thread.start()
            while len(delays) < total and (message := downstream.poll(30)):
                delays.append(time.time() - float(orjson.loads(message.value() or b"")["name"]))
            for thread in threads:
                thread.join()
        check_equal("edits published", len(delays), total)
        percentiles = [1000 * delay for delay in statistics.quantiles(delays, n=100)]
        detail = f"median {percentiles[49]:.0f} ms, slowest {1000 * max(delays):.0f} ms, of {total:,} events"
        return BenchmarkResult(name, percentiles[98], target, detail, at_most=True)

    def _compare_per_byte(self, work: str) -> BenchmarkResult:
        rates = {
            name: sum(len(orjson.dumps(row)) for row in self._get_rows(name))
            / self.bench.get_median_time(f"{name} {work}")
            for name in ("Wide list", "Refdesk")
        }
        detail = f"20 fields {rates['Wide list'] / 1e6:.1f} MB/s, cities {rates['Refdesk'] / 1e6:.1f} MB/s"
        return BenchmarkResult(f"wide_list_{work}", rates["Wide list"] / rates["Refdesk"], 0.8, detail)

    def _get_rows(self, name: str) -> list[Row]:
        return self.sites if name == "Wide list" else self.cities

    def _send_edits(self, total: int) -> None:
        # A new producer takes half a second to get its id from the broker, so it first repeats a country.
        producer = OrderedProducer(linger_ms=5)
        producer.send(COUNTRY_TOPIC, self.countries[0]["id"], orjson.dumps(self.countries[0]))
        producer.flush()
        started_at = time.monotonic()
        for number in range(total):
            time.sleep(max(started_at + number / EVENTS_PER_SECOND - time.monotonic(), 0))
            city = self.cities[number % len(self.cities)]
            producer.send(FEEDS["Refdesk"].topic, city["id"], orjson.dumps(city | {"name": str(time.time())}))
        producer.flush()

    def _start_baseline(self, name: str) -> ChildProcess:
        if name == "Debezium":
            return debezium.start_sink(FEEDS[name].topic, self.bench.directory)
        command = [create_baseline_environment("quixstreams[postgresql]==3.28.2"), BASELINES_DIRECTORY / "quix_sink.py"]
        return ChildProcess(
            [*command, FEEDS[name].topic], log=self.bench.directory / "quix.log", cwd=self.bench.directory
        )

    def _load_twice(self, name: str) -> None:
        feed, rows = FEEDS[name], self._get_rows(name)
        self._clear_tables()
        self.bench.record_time(f"{name} bootstrap", self.source.time_delivery(feed, rows, until_published=True))
        last_change_id = get_last_change_id()
        execute_statement("VACUUM ANALYZE")
        execute_statement("CHECKPOINT")
        self.bench.record_time(f"{name} reemission", self.source.time_delivery(feed, rows))
        check_equal("last change after a re-emission", get_last_change_id(), last_change_id)
        self._check_stored_rows(name)

    def _check_stored_rows(self, name: str) -> None:
        sent = {(row["id"], row["name"], row["country_id"], row["latitude"]) for row in self._get_rows(name)}
        if list_name := FEEDS[name].key_prefix.removesuffix(":"):
            states = map(orjson.loads, iter_states(list_name))
            stored = {(state["id"], state["name"], state["country_id"], state["latitude"]) for state in states}
            check_equal("changes", Change.objects.filter(entry__type=list_name).count(), len(sent))
        else:
            stored = set(execute_statement(f"SELECT id, name, country_id, latitude FROM {city_rows.TABLE_NAME}"))
        check_equal(f"rows that {name} stored incorrectly", len(stored ^ sent), 0)

    def _clear_tables(self) -> None:
        execute_statement(f"TRUNCATE {city_rows.TABLE_NAME}")
        feeds.clear_replica(self.countries)


def _define_wide_list() -> None:
    fields = {name: {"kind": kind} for name, kind in WIDE_FIELD_KINDS.items()}
    fields["country_id"] = {"kind": "reference", "to": "country"}
    document = {"name": "site", "fields": fields, "source": {"type": "kafka", "topic": FEEDS["Wide list"].topic}}
    define_list(definition=parse_definition(document), acting_user=get_system_user())


def _build_site(number: int, city: Row) -> Row:
    values = {
        "text": f"Site {number} in {city['name']}",
        "identifier": f"S-{number % 9973}",
        "integer": number * 7 % 100_000,
        "number": f"{number % 10_000}.25",
        "date": f"20{number % 25:02d}-03-{number % 28 + 1:02d}",
        "timestamp": f"2026-06-01T{number % 24:02d}:{number % 60:02d}:00Z",
        "boolean": number % 3 == 0,
    }
    own = {name: city[name] for name in ("id", "version", "name", "country_id", "latitude", "longitude")}
    return {name: values.get(kind) for name, kind in WIDE_FIELD_KINDS.items()} | own
