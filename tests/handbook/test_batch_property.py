"""For generated definitions and messages, batches leave the replica exactly as the same messages one at a time do."""

from collections import defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

from core.accounts.roles import get_system_user
from handbook.definitions.format import parse_definition
from handbook.models import Change, Conflict, DeadLetter, Entry, ListState, SyncState, UniqueValue, WaitingEvent
from handbook.monitoring.status import get_queued_deletes
from handbook.services import archiving, definitions
from tests.handbook.support import deliver_messages, make_message
from tests.support.transactions import roll_back_afterwards

IDS = "123"
VALUES_BY_KIND = {
    "text": ["a", "b"],
    "integer": [1, 2],
    "number": ["1.50", "1.5", 2],
    "boolean": [True, False],
    "timestamp": ["2026-01-01T00:00:00Z", "2026-01-01T01:00:00+01:00", "2026-01-02T00:00:00Z"],
    "translations": [{"de": "a"}, {"de": "b"}],
}
OPTIONAL_FIELDS = {
    "code": {"kind": "identifier", "unique": True},
    "alias": {"kind": "integer", "unique": True},
    "parent_id": {"kind": "reference", "to": "item"},
    "owner_id": {"kind": "reference", "to": "owner"},
    "group_id": {"kind": "reference", "to": "group", "embeds": {"name": "group_name"}},
}
NAME_FIELD = {"name": {"kind": "text", "required": True}}


@st.composite
def generate_scenario(draw):
    """A definition, and rounds that each have a batch and then some ids to archive."""
    names = draw(st.sets(st.sampled_from(list(OPTIONAL_FIELDS))))
    kind, is_composite = draw(st.sampled_from(list(VALUES_BY_KIND))), draw(st.booleans())
    fields = NAME_FIELD | {name: OPTIONAL_FIELDS[name] for name in sorted(names)} | {"value": {"kind": kind}}
    document = {"name": "item", "fields": fields, "source": {"type": "kafka", "topic": "items"}}
    if is_composite:
        document |= {
            "key": ["shop", "number"],
            "fields": {"shop": {"kind": "text"}, "number": {"kind": "integer"}} | fields,
        }
    prefix = "s:" if is_composite else ""
    ids, labels = st.sampled_from(IDS), st.sampled_from("AB")
    rows = st.fixed_dictionaries(
        {
            "name": labels,
            "value": st.sampled_from([None, *VALUES_BY_KIND[kind]]),
            "version": st.sampled_from([None, 1, 2, 3]),
            "event_id": st.sampled_from([None, None, "e1", "e2"]),
            "code": st.none() | ids,
            "alias": st.none() | ids,
            "parent_id": st.none() | ids.map(prefix.__add__),
            "owner_id": st.sampled_from([None, "1"]),
            "group": st.none() | st.fixed_dictionaries({"id": st.just("1"), "name": labels}),
        }
    )
    bodies = st.one_of(rows, rows, rows, st.sampled_from([None, b"{"]))
    items = st.tuples(st.just("item"), ids, bodies, st.integers(1, 3), st.integers(0, 1))
    owners = st.just(("owner", "1", {"name": "Owner"}, 1, 0))
    batches = st.lists(st.one_of(*[items] * 6, owners), min_size=2, max_size=10)
    return document, prefix, draw(st.lists(st.tuples(batches, st.sets(ids, max_size=1)), min_size=2, max_size=3))


def build_message(prefix, list_name, id, body, time, partition):
    value = {"id": id, "shop": "s", "number": id, **body} if isinstance(body, dict) else body
    return make_message(
        list_name, value, key=prefix + id if list_name == "item" else id, time=time, partition=partition
    )


def read_replica():
    published = defaultdict(list)
    for key, state in Change.objects.order_by("id").values_list("entry", "state"):
        published[key].append(state)
    live = Entry.objects.filter(type="item", is_archived=False)
    unique_tags = {
        (tag, entry.key) for entry in live for tag in entry.tags if tag.startswith(("item.code", "item.alias"))
    }
    assert set(UniqueValue.objects.values_list("tag", "entry")) == unique_tags
    assert ListState.objects.get(type="item").live == live.count()
    assert {key: states[-1] for key, states in published.items()} == dict(Entry.objects.values_list("key", "state"))
    sync_states = SyncState.objects.filter(has_entry=True)
    return {
        "published": published,
        "sync": set(sync_states.values_list("entry", "source_version", "stream", "message_time", "follows_delete")),
        "waiting": set(WaitingEvent.objects.values_list("key", "name", "parent_key")),
        "dead letters": sorted(DeadLetter.objects.filter(status="open").values_list("entry_key", "reason_code")),
        "conflicts": {(item.key, item.source_event.digest) for item in Conflict.objects.filter(status="open")},
        "deletes": set(get_queued_deletes().values_list("entry", flat=True)),
    }


def run_scenario(prefix, rounds, administrator, *, one_at_a_time):
    with roll_back_afterwards():
        for batch, archived_ids in rounds:
            # Neither lists nor partitions are ordered against each other, so this order is as true as any.
            ordered = sorted(batch, key=lambda item: (item[0] != "owner", item[4]))
            messages = [build_message(prefix, *item) for item in ordered]
            for part in [[message] for message in messages] if one_at_a_time else [messages]:
                deliver_messages(*part)
            entries = Entry.objects.filter(key__in=[f"item:{prefix}{id}" for id in archived_ids])
            if keys := list(entries.values_list("key", flat=True)):
                archiving.archive_entries(keys=keys, acting_user=administrator)
        return read_replica()


def define_document(document):
    definitions.define_list(definition=parse_definition(document), acting_user=get_system_user())


@settings(max_examples=40)
@given(scenario=generate_scenario())
def test_batches_end_exactly_as_one_message_at_a_time(administrator, scenario):
    document, prefix, rounds = scenario
    with roll_back_afterwards():
        define_document({"name": "owner", "fields": NAME_FIELD, "source": {"type": "kafka", "topic": "owners"}})
        define_document({"name": "group", "fields": NAME_FIELD})
        define_document(document)

        in_batches = run_scenario(prefix, rounds, administrator, one_at_a_time=False)
        singly = run_scenario(prefix, rounds, administrator, one_at_a_time=True)

    assert in_batches == singly
