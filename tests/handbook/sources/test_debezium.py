"""Messages in the shapes that Debezium 3.8 writes. test_debezium_connector.py runs the real connector."""

import base64
from pathlib import Path

import orjson
import pytest
from confluent_kafka import Message

from core.accounts.roles import get_system_user
from core.errors import InvalidInput
from handbook.consumer.risks import find_risks
from handbook.definitions.catalog import get_catalog
from handbook.definitions.mapping import check_mapping_file
from handbook.models import Candidate, DeadLetter, Entry
from handbook.services.dead_letters import replay_dead_letters
from tests.handbook.support import define_list, deliver_messages, get_published_states, get_state, make_message

pytestmark = pytest.mark.django_db

UNAVAILABLE = "__debezium_unavailable_value"
DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
EXAMPLES = Path(__file__).parents[3] / "docs/examples"


def define_parts(value='kind = "text"', source="", envelope="debezium"):
    define_list(
        f"""
        name = "part"
        fields = {{ name = {{ kind = "text", required = true }}, value = {{ {value} }} }}
        [source]
        type = "kafka"
        topic = "db.public.parts"
        envelope = "{envelope}"
        {source}
        """
    )


def wrap(payload, columns):
    row = {"type": "struct", "fields": [{"field": name, "optional": True, **type} for name, type in columns.items()]}
    return {"schema": {"type": "struct", "fields": [{"field": "after", **row}]}, "payload": payload}


def make_change(op="c", id=1, *, column=None, key=None, time=None, partition=0, headers=None, **row):
    """With `column`, the Connect schema of `value`, the message has an embedded schema."""
    after = {"id": id, "name": f"Part {id}", "value": None, **row} if op in "rcu" else None
    after = after and {name: value for name, value in after.items() if value is not ...}
    payload = {"before": {"id": id, "name": ""} if op == "d" else None, "after": after, "source": {}, "op": op}
    if column:
        payload = wrap(payload, {"id": {"type": "int32"}, "name": {"type": "string"}, "value": column})
    key = None if op == "t" else key or orjson.dumps({"id": id})
    return make_message("part", orjson.dumps(payload), key=key, time=time, partition=partition, headers=headers)


def encode_decimal(unscaled):
    return base64.b64encode(unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)).decode()


def get_open_reasons():
    return list(DeadLetter.objects.filter(status="open").order_by("pk").values_list("reason", flat=True))


def get_deleted_ids():
    return set(Candidate.objects.filter(run=None, resolution="pending").values_list("external_id", flat=True))


def get_risks(*messages):
    return find_risks(get_catalog(), "part", [Message(key=item["key"], value=item["value"]) for item in messages])


@pytest.mark.parametrize(
    ("kind", "column", "value", "expected"),
    [
        ("float", DECIMAL | {"parameters": {"scale": "8"}}, encode_decimal(-4806000000), -48.06),
        ("number", DECIMAL | {"parameters": {"scale": "2"}}, encode_decimal(10**40 + 1), f"{10**38}.01"),
        ("number", DECIMAL | {"parameters": {"scale": "2"}}, 1.5, "1.5"),
        ("integer", DECIMAL | {"parameters": {"scale": "0"}}, encode_decimal(6000), 6000),
        ("identifier", DECIMAL | {"parameters": {"scale": "0"}}, encode_decimal(276), "276"),
        ("number", {"name": "io.debezium.data.VariableScaleDecimal"}, {"scale": 3, "value": "z8c="}, "-12.345"),
        ("integer", {"type": "string"}, "1234", 1234),
        ("date", {"name": "io.debezium.time.Date"}, -1, "1969-12-31"),
        ("text", {"name": "io.debezium.time.Date"}, 20605, "2026-06-01"),
        ("text", {"name": "io.debezium.time.MicroTime"}, 45_000_000_000, "12:30:00"),
        ("timestamp", {"name": "io.debezium.time.Timestamp"}, 1780315200123, "2026-06-01T12:00:00.123000Z"),
        ("timestamp", {"name": "io.debezium.time.MicroTimestamp"}, 1780315200123456, "2026-06-01T12:00:00.123456Z"),
        ("timestamp", {"name": "io.debezium.time.NanoTimestamp"}, 1780315200 * 10**9, "2026-06-01T12:00:00Z"),
        ("translations", {"type": "string", "name": "io.debezium.data.Json"}, '{"de": "Wien"}', {"de": "Wien"}),
    ],
)
def test_a_logical_type_is_decoded_from_the_schema(kind, column, value, expected):
    define_parts(f'kind = "{kind}"')

    deliver_messages(make_change(column=column, value=value))

    assert get_state("part:1")["value"] == expected


