"""Loads what the merge rules need for one batch of one list, in a few statements however large the batch is."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import orjson
from psycopg.rows import dict_row

from core.db.bulk import format_array
from core.db.sql import Statements, load_statement, open_raw_cursor
from handbook.definitions.schema import ListSchema, Values
from handbook.events.messages import Event, Message, RejectionReason
from handbook.events.storage import decode_event
from handbook.keys import build_key, get_key_range
from handbook.replica.ordering import MAX_HISTORY_LENGTH
from handbook.replica.rows import Batch, OpenConflict, PastState, Rejection, Row

# Waiting descendants beyond this many are released after the batch, instead of within it.
MAX_DESCENDANT_COUNT = 20_000
# Each hop along a chain of held events takes several statements, and most batches leave the rest of it as it is.
MAX_HOP_COUNT = 50

sql = Statements("handbook.replica")


class WaitingKey(NamedTuple):
    type: str
    key: str
    parent_key: str
    id: int


def fetch_waiting_keys(
    parent_keys: Sequence[str], limit: int, list_name: str | None = None, *, after: WaitingKey | None = None
) -> list[WaitingKey]:
    """A page of the keys that wait for `parent_keys`, in the list `list_name` or in any."""
    last = {"last_parent_key": after.parent_key if after else "", "last_id": after.id if after else 0}
    rows = sql.fetch_all(
        "select_waiting_keys", parent_keys=format_array(parent_keys), type=list_name, limit=limit, **last
    )
    return list(map(WaitingKey._make, rows))


class BatchLoader:
    def __init__(self, schema: ListSchema, flush_changes: Callable[[], None]) -> None:
        """`flush_changes` writes the transaction's buffered changes, and is called before history is read."""
        self._schema = schema
        self._flush_changes = flush_changes
        self._batch = Batch()
        self._key_range = get_key_range(schema.name)
        [(self._has_waiting_events, self._has_dead_letters, self._has_conflicts)] = sql.fetch_all(
            "select_pending_kinds", **self._key_range
        )
        self._descendant_count = 0
        self._keys_beyond_boundary: list[str] = []

    def load_batch(self, keys: Iterable[str], messages: Sequence[Message] = ()) -> Batch:
        """Load `keys`, and every row that a change to them could release, unblock or collide with.

        A chain of such rows is cut off after MAX_HOP_COUNT: see `Batch.boundary_keys`.
        """
        incoming = [message.values for message in messages if type(message) is Event]
        self._load_related_rows(list(dict.fromkeys(keys)), incoming, MAX_HOP_COUNT)
        self._load_history(messages)
        return self._batch

    def load_beyond_boundary(self) -> list[Row]:
        """Complete the batch, which may be partly merged, and return the rows that this adds."""
        blocked_keys = [key for (key,) in sql.fetch_all("select_all_blocked_keys", **self._key_range)]
        loaded_count = len(self._batch.rows)
        self._load_related_rows(self._filter_unloaded([*self._keys_beyond_boundary, *blocked_keys]), [], None)
        return list(self._batch.rows.values())[loaded_count:]

    def _load_related_rows(self, keys: list[str], incoming: list[Values], max_hop_count: int | None) -> None:
        all_values, rows, hop_count = list(incoming), list[Row](), -1
        while keys and hop_count != max_hop_count:
            rows = self._load_rows(keys)
            held = [row.held_event.values for row in rows if row.held_event] if self._has_held_events else []
            all_values += held
            related = self._find_waiting_children(rows) if self._schema.parent_fields else []
            if self._schema.unique_fields:
                stored = [row.values for row in rows if row.values]
                related += self._load_owners([*incoming, *held, *stored]) + self._find_blocked_keys(keys)
            incoming, keys, hop_count = [], self._filter_unloaded(related), hop_count + 1
        self._keys_beyond_boundary = keys
        self._batch.boundary_keys = {row.key for row in rows} if keys else set()
        self._load_existing_ids(all_values)

    def _filter_unloaded(self, keys: list[str]) -> list[str]:
        return [key for key in dict.fromkeys(keys) if key not in self._batch.rows]

    @property
    def _has_held_events(self) -> bool:
        return bool(self._has_waiting_events or self._has_dead_letters)

    def _load_rows(self, keys: list[str]) -> list[Row]:
        key_array = format_array(keys)
        with open_raw_cursor() as cursor:
            cursor.row_factory = dict_row
            parameters = {"keys": key_array, "type": self._schema.name}
            cursor.execute(load_statement(sql.package, "select_rows"), parameters, binary=True)
            stored = {columns["key"]: self._build_row(**columns) for columns in cursor.fetchall()}
        rows = {key: stored.get(key) or Row(key=key) for key in keys}
        self._batch.rows |= rows
        if self._has_waiting_events:
            self._load_waiting_events(key_array)
        if self._has_dead_letters:
            self._load_dead_letters(key_array)
        if self._has_conflicts:
            self._load_conflicts(key_array)
        return list(rows.values())

    def _build_row(self, state: str | None, published_version: int | None, **sync_state: object) -> Row:
        row = Row(**sync_state, has_sync_state=True, replica_version=published_version or 0)  # type: ignore[arg-type]
        row.was_deleted_at_source = row.deleted_at_source is not None
        if state is not None:
            values = orjson.loads(state)
            del values["id"]
            row.replica_version, row.is_archived = values.pop("replica_version"), values.pop("is_archived")
            row.replaced_by = values.pop("replaced_by", None)
            row.values = row.stored_values = values
        return row

    def _load_waiting_events(self, key_array: str) -> None:
        for key, parent_key, since, event in sql.fetch_all("select_waiting_events", keys=key_array):
            row = self._batch.rows[key]
            row.held_event = row.stored_waiting_event = decode_event(event)
            row.parent_key, row.waiting_since = parent_key, since

    def _load_dead_letters(self, key_array: str) -> None:
        for dead_letter_id, key, arrival, version, code, text, owner_keys, event in sql.fetch_all(
            "select_dead_letters", keys=key_array
        ):
            row, held_event = self._batch.rows[key], decode_event(event) if event else None
            reason = RejectionReason(code, text, owner_keys=tuple(owner_keys))
            rejection = Rejection(
                key=key,
                arrival=arrival,
                version=version,
                message=held_event,
                reason=reason,
                dead_letter_id=dead_letter_id,
            )
            self._batch.rejections.append(rejection)
            row.add_dead_letter(rejection)
            if held_event:
                row.held_event, row.blocked = held_event, rejection

    def _load_conflicts(self, key_array: str) -> None:
        for conflict_id, key, kind, event, digests in sql.fetch_all("select_conflicts", keys=key_array):
            conflict = OpenConflict(
                event=decode_event(event), kind=kind, replaced_digests=digests, conflict_id=conflict_id
            )
            self._batch.rows[key].conflict = conflict
            self._batch.conflicts.append(conflict)

    def _find_waiting_children(self, rows: list[Row]) -> list[str]:
        limit = MAX_DESCENDANT_COUNT - self._descendant_count
        if not self._has_waiting_events or limit <= 0:
            return []
        children = fetch_waiting_keys([row.key for row in rows if row.values is None], limit, self._schema.name)
        self._descendant_count += len(children)
        return [child.key for child in children]

    def _load_owners(self, all_values: list[Values]) -> list[str]:
        tags = {tag for values in all_values for tag in self._schema.get_unique_tags(values)}
        new_tags = [tag for tag in tags if tag not in self._batch.stored_owners]
        owners = dict(sql.fetch_all("select_owners", tags=format_array(new_tags)))
        self._batch.owners |= owners
        self._batch.stored_owners |= owners
        return list(owners.values())

    def _find_blocked_keys(self, owner_keys: list[str]) -> list[str]:
        if not self._has_dead_letters:
            return []
        return [key for (key,) in sql.fetch_all("select_blocked_keys", keys=format_array(owner_keys))]

    def _load_existing_ids(self, all_values: list[Values]) -> None:
        # An event that lacks a field keeps the stored reference.
        all_values = all_values + [row.values for row in self._batch.rows.values() if row.values] if all_values else []
        for name, target in self._schema.references.items():
            ids = {values.get(name) for values in all_values} - {None}
            keys = format_array([build_key(target, str(external_id)) for external_id in ids])
            existing = sql.fetch_all("select_existing_ids", keys=keys) if ids else []
            self._batch.existing_ids.setdefault(target, set()).update(external_id for (external_id,) in existing)

    def _load_history(self, messages: Sequence[Message]) -> None:
        keys = self._find_keys_that_may_repeat(messages)
        for key in keys:
            self._batch.rows[key].history = []
        if stored_keys := [key for key in keys if self._batch.rows[key].values is not None]:
            self._flush_changes()
            for key, state, version, previous_version, note in sql.fetch_all(
                "select_history", keys=format_array(stored_keys), limit=MAX_HISTORY_LENGTH
            ):
                history = self._batch.rows[key].history
                assert history is not None
                history.append(PastState(orjson.loads(state), version, previous_version, note))

    def _find_keys_that_may_repeat(self, messages: Sequence[Message]) -> Collection[str]:
        """A superset of the keys for which `ordering.rank_event` searches the history."""
        keys = {key for key, count in Counter(message.key for message in messages).items() if key and count > 1}
        for message in messages:
            if type(message) is Event and (row := self._batch.rows[message.key]).has_sync_state:
                is_lower = None not in (message.version, row.source_version) and message.version < row.source_version  # type: ignore[operator]
                if is_lower or row.follows_delete or row.version_was_reset or row.held_event:
                    keys.add(message.key)
        return keys
