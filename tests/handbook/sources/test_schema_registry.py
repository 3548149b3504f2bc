"""Avro, Protobuf and JSON Schema lists, written by confluent-kafka's serializers through a real registry."""

import signal
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import orjson
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from django.core.management import call_command
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass

from core.accounts.roles import get_system_user
from handbook.consumer.loop import run_consumer
from handbook.definitions.format import KafkaSource, parse_toml
from handbook.formats import registry as registry_module
from handbook.formats.protobuf import build_descriptor_pool
from handbook.models import Candidate, DeadLetter, Entry, SourceTopic
from handbook.services.dead_letters import replay_dead_letters
from sandbox.services.schema_registry import SchemaRegistry
from tests.handbook.kafka_support import GERMANY, emit_messages
from tests.handbook.support import define_list, deliver_messages, get_state, make_message
from tests.support.kafka import make_unique_name, send_messages
from tests.support.waiting import wait_until

pytestmark = pytest.mark.services

SERIALIZER_CONFIG = {"subject.name.strategy.type": "TOPIC"}
EXPECTED_STATE = {"name": "Bolt", "price": "12.5", "since": "2026-06-01", "seen_at": "2026-06-01T12:00:00Z"}
PROTO_SOURCE = """
    syntax = "proto3";
    package PACKAGE;
    import "google/protobuf/timestamp.proto";
    import "google/type/date.proto";
    message Key { int64 id = 1; }
    message Part {
        int64 id = 1; string name = 2; optional double price = 3; google.type.Date since = 4;
        google.protobuf.Timestamp seen_at = 5; EXTRA
    }
"""


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with SchemaRegistry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture
def client(registry, settings):
    settings.SCHEMA_REGISTRY = {"url": registry.address}
    registry_module._create_registry.cache_clear()
    return SchemaRegistryClient({"url": registry.address, "timeout": 120})


def define_parts(format_name, topic, extra_field="", source=""):
    define_list(
        f"""
        name = "part"
        [fields]
        name = {{ kind = "text", required = true }}
        price = {{ kind = "number" }}
        since = {{ kind = "date" }}
        seen_at = {{ kind = "timestamp" }}
        {extra_field}
        [source]
        type = "kafka"
        topic = "{topic}"
        format = "{format_name}"
        {source}
        """
    )


def make_record(name, /, **types):
    fields = [
        {"name": field, "type": type, **({"default": None} if isinstance(type, list) else {})}
        for field, type in types.items()
    ]
    return {"type": "record", "name": name, "fields": fields}


def serialize_avro_document(client, topic, schema, document, field=MessageField.VALUE):
    serializer = AvroSerializer(client, orjson.dumps(schema).decode(), conf=SERIALIZER_CONFIG)
    return serializer(document, SerializationContext(topic, field))


