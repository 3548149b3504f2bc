import datetime as dt
import hashlib
import struct
import time
import uuid
import zoneinfo
from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest
from django.core.management import CommandError
from django.db import connection, transaction
from django.utils import timezone

from core.models import AuditEvent
from handbook.definitions.format import parse_definition
from handbook.models import Change
from handbook.services.archiving import archive_entries
from handbook.services.definitions import define_list
from snapshots import tasks
from snapshots.config import Dataset, SnapshotConfig
from snapshots.models import Inventory
from tests.snapshots.contract import reassemble_snapshots
from tests.snapshots.helpers import (
    apply_event,
    backdate_history,
    generate_content,
    get_outcomes,
    run_snapshot_command,
    set_schedule_switch,
)
from tests.support.kafka import read_topic
from tests.support.waiting import wait_until

pytestmark = pytest.mark.django_db(transaction=True)


def parse_rows(content):
    return list(map(orjson.loads, content.splitlines()))


@pytest.fixture
def handbook(administrator):
    """Bootstrapped on day 2."""
    apply_event("language", id="7", name="Deutsch", code="de")
    apply_event("country", id="82", name="Germany", alpha2="DE")
    apply_event(
        "city", id="9", name="Köln", country_id="82", region={"id": "3", "name": "NRW"}, latitude=50.9, longitude=7
    )
    apply_event("city", id="10", name="Bonn", country_id="82")
    apply_event("currency", id="1", name="Mark", code="DEM")
    archive_entries(keys=["currency:1"], acting_user=administrator)
    backdate_history(day=2)
    return SnapshotConfig.from_settings(Dataset.HANDBOOK)


def define_airports(administrator, **changes):
    document = {
        "name": "airport",
        "fields": {"name": {"kind": "text", "required": True}},
        "source": {"type": "kafka", "topic": "ops.airports"},
    }
    define_list(definition=parse_definition(document | changes), acting_user=administrator)


@pytest.fixture
def airports(handbook, administrator):
    """A user-defined list whose first entry arrived on day 4."""
    define_airports(administrator)
    apply_event("airport", id="EDDK", name="Köln/Bonn")
    Change.objects.filter(entry="airport:EDDK").update(occurred_at=handbook.get_day_end(4) - dt.timedelta(hours=1))
    return SnapshotConfig.from_settings(Dataset.HANDBOOK, list_name="airport")


@pytest.fixture
def move_midnight(tmp_path, settings):
    """Moves snapshots to a made-up time zone whose day ends within a second, and returns that day."""

    def move():
        midnight = timezone.now().replace(microsecond=0) + dt.timedelta(seconds=1)
        offset = -(midnight.hour * 3600 + midnight.minute * 60 + midnight.second)
        name = uuid.uuid4().hex
        (tmp_path / name).write_bytes(struct.pack(">4s16x6l lbb4s", b"TZif", 0, 0, 0, 0, 1, 4, offset, 0, 0, b"LMT"))
        zoneinfo.reset_tzpath([tmp_path, *zoneinfo.TZPATH])
        settings.REFDESK_SNAPSHOT_TIME_ZONE = name
        config = SnapshotConfig.from_settings(Dataset.HANDBOOK)
        day = config.get_day_at(midnight) - 1
        assert config.get_day_end(day) == midnight
        return config, day

    yield move
    zoneinfo.reset_tzpath()


def test_a_row_is_the_type_the_published_state_and_the_date_in_order_of_type_and_id(handbook):
    rows = parse_rows(generate_content(handbook, 2))
    published = orjson.loads(Change.objects.get(entry="city:9").state)

    assert [(row["type"], row["id"], row["is_archived"]) for row in rows] == [
        ("city", "10", False),
        ("city", "9", False),
        ("country", "82", False),
        ("currency", "1", True),
        ("language", "7", False),
        ("region", "3", False),
    ]
    assert list(rows[1].items()) == [("type", "city"), *published.items(), ("snapshot_date", "2026-06-03")]


def test_a_past_day_keeps_its_hash_after_later_renames_and_archives(handbook, administrator, tmp_path):
    summary = run_snapshot_command("--dataset", "handbook", "--day", 3, "--out", tmp_path / "before")

    apply_event("city", id="9", name="Cologne", country_id="82", region={"id": "3", "name": "North Rhine"})
    apply_event("city", id="11", name="Essen", country_id="82")
    archive_entries(keys=["city:10"], acting_user=administrator)

    assert run_snapshot_command("--dataset", "handbook", "--day", 3, "--out", tmp_path / "after") == summary
    assert run_snapshot_command("--verify", "--out", tmp_path / "before")[0]["outcome"] == "verified"
    assert AuditEvent.objects.filter(action="snapshot.exported").count() == 2


def test_a_change_exactly_on_the_boundary_counts(handbook):
    Change.objects.filter(entry="city:9").update(occurred_at=handbook.get_day_end(2))
    Change.objects.filter(entry="city:10").update(occurred_at=handbook.get_day_end(2) + dt.timedelta(microseconds=1))
    assert [row["id"] for row in parse_rows(generate_content(handbook, 2)) if row["type"] == "city"] == ["9"]


def test_a_snapshot_waits_for_a_transaction_that_spans_midnight(handbook, move_midnight):
    def generate_snapshot(config, day):
        try:
            return generate_content(config, day)
        finally:
            connection.close()

    def is_waiting():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()[0]

    with ThreadPoolExecutor(1) as thread:
        with transaction.atomic():
            apply_event("city", id="9", name="Before midnight", country_id="82")
            config, day = move_midnight()
            time.sleep(1)
            future = thread.submit(generate_snapshot, config, day)
            wait_until(lambda: is_waiting() or future.done())
        first = future.result()
    apply_event("city", id="9", name="After midnight", country_id="82")

    assert parse_rows(first)[1]["name"] == "Before midnight"
    assert generate_content(config, day) == first


