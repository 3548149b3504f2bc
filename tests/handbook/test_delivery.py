"""The change feed, exports and SQL views."""

import csv
import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import orjson
import polars as pl
import pytest
from django.db import connection
from django.db.models import F
from psycopg.rows import dict_row

from core.alerts import get_open_alerts
from core.db.sql import get_database_time, open_raw_cursor
from core.errors import Refused
from handbook.definitions.catalog import get_catalog
from handbook.models import Change
from handbook.publishing.messages import ENVELOPE_KEYS, get_topic_name
from handbook.publishing.publisher import run_publisher
from handbook.replica.history import iter_states
from handbook.replica.sql_views import VIEW_ALERT, sync_view
from handbook.services import archiving
from snapshots.serialize import serialize_entry
from tests.handbook.kafka_support import read_published_states, wait_for_publisher
from tests.handbook.support import apply_rows, define_list, deliver_messages, make_cities, make_city, make_country
from tests.support.kafka import read_topic
from tests.support.waiting import wait_until

RATE = """
name = "rate"
source = { type = "kafka", topic = "bank.rates" }
[fields]
name = { kind = "text" }
order = { kind = "integer" }
share = { kind = "float" }
amount = { kind = "number" }
is_fixed = { kind = "boolean" }
since = { kind = "date" }
seen_at = { kind = "timestamp" }
names = { kind = "translations" }
"""
RATE_ROW = {
    "id": "a",
    "name": "=1+1",
    "order": 2**62,
    "share": 1,
    "amount": "0.10000000000000000001",
    "is_fixed": False,
    "since": "2026-06-01",
    "seen_at": "2026-06-01T14:00:00+02:00",
    "names": {"de": "Zins"},
}


@pytest.fixture
def rates(db):
    define_list(RATE)
    apply_rows("rate", RATE_ROW, {"id": "b"})


def follow_feed(api, cursor, limit=1000):
    """Return the events after `cursor`, and the cursor to poll with."""
    events, page = [], {"next": cursor, "has_more": True}
    while page["has_more"]:
        page = api.get("changes/city", {"cursor": page["next"], "limit": limit}).json()
        events += page["items"]
    return events, page["next"]


def read_csv(response):
    return list(csv.DictReader(response.getvalue().decode("utf-8-sig").splitlines()))


def query_rows(statement):
    with open_raw_cursor() as cursor:
        cursor.row_factory = dict_row
        return cursor.execute(statement).fetchall()


def execute_sql(statement):
    with open_raw_cursor() as cursor:
        cursor.execute(statement)


def test_the_feed_pages_through_one_list_and_always_gives_a_cursor(db, viewer_api):
    events, cursor = follow_feed(viewer_api, "")
    assert events == []
    deliver_messages(make_country(), *make_cities(range(4)))

    events, cursor = follow_feed(viewer_api, cursor, limit=2)
    assert [event["id"] for event in events] == ["0", "1", "2", "3"]
    deliver_messages(make_country(name="Deutschland"), make_city("1", "Bonn"))

    events, cursor = follow_feed(viewer_api, cursor)
    assert [(event["name"], event["replica_version"]) for event in events] == [("Bonn", 2)]
    assert follow_feed(viewer_api, cursor) == ([], cursor)


def test_the_feed_rejects_a_cursor_of_another_list_or_from_before_a_restore(hundred_cities, viewer_api):
    _, cursor = follow_feed(viewer_api, "")

    assert viewer_api.get("changes/country", {"cursor": cursor}).status_code == 422
    assert viewer_api.get("changes/city", {"cursor": "x"}).status_code == 422
    assert viewer_api.get("changes/city", {"after": cursor}).status_code == 422
    assert viewer_api.get("changes/nothing").status_code == 404
    # After a restore, the same ids belong to later changes.
    Change.objects.update(occurred_at=F("occurred_at") + timedelta(days=1))
    response = viewer_api.get("changes/city", {"cursor": cursor})
    assert response.status_code == 410
    assert response.json()["code"] == "cursor_expired"