@pytest.mark.parametrize(
    ("field", "source", "value", "expected"),
    [
        ('kind = "float", scale = 8', "", encode_decimal(4806000000), 48.06),
        ('kind = "integer", scale = 0', "", "1234", -2658824),
        ('kind = "integer"', 'decimal_handling_mode = "string"', "1234", 1234),
        ('kind = "number"', "", {"scale": 3, "value": "z8c="}, "-12.345"),
        ('kind = "number"', "", 12.5, "12.5"),
        ('kind = "date"', "", 20605, "2026-06-01"),
        ('kind = "timestamp", scale = 6', "", 1780315200 * 10**6, "2026-06-01T12:00:00Z"),
        ('kind = "timestamp"', "", "2026-06-01T10:00:00.500000Z", "2026-06-01T10:00:00.500000Z"),
    ],
)
def test_without_a_schema_the_definition_gives_the_scale(field, source, value, expected):
    define_parts(field, source)

    deliver_messages(make_change(value=value))

    assert get_state("part:1")["value"] == expected


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        ("float", "AR51vYA=", "`value.converter.decimal.format=NUMERIC`"),
        ("integer", "1234", "may be a decimal in base64"),
        ("timestamp", 1780315200000, "a `scale` of 3 for milliseconds"),
        ("date", 2146033979, "is infinite"),
    ],
)
def test_without_a_schema_a_value_with_two_readings_is_never_guessed(kind, value, cause):
    define_parts(f'kind = "{kind}"')

    deliver_messages(make_change(value=value))

    assert cause in DeadLetter.objects.get(entry_key="part:1").reason
    assert not Entry.objects.exists()


@pytest.mark.parametrize(
    ("envelope", "source", "placeholder"),
    [
        ("debezium", "", UNAVAILABLE),
        ("debezium", "", base64.b64encode(UNAVAILABLE.encode()).decode()),
        ("none", 'root = "after"', UNAVAILABLE),
        ("none", 'root = "after"\ndeletes = { when = "op", equals = "d" }', UNAVAILABLE),
    ],
)
def test_an_unavailable_value_keeps_the_stored_one_under_any_mapping(envelope, source, placeholder):
    define_parts(source=source, envelope=envelope)
    deliver_messages(make_change(value="long"))

    deliver_messages(make_change("u", name="Renamed", value=placeholder))
    deliver_messages(make_change("u", name=placeholder, value="longer"))

    states = [(state["name"], state["value"]) for state in get_published_states("part:1")]
    assert states == [("Part 1", "long"), ("Renamed", "long"), ("Renamed", "longer")]


def test_a_row_that_a_transform_has_unwrapped_keeps_its_logical_types_and_its_tombstones():
    define_parts('kind = "date"', 'root = "payload"', envelope="none")
    fields = [{"field": "value", "type": "int32", "name": "io.debezium.time.Date"}]
    value = {"schema": {"type": "struct", "fields": fields}, "payload": {"id": 1, "name": "Bolt", "value": 20605}}

    deliver_messages(make_message("part", value), make_message("part", None, key=orjson.dumps(wrap({"id": 1}, {}))))

    assert get_state("part:1")["value"] == "2026-06-01"
    assert get_deleted_ids() == {"1"}


def test_an_unavailable_value_that_the_replica_lacks_is_a_dead_letter_until_a_snapshot_sends_it():
    define_parts()
    deliver_messages(make_change(value="old"), make_change("u", name=None, value="new"))

    deliver_messages(make_change("u", value=UNAVAILABLE), make_change("c", 2, value=UNAVAILABLE))

    codes = DeadLetter.objects.filter(status="open").order_by("pk").values_list("reason_code", flat=True)
    assert list(codes) == ["missing_name", "unavailable_value", "unavailable_value"]
    deliver_messages(make_change("r", value="new"), make_change("r", 2, value="two"))
    assert [get_state(key)["value"] for key in ("part:1", "part:2")] == ["new", "two"]
    assert get_open_reasons() == []


def test_an_absent_column_is_a_dead_letter_that_a_corrected_path_replays():
    define_parts()
    deliver_messages(make_change(value="kept"))

    deliver_messages(make_change("u", value=..., renamed="changed"))

    assert "no column `value`" in get_open_reasons()[0]
    assert get_state("part:1")["value"] == "kept"
    define_parts(source='paths = { value = "renamed" }')
    replay_dead_letters(selection=DeadLetter.objects.all(), acting_user=get_system_user())
    assert get_state("part:1")["value"] == "changed"


def test_a_field_with_an_empty_path_needs_no_column():
    define_parts(source='paths = { value = "" }')

    deliver_messages(make_change(value=...))

    assert get_state("part:1")["value"] is None


