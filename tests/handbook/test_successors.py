"""Twins, `replaced_by`, and following replacements."""

import pytest

from core.jobs.execution.worker import run_ready_chunks
from handbook.events.messages import Deletion
from handbook.models import Candidate, DeadLetter, Decision
from handbook.replica.writer import open_writer
from handbook.services import deletes
from tests.handbook.support import (
    RUNS,
    define_list,
    deliver_messages,
    get_list_status,
    get_published_states,
    get_state,
    make_cities,
    make_city,
    make_country,
    make_currency,
    make_row,
    make_tombstone,
    run_reconciliation,
)

pytestmark = pytest.mark.django_db
DELETES = "admin/handbook/deletes"
REPLACE_ALL = {"resolution": "archived", "filter": {}, "replace_with_twin": True}


def replace_city(api, id, successor_id):
    return api.post(f"admin/handbook/city/{id}/archive", {"replaced_by": successor_id})


def change_key(list_name, old_id, new_id):
    with open_writer([list_name]) as writer:
        writer.apply_messages(
            [Deletion(type=list_name, key=f"{list_name}:{old_id}", successor_key=f"{list_name}:{new_id}")]
        )


def get_twins(**filters):
    deletes.process_queued_deletes()
    return {row.external_id: (row.twin_external_id, row.twin_reason) for row in Candidate.objects.filter(**filters)}


def test_a_successor_is_published_only_while_it_is_set(hundred_cities, administrator_api):
    assert replace_city(administrator_api, "6", 7).json()["replaced_by"] == "7"
    assert administrator_api.get("handbook/city/6").json()["replaced_by"] == "7"
    replace_city(administrator_api, "6", "7")
    replace_city(administrator_api, "6", "8")
    assert "replaced_by" not in administrator_api.post("admin/handbook/city/6/restore").json()
    replace_city(administrator_api, "6", "9")
    deliver_messages(make_city("6", version=2))

    successors = [state.get("replaced_by", "absent") for state in get_published_states("city:6")]
    assert successors == ["absent", "7", "8", "absent", "9", "absent"]


@pytest.mark.parametrize(
    ("successor_id", "cause"),
    [("2", "cannot replace itself"), ("1", "was replaced by this entry"), ("404", "none has the id '404'"), ("", "''")],
)
def test_the_successor_must_be_another_live_entry(hundred_cities, administrator_api, successor_id, cause):
    replace_city(administrator_api, "1", "2")

    response = replace_city(administrator_api, "2", successor_id)

    assert response.status_code == 422
    assert cause in response.json()["detail"]
    assert not get_state("city:2")["is_archived"]


def test_resolving_follows_each_chain_to_its_end(hundred_cities, administrator_api):
    for id in (1, 2, 3):
        replace_city(administrator_api, id, id + 1)
    body = {"ids": ["1", "3", "9", "404"]}

    plain = administrator_api.post("internal/handbook/city/resolve", body).json()
    followed = administrator_api.post("internal/handbook/city/resolve", body | {"follow_replacements": True}).json()

    assert plain.keys() == {"items", "missing"}
    assert followed["replacements"] == {"1": "4", "3": "4"}
    assert [item["id"] for item in followed["items"]] == ["1", "3", "9", "4"]
    assert followed["missing"] == ["404"]


@pytest.mark.parametrize(
    ("old_name", "new_name", "latitude_offset", "reason"),
    [
        ("Zouérat", "Zouerat", 0.1, "same_name"),
        ("Pilkhuwa", "Pilkhua", 0.001, "similar_name"),
        ("Pilkhuwa", "Pilkhua", 0.01, None),
        ("Molinos Los", "Los Molinos", 0.01, "similar_name"),
        ("Molinos Los", "Los Molinos", 0.03, None),
        ("Lane County", "Dighton", 0, None),
        ("Terminal 1", "Terminal 2", 0, None),
    ],
)
def test_a_twin_needs_a_closer_name_the_further_away_it_is(germany, old_name, new_name, latitude_offset, reason):
    deliver_messages(
        make_city("old", old_name, latitude=-0.0005, longitude=10),
        make_city("new", new_name, latitude=latitude_offset - 0.0005, longitude=10),
        make_country("1", "Malta", "MT"),
        make_city("abroad", old_name, latitude=-0.0005, longitude=10, country_id="1"),
        make_tombstone("city", "old"),
    )

    assert get_twins() == {"old": (reason and "new", reason)}