def test_an_export_is_the_state_of_its_cursor_and_its_etag_changes_with_its_list(hundred_cities, viewer_api):
    before = get_database_time()
    response = viewer_api.get("exports/city.jsonl")
    condition = {"If-None-Match": response["ETag"]}
    deliver_messages(make_country(name="Deutschland"))
    assert viewer_api.get("exports/city.jsonl", headers=condition).status_code == 304
    assert viewer_api.get("exports/city.csv", headers=condition).status_code == 200

    deliver_messages(make_city("1", "Bonn"))

    content = response.getvalue()
    assert len(content.splitlines()) == 100
    assert b"Bonn" not in content
    assert viewer_api.get("exports/city.jsonl", headers=condition).status_code == 200
    assert viewer_api.get("exports/city.csv", {"as_of": "0209-10-13T15:38:41-20:10"}).status_code == 200
    past = viewer_api.get("exports/city.jsonl", {"as_of": before.isoformat()})
    assert past.getvalue() == content
    assert [event["name"] for event in follow_feed(viewer_api, past["Refdesk-Cursor"])[0]] == ["Bonn"]
    assert viewer_api.get("exports/city.xlsx").status_code == 422


def test_exports_and_snapshots_have_replaced_by_only_while_it_is_set(hundred_cities, administrator, viewer_client):
    def download_rows():
        return read_csv(viewer_client.get("/admin/handbook/city/download.csv"))

    assert "replaced_by" not in download_rows()[0]
    archiving.archive_entries(keys=["city:0"], replaced_by="1", acting_user=administrator)

    assert [row["replaced_by"] for row in download_rows()[:2]] == ["1", ""]
    assert [b'"replaced_by":"1"' in serialize_entry("city", state) for state in iter_states("city")].count(True) == 1
    archiving.restore_entries(keys=["city:0"], acting_user=administrator)
    assert "replaced_by" not in download_rows()[0]


def test_parquet_csv_and_the_view_keep_each_kind(rates, viewer_api):
    expected = RATE_ROW | {"since": date(2026, 6, 1), "seen_at": datetime(2026, 6, 1, 12, tzinfo=UTC)}
    expected |= {"is_archived": False, "replica_version": 1}

    frame = pl.read_parquet(io.BytesIO(viewer_api.get("exports/rate.parquet").getvalue()))
    first_row = read_csv(viewer_api.get("exports/rate.csv"))[0]

    assert frame.row(0, named=True) == expected | {"names": '{"de":"Zins"}'}
    assert frame["since"].null_count() == 1
    assert first_row.items() >= {"name": "'=1+1", "is_fixed": "false", "amount": RATE_ROW["amount"]}.items()
    view_row = query_rows("SELECT * FROM handbook.rate ORDER BY id")[0]
    assert view_row == expected | {
        "amount": Decimal(RATE_ROW["amount"]),
        "replaced_by": None,
        "names": '{"de": "Zins"}',
    }


def test_a_past_export_has_text_where_a_field_then_had_another_kind(db, viewer_api):
    define_list(RATE.replace('order = { kind = "integer" }', 'order = { kind = "text" }'))
    apply_rows("rate", {"id": "a", "order": "first"})
    before = get_database_time()
    apply_rows("rate", {"id": "a", "order": "1"})
    define_list(RATE)

    past, present = (viewer_api.get("exports/rate.parquet", query) for query in ({"as_of": before.isoformat()}, {}))

    assert pl.read_parquet(io.BytesIO(past.getvalue()))["order"].to_list() == ["first"]
    assert pl.read_parquet(io.BytesIO(present.getvalue()))["order"].to_list() == [1]
    assert query_rows('SELECT "order" FROM handbook.rate') == [{"order": 1}]


def test_a_view_follows_its_definition_and_never_drops_what_depends_on_it(rates):
    execute_sql("CREATE VIEW report AS SELECT share FROM handbook.rate")
    define_list(RATE + 'note = { kind = "text" }')
    assert query_rows("SELECT DISTINCT note FROM handbook.rate") == [{"note": None}]

    with pytest.raises(Refused, match="view report depends on"):
        define_list(RATE)
    assert "note" in get_catalog()["rate"].fields
    execute_sql("DROP VIEW report")
    define_list(RATE)

    assert "note" not in query_rows("SELECT * FROM handbook.rate")[0]


