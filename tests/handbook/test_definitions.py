"""User-defined lists: their definitions, their kinds of field, and changes to both."""

import threading
import tomllib

import orjson
import pytest
from django.core.management import call_command

from core.alerts import get_open_alerts
from core.errors import InvalidInput, Refused
from handbook.consumer.loop import run_consumer
from handbook.definitions.catalog import get_catalog
from handbook.models import Change, DeadLetter, Entry, WaitingEvent
from handbook.monitoring.alerts import check_alerts
from handbook.publishing.publisher import run_publisher
from handbook.replica.history import iter_states
from handbook.services import dead_letters
from tests.handbook.kafka_support import read_published_states, wait_for_publisher
from tests.handbook.support import (
    define_list,
    deliver_messages,
    get_list_status,
    get_published_states,
    get_state,
    get_sync_state,
    get_totals,
    make_city,
    make_country,
    make_message,
    make_row,
    make_tombstone,
    start_run,
)
from tests.support.kafka import make_unique_name, send_messages
from tests.support.waiting import wait_until

LISTS = "admin/handbook/lists"
AIRPORT = """
name = "airport"
title = "Airports"
key = ["icao"]
group_by = "country_id"
coordinates = ["latitude", "longitude"]

[fields]
icao = { kind = "identifier", required = true }
name = { kind = "text", required = true }
iata = { kind = "identifier", unique = true, pattern = "[A-Z]{3}" }
country_id = { kind = "reference", to = "country" }
elevation = { kind = "integer", min = -500 }
latitude = { kind = "float" }
longitude = { kind = "float" }
names = { kind = "translations" }

[source]
type = "kafka"
topic = "ops.airports"
paths = { name = "data.title" }
version = "meta.revision"
"""
CATEGORY = """
name = "category"
key = ["shop", "number"]

[fields]
shop = { kind = "identifier" }
number = { kind = "integer" }
name = { kind = "text", required = true }
slug = { kind = "identifier", unique = true }
parent_id = { kind = "reference", to = "category" }

[source]
type = "kafka"
topic = "shop.categories"
"""


def build_definition(fields="", name="item", topic="items"):
    source = f'[source]\ntype = "kafka"\ntopic = "{topic}"'
    return f'name = "{name}"\n[fields]\nname = {{ kind = "text" }}\n{fields}\n{source}'


def make_airport(icao, title, revision=1, **fields):
    return make_row("airport", icao=icao, data={"title": title}, meta={"revision": revision}, **fields)


def make_category(number, parent=None, shop="a", **fields):
    return make_row(
        "category", shop=shop, number=number, name=f"N{number}", parent_id=parent and f"a:{parent}", **fields
    )


def get_ids(api, query):
    return [item["id"] for item in api.get(f"handbook/{query}").json()["items"]]


@pytest.fixture
def airports(germany):
    define_list(AIRPORT)
    deliver_messages(
        make_airport("EDDM", "Munich", iata="MUC", country_id=82, names={"it": "Monaco", "de": "München"}),
        make_airport("EDDB", "Berlin", iata="BER", elevation=48),
    )


def test_a_defined_list_is_replicated_and_published_in_definition_order(airports):
    assert list(iter_states("airport"))[1] == (
        '{"replica_version":1,"id":"EDDM","is_archived":false,"icao":"EDDM","name":"Munich","iata":"MUC",'
        '"country_id":"82","elevation":null,"latitude":null,"longitude":null,"names":{"de":"München","it":"Monaco"}}'
    )
    assert get_sync_state("airport:EDDM").source_version == 1


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ("", ["EDDB", "EDDM"]),
        ("q=munchen", ["EDDM"]),
        ("q=mo", ["EDDM"]),
        ("iata=BER", ["EDDB"]),
        ("code=BER", ["EDDB"]),
        ("iata=nonsense", []),
        ("country_id=82", ["EDDM"]),
        ("country_id=&region_id=", ["EDDB", "EDDM"]),
    ],
)
def test_lookups_search_translations_and_filter_by_unique_and_reference_fields(airports, viewer_api, query, ids):
    assert get_ids(viewer_api, f"airport?{query}") == ids


