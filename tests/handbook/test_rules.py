from datetime import timedelta

import pytest
from django.db import IntegrityError, transaction
from django.utils import timezone

from core.models import Alert
from handbook.models import Change, Conflict, DeadLetter, Entry, UniqueValue, WaitingEvent
from handbook.services import archiving, dead_letters
from tests.handbook.support import (
    deliver_messages,
    get_entry,
    get_list_status,
    get_published_states,
    get_state,
    get_sync_state,
    get_totals,
    make_city,
    make_country,
    make_currency,
    make_message,
    make_region,
    make_tombstone,
    run_reconciliation,
)

pytestmark = pytest.mark.usefixtures("germany")


def test_an_event_becomes_an_entry_and_one_change():
    deliver_messages(
        make_city(24053, "Berlin", version=3, region=make_region(code="de-be"), latitude=52.52437, longitude=13, odd=1)
    )

    assert get_published_states("city:24053") == [
        {
            "replica_version": 1,
            "id": "24053",
            "is_archived": False,
            "name": "Berlin",
            "country_id": "82",
            "region_id": "3010",
            "latitude": 52.52437,
            "longitude": 13.0,
            "timezone": None,
            "population": None,
        }
    ]
    assert get_state("region:3010")["code"] == "DE-BE"
    assert get_state("region:3010")["country_id"] == "82"


def test_two_versions_in_one_batch_are_both_published_in_order():
    deliver_messages(make_city("1", "Old", version=1), make_city("1", "New", version=2))

    assert [(state["replica_version"], state["name"]) for state in get_published_states("city:1")] == [
        (1, "Old"),
        (2, "New"),
    ]


@pytest.mark.parametrize(
    ("newer", "older"), [(5, 4), ("10", "9"), ("2026-01-01T10:00:00Z", "2026-01-01T12:00:00.5+03:00")]
)
def test_a_repeated_lower_version_changes_nothing_but_counts_as_received(newer, older):
    deliver_messages(make_city("1", "Four", version=older), make_city("1", "Five", version=newer))
    received_at = get_sync_state("city:1").last_event_at

    deliver_messages(make_city("1", "Four", version=older))

    assert [state["name"] for state in get_published_states("city:1")] == ["Four", "Five"]
    assert get_sync_state("city:1").last_event_at > received_at
    assert get_totals("city", "stale", "version_regressions") == {"stale": 1, "version_regressions": 1}


def test_a_higher_version_with_the_same_content_publishes_nothing_and_is_remembered():
    deliver_messages(make_city("1", "Same", version=1), make_city("1", "Same", version=3))

    assert [state["name"] for state in get_published_states("city:1")] == ["Same"]
    assert get_sync_state("city:1").source_version == 3


@pytest.mark.parametrize("version", [None, 7])
def test_with_an_equal_or_absent_version_the_later_timestamp_wins_across_partitions_and_counts_as_drift(version):
    deliver_messages(
        make_city("1", "First", version=version, time=1000), make_city("1", "Third", version=version, time=3000)
    )
    deliver_messages(make_city("1", "Second", version=version, time=2000, partition=1))

    assert get_entry("city:1").name == "Third"
    assert get_totals("city", "drift") == {"drift": 2}


def test_a_winning_message_advances_the_time_even_if_it_changes_nothing():
    deliver_messages(make_city("1", "Same", time=1000))
    deliver_messages(make_city("1", "Same", time=3000))
    deliver_messages(make_city("1", "Late", time=2000, partition=1))

    assert get_entry("city:1").name == "Same"


def test_of_two_renames_in_one_millisecond_the_second_stands():
    deliver_messages(make_city("1", "A", time=5, region=make_region(name="North")))
    deliver_messages(
        make_city("1", "B", time=5, region=make_region(name="South")),
        make_city("2", time=5, region=make_region(name="East")),
    )

    assert get_entry("city:1").name == "B"
    assert get_entry("region:3010").name == "East"


def test_an_unchanged_city_renames_its_region_and_an_older_message_does_not_undo_it():
    deliver_messages(make_city("1", version=1, time=1000, region=make_region(name="Old")))
    deliver_messages(make_city("1", version=1, time=3000, region=make_region(name="New")))
    deliver_messages(make_city("2", version=1, time=2000, partition=1, region=make_region(name="Old")))

    assert [state["name"] for state in get_published_states("region:3010")] == ["Old", "New"]
    assert len(get_published_states("city:1")) == 1


def test_a_city_of_a_lower_version_marks_its_region_alive_without_renaming_it():
    deliver_messages(make_city("1", version=2, region=make_region(name="New")))
    received_at = get_sync_state("region:3010").last_event_at

    deliver_messages(make_city("1", version=1, region=make_region(name="Old")))

    assert get_entry("region:3010").name == "New"
    assert get_sync_state("region:3010").last_event_at > received_at