def test_the_documented_grant_covers_new_views_and_no_table(hundred_cities):
    execute_sql(
        "CREATE ROLE delivery_reader; GRANT USAGE ON SCHEMA handbook TO delivery_reader;"
        "GRANT SELECT ON ALL TABLES IN SCHEMA handbook TO delivery_reader;"
        "ALTER DEFAULT PRIVILEGES IN SCHEMA handbook GRANT SELECT ON TABLES TO delivery_reader"
    )
    define_list(RATE)

    execute_sql("SET LOCAL ROLE delivery_reader")
    assert query_rows("SELECT count(*) FROM handbook.city") == [{"count": 100}]
    assert query_rows("SELECT * FROM handbook.rate") == []
    assert query_rows("SELECT has_table_privilege('public.auth_user', 'SELECT') AS allowed") == [{"allowed": False}]


def test_a_missing_privilege_for_the_views_raises_an_alert(rates):
    definition = get_catalog()["rate"].definition
    execute_sql(
        "DROP VIEW handbook.rate; CREATE ROLE delivery_owner;"
        "GRANT ALL ON ALL TABLES IN SCHEMA public TO delivery_owner;"
        "SET LOCAL ROLE delivery_owner"
    )
    sync_view(definition)
    assert "permission denied for schema handbook" in get_open_alerts().get(kind=VIEW_ALERT).message

    execute_sql("RESET ROLE")
    sync_view(definition)
    assert not get_open_alerts().filter(kind=VIEW_ALERT).exists()


def test_a_client_of_an_export_and_the_feed_holds_what_the_topic_and_the_view_hold(run_loop, administrator, viewer_api):
    deliver_messages(make_country(), *make_cities(range(60)))
    stop_publisher, stopping = run_loop(run_publisher), threading.Event()

    def edit_city(generator):
        apply_rows("city", {"id": generator.randrange(70), "name": f"N{generator.random()}", "country_id": "82"})

    def edit_currency(generator):
        apply_rows("currency", {"id": "eur", "name": f"N{generator.random()}", "code": "EUR"})

    def archive_city(generator):
        keys, successor_id = [f"city:{generator.randrange(50)}"], generator.choice([None, "55", "56"])
        archiving.archive_entries(keys=keys, replaced_by=successor_id, acting_user=administrator)

    def repeat_write(write, seed):
        generator = random.Random(seed)
        try:
            while not stopping.wait(0.02):
                write(generator)
        finally:
            connection.close()

    def wait_for_changes():
        count = Change.objects.count()
        wait_until(lambda: Change.objects.count() > count + 8)

    with ThreadPoolExecutor(3) as pool:
        writers = [
            pool.submit(repeat_write, write, seed)
            for seed, write in enumerate([edit_city, edit_currency, archive_city])
        ]
        try:
            wait_for_changes()
            export = viewer_api.get("exports/city.jsonl")
            wait_for_changes()
            held = {state["id"]: state for state in map(orjson.loads, export.getvalue().splitlines())}
            events, cursor = [], export["Refdesk-Cursor"]
            for index in range(6):
                if index == 2:
                    wait_until(lambda: read_topic(get_topic_name("city")))
                    stop_publisher()
                if index == 4:
                    run_loop(run_publisher)
                new_events, cursor = follow_feed(viewer_api, cursor, limit=7)
                events += new_events
                wait_for_changes()
        finally:
            stopping.set()
    assert [writer.result() for writer in writers] == [None] * 3
    events += follow_feed(viewer_api, cursor)[0]
    for event in events:
        assert event["replica_version"] == held.get(event["id"], {"replica_version": 0})["replica_version"] + 1
        held[event["id"]] = {name: value for name, value in event.items() if name not in ENVELOPE_KEYS}
    wait_for_publisher()

    assert held == read_published_states("city")
    view = {row["id"]: row for row in query_rows("SELECT * FROM handbook.city")}
    assert {id: {"replaced_by": None} | state for id, state in held.items()} == view
    assert any("replaced_by" in event for event in events)
    published = [orjson.loads(message.value()) for message in read_topic(get_topic_name("city"))]
    assert all(event in published for event in events)