@pytest.mark.parametrize("key", [b'{"id":2}', orjson.dumps(wrap({"id": 2}, {})), b"2"])
def test_a_delete_and_its_tombstone_queue_the_entry_once(key):
    define_parts()
    deliver_messages(make_change(), make_change(id=2))

    deliver_messages(make_change("d", 2, key=key), make_message("part", None, key=key))

    assert get_deleted_ids() == {"2"}
    assert get_open_reasons() == []


@pytest.mark.parametrize("key", [b'{"serial":7}', b"Struct{id=1}"])
def test_a_delete_under_another_key_names_the_setting_and_deletes_nothing(key):
    define_parts()

    deliver_messages(make_change(), make_change("d", key=key))

    assert "`message.key.columns`" in get_open_reasons()[0]
    assert get_deleted_ids() == set()


def test_a_truncate_deletes_the_rows_before_it_and_none_after_it():
    define_parts()
    deliver_messages(make_change(id=1), make_change(id=2))

    deliver_messages(make_change(id=3), make_change("t"), make_change(id=2), make_change(id=4))

    assert get_deleted_ids() == {"1", "3"}


def test_a_truncate_orders_other_partitions_by_time_whenever_they_arrive():
    define_parts()
    deliver_messages(make_change(id=1, time=10, partition=1), make_change(id=2, time=20, partition=1))
    deliver_messages(make_change(id=3, time=21, partition=1))

    deliver_messages(make_change("t", time=20))
    deliver_messages(make_change(id=4, time=19, partition=2), make_change(id=5, time=11, partition=2))
    deliver_messages(make_change(id=5, time=22, partition=2))

    assert get_deleted_ids() == {"1", "4"}


@pytest.mark.parametrize(
    ("envelope", "value", "hint"),
    [
        ("none", make_change()["value"], '`source.envelope = "debezium"`'),
        ("none", make_change(column={"type": "string"})["value"], '`source.envelope = "debezium"`'),
        ("none", orjson.dumps(wrap({"id": 1}, {})), '`source.root = "payload"`'),
        ("none", b"\0\0\0\0\x07\x02a", "schema id 7: set `source.format`"),
        ("debezium", b'{"id": 1, "name": "Bolt"}', '`source.envelope = "none"`'),
        ("debezium", b'{"schema": {"fields": 1}, "payload": {}}', "not a Kafka Connect schema"),
        ("debezium", b'{"op": [], "after": 1}', "not a Debezium change event"),
    ],
)
def test_a_message_in_another_format_names_the_setting_to_change(envelope, value, hint):
    define_parts(envelope=envelope)

    deliver_messages(make_message("part", value, key=1))

    assert hint in DeadLetter.objects.get(entry_key="part:1").reason


def test_a_nullable_column_with_a_default_is_a_risk_until_a_message_has_a_null_in_it():
    define_parts('kind = "integer"')
    column = {"type": "int16", "default": 2}
    replaced, null = make_change(column=column, value=2), make_change(column=column, value=None)

    [risk] = get_risks(replaced)

    assert "`after.value`" in risk
    assert "`value.converter.replace.null.with.default=false`" in risk
    assert get_risks(null, replaced) == []
    assert get_risks(make_change(column=column | {"optional": False}, value=2)) == []


def test_without_a_schema_the_risks_include_base64_text_and_another_key():
    define_parts('kind = "identifier"')

    risks = get_risks(make_change(value="AQ==", key=b'{"id": 1, "tenant": 2}'))

    assert "have no schema" in risks[0]
    assert "give `value` its `scale`" in risks[1]
    assert "keyed by `id`, `tenant`" in risks[2]


@pytest.mark.parametrize(
    ("field", "source", "cause"),
    [
        ('kind = "text"', 'version = "source.lsn"', "cannot be the LSN"),
        ('kind = "text"', 'root = "after"', "`source.root`: must be left out"),
        ('kind = "text"', 'paths = { id = "" }', "part of the key"),
        ('kind = "timestamp", scale = 2', "", "3, 6 or 9"),
    ],
)
def test_a_setting_that_cannot_work_with_debezium_is_rejected(field, source, cause):
    with pytest.raises(InvalidInput, match=cause):
        define_parts(field, source)


def test_the_mapping_file_rejects_the_lsn_too_and_accepts_the_example(use_mapping):
    use_mapping('envelope = "debezium"\n[fields]\nversion = "source.lsn"')
    assert "cannot be the LSN" in check_mapping_file()[0].msg

    use_mapping((EXAMPLES / "debezium.toml").read_text())
    assert check_mapping_file() == []