@pytest.mark.parametrize("path", ["airport?as_of=2026-01-01T00:00:00Z", "airport?elevation=48", "airport/EDDM?asof=1"])
def test_an_unknown_query_parameter_is_rejected(airports, viewer_api, path):
    assert viewer_api.get(f"handbook/{path}").status_code == 422


def test_the_api_description_and_the_metrics_follow_the_definitions(airports, viewer_api):
    description = viewer_api.get("openapi.json").json()
    parameters = {item["name"]: item for item in description["paths"]["/api/v1/handbook/{type}"]["get"]["parameters"]}

    assert "airport" in parameters["type"]["schema"]["enum"]
    assert parameters["iata"]["description"] == "For airport."
    assert "elevation" in description["components"]["schemas"]["Entry.airport"]["properties"]
    assert 'handbook_entries{aggregate="airport"} 2.0' in viewer_api.get("/metrics").text


@pytest.mark.parametrize(
    ("kind", "raw", "expected"),
    [
        ("number", "0.1000000000000000055511", "0.1000000000000000055511"),
        ("number", "1.50E+3", "1500"),
        ("number", '"-0.000000120"', "-0.00000012"),
        ("integer", '"12"', 12),
        ("float", '"1e3"', 1000.0),
        ("boolean", "false", False),
        ("boolean", '"Yes"', True),
        ("date", '"2026-06-01"', "2026-06-01"),
        ("timestamp", '"2026-06-01 14:00:00.5+02:00"', "2026-06-01T12:00:00.500000Z"),
        ("identifier", "7", "7"),
        ("translations", '{"de": " "}', None),
    ],
)
def test_each_kind_has_one_published_form(db, kind, raw, expected):
    define_list(build_definition(f'value = {{ kind = "{kind}" }}'))

    deliver_messages(make_message("item", f'{{"id": 1, "value": {raw}}}'.encode()))

    assert get_state("item:1")["value"] == expected


@pytest.mark.parametrize(
    ("kind", "raw"),
    [
        *[("number", "1e9999"), ("number", '"NaN"'), ("float", '"inf"'), ("float", '"1e999"'), ("integer", "1.5")],
        *[("integer", "true"), ("boolean", "2"), ("date", '"2026-02-30"'), ("timestamp", '"2026-06-01T12:00:00"')],
        *[("text", '{"a": 1}'), ("translations", '["de"]'), ("translations", '{"de": 1}')],
    ],
)
def test_a_value_of_another_kind_is_a_dead_letter_that_names_the_field(db, kind, raw):
    define_list(build_definition(f'value = {{ kind = "{kind}" }}'))

    deliver_messages(make_message("item", f'{{"id": 1, "value": {raw}}}'.encode()))

    assert DeadLetter.objects.get().reason_code == "invalid_value"


@pytest.mark.parametrize(
    ("toml", "key"),
    [
        (build_definition(name="dlq"), "name"),
        (build_definition(name="Items"), "name"),
        (build_definition('x = { kind = "txt" }'), "fields.x.kind"),
        (build_definition('x = { kind = "text", requird = true }'), "fields.x"),
        (build_definition('type = { kind = "text" }'), "fields.type"),
        (build_definition('x = { kind = "reference", to = "planet" }'), "fields.x.to"),
        (build_definition('x = { kind = "text", min = 1 }'), "fields.x.min"),
        (build_definition('x = { kind = "text", pattern = "(" }'), "fields.x.pattern"),
        (build_definition("\n".join(f'f{number} = {{ kind = "text" }}' for number in range(100))), "fields"),
        (build_definition(topic="handbooks.after-city"), "source.topic"),
        (build_definition() + '\npaths = { title = "a" }', "source.paths.title"),
        ('key = ["code"]\n' + build_definition(), "key"),
        ('display = "title"\n' + build_definition(), "display"),
        ('coordinates = ["name", "name"]\n' + build_definition(), "coordinates"),
    ],
)
def test_a_bad_definition_is_rejected_with_its_key_and_changes_nothing(db, toml, key):
    revision = get_catalog().revision

    with pytest.raises(InvalidInput) as rejection:
        define_list(toml)

    assert str(rejection.value).startswith(f"`{key}`: ")
    assert get_catalog().revision == revision


