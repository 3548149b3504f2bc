"""Whenever a list says that it is in sync, it equals the source's true state, however the source misbehaves.

The model is a table and a log. It knows nothing of the merge rules.
"""

import itertools
import os
import random

import pytest
from django.utils import timezone

from handbook.models import Conflict, Entry
from handbook.models.states import Resolution
from handbook.monitoring.status import get_queued_deletes
from handbook.services import archiving, conflicts, review
from tests.handbook.support import define_list, deliver_messages, get_list_status, make_message

# For a deeper search: TRUTH_SEED_COUNT=300 pytest tests/handbook/test_truth_property.py
SEED_COUNT = int(os.environ.get("TRUTH_SEED_COUNT", "4"))
STEP_COUNT = 120
DEFINITION = """
name = "unit"
[fields]
name = { kind = "text", required = true }
code = { kind = "identifier", unique = true }
parent_id = { kind = "reference", to = "unit" }
[source]
type = "kafka"
topic = "units"
"""


class Source:
    def __init__(self, rng):
        self.rng = rng
        self.rows = {}
        self.silently_dropped_ids = set()
        self.outbox = []
        # By id, the events since its version last started afresh, and those from before a delete that was sent.
        self.current_events, self.deleted_events = {}, {}
        self.numbers = itertools.count(1)

    def misbehave(self):
        id = str(self.rng.randrange(6))
        if id not in self.rows:
            return self.rng.choice([self.create, self.create, self.repeat_deleted_event])(id)
        actions = [self.edit, self.edit, self.repeat_event, self.reset_version, self.jump_version, self.swap_codes]
        actions += [self.move, self.delete, self.drop_silently, self.send_invalid_edit, self.reemit]
        return self.rng.choice(actions)(id)

    def create(self, id):
        self.silently_dropped_ids.discard(id)
        self.rows[id] = {"id": id, "version": 0, "code": f"c{next(self.numbers)}", "parent_id": None}
        self.current_events[id] = []
        self.move(id)

    def edit(self, id, **values):
        row = self.rows[id]
        row |= {"name": f"n{next(self.numbers)}", "version": row["version"] + 1} | values
        self.current_events[id].append(self.reemit(id))

    def reemit(self, id):
        event = self.rows[id] | {"event_id": f"e{next(self.numbers)}"}
        self.send(id, event)
        return event

    def move(self, id):
        """The parent may be a row that is created later."""
        self.edit(id, parent_id=self.rng.choice([None, *map(str, range(int(id)))]))

    def reset_version(self, id):
        self.current_events[id] = []
        self.edit(id, version=1)

    def jump_version(self, id):
        self.edit(id, version=self.rows[id]["version"] + 500)

    def swap_codes(self, id):
        other = self.rng.choice(list(self.rows))
        code, other_code = self.rows[id]["code"], self.rows[other]["code"]
        self.edit(id, code=other_code)
        self.edit(other, code=code)

    def send_invalid_edit(self, id):
        self.edit(id, name=None)

    def repeat_event(self, id):
        """A relay that restarts sends again what it had sent last."""
        for event in self.current_events[id][-self.rng.randint(1, 3) :]:
            self.send(id, event)

    def delete(self, id):
        del self.rows[id]
        self.deleted_events[id] = self.current_events[id][-1]
        self.send(id, None)

    def repeat_deleted_event(self, id):
        if id in self.deleted_events and id not in self.silently_dropped_ids:
            self.send(id, self.deleted_events[id])
            self.send(id, None)

    def drop_silently(self, id):
        del self.rows[id]
        self.silently_dropped_ids.add(id)

    def send(self, id, event):
        skew = self.rng.choice([0, 0, 55 * 60_000, -55 * 60_000])
        time = int(timezone.now().timestamp() * 1000) + skew
        self.outbox.append(make_message("unit", event, key=id, time=time, partition=int(id) % 2))


def decide_everything(source, administrator):
    """What an administrator who asks the source's owner would do."""
    for conflict in Conflict.objects.filter(status="open"):
        is_true = conflict.source_event.values["name"] == source.rows.get(conflict.external_id, {}).get("name")
        decide = conflicts.accept_conflicts if is_true else conflicts.dismiss_conflicts
        decide(selection=Conflict.objects.filter(pk=conflict.pk), acting_user=administrator)
    deletes = get_queued_deletes()
    review.decide_candidates(run_id=None, selection=deletes, resolution=Resolution.ARCHIVED, acting_user=administrator)
    dropped = Entry.objects.filter(type="unit", external_id__in=source.silently_dropped_ids)
    archiving.archive_entries(keys=list(dropped.values_list("key", flat=True)), acting_user=administrator)


def assert_replica_is_true(source):
    names = ("name", "code", "parent_id")
    live = Entry.objects.filter(type="unit", is_archived=False).exclude(external_id__in=source.silently_dropped_ids)
    stored = {entry.external_id: [entry.published_state[name] for name in names] for entry in live}
    assert stored == {id: [row[name] for name in names] for id, row in source.rows.items()}


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_a_list_that_is_in_sync_equals_the_source(administrator, seed):
    define_list(DEFINITION)
    source, in_sync_count = Source(rng := random.Random(seed)), 0
    for step in range(1, STEP_COUNT + 1):
        source.misbehave()
        if step % 20 == 0:
            # The owner corrects everything, so that each run also shows that the list can get back in sync.
            for id in map(str, range(6)):
                source.edit(id, version=10_000 * step) if id in source.rows else source.create(id)
        elif rng.random() < 0.5:
            continue
        deliver_messages(*source.outbox)
        source.outbox = []
        if step % 20 == 0 or rng.random() < 0.5:
            decide_everything(source, administrator)
        if get_list_status("unit").in_sync:
            in_sync_count += 1
            assert_replica_is_true(source)

    assert in_sync_count >= 4