def test_two_towns_of_one_name_and_two_regions_of_one_code_are_all_kept():
    deliver_messages(
        *(make_city(id, "Neustadt", region=make_region(home, code="DE-BY")) for id, home in ["1a", "2a", "3b"])
    )

    assert Entry.objects.filter(name="Neustadt", tags__contains=["city.region_id=a"]).count() == 2
    assert Entry.objects.filter(tags__contains=["region.code=DE-BY"]).count() == 2


def test_a_city_waits_for_its_country_and_keeps_the_time_of_its_arrival():
    deliver_messages(make_city("1", "Windhoek", country_id="152", region=make_region("9", "Khomas")))
    since = WaitingEvent.objects.get(parent_key="country:152").since
    assert not Entry.objects.filter(type__in=["city", "region"]).exists()

    deliver_messages(make_country("152", "Namibia", "na"))

    assert get_entry("city:1").name == "Windhoek"
    assert get_entry("region:9").name == "Khomas"
    assert get_state("country:152")["alpha2"] == "NA"
    assert get_sync_state("city:1").last_event_at == get_sync_state("region:9").last_event_at == since
    assert not WaitingEvent.objects.exists()


def test_an_event_that_waited_does_not_overwrite_a_later_one_of_the_same_millisecond():
    deliver_messages(make_city("1", "Waited", country_id="152", time=5))
    deliver_messages(make_city("1", "Later", time=5))
    deliver_messages(make_country("152", "Namibia", "NA"))

    assert get_entry("city:1").name == "Later"


def test_more_rows_than_one_batch_can_wait_for_one_country(monkeypatch):
    monkeypatch.setattr("handbook.replica.writer.BATCH_SIZE", 4)
    deliver_messages(*(make_city(id, country_id="152") for id in range(10)))
    deliver_messages(make_country("152", "Namibia", "NA"))

    assert get_totals("city", "live") == {"live": 10}


@pytest.mark.parametrize("version", [4, 5, 6])
def test_any_valid_event_restores_an_archived_city_and_its_region(administrator, version):
    deliver_messages(make_city("1", version=5, region=make_region()))
    archiving.archive_entries(keys=["city:1", "region:3010"], acting_user=administrator)

    deliver_messages(make_city("1", version=version, region=make_region()))

    for key in ("city:1", "region:3010"):
        assert [state["is_archived"] for state in get_published_states(key)] == [False, True, False]
    assert get_totals("city", "restored", "live", "archived") == {"restored": 1, "live": 1, "archived": 0}


def test_a_redelivered_message_restores_nothing_and_is_not_counted_again(administrator):
    batch = [make_city("1"), make_message("city", b"junk")]
    deliver_messages(*batch)
    archiving.archive_entries(keys=["city:1"], acting_user=administrator)
    received_at = get_sync_state("city:1").last_event_at

    deliver_messages(*batch, *batch)

    assert get_entry("city:1").is_archived
    assert get_sync_state("city:1").last_event_at == received_at
    assert get_totals("city", "applied", "stale", "dead_lettered") == {"applied": 1, "stale": 0, "dead_lettered": 1}


def test_a_tombstone_flags_the_entry_until_it_is_sent_again_and_does_not_count_as_received():
    deliver_messages(make_city("1"))
    received_at = get_sync_state("city:1").last_event_at

    deliver_messages(make_message("city", None, key="1"))
    flagged = get_sync_state("city:1")
    deliver_messages(make_city("1"))

    assert flagged.deleted_at_source is not None
    assert flagged.last_event_at == received_at
    assert get_sync_state("city:1").deleted_at_source is None
    assert len(get_published_states("city:1")) == 1


def test_codes_can_be_handed_over_and_swapped_within_one_batch():
    deliver_messages(make_currency("a", "AAA"), make_currency("b", "BBB"))

    deliver_messages(
        make_currency("a", "TMP"), make_currency("b", "AAA"), make_currency("a", "BBB"), make_currency("c", "TMP")
    )

    codes = {entry.external_id: entry.published_state["code"] for entry in Entry.objects.filter(type="currency")}
    assert codes == {"a": "BBB", "b": "AAA", "c": "TMP"}
    assert not DeadLetter.objects.exists()


def test_the_database_itself_rejects_a_second_owner_of_a_code():
    deliver_messages(make_currency("a", "AAA"), make_currency("b", "BBB"))

    with pytest.raises(IntegrityError), transaction.atomic():
        UniqueValue.objects.create(tag="currency.code=AAA", entry_id="currency:b")


