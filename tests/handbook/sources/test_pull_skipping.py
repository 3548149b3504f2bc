"""A query's unchanged rows are skipped. A feed's never are, so the same rows from a feed give the expected results."""

import random

import pytest

from handbook.definitions.catalog import get_catalog
from handbook.events.reader import RowReader
from handbook.models import DeadLetter, Entry, ResyncRun, SourceState
from handbook.models.states import Resolution
from handbook.pulls.job import Pull
from handbook.replica.receipts import get_sync_states
from handbook.replica.writer import open_writer
from handbook.services import review
from handbook.services.archiving import archive_entries, restore_entries
from tests.handbook.sources.pull_support import FIELDS, make_unit, pull_list
from tests.handbook.support import get_list_status, get_recommendations, get_state, get_sync_state


def get_received_at(key):
    return get_sync_states("unit").get(pk=key).received_at


def edit_during_next_pull(monkeypatch, edit):
    complete_pull = Pull._complete_pull

    def edit_and_complete(*arguments):
        monkeypatch.setattr(Pull, "_complete_pull", complete_pull)
        edit()
        complete_pull(*arguments)

    monkeypatch.setattr(Pull, "_complete_pull", edit_and_complete)


@pytest.fixture
def pulled_query(owner):
    owner.define_list("sql")
    assert pull_list().status == "completed"
    return owner


def test_only_changed_rows_are_parsed_or_written_and_all_count_as_received(pulled_query, monkeypatch, viewer_client):
    pulled_query.publish_rows([make_unit(0, name="Renamed"), *pulled_query.rows[1:]])
    pull_list()
    previous_pull_time, stored_time = SourceState.objects.get().pulled_at, get_sync_state("unit:U005").last_event_at
    pulled_query.publish_rows([*pulled_query.rows[:28], make_unit(99)])
    parsed_codes, read_row = [], RowReader.read_row
    monkeypatch.setattr(
        RowReader, "read_row", lambda self, row: parsed_codes.append(row["code"]) or read_row(self, row)
    )

    job = pull_list()

    run, pull_time = ResyncRun.objects.first(), SourceState.objects.get().pulled_at
    assert (parsed_codes, job.rows_ok, job.result["changed"]) == (["U099"], 29, 1)
    assert get_recommendations(run) == {"unit:U028": "archive", "unit:U029": "archive"}
    assert run.progress.values_list("seen", "source_count", "stale", "new").get() == (29, 29, 28, 1)
    assert get_sync_state("unit:U005").last_event_at == stored_time
    assert get_received_at("unit:U005") == pull_time
    assert get_received_at("unit:U028") == run.candidates.first().last_event_at == previous_pull_time
    assert viewer_client.get("/admin/handbook/unit/U005/change/").context["entry"].sync_state.received_at == pull_time


def test_a_skipped_row_can_be_a_twin(pulled_query):
    pulled_query.publish_rows([*pulled_query.rows, make_unit(99, name="Ünit 0")])
    pull_list()
    pulled_query.publish_rows(pulled_query.rows[1:])

    pull_list()

    assert list(ResyncRun.objects.first().candidates.values_list("entry", "twin")) == [("unit:U000", "unit:U099")]


def test_a_changed_definition_reads_every_row_again(pulled_query):
    fields = FIELDS.replace('name = { kind = "text",', 'label = { kind = "text" }\nname = { kind = "text",')
    pulled_query.define_list(
        "sql", fields=fields, source=f'{pulled_query.get_source("sql")}\ncolumns = {{ label = "symbol" }}'
    )

    assert pull_list().result["changed"] == 30
    assert get_state("unit:U007")["label"] == "u7"


def test_an_entry_that_is_edited_after_its_row_was_skipped_is_no_candidate(pulled_query, monkeypatch, administrator):
    def archive_and_restore():
        archive_entries(keys=["unit:U003"], reason="By mistake", acting_user=administrator)
        restore_entries(keys=["unit:U003"], reason="Undone", acting_user=administrator)

    pulled_query.publish_rows(pulled_query.rows[1:])
    edit_during_next_pull(monkeypatch, archive_and_restore)

    pull_list()

    assert get_recommendations(ResyncRun.objects.first()) == {"unit:U000": "archive"}


