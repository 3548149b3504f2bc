"""A bootstrap of the real city list from Avro, through a real registry, beside the same from JSON."""

from collections.abc import Iterator
from io import BytesIO
from itertools import islice

import orjson
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from fastavro import parse_schema, schemaless_writer
from msgspec.structs import replace

from benchmarks import feeds
from benchmarks.feeds import Feed, Row, TransactionalSource
from benchmarks.harness import BenchmarkContext, BenchmarkResult, check_equal
from core.accounts.roles import get_system_user
from core.kafka.topics import ensure_topics
from handbook.definitions.format import KafkaSource, load_built_in_definitions
from handbook.replica.history import iter_states
from handbook.services.definitions import define_list
from sandbox.services.schema_registry import SchemaRegistry
from sandbox.upstream.lists import load_lists

AVRO_TOPIC = "avro-town"
WARM_UP_ROW_COUNT = 20_000


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    lists = load_lists()
    countries = list(lists["country"].values())
    cities = list(islice(lists["city"].values(), bench.scale_count(len(lists["city"]))))
    town = replace(
        load_built_in_definitions()["city"], name="town", source=KafkaSource(topic=AVRO_TOPIC, format="avro")
    )
    define_list(definition=town, acting_user=get_system_user())
    with (
        SchemaRegistry(bench.directory / "registry") as registry,
        bench.start_process("worker", "consumer", REFDESK_SCHEMA_REGISTRY_URL=registry.address),
        bench.start_process("worker", "publisher"),
    ):
        feed_by_name = {"JSON": Feed("handbooks.after-city", key_prefix="city:"), "Avro": _build_avro_feed(registry)}
        ensure_topics([*(feed.topic for feed in feed_by_name.values()), "handbooks.after-country"])
        source = TransactionalSource()
        for feed in feed_by_name.values():
            feeds.clear_replica(countries)
            source.time_delivery(feed, cities[: bench.scale_count(WARM_UP_ROW_COUNT)])
        for _ in range(bench.rounds):
            states = {}
            for name, feed in feed_by_name.items():
                feeds.clear_replica(countries)
                bench.record_time(name, source.time_delivery(feed, cities, until_published=True))
                states[name] = set(iter_states(feed.key_prefix.removesuffix(":")))
            check_equal("entries that differ between the formats", len(states["JSON"] ^ states["Avro"]), 0)
    yield bench.compare_timings("bootstrap_vs_json", "Avro", "JSON", target=0.6)


def _build_avro_feed(registry: SchemaRegistry) -> Feed:
    region = _build_record("Region", id="string", name="string", code=["null", "string"])
    schema = _build_record(
        "City",
        **dict.fromkeys(["event_id", "id", "name", "country_id"], "string"),
        version="long",
        region=region,
        latitude="double",
        longitude="double",
    )
    client = SchemaRegistryClient({"url": registry.address, "timeout": 60})
    schema_id = client.register_schema(f"{AVRO_TOPIC}-value", Schema(orjson.dumps(schema).decode(), "AVRO"))
    parsed_schema = parse_schema(schema)

    def encode_row(row: Row) -> bytes:
        payload = BytesIO()
        schemaless_writer(payload, parsed_schema, row)
        return b"\0" + schema_id.to_bytes(4) + payload.getvalue()

    return Feed(AVRO_TOPIC, key_prefix="town:", encode=encode_row)


def _build_record(name: str, /, **types: object) -> Row:
    return {"type": "record", "name": name, "fields": [{"name": field, "type": item} for field, item in types.items()]}