def test_xcg_takes_over_the_number_of_ang_once_ang_is_archived(administrator, administrator_api):
    deliver_messages(make_currency("ang", "ANG", 532), make_currency("xcg", "XCG", "532"))
    dead_letter = DeadLetter.objects.get()
    assert dead_letter.reason == "`numeric` 532 belongs to Money ANG (currency ang), which is not archived."

    archiving.archive_entries(keys=["currency:ang"], acting_user=administrator)
    assert dead_letters.replay_dead_letters(selection=DeadLetter.objects.all(), acting_user=administrator).done == 1
    refusal = administrator_api.post("admin/handbook/currency/ang/restore")

    assert get_state("currency:xcg")["numeric"] == "532"
    assert refusal.status_code == 409
    assert refusal.json()["code"] == "code_taken"
    assert "Money XCG (currency xcg)" in refusal.json()["detail"]
    assert get_entry("currency:ang").is_archived


def test_an_event_cannot_restore_an_entry_whose_code_was_taken(administrator):
    deliver_messages(make_currency("a", "AAA"))
    archiving.archive_entries(keys=["currency:a"], acting_user=administrator)

    deliver_messages(make_currency("b", "AAA"), make_currency("a", "AAA"))

    assert get_entry("currency:a").is_archived
    assert DeadLetter.objects.get().owner_keys == ["currency:b"]