@pytest.mark.parametrize("source_type", ["file", "sql"])
def test_an_edit_during_a_pull_is_corrected_by_the_next_one(owner, monkeypatch, source_type):
    def rename_entry():
        event = RowReader.for_flat_rows(get_catalog()["unit"], ["code", "name"]).read_row({"code": "U003", "name": "X"})
        event.cause = "file"
        with open_writer(["unit"]) as writer:
            writer.apply_messages([event])
        assert get_state("unit:U003")["name"] == "X"

    owner.define_list(source_type)
    pull_list()
    owner.publish_rows([make_unit(0, name="Renamed"), *owner.rows[1:]])
    edit_during_next_pull(monkeypatch, rename_entry)
    pull_list()

    pull_list()

    assert get_state("unit:U003")["name"] == "Ünit 3"


def mutate_rows(rng, rows):
    rows = [dict(row) for row in rows]
    for _ in range(rng.randrange(4)):
        index, row = rng.randrange(len(rows)), rng.choice(rows)
        match rng.choice(["change", "drop", "add", "contradict", "break", "repair", "take symbol"]):
            case "change":
                row["factor"] += 1
            case "drop":
                del rows[index]
            case "add":
                rows.insert(index, make_unit(rng.randrange(40)))
            case "contradict":
                rows.insert(index, row | {"name": "Another"})
            case "break":
                row["name"] = None
            case "repair":
                rows = list({row["code"]: row | {"name": row["name"] or "Repaired"} for row in rows}.values())
            case "take symbol":
                row["symbol"] = rows[index]["symbol"]
    return rows


def describe_list(name):
    run = ResyncRun.objects.filter(types=[name]).first()
    dead_letters = DeadLetter.objects.filter(type=name, status="open")
    return {
        "states": [entry.published_state for entry in Entry.objects.filter(type=name).order_by("key")],
        "candidates": sorted(run.candidates.filter(resolution="pending").values_list("external_id", flat=True)),
        "dead letters": sorted((item.external_id, item.reason_code) for item in dead_letters),
        "in sync": get_list_status(name).in_sync,
    }


@pytest.mark.parametrize(("seed", "lookup_bytes"), [(1, 1), (2, 1), (3, 10**6), (4, 10**6)])
def test_skipping_rows_changes_no_result(owner, monkeypatch, administrator, seed, lookup_bytes):
    monkeypatch.setattr("handbook.pulls.unchanged_rows.LOOKUP_BYTES", lookup_bytes)
    monkeypatch.setattr("handbook.pulls.unchanged_rows.MAX_ENTRIES_IN_MEMORY", 7)
    rng, names = random.Random(seed), ["sql", "http"]
    for name in names:
        owner.define_list(name, name=name)
        pull_list(name)

    for _ in range(12):
        owner.publish_rows(mutate_rows(rng, owner.rows))
        resolution, archived_id = rng.choice([Resolution.ARCHIVED, Resolution.KEPT, None]), f"U{rng.randrange(90):03d}"
        jobs = [pull_list(name) for name in names]

        assert describe_list("sql") == describe_list("http")
        assert jobs[0].rows_failed == jobs[1].rows_failed
        for name in names:
            run = ResyncRun.objects.filter(types=[name]).first()
            if run.status == "awaiting_review":
                assert name != "sql" or run.progress.get().count_is_met
                if resolution:
                    options = {"resolution": resolution, "reason": "Reviewed", "acknowledge_suspect": True}
                    selection = run.candidates.all()
                    review.decide_candidates(run_id=run.pk, selection=selection, acting_user=administrator, **options)
            elif Entry.objects.filter(pk=f"{name}:{archived_id}").exists():
                archive_entries(keys=[f"{name}:{archived_id}"], reason="By mistake", acting_user=administrator)