def test_a_day_that_has_not_ended_or_precedes_the_bootstrap_is_refused(handbook, tmp_path):
    today = handbook.get_day_at(timezone.now())
    for sink in ([], ["--out", tmp_path / "out"]):
        with pytest.raises(CommandError, match=f"day {handbook.get_date(today)} has not ended"):
            run_snapshot_command("--dataset", "handbook", "--day", today, "--days", 2, *sink)
        with pytest.raises(CommandError, match="no day 2026-06-02: its days start on 2026-06-03"):
            run_snapshot_command("--dataset", "handbook", "--day", 2, *sink)
    assert get_outcomes() == []
    assert list(tmp_path.iterdir()) == []


def test_the_databases_clock_determines_whether_a_day_has_ended(handbook, tmp_path, set_clock):
    tomorrow = handbook.get_day_at(timezone.now()) + 1
    set_clock(tomorrow)
    with pytest.raises(CommandError, match="By PostgreSQL's clock"):
        run_snapshot_command("--dataset", "handbook", "--day", tomorrow, "--out", tmp_path)


def test_an_empty_handbook_has_no_days(tmp_path):
    with pytest.raises(CommandError, match="no days yet"):
        run_snapshot_command("--dataset", "handbook", "--day", 3, "--out", tmp_path)
    tasks.send_due_snapshots()
    assert get_outcomes() == []


def test_a_viewer_cannot_export_the_handbook(handbook, viewer, tmp_path):
    with pytest.raises(CommandError, match="needs the Operator role"):
        run_snapshot_command("--dataset", "handbook", "--day", 3, "--out", tmp_path, "--user", viewer.username)


def test_the_handbook_is_sent_nightly_by_default_from_its_bootstrap(handbook, topics, set_clock):
    set_clock(day=4)
    tasks.send_due_snapshots()

    assert get_outcomes() == [(2, "sent"), (3, "sent")]
    assert reassemble_snapshots(read_topic(topics["handbook"])) == {
        "2026-06-03": generate_content(handbook, 2),
        "2026-06-04": generate_content(handbook, 3),
    }


def test_the_handbook_covers_a_new_list_from_its_first_day_even_after_it_is_disabled(handbook, airports, administrator):
    before, after = generate_content(handbook, 3), generate_content(handbook, 4)
    assert len(parse_rows(before)) == 6
    assert [row["type"] for row in parse_rows(after)] == ["airport", *(row["type"] for row in parse_rows(before))]

    define_airports(administrator, enabled=False)

    assert generate_content(handbook, 4) == after


def test_one_list_is_a_data_set_with_the_handbooks_bytes_and_its_own_inventory(handbook, tmp_path):
    [summary] = run_snapshot_command("--dataset", "handbook", "--list", "city", "--day", 3, "--out", tmp_path)

    assert summary["dataset"] == "handbook.city"
    city_lines = generate_content(handbook, 2).splitlines(keepends=True)[:2]
    assert (tmp_path / "handbook.city-2026-06-03.jsonl").read_bytes() == b"".join(city_lines)
    assert run_snapshot_command("--verify", "--list", "city", "--out", tmp_path)[0]["outcome"] == "verified"
    with pytest.raises(CommandError, match="has no such snapshot"):
        run_snapshot_command("--verify", "--list", "country", "--out", tmp_path)
    with pytest.raises(CommandError, match=r"holds snapshots of handbook \(.*list city\)"):
        run_snapshot_command("--dataset", "handbook", "--day", 3, "--out", tmp_path)


def test_a_config_without_a_list_keeps_its_released_fingerprint():
    released = b'{"dataset":"handbook","generator":1,"start_date":"2026-06-01","time_zone":"UTC"}'
    assert SnapshotConfig.from_settings(Dataset.HANDBOOK).fingerprint == hashlib.sha256(released).hexdigest()[:16]


def test_a_list_that_cannot_be_sent_is_refused_with_the_cause(airports, tmp_path):
    causes = {
        ("--list", "town"): "There is no list named 'town'",
        ("--list", "../city"): "list must be the name of a list; got '../city'",
        ("--list", ""): "list must be the name of a list; got ''",
        ("--list", "city", "--dataset", "orders"): "list applies only to the handbook",
        ("--list", "airport"): "The list airport has no day 2026-06-03: its days start on 2026-06-05",
    }
    for arguments, cause in causes.items():
        with pytest.raises(CommandError, match=cause):
            run_snapshot_command(*arguments, "--day", 3, "--out", tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_list_is_sent_nightly_to_its_own_topic_once_its_switch_is_on(airports, topics, set_clock, settings):
    set_clock(day=6)
    tasks.send_due_snapshots()
    assert list(Inventory.objects.values_list("dataset", flat=True)) == ["handbook"]

    set_schedule_switch("handbook.airport", on=True)
    tasks.send_due_snapshots()
    tasks.send_due_snapshots()

    assert get_outcomes() == [(day, "sent") for day in (2, 3, 4, 5, 4, 5)]
    assert reassemble_snapshots(read_topic(f"{settings.SNAPSHOT_LIST_TOPIC_PREFIX}airport.v1")) == {
        "2026-06-05": generate_content(airports, 4),
        "2026-06-06": generate_content(airports, 5),
    }
