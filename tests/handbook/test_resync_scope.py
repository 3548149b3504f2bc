"""What a run may conclude, which lists it concerns, and what goes on while a list's lock is held."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from core.alerts import get_open_alerts, raise_alert
from core.errors import Refused
from core.models import Alert
from handbook import tasks
from handbook.models import SyncState, WaitingEvent
from handbook.monitoring.pruning import prune_unmatched_keys
from handbook.monitoring.status import GAP_ALERT
from handbook.replica.writer import open_writer
from handbook.services import runs
from tests.handbook.support import (
    advance_clock,
    define_list,
    deliver_messages,
    get_entry,
    get_findings,
    get_list_status,
    get_recommendations,
    make_cities,
    make_city,
    make_country,
    make_row,
    make_tombstone,
    record_reemission,
    run_reconciliation,
    start_run,
)

pytestmark = pytest.mark.django_db

AIRPORTS = """
name = "airport"
fields.name = { kind = "text", required = true }
source = { type = "kafka", topic = "ops.airports" }
"""


def raise_gap_alert(topic):
    raise_alert(GAP_ALERT, "A gap.", subject=topic)
    Alert.objects.update(raised_at=timezone.now() - timedelta(hours=1))


def get_unmatched_keys():
    return set(SyncState.objects.filter(has_entry=False).values_list("pk", flat=True))


@contextmanager
def hold_list_lock(list_name):
    """From another session."""
    acquired, released = threading.Event(), threading.Event()

    def hold_until_released():
        try:
            with open_writer([list_name]):
                acquired.set()
                released.wait()
        finally:
            acquired.set()
            connection.close()

    with ThreadPoolExecutor(1) as executor:
        holder = executor.submit(hold_until_released)
        acquired.wait()
        try:
            yield
        finally:
            released.set()
    holder.result()


def test_an_entry_that_is_reemitted_and_then_deleted_inside_the_window_is_a_candidate(hundred_cities):
    run = run_reconciliation(*make_cities(range(100)), make_tombstone("city", "7"), types=["city"], city=99)

    assert get_findings(run) == {"city:7": "deleted"}
    assert run.progress.get().seen == 99


def test_a_deleted_entry_does_not_stand_in_for_an_unsent_one(hundred_cities):
    run = run_reconciliation(*make_cities(range(99)), make_tombstone("city", "7"), types=["city"], city=99)

    assert get_findings(run) == {"city:7": "deleted", "city:99": "short_of_counts"}


def test_a_row_created_after_the_count_does_not_stand_in_for_an_unsent_one(hundred_cities):
    run = start_run(types=["city"])
    record_reemission(run, city=100)
    deliver_messages(*make_cities(range(99)), make_city("new"))

    assert get_recommendations(advance_clock(run, 11)) == {"city:99": "check"}

    # The source does have 101 rows, so the entry was merely not sent.
    record_reemission(run, city=101)
    assert get_recommendations(run) == {"city:99": "suspect"}


def test_a_count_taken_after_a_new_row_arrived_is_evidence(hundred_cities):
    run = run_reconciliation(*make_cities(range(99)), make_city("new"), types=["city"], city=100)

    assert get_recommendations(run) == {"city:99": "archive"}


def test_a_gap_is_cleared_only_by_a_run_over_its_own_list(hundred_cities):
    raise_gap_alert("handbooks.after-city")

    assert run_reconciliation(make_country(), types=["country"]).status == "completed"
    assert get_list_status("city").problems == ["Gap in the topic"]

    assert run_reconciliation(*make_cities(range(100)), types=["city"]).status == "completed"
    assert get_list_status("city").in_sync


def test_a_gap_is_not_cleared_by_a_run_that_started_before_it(hundred_cities):
    run = start_run(types=["city"])
    deliver_messages(*make_cities(range(100)))
    raise_alert(GAP_ALERT, "A gap.", subject="handbooks.after-city")

    assert advance_clock(run, 11).status == "completed"
    assert get_list_status("city").problems == ["Gap in the topic"]


def test_each_list_has_one_active_run_and_the_built_in_lists_count_as_one(hundred_cities):
    define_list(AIRPORTS)
    deliver_messages(make_row("airport", id="EDDK", name="Köln/Bonn"))
    cities, airports = start_run(types=["city"]), start_run(types=["airport"])

    for list_name, active_run in {"city": cities, "currency": cities, "airport": airports}.items():
        with pytest.raises(Refused, match=f"Run {active_run.pk} .* is running"):
            start_run("bootstrap", types=[list_name])

    deliver_messages(make_row("airport", id="EDDK", name="Köln/Bonn"))
    assert advance_clock(airports, 11).status == "completed"
    assert advance_clock(cities, 0).window_is_open


def test_a_key_without_an_entry_is_pruned_once_nothing_needs_it(hundred_cities, administrator):
    pending = make_city("waiting", country_id="0"), make_city("invalid", latitude=999)
    deliver_messages(make_tombstone("city", "unknown"), *pending)
    run, in_two_days = start_run(types=["city"]), timezone.now() + timedelta(days=2)
    deliver_messages(make_tombstone("city", "during the run"))

    assert prune_unmatched_keys(timezone.now()) == 0
    prune_unmatched_keys(in_two_days)
    assert get_unmatched_keys() == {"city:waiting", "city:invalid", "city:during the run"}

    runs.cancel_run(run_id=run.pk, acting_user=administrator)
    prune_unmatched_keys(in_two_days)
    assert get_unmatched_keys() == {"city:waiting", "city:invalid"}
    assert SyncState.objects.filter(has_entry=True).count() == 101


def test_a_waiting_row_that_is_repeated_is_stored_once(germany):
    for version in (1, 2, 3):
        deliver_messages(make_city("1", f"Version {version}", country_id="0", version=version))

    assert list(WaitingEvent.objects.values_list("name", flat=True)) == ["Version 3"]


@pytest.mark.django_db(transaction=True)
def test_while_a_lists_lock_is_held_its_writes_answer_503_and_reads_and_alerts_go_on(hundred_cities, administrator_api):
    define_list(AIRPORTS)
    deliver_messages(make_city("invalid", latitude=999), make_row("airport", id="EDDK", name="Köln/Bonn"))
    start_run(types=["city"])

    with hold_list_lock("city"):
        assert administrator_api.post("admin/handbook/city/1/archive").status_code == 503
        assert administrator_api.get("handbook/city/1").json()["is_archived"] is False
        assert administrator_api.get("admin/handbook/sync-state").status_code == 200
        assert administrator_api.post("admin/handbook/airport/EDDK/archive").status_code == 200
        tasks.advance_runs()
        tasks.check_alerts()
        assert get_open_alerts().filter(kind="dead_letters_open").exists()

    assert administrator_api.post("admin/handbook/city/1/archive").status_code == 200
    assert get_entry("city:1").is_archived
