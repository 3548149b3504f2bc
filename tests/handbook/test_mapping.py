import orjson
import pytest
from django.core.management import CommandError, call_command

from handbook.definitions.catalog import get_catalog
from handbook.definitions.mapping import check_mapping_file
from handbook.models import DeadLetter, SourceTopic, WaitingEvent
from tests.handbook.support import (
    deliver_messages,
    get_entry,
    get_findings,
    get_state,
    get_sync_state,
    make_city,
    make_message,
    make_tombstone,
    run_reconciliation,
)
from tests.support.kafka import send_messages


def make_change(list_name, op, lsn, **row):
    before, after = (row, None) if op == "d" else (None, row)
    value = orjson.dumps({"before": before, "after": after, "source": {"lsn": lsn}, "op": op, "ts_ms": 1})
    return make_message(list_name, value, key=orjson.dumps({"id": row["id"]}))


ENVELOPE_MAPPING = """
group = "refdesk"
root = "after"
key_id = "id"

[deletes]
when = "op"
equals = "d"
id = "before.id"

[fields]
version = "source.lsn"

[country]
topic = "geo.public.countries"
fields = { alpha2 = "after.iso2", alpha3 = "after.iso3", numeric = "after.numeric_code" }

[region]
topic = "geo.public.states"
fields = { code = "after.iso3166_2" }

[city]
topic = "geo.public.cities"
fields = { region_id = "after.state_id" }

[currency]
topic = "geo.public.currencies"

[language]
topic = "geo.public.languages"
"""
GERMANY = {"id": 82, "name": "Germany", "iso2": "DE", "iso3": "DEU", "numeric_code": "276"}
BERLIN = {"id": 24053, "name": "Berlin", "country_id": 82, "state_id": 3010, "latitude": "52.52437000"}


@pytest.fixture
def envelope_mapping(db, use_mapping):
    use_mapping(ENVELOPE_MAPPING)


def make_state(id):
    return make_change("region", "r", 1, id=id, name=f"State {id}", country_id=82, iso3166_2="DE-BE")


def test_a_mapping_file_for_an_envelope_replicates_three_tables_in_any_order(envelope_mapping):
    deliver_messages(make_change("city", "r", 1, **BERLIN))
    deliver_messages(make_change("country", "r", 1, **GERMANY))
    assert WaitingEvent.objects.get().parent_key == "region:3010"
    deliver_messages(make_state(3010))
    deliver_messages(
        make_change("city", "u", 9, **BERLIN | {"name": "Berlin-Mitte"}), make_change("city", "u", 8, **BERLIN)
    )

    assert (
        get_state("city:24053").items() >= {"name": "Berlin-Mitte", "region_id": "3010", "latitude": 52.52437}.items()
    )
    assert get_state("region:3010")["code"] == "DE-BE"
    assert get_state("country:82")["numeric"] == "276"
    assert not DeadLetter.objects.exists()


def test_a_debezium_delete_and_its_tombstone_flag_the_entry_and_archive_nothing(envelope_mapping):
    deliver_messages(make_change("country", "r", 1, **GERMANY), make_state(3010), make_state(3011))

    deliver_messages(make_change("region", "d", 2, id=3010), make_message("region", None, key=b'{"id": 3011}'))

    for key in ("region:3010", "region:3011"):
        assert get_sync_state(key).deleted_at_source is not None
        assert not get_entry(key).is_archived
    assert not DeadLetter.objects.exists()


def test_a_region_with_a_topic_of_its_own_is_judged_like_any_entry(envelope_mapping):
    deliver_messages(
        make_change("country", "r", 1, **GERMANY),
        *map(make_state, range(3010, 3030)),
        make_change("city", "r", 1, **BERLIN),
    )

    run = run_reconciliation(
        *map(make_state, range(3012, 3030)), make_change("city", "r", 1, **BERLIN), types=["region", "city"], region=18
    )

    assert get_findings(run) == {"region:3010": "live_children", "region:3011": "counts_met"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[town]\ntopic = 'a'", "unknown field `town`"),
        ("[city.fields]\nlat = 'a'", "[city.fields] has no field `lat`"),
        ("[fields]\nrev = 'a'", "[fields] has no field `rev`"),
        ("[city]\ntopic = 'a'\n[country]\ntopic = 'a'", "each list needs a topic of its own"),
        ("group = ", "Invalid value"),
    ],
)
def test_a_faulty_mapping_stops_start_up_with_its_cause(use_mapping, text, cause):
    use_mapping(text)

    [error] = check_mapping_file()

    assert cause in error.msg


def test_check_shows_how_the_latest_messages_map_and_changes_nothing(own_topics, capsys):
    topics = {name: schema.topic for name, schema in get_catalog().items()}
    send_messages(topics["country"], [("82", {"id": 82, "name": f"Name {n}", "alpha2": "de"}) for n in range(9)])
    send_messages(topics["city"], [("1", {"id": 1, "title": "Bonn"})])

    with pytest.raises(CommandError, match="1 of these would be dead letters"):
        call_command("handbook", "check", "--messages", "2", "--json")

    report = {item["type"]: item["messages"] for item in orjson.loads(capsys.readouterr().out)}
    assert [(item["name"], item["alpha2"]) for item in report["country"]] == [("Name 7", "DE"), ("Name 8", "DE")]
    assert report["city"][0]["reason"] == "`name` is missing."
    assert report["currency"] == []
    assert not SourceTopic.objects.exists()
    assert not DeadLetter.objects.exists()


def test_check_fails_when_no_source_topic_exists(own_topics):
    with pytest.raises(CommandError, match="None of the lists' topics exists"):
        call_command("handbook", "check")


@pytest.mark.parametrize("key", [b"1", b'"1"', b'{"id": 1}'])
def test_a_tombstone_is_understood_with_a_plain_or_a_json_key(germany, key):
    deliver_messages(make_city("1"), make_tombstone("city", key))

    assert get_sync_state("city:1").deleted_at_source is not None


def test_a_tombstone_whose_json_key_has_no_id_is_a_dead_letter(germany):
    deliver_messages(make_tombstone("city", b'{"city_id": 1}'))

    assert DeadLetter.objects.get().reason_code == "missing_id"