@pytest.mark.parametrize("max_synchronous_rows", [10, 1])
def test_a_group_is_replaced_with_its_twins_and_undoing_clears_them(
    hundred_cities, administrator_api, monkeypatch, max_synchronous_rows
):
    monkeypatch.setattr("handbook.services.bulk.MAX_SYNCHRONOUS_ROWS", max_synchronous_rows)
    twins = [make_city(f"100{id}", f"City {id}") for id in "012"]
    run = run_reconciliation(make_country(), *make_cities(range(4, 100)), *twins, city=99)
    administrator_api.post("admin/handbook/city/1002/archive")

    administrator_api.post(f"{RUNS}/{run.pk}/decisions", REPLACE_ALL | {"expected_count": 3})
    run_ready_chunks()

    assert [get_state(f"city:{id}").get("replaced_by") for id in "0123"] == ["1000", "1001", None, None]
    assert set(run.candidates.filter(resolution="pending").values_list("external_id", flat=True)) == {"2", "3"}
    administrator_api.post(f"{RUNS}/{run.pk}/decisions/{Decision.objects.get().pk}/undo")
    run_ready_chunks()
    assert not get_state("city:0")["is_archived"]
    assert "replaced_by" not in get_state("city:0")


def test_one_decision_archives_the_owner_of_a_code_and_applies_its_dead_letter(administrator_api):
    deliver_messages(make_currency("ang", "ANG", 532), make_tombstone("currency", "ang"))
    deletes.process_queued_deletes()
    deliver_messages(make_currency("xcg", "XCG", 532))
    assert get_twins() == {"ang": ("xcg", "same_code")}
    assert administrator_api.get(DELETES).json()["items"][0]["evidence"]["twin_id"] == "xcg"

    administrator_api.post(f"{DELETES}/decisions", REPLACE_ALL)

    assert get_state("currency:ang")["replaced_by"] == "xcg"
    assert get_state("currency:xcg")["numeric"] == "532"
    assert DeadLetter.objects.get().status == "replayed"
    assert get_list_status("currency").in_sync


def test_a_successor_that_a_third_entry_also_blocks_changes_nothing(administrator_api):
    deliver_messages(make_currency("a", "AAA", 1), make_currency("b", "BBB", 2), make_currency("c", "BBB", 1))

    response = administrator_api.post("admin/handbook/currency/a/archive", {"replaced_by": "c"})

    assert "belongs to Money BBB" in response.json()["detail"]
    assert not get_state("currency:a")["is_archived"]


def test_changed_keys_are_twins_in_the_queue_and_in_a_run_and_form_a_chain(hundred_cities, administrator_api):
    change_key("city", "1", "a")
    deliver_messages(make_tombstone("city", "1"), make_city("a"))
    change_key("city", "a", "b")
    run = run_reconciliation(make_country(), *make_cities([0, *range(2, 100)]), make_city("b"))
    assert get_twins(run=None) == get_twins(run=run) == {"1": ("a", "key_changed"), "a": ("b", "key_changed")}

    assert administrator_api.post(f"{DELETES}/decisions", REPLACE_ALL).json()["done"] == 2

    assert [get_state(f"city:{id}").get("replaced_by") for id in "1ab"] == ["a", "b", None]


def test_twins_that_form_a_cycle_are_skipped(hundred_cities, administrator_api):
    change_key("city", "1", "2")
    change_key("city", "2", "1")

    result = administrator_api.post(f"{DELETES}/decisions", REPLACE_ALL).json()

    assert result["done"] == 0
    assert all("cycle" in row["reason"] for row in result["skipped"])
    assert len(result["skipped"]) == 2


def test_automatic_archiving_names_a_changed_key_once_it_arrives_and_never_a_guess(administrator):
    source = 'source = { type = "kafka", topic = "ops.gates" }'
    define_list(f'name = "gate"\non_delete = "archive"\nfields.name.kind = "text"\n{source}', administrator)
    deliver_messages(*(make_row("gate", id=id, name=name) for id, name in ("aA", "bB", "cB")))
    change_key("gate", "a", "z")
    deliver_messages(make_tombstone("gate", "b"))
    deletes.process_queued_deletes()
    assert not get_state("gate:a")["is_archived"]

    deliver_messages(make_row("gate", id="z", name="Z"))
    deletes.process_queued_deletes()

    assert get_state("gate:a")["replaced_by"] == "z"
    assert get_state("gate:b")["is_archived"]
    assert "replaced_by" not in get_state("gate:b")