def serialize_avro(client, topic, id, **extra):
    """Return a message's key and value. Each keyword of `extra` adds a text field to the schema."""
    schema = make_record(
        topic.replace("-", "_"),
        id="long",
        name="string",
        price=["null", {"type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2}],
        since={"type": "int", "logicalType": "date"},
        seen_at={"type": "long", "logicalType": "timestamp-micros"},
        **dict.fromkeys(extra, ["null", "string"]),  # noqa: RUF024
    )
    row = {"name": "Bolt", "price": Decimal("12.50"), "since": date(2026, 6, 1), **extra}
    row |= {"id": id, "seen_at": datetime(2026, 6, 1, 12, tzinfo=UTC)}
    key = serialize_avro_document(client, topic, make_record("Key", id="long"), {"id": id}, MessageField.KEY)
    return key, serialize_avro_document(client, topic, schema, row)


def serialize_json_schema(client, topic, id, **extra):
    properties = {
        "id": {"type": "integer"},
        "name": {"type": "string"},
        "price": {"type": ["number", "null"]},
        "since": {"type": "string", "format": "date"},
        "seen_at": {"type": "string", "format": "date-time"},
        **{name: {"type": "string"} for name in extra},
    }
    schema = orjson.dumps({"title": topic, "type": "object", "properties": properties, "required": ["id", "name"]})
    serializer = JSONSerializer(schema.decode(), client, conf=SERIALIZER_CONFIG)
    row = EXPECTED_STATE | {"id": id, "price": 12.5, **extra}
    return str(id).encode(), serializer(row, SerializationContext(topic, MessageField.VALUE))


def build_proto_messages(topic, id, extra):
    fields = "".join(f"string {name} = {number};" for number, name in enumerate(extra, 6))
    package = topic.replace("-", "_")
    source = PROTO_SOURCE.replace("PACKAGE", package).replace("EXTRA", fields)
    pool, _ = build_descriptor_pool(source, {})
    key_class, part_class = (GetMessageClass(pool.FindMessageTypeByName(f"{package}.{n}")) for n in ("Key", "Part"))
    row = EXPECTED_STATE | {"id": id, "price": 12.5, "since": {"year": 2026, "month": 6, "day": 1}, **extra}
    return source, key_class(id=id), ParseDict(row, part_class())


def serialize_protobuf(client, topic, id, **extra):
    _, *messages = build_proto_messages(topic, id, extra)
    return tuple(
        ProtobufSerializer(type(message), client, SERIALIZER_CONFIG)(message, SerializationContext(topic, field))
        for message, field in zip(messages, (MessageField.KEY, MessageField.VALUE), strict=True)
    )


def serialize_protobuf_source(client, topic, id, **extra):
    """As Java's serializer does: it registers the schema as source text."""
    source, key, part = build_proto_messages(topic, id, extra)
    header = b"\0" + client.register_schema(f"{topic}-value", Schema(source, "PROTOBUF")).to_bytes(4)
    return header + b"\0" + key.SerializeToString(), header + b"\2\2" + part.SerializeToString()


def deliver_parts(*pairs):
    deliver_messages(*(make_message("part", value, key=key) for key, value in pairs))


@pytest.mark.parametrize(
    ("format_name", "serialize"),
    [
        ("avro", serialize_avro),
        ("json_schema", serialize_json_schema),
        ("protobuf", serialize_protobuf),
        ("protobuf", serialize_protobuf_source),
    ],
)
def test_a_list_replicates_while_its_schema_gains_a_field(own_topics, client, run_loop, format_name, serialize):
    define_parts(format_name, topic := make_unique_name(), 'colour = { kind = "text" }')
    first, second = serialize(client, topic, 1), serialize(client, topic, 2, colour="red", unmapped="x")
    emit_messages("part", [first, second, (first[0], None)])

    run_loop(run_consumer)

    assert wait_until(Candidate.objects.first).entry_id == "part:1"
    assert get_state("part:1").items() >= (EXPECTED_STATE | {"colour": None}).items()
    assert get_state("part:2").items() >= (EXPECTED_STATE | {"colour": "red"}).items()
    assert not DeadLetter.objects.exists()


@pytest.mark.parametrize(
    ("format_name", "serialize", "price_kind"),
    [
        ("avro", serialize_avro, "number"),
        ("json_schema", serialize_json_schema, "float"),
        ("protobuf", serialize_protobuf, "float"),
    ],
)
def test_infer_reads_the_format_and_the_fields_from_the_schema(
    real_kafka, db, client, capsys, format_name, serialize, price_kind
):
    send_messages(topic := make_unique_name(), [serialize(client, topic, id, colour="") for id in (1, 2)])

    call_command("handbook", "infer", "--topic", topic)

    definition = parse_toml(capsys.readouterr().out)
    kinds = {"name": "text", "price": price_kind, "since": "date", "seen_at": "timestamp", "colour": "text"}
    assert {name: field.kind for name, field in definition.fields.items()} == kinds
    assert definition.source == KafkaSource(topic=topic, format=format_name)


def test_an_outage_of_the_registry_delays_only_its_lists_and_loses_nothing(own_topics, registry, client, run_loop):
    define_parts("avro", topic := make_unique_name())
    known, changed = serialize_avro(client, topic, 1), serialize_avro(client, topic, 2, colour="red")
    later = serialize_avro(client, topic, 3)
    emit_messages("part", [known])
    emit_messages("country", [GERMANY])
    run_loop(run_consumer)
    wait_until(lambda: Entry.objects.count() == 2)
    registry_module.get_registry()._client._rest_client.session.timeout = 0.2

    registry.process.signal(signal.SIGSTOP)
    try:
        emit_messages("part", [changed, later])
        wait_until(lambda: "schema registry" in SourceTopic.objects.get(name=topic).error)
        emit_messages("country", [("1", {"id": 1, "name": "Austria", "alpha2": "AT"})])
        wait_until(Entry.objects.filter(key="country:1").exists)
        assert Entry.objects.filter(type="part").count() == 1
    finally:
        registry.process.signal(signal.SIGCONT)

    wait_until(lambda: Entry.objects.filter(type="part").count() == 3)
    assert SourceTopic.objects.get(name=topic).error == ""
    assert not DeadLetter.objects.exists()


def test_an_unknown_schema_id_is_a_dead_letter_that_replays_once_the_registry_has_it(db, client, monkeypatch):
    monkeypatch.setattr(registry_module, "UNKNOWN_ID_CACHE_SECONDS", 0)
    define_parts("avro", topic := make_unique_name())
    key, value = serialize_avro(client, topic, 1)
    next_id = int.from_bytes(value[1:5]) + 1
    early = b"\0" + next_id.to_bytes(4) + value[5:] + b"\0"

    deliver_parts((key, early), serialize_avro(client, topic, 2))

    assert f"does not have the schema id {next_id}" in DeadLetter.objects.get(entry_key="part:1").reason
    assert Entry.objects.get().key == "part:2"
    assert serialize_avro(client, topic, 1, colour=None)[1] == early
    replay_dead_letters(selection=DeadLetter.objects.all(), acting_user=get_system_user())
    assert get_state("part:1")["name"] == "Bolt"


@pytest.mark.parametrize("config", [{}, {"url": "{address}/wrong"}, {"url": "ftp://user:secret@127.0.0.1"}])
def test_a_wrong_registry_address_is_an_outage_and_never_a_dead_letter(db, registry, client, settings, config):
    define_parts("avro", topic := make_unique_name())
    message = serialize_avro(client, topic, 1)
    settings.SCHEMA_REGISTRY = {name: value.format(address=registry.address) for name, value in config.items()}

    deliver_parts(message)

    stored = SourceTopic.objects.get(name=topic)
    assert "REFDESK_SCHEMA_REGISTRY_" in stored.error
    assert "secret" not in stored.error
    assert stored.next_offsets == {}
    assert not DeadLetter.objects.exists()


def test_a_message_that_does_not_fit_the_format_says_what_it_is(db, client):
    define_parts("avro", topic := make_unique_name())
    key, value = serialize_avro(client, topic, 1)
    other_format = serialize_json_schema(client, make_unique_name(), 1)[1]

    deliver_parts(*((key, raw) for raw in (other_format, b'{"id": 1}', value[:-3], value + b"x", b"")))

    reasons = list(DeadLetter.objects.filter(entry_key="part:1").order_by("pk").values_list("reason", flat=True))
    causes = ['format = "json_schema"', 'format = "json"', "does not fit schema", "1 bytes are left", "does not start"]
    assert [cause in reason for cause, reason in zip(causes, reasons, strict=True)] == [True] * 5


def test_a_debezium_envelope_in_avro_is_read_with_its_references_and_logical_types(db, client):
    define_parts("avro", topic := make_unique_name(), 'serial = { kind = "identifier" }', 'envelope = "debezium"')
    decimal = make_record("Decimal", scale="int", value="bytes")
    row_schema = make_record(
        "Value",
        id="int",
        name="string",
        serial={"type": "string", "logicalType": "uuid"},
        price=["null", decimal | {"connect.name": "io.debezium.data.VariableScaleDecimal"}],
        since=["null", {"type": "int", "connect.name": "io.debezium.time.Date"}],
        seen_at={"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"},
    )
    client.register_schema(f"{topic}-row", Schema(orjson.dumps(row_schema).decode(), "AVRO"))
    envelope = make_record("Envelope", before=["null", "Value"], after=["null", "Value"], op="string")
    schema = Schema(orjson.dumps(envelope).decode(), "AVRO", [SchemaReference("Value", f"{topic}-row", 1)])
    row = {"id": 1, "name": "Bolt", "price": {"scale": 1, "value": b"\x7d"}, "since": 20605, "serial": uuid.UUID(int=1)}
    serializer = AvroSerializer(client, schema, conf=SERIALIZER_CONFIG)
    change = {"before": None, "after": row | {"seen_at": 1780315200 * 10**6}, "op": "c"}

    deliver_parts((b"1", serializer(change, SerializationContext(topic, MessageField.VALUE))))

    assert get_state("part:1").items() >= (EXPECTED_STATE | {"serial": str(uuid.UUID(int=1))}).items()