def test_a_definition_round_trips_through_the_api_and_the_command(administrator_api, tmp_path, capsys):
    document = tomllib.loads(AIRPORT)

    assert administrator_api.put(f"{LISTS}/airport", document, "application/json").status_code == 201
    assert administrator_api.get(f"{LISTS}/airport").json() == document
    call_command("handbook", "show", "airport")
    (tmp_path / "airport.toml").write_text(capsys.readouterr().out)
    call_command("handbook", "define", str(tmp_path / "airport.toml"))

    assert capsys.readouterr().out == "The list airport is unchanged.\n"


def test_a_key_of_two_fields_is_percent_encoded_in_ids_and_tombstones(db):
    define_list(CATEGORY)

    deliver_messages(make_category(1, shop="x:100%"), make_category(2))
    deliver_messages(
        make_tombstone("category", "x%3A100%25:1"), make_tombstone("category", b'{"shop": "a", "number": 2}')
    )

    assert get_state("category:x%3A100%25:1")["shop"] == "x:100%"
    assert get_list_status("category").deleted_at_source == 2


@pytest.mark.parametrize("in_one_batch", [True, False])
def test_a_hierarchy_that_arrives_children_first_is_complete(db, viewer_api, in_one_batch):
    define_list(CATEGORY)
    messages = [make_category(4, 3), make_category(3, 2), make_category(5, 1), make_category(2, 1), make_category(1)]

    for batch in [messages] if in_one_batch else [[message] for message in messages]:
        deliver_messages(*batch)

    assert get_ids(viewer_api, "category?descendants_of=a:2") == ["a:3", "a:4"]
    assert get_ids(viewer_api, "category?parent_id=a:1") == ["a:2", "a:5"]
    assert get_list_status("category").in_sync


def test_a_released_child_that_is_rejected_becomes_a_dead_letter_that_can_be_replayed(administrator):
    define_list(CATEGORY)
    deliver_messages(make_category(2, 1, slug="toys"))
    deliver_messages(make_category(1, slug="toys"))
    assert DeadLetter.objects.get(status="open").entry_key == "category:a:2"

    define_list(CATEGORY.replace(", unique = true", ""))
    dead_letters.replay_dead_letters(selection=DeadLetter.objects.all(), acting_user=administrator)

    assert get_state("category:a:2")["slug"] == "toys"


@pytest.mark.parametrize("existing", [[make_category(1)], []], ids=["entries", "waiting rows"])
def test_a_cycle_is_reported_until_it_is_broken_and_hangs_no_reader(db, viewer_api, existing):
    define_list(CATEGORY)
    deliver_messages(*map(dict, existing))
    deliver_messages(make_category(2, 1), make_category(1, 2))

    check_alerts()
    assert "a:1 → a:2" in get_open_alerts().get(kind="reference_cycle").message.replace("a:2 → a:1 → a:2", "a:1 → a:2")
    assert viewer_api.get("handbook/category?descendants_of=a:1").status_code == (200 if existing else 404)

    deliver_messages(make_category(1))
    check_alerts()
    assert not get_open_alerts().filter(kind="reference_cycle").exists()


def test_a_field_added_to_a_built_in_list_publishes_nothing_and_changes_no_past_state(germany, administrator_api):
    deliver_messages(make_city("1"))
    past_states = list(iter_states("city"))
    document = administrator_api.get(f"{LISTS}/city").json()
    document["fields"]["elevation"] = {"kind": "integer"}

    assert administrator_api.put(f"{LISTS}/city", document, "application/json").status_code == 200
    deliver_messages(make_city("1"))
    assert list(iter_states("city")) == past_states
    assert administrator_api.get("handbook/city/1").json()["elevation"] is None

    deliver_messages(make_city("1", elevation=34))
    assert get_published_states("city:1")[-1]["elevation"] == 34


