"""Lists whose entries refer to entries of the same list: ancestors, descendants and cycles."""

from collections.abc import Iterable, Mapping

from core.db.sql import load_statement
from handbook.definitions.schema import ListSchema
from handbook.keys import build_key
from handbook.models import Entry, ListState, WaitingEvent
from handbook.replica.rows import Batch

MAX_ANCESTOR_COUNT = 100
IS_DESCENDANT_SQL = load_statement("handbook.replica", "is_descendant").decode()


def get_descendant_parameters(schema: ListSchema, external_id: str) -> list[object]:
    """The parameters of IS_DESCENDANT_SQL."""
    tag_prefixes = [schema.build_tag(name, "") for name in schema.parent_fields]
    return [build_key(schema.name, external_id), external_id, tag_prefixes]


def get_ancestors(schema: ListSchema, entry: Entry) -> list[Entry]:
    """From the parent upwards, by the first parent field. A cycle or MAX_ANCESTOR_COUNT ends the chain."""
    chain = {entry.key: entry}
    while schema.parent_fields and len(chain) <= MAX_ANCESTOR_COUNT:
        parent_id = entry.published_state[schema.parent_fields[0]]
        parent = parent_id and Entry.objects.filter(key=build_key(schema.name, parent_id)).first()
        if not parent or parent.key in chain:
            break
        chain[parent.key] = entry = parent
    return list(chain.values())[1:]


def record_cycle_suspects(schema: ListSchema, batch: Batch) -> None:
    """A cycle can only close at an entry whose parent changes or is itself, since a new entry has no children."""
    suspects = set()
    for name in schema.parent_fields:
        changed_keys = [change.entry_id for change in batch.changes]
        has_repeats = len(set(changed_keys)) < len(changed_keys)
        for row in map(batch.rows.__getitem__, changed_keys):
            parent_id = (row.values or {})[name]
            was_moved = parent_id != row.stored_values.get(name) if row.stored_values else has_repeats
            if parent_id is not None and (was_moved or build_key(schema.name, parent_id) == row.key):
                suspects.add(row.key)
    if suspects:
        list_state = ListState.objects.filter(type=schema.name)
        list_state.update(cycle_suspects=sorted(suspects.union(list_state.get().cycle_suspects)))


def find_entry_cycles(schema: ListSchema, keys: Iterable[str]) -> list[list[str]]:
    """The cycles among the ancestors of `keys`, each as the keys on it."""
    cycles = []
    for name in schema.parent_fields:
        parent_by_key: dict[str, str | None] = {}
        remaining = set(keys)
        while remaining:
            parent_by_key |= dict.fromkeys(remaining)
            for entry in Entry.objects.filter(key__in=remaining, is_archived=False):
                parent_id = entry.published_state[name]
                parent_by_key[entry.key] = parent_id and build_key(schema.name, parent_id)
            remaining = {parent for key in remaining if (parent := parent_by_key[key])} - parent_by_key.keys()
        cycles += _find_cycles(parent_by_key)
    return cycles


def find_waiting_cycles() -> list[list[str]]:
    """The cycles of rows that wait for each other, none of which can ever be applied."""
    waiting = WaitingEvent.objects.filter(parent_key__in=WaitingEvent.objects.values("key"))
    return _find_cycles(dict(waiting.values_list("key", "parent_key")))


def _find_cycles(parent_by_key: Mapping[str, str | None]) -> list[list[str]]:
    cycles, visited = [], set[str]()
    for start in parent_by_key:
        path: list[str] = []
        key: str | None = start
        while key is not None and key not in visited:
            visited.add(key)
            path.append(key)
            key = parent_by_key.get(key)
        if key in path:
            cycles.append(path[path.index(key) :])
    return cycles