def test_a_batch_that_fails_leaves_neither_changes_nor_offsets(monkeypatch):
    batch = [make_city("1"), make_message("city", b"junk")]
    with monkeypatch.context() as patch:
        patch.setattr("handbook.replica.saving_pending.copy_rows", lambda *args: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            deliver_messages(*batch)
    assert not Change.objects.filter(entry="city:1").exists()

    deliver_messages(*batch)

    assert get_totals("city", "applied", "dead_lettered") == {"applied": 1, "dead_lettered": 1}


@pytest.mark.parametrize("version", [None, 7])
def test_within_a_partition_the_later_offset_wins_whatever_the_timestamps(version):
    deliver_messages(make_city("1", "First", version=version, time=3000))
    deliver_messages(make_city("1", "Second", version=version, time=1000))

    assert get_entry("city:1").name == "Second"


@pytest.mark.parametrize("partition", [0, 1])
def test_a_timestamp_in_the_future_blocks_neither_a_later_edit_nor_a_region_rename(partition):
    now = int(timezone.now().timestamp() * 1000)
    deliver_messages(make_city("1", "Old", region=make_region(name="Old"), time=now + 55 * 60_000))

    deliver_messages(make_city("1", "New", region=make_region(name="New"), time=now - 1000, partition=partition))

    assert get_entry("city:1").name == "New"
    assert get_entry("region:3010").name == "New"


@pytest.mark.parametrize("delete", [[make_tombstone("city", "1")], []], ids=["explicit", "silent"])
def test_an_id_that_is_created_again_after_archiving_gets_its_new_content(administrator, delete):
    deliver_messages(make_city("1", "Old town", version=5), *map(dict, delete))
    archiving.archive_entries(keys=["city:1"], acting_user=administrator)

    deliver_messages(make_city("1", "New town", version=1))
    deliver_messages(make_city("1", "Newer town", version=2))

    names = [(state["name"], state["is_archived"]) for state in get_published_states("city:1")]
    assert names == [("Old town", False), ("Old town", True), ("New town", False), ("Newer town", False)]
    assert get_list_status("city").in_sync


def test_an_event_from_before_a_delete_that_is_sent_again_restores_nothing(administrator):
    events = [{"version": version, "event_id": f"e-{version}"} for version in (1, 2)]
    deliver_messages(*(make_city("1", event["event_id"], **event) for event in events), make_tombstone("city", "1"))
    archiving.archive_entries(keys=["city:1"], acting_user=administrator)

    deliver_messages(*(make_city("1", event["event_id"], **event) for event in events))

    assert get_entry("city:1").is_archived
    assert get_sync_state("city:1").deleted_at_source is not None
    assert get_list_status("city").in_sync


def test_a_repeat_from_before_a_delete_with_no_event_id_is_a_conflict(administrator):
    deliver_messages(make_city("1", version=1), make_tombstone("city", "1"))
    archiving.archive_entries(keys=["city:1"], acting_user=administrator)

    deliver_messages(make_city("1", version=1))

    assert get_entry("city:1").is_archived
    assert Conflict.objects.get().kind == "repeated_state"


def test_an_event_of_the_old_row_does_not_overwrite_the_row_that_was_created_again():
    old_event = {"name": "Old", "version": 9, "event_id": "e-9"}
    deliver_messages(make_city("1", **old_event), make_tombstone("city", "1"), make_city("1", "New", version=1))

    deliver_messages(make_city("1", **old_event))

    assert get_entry("city:1").name == "New"


@pytest.mark.parametrize("in_one_batch", [True, False])
@pytest.mark.parametrize("codes", [["AAA", "BBB"], ["AAA", "BBB", "CCC"]], ids=["swap", "rotation"])
def test_entries_that_exchange_codes_apply_together(codes, in_one_batch):
    deliver_messages(*(make_currency(str(index), code) for index, code in enumerate(codes)))
    rotated = [*codes[1:], codes[0]]
    messages = [make_currency(str(index), code) for index, code in enumerate(rotated)]

    for batch in [messages] if in_one_batch else [[message] for message in messages]:
        deliver_messages(*batch)

    assert [get_state(f"currency:{index}")["code"] for index in range(len(codes))] == rotated
    assert dict(UniqueValue.objects.filter(entry__type="currency").values_list("entry", "tag")) == {
        f"currency:{index}": f"currency.code={code}" for index, code in enumerate(rotated)
    }
    assert get_list_status("currency").in_sync


def test_an_event_applies_once_the_code_that_it_claims_is_given_up():
    deliver_messages(make_currency("a", "AAA"), make_currency("b", "AAA"))
    assert get_list_status("currency").problems == ["Dead letters"]

    deliver_messages(make_currency("a", "ZZZ"))

    assert get_state("currency:b")["code"] == "AAA"
    assert DeadLetter.objects.get().status == "replayed"


@pytest.mark.parametrize(
    "rejected",
    [make_city("1", version=2, latitude=91), make_message("city", b"{", key="1")],
    ids=["invalid", "unreadable"],
)
def test_an_older_duplicate_does_not_settle_a_dead_letter(rejected):
    deliver_messages(make_city("1", version=1), dict(rejected))

    deliver_messages(make_city("1", version=1))
    assert DeadLetter.objects.get().status == "open"
    assert not get_list_status("city").in_sync

    deliver_messages(make_city("1", version=3))
    assert DeadLetter.objects.get().status == "settled"


@pytest.mark.parametrize("delete", [[make_tombstone("city", "1")], []], ids=["deleted", "only archived"])
def test_a_waiting_event_cannot_undo_a_later_archive(administrator, delete):
    deliver_messages(make_city("1"), make_city("1", country_id="152"), *map(dict, delete))
    archiving.archive_entries(keys=["city:1"], acting_user=administrator)

    deliver_messages(make_country("152", "Namibia", "NA"))

    assert get_entry("city:1").is_archived
    assert not WaitingEvent.objects.exists()


def test_a_repeat_replaces_the_waiting_row():
    for name in ("First", "Second", "Third"):
        deliver_messages(make_city("1", name, country_id="152"))

    assert WaitingEvent.objects.get().name == "Third"


@pytest.fixture
def cleared_time_zones(germany):
    """200 cities of which the source has dropped the column `timezone`."""
    deliver_messages(*(make_city(id, timezone="CET") for id in range(200)))
    deliver_messages(*(make_city(id, tz="CET") for id in range(200)))


def count_time_zones():
    return sum(entry.published_state["timezone"] is not None for entry in Entry.objects.filter(type="city"))


@pytest.mark.usefixtures("cleared_time_zones")
def test_a_renamed_column_is_stopped_and_the_list_is_not_in_sync_until_it_is_refilled(administrator, use_mapping):
    assert count_time_zones() == 180
    assert DeadLetter.objects.filter(reason_code="field_cleared", status="open").count() == 180

    use_mapping('[city.fields]\ntimezone = "tz"')
    dead_letters.replay_dead_letters(selection=DeadLetter.objects.all(), acting_user=administrator)
    assert get_list_status("city").problems == ["Field cleared"]
    Alert.objects.update(raised_at=timezone.now() - timedelta(hours=1))
    run_reconciliation(*(make_city(id, tz="CET") for id in range(200)), types=["city"])

    assert count_time_zones() == 200
    assert get_list_status("city").in_sync


@pytest.mark.usefixtures("cleared_time_zones")
def test_clearing_a_field_on_purpose_needs_an_acknowledged_replay(operator_api):
    unacknowledged = operator_api.post("admin/handbook/dead-letters/replay", {"filter": {}}).json()
    acknowledged = operator_api.post("admin/handbook/dead-letters/replay", {"filter": {}, "acknowledge_clearing": True})

    assert unacknowledged["done"] == 0
    assert acknowledged.json()["done"] == 180
    assert count_time_zones() == 0
    assert get_list_status("city").in_sync


def test_the_share_is_of_the_entries_that_have_a_value():
    deliver_messages(*(make_city(id, population=1 if id < 50 else None) for id in range(1000)))

    deliver_messages(*(make_city(id) for id in range(1000)))

    assert DeadLetter.objects.count() == 30