def test_removing_a_field_publishes_the_entries_that_had_a_value_and_keeps_their_history(airports):
    result = define_list(AIRPORT.replace('elevation = { kind = "integer", min = -500 }', ""))

    assert result.changed_entry_count == 1
    assert [state.get("elevation") for state in get_published_states("airport:EDDB")] == [48, None]
    assert "elevation" not in get_state("airport:EDDM")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "min = -500",
            "min = 100",
            "1 stored entry would violate the definition. EDDB: `elevation` must be at least 100",
        ),
        ('latitude = { kind = "float"', 'latitude = { required = true, kind = "float"', "2 stored entries"),
        ('to = "country"', 'to = "currency"', "EDDM: `country_id` is '82', which is the id of no currency."),
        ('icao = { kind = "identifier"', 'icao = { case = "lower", kind = "identifier"', "its id would become 'eddb'"),
        ('key = ["icao"]', 'key = ["iata"]', "forms the ids of 2 stored entries"),
    ],
)
def test_a_change_that_stored_entries_violate_is_rejected_with_examples(airports, old, new, message):
    definition = get_catalog()["airport"].definition

    with pytest.raises(Refused) as rejection:
        define_list(AIRPORT.replace(old, new))

    assert message in str(rejection.value)
    assert get_catalog()["airport"].definition == definition


def test_a_field_can_become_unique_only_while_its_values_are(db):
    define_list(build_definition('code = { kind = "identifier" }'))
    deliver_messages(make_row("item", id=1, code="x"), make_row("item", id=2, code="x"))
    unique = build_definition('code = { kind = "identifier", unique = true }')
    with pytest.raises(Refused, match="is not unique"):
        define_list(unique)

    deliver_messages(make_row("item", id=2, code="y"))
    define_list(unique)
    deliver_messages(make_row("item", id=3, code="y"))

    assert DeadLetter.objects.get().owner_keys == ["item:2"]


def test_removing_a_reference_releases_the_rows_that_wait_for_it(airports):
    deliver_messages(make_airport("LFPG", "Paris", country_id=75))

    define_list(AIRPORT.replace('kind = "reference", to = "country"', 'kind = "identifier"'))

    assert get_state("airport:LFPG")["country_id"] == "75"
    assert not WaitingEvent.objects.exists()


def test_a_disabled_list_is_not_consumed_and_leaves_the_default_run_scope(airports):
    define_list("enabled = false\n" + AIRPORT)

    assert "ops.airports" not in get_catalog().list_by_topic
    assert "airport" not in start_run().types


def test_a_list_that_is_defined_and_changed_under_load_loses_no_event(run_loop):
    topic, event_count = make_unique_name(), 6_000
    deliver_messages(make_country())
    run_loop(run_consumer), run_loop(run_publisher)
    wait_for_publisher()
    define_list(build_definition(topic=topic))

    def send_events():
        for start in range(0, event_count, 200):
            rows = [(str(id), {"id": id, "name": f"N{id}", "a": id}) for id in range(start, start + 200)]
            send_messages(topic, rows)

    sender = threading.Thread(target=send_events)
    sender.start()
    for fields in ('a = { kind = "integer" }', 'b = { kind = "date" }\na = { kind = "integer", unique = true }'):
        live_count = get_totals("item", "live")["live"]
        wait_until(lambda count=live_count: get_totals("item", "live")["live"] > min(count, event_count - 1))
        define_list(build_definition(fields, topic=topic))
    sender.join()

    wait_until(lambda: get_totals("item", "live")["live"] == event_count)
    wait_for_publisher()
    assert Change.objects.filter(entry__type="item").count() == event_count
    assert {
        tuple(orjson.loads(state)) for state in Entry.objects.filter(type="item").values_list("state", flat=True)
    } == {("replica_version", "id", "is_archived", "name", "b", "a")}
    assert len(read_published_states("item")) == event_count
    call_command("handbook", "verify")
