"""A source that gives its rows each other's unique values, which makes long chains of blocked events."""

import gc
import random
from itertools import batched

import pytest

from core.db.sql import Statements
from handbook.definitions.schema import ListSchema
from handbook.events.storage import decode_event
from handbook.models import Entry, UniqueValue
from handbook.monitoring.status import get_open_dead_letters
from handbook.replica.rows import Batch
from tests.handbook.support import define_list, deliver_messages, make_row, make_tombstone
from tests.support.transactions import roll_back_afterwards

DEFINITION = """
    name = "seat"
    display = "code"
    fields = { code = { kind = "identifier", unique = true }, rank = { kind = "integer", unique = true } }
    source = { type = "kafka", topic = "seats" }
"""


@pytest.fixture(autouse=True)
def seat_list(db):
    define_list(DEFINITION)


def deliver_rows(rows, batch_size):
    for batch in batched(rows, batch_size, strict=False):
        deliver_messages(*(make_row("seat", **row) for row in batch))


def assert_replica_equals(rows):
    states = (entry.published_state for entry in Entry.objects.filter(type="seat"))
    assert {state["id"]: (state["code"], state["rank"]) for state in states} == {
        row["id"]: (row["code"], row["rank"]) for row in rows
    }
    assert set(UniqueValue.objects.values_list("tag", "entry")) == {
        (f"seat.{name}={row[name]}", f"seat:{row['id']}") for row in rows for name in ("code", "rank")
    }
    assert not get_open_dead_letters().exists()


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **options: calls.append(1) or function(*arguments, **options))
    return calls


@pytest.mark.parametrize("max_hop_count", [1, 2, 50])
@pytest.mark.parametrize("seed", range(3))
def test_the_replica_equals_the_source_once_every_row_has_arrived(monkeypatch, seed, max_hop_count):
    monkeypatch.setattr("handbook.replica.loading.MAX_HOP_COUNT", max_hop_count)
    rng, row_count, ranks = random.Random(seed), 12, list(range(12))

    def renumber_rows():
        """Sometimes with a spare value, so that some chains end instead of closing."""
        codes = rng.sample(range(row_count + rng.randrange(2)), row_count)
        if rng.random() < 0.4:
            rng.shuffle(ranks)
        rows = [{"id": str(id), "code": f"C{code}", "rank": ranks[id]} for id, code in enumerate(codes)]
        return rng.sample(rows, row_count)

    for _ in range(8):
        unfinished, rows = renumber_rows()[: rng.randrange(row_count)], renumber_rows()
        repeats = rng.sample(rows, rng.randrange(row_count))
        deliver_rows([*unfinished, *repeats, *rows], rng.choice([2, 5, 9, 40]))

        assert_replica_equals(rows)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_rotation_that_is_sent_twice_takes_work_in_proportion_to_its_rows(monkeypatch, direction):
    row_count = 1_200
    deliver_rows([{"id": str(id), "code": f"C{id}", "rank": id} for id in range(row_count)], row_count)
    rows = [{"id": str(id), "code": f"C{(id + direction) % row_count}", "rank": id} for id in range(row_count)]
    statements = count_calls(monkeypatch, Statements, "fetch_all")
    searched_rows = count_calls(monkeypatch, ListSchema, "get_unique_tags")

    deliver_rows(rows[:-1], row_count // 2)
    assert get_open_dead_letters().count() == row_count - 1
    deliver_rows(rows, row_count // 2)

    assert len(statements) < row_count
    assert len(searched_rows) < 40 * row_count
    assert_replica_equals(rows)


def test_a_placeholder_in_every_row_is_corrected_with_work_in_proportion_to_the_rows(monkeypatch):
    row_count = 600
    deliver_rows([{"id": str(id), "code": "N/A", "rank": id} for id in range(row_count)], row_count)
    rows = [{"id": str(id), "code": f"C{id}", "rank": id} for id in range(row_count)]
    searched_rows = count_calls(monkeypatch, ListSchema, "get_unique_tags")

    deliver_rows(rows[:300], 300)
    assert {tuple(item.owner_keys) for item in get_open_dead_letters()} == {("seat:300",)}
    deliver_rows(rows[300:], 300)

    assert len(searched_rows) < 40 * row_count
    assert_replica_equals(rows)


def find_valid_exchanges():
    """By exhaustive search, the sets of blocked events that could be applied together."""
    owner_by_tag = dict(UniqueValue.objects.values_list("tag", "entry"))
    tags_by_key = {
        item.entry_key: [f"seat.{name}={value}" for name, value in decode_event(item.event).values.items()]
        for item in get_open_dead_letters()
    }
    for key in tags_by_key:
        keys = [key]
        for member in keys:
            keys += {owner_by_tag[tag] for tag in tags_by_key.get(member, ()) if tag in owner_by_tag} - set(keys)
        tags = [tag for member in keys for tag in tags_by_key.get(member, ())]
        if tags_by_key.keys() >= set(keys) and len(set(tags)) == len(tags):
            yield keys


def generate_contending_messages(rng, row_count):
    for _ in range(rng.randrange(1, 3 * row_count)):
        id = rng.randrange(row_count)
        code = rng.choice([(id + 1) % row_count, (id + 1) % row_count, row_count, rng.randrange(row_count + 1)])
        rank = rng.choice([id, id, rng.randrange(row_count + 2)])
        is_delete = rng.random() < 0.05
        yield make_tombstone("seat", str(id)) if is_delete else make_row("seat", id=str(id), code=f"C{code}", rank=rank)


@pytest.mark.parametrize("seed", range(6))
def test_rows_that_contend_for_values_leave_nothing_blocked_that_could_apply(monkeypatch, seed):
    def deliver_scenario(max_hop_count, batch_size):
        monkeypatch.setattr("handbook.replica.loading.MAX_HOP_COUNT", max_hop_count)
        rng, row_count, replicas = random.Random(seed), 5 + seed % 4, []
        with roll_back_afterwards():
            deliver_rows([{"id": str(id), "code": f"C{id}", "rank": id} for id in range(row_count)], row_count)
            for _ in range(4):
                for batch in batched(generate_contending_messages(rng, row_count), batch_size, strict=False):
                    deliver_messages(*batch)
                assert list(find_valid_exchanges()) == []
                replicas.append(dict(Entry.objects.values_list("key", "state")))
        return replicas

    assert deliver_scenario(50, 100) == deliver_scenario(1, 3) == deliver_scenario(50, 1)


def test_a_batch_is_freed_without_the_garbage_collector():
    """The consumer collects rarely, so a reference cycle would keep many batches in memory."""
    gc.collect()
    gc.disable()
    try:
        deliver_rows([{"id": id, "code": "A", "rank": 1} for id in "12"], 2)
        assert not any(type(item) is Batch for item in gc.get_objects())
    finally:
        gc.enable()
