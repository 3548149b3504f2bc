import pytest
from django.core.management import CommandError, call_command

from core.jobs.execution.worker import run_ready_chunks
from core.models import AuditEvent
from handbook.models import Conflict, DeadLetter
from tests.handbook.support import (
    deliver_messages,
    get_entry,
    get_list_status,
    get_sync_state,
    make_city,
    make_currency,
    make_tombstone,
    start_run,
)

pytestmark = pytest.mark.usefixtures("germany")
CONFLICTS = "admin/handbook/conflicts"


@pytest.fixture
def conflict():
    deliver_messages(make_city("1", "Stored", version=500))
    deliver_messages(make_city("1", "Edited", version=2))
    return Conflict.objects.get()


def test_a_lower_version_with_new_content_opens_a_conflict_that_shows_both_values(conflict, viewer_api):
    [item] = viewer_api.get(CONFLICTS).json()["items"]
    status = viewer_api.get("admin/handbook/sync-state").json()["types"]["city"]

    assert get_entry("city:1").name == "Stored"
    assert item.items() >= {"stored_version": 500, "source_version": 2, "differing_fields": ["name"]}.items()
    assert [item["stored"]["name"], item["source"]["name"]] == ["Stored", "Edited"]
    assert status.items() >= {"in_sync": False, "conflicts": 1}.items()
    assert 'handbook_open_conflicts{aggregate="city"} 1.0' in viewer_api.get("/metrics").text


@pytest.mark.parametrize(
    ("stored", "lower", "next_version"),
    [(500, 2, 3), ("2207-01-01T00:00:00Z", "2027-01-01T00:00:00Z", "2027-01-02T00:00:00Z")],
)
def test_accepting_resets_the_version_so_that_later_edits_apply(administrator_api, stored, lower, next_version):
    deliver_messages(make_city("1", "Stored", version=stored), make_city("1", "Edited", version=lower))

    reply = administrator_api.post(f"{CONFLICTS}/accept", {"filter": {"type": "city"}, "reason": "The source moved."})
    assert reply.json()["done"] == 1
    assert get_entry("city:1").name == "Edited"
    deliver_messages(make_city("1", "Later", version=next_version))

    assert get_entry("city:1").name == "Later"
    assert get_list_status("city").in_sync
    assert AuditEvent.objects.get(action="conflicts.accepted").reason == "The source moved."


def test_dismissing_keeps_the_stored_values(conflict, administrator_api):
    administrator_api.post(f"{CONFLICTS}/dismiss", {"ids": [conflict.pk]})

    assert get_entry("city:1").name == "Stored"
    assert get_sync_state("city:1").source_version == 500
    assert Conflict.objects.get().status == "dismissed"


def test_a_conflict_shows_the_newest_event_and_ignores_a_duplicate_of_an_older_one(conflict):
    deliver_messages(make_city("1", "Edited again", version=3))
    deliver_messages(make_city("1", "Edited", version=2))

    assert Conflict.objects.get().source_event.values["name"] == "Edited again"


@pytest.mark.parametrize(
    "message",
    [make_city("1", "Stored", version=3), make_city("1", "Wins", version=501), make_tombstone("city", "1")],
    ids=["agrees", "wins", "deletes"],
)
def test_a_conflict_closes_by_itself(conflict, message):
    deliver_messages(dict(message))

    assert Conflict.objects.get().status == "settled"


def test_old_content_under_a_version_that_it_never_had_is_a_conflict():
    deliver_messages(make_city("1", "A", version=100), make_city("1", "B", version=500))

    deliver_messages(make_city("1", "A", version=2))

    assert Conflict.objects.get().kind == "lower_version"


def test_a_repeated_state_is_stale_except_in_a_reemission():
    deliver_messages(make_city("1", "A", version=1), make_city("1", "B", version=2))
    deliver_messages(make_city("1", "A", version=1))
    assert not Conflict.objects.exists()

    start_run()
    deliver_messages(make_city("1", "A", version=1))

    assert Conflict.objects.get().status == "open"


def test_an_accepted_value_that_claims_a_code_is_reported_and_becomes_a_dead_letter(administrator_api):
    deliver_messages(
        make_currency("a", "AAA", version=9), make_currency("b", "BBB"), make_currency("a", "BBB", version=1)
    )

    reply = administrator_api.post(f"{CONFLICTS}/accept", {"filter": {}}).json()

    assert reply["done"] == 0
    assert "belongs to Money BBB" in reply["skipped"][0]["reason"]
    assert DeadLetter.objects.get().status == "open"


def test_many_conflicts_are_accepted_by_a_job(administrator_api, monkeypatch, transactional_db):
    monkeypatch.setattr("handbook.services.bulk.MAX_SYNCHRONOUS_ROWS", 2)
    deliver_messages(
        *(make_city(id, name, version=version) for name, version in [("A", 9), ("B", 1)] for id in range(5))
    )

    assert administrator_api.post(f"{CONFLICTS}/accept", {"filter": {}}).json()["job_id"]
    run_ready_chunks()

    assert {get_entry(f"city:{id}").name for id in range(5)} == {"B"}


def test_reset_versions_lets_a_whole_list_start_again(conflict, administrator):
    deliver_messages(make_city("2", "Stored", version=500))
    with pytest.raises(CommandError, match="named administrator"):
        call_command("handbook", "reset-versions", "city")

    call_command("handbook", "reset-versions", "city", "--user", administrator.username)
    deliver_messages(make_city("2", "Edited", version=1))

    assert [get_entry(key).name for key in ("city:1", "city:2")] == ["Edited", "Edited"]
    assert get_list_status("city").in_sync
