"""Keeps track, in memory, of the messages that are not applied: held events, dead letters and conflicts."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from handbook.definitions.schema import ListSchema
from handbook.events.messages import Event, Message, Outcome, Poison, RejectionReason
from handbook.replica.claims import ClaimQueues
from handbook.replica.rows import Batch, OpenConflict, Rejection, Row
from handbook.replica.unique_values import find_taken_values
from handbook.timestamps import from_microseconds

MAX_REPLACED_DIGEST_COUNT = 50


class PendingMessages:
    def __init__(self, schema: ListSchema, batch: Batch, load_beyond_boundary: Callable[[], list[Row]]) -> None:
        self._schema, self._batch, self._load_beyond_boundary = schema, batch, load_beyond_boundary
        # By a parent's key, the rows whose held event has waited for it.
        self._children: dict[str, dict[str, Row]] = defaultdict(dict)
        self.claims = ClaimQueues(schema, batch)
        self._add_rows(batch.rows.values())

    def load_related_rows(self, row: Row) -> None:
        """Make sure that the batch has the rows that `row` depends on or holds up."""
        if row.key in self._batch.boundary_keys:
            self._add_rows(self._load_beyond_boundary())

    def _add_rows(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if row.blocked:
                self.claims.add_row(row)
            elif row.parent_key:
                self._children[row.parent_key][row.key] = row

    def reject(self, message: Message, row: Row | None, reason: RejectionReason) -> Rejection:
        message.outcome = Outcome.REJECTED
        rejection = Rejection(
            key=message.key,
            arrival=message.arrival,
            version=message.version if isinstance(message, Event | Poison) else None,
            message=message,
            reason=reason,
            dead_letter_id=message.dead_letter_id,
            is_modified=True,
        )
        self._batch.rejections.append(rejection)
        if row:
            row.add_dead_letter(rejection)
            row.is_modified = True
        return rejection

    def wait_for_parent(self, event: Event, row: Row, parent_key: str) -> None:
        event.outcome = Outcome.WAITING
        row.held_event, row.parent_key, row.is_modified = event, parent_key, True
        row.waiting_since = row.waiting_since or from_microseconds(event.arrival)
        self._children[parent_key][row.key] = row

    def block(self, event: Event, row: Row, reason: RejectionReason) -> None:
        """Hold `event`, as a dead letter, until the unique values that it claims are free."""
        row.held_event, row.parent_key = event, None
        if row.blocked is None:
            row.blocked = self.reject(event, row, reason)
            self.claims.add_row(row)
        elif (row.blocked.reason.text, row.blocked.reason.owner_keys) != (reason.text, reason.owner_keys):
            row.blocked.reason, row.blocked.is_modified = reason, True

    def update_blocked_reasons(self) -> None:
        """A later batch finds a blocked event by the owners that its reason names, and those may have changed."""
        rows = self._batch.rows
        for row in [rows[key] for key in self._batch.boundary_keys]:
            owner_keys = row.blocked.reason.owner_keys if row.blocked else ()
            if any(key in rows and rows[key].entry_is_modified for key in owner_keys):
                self.load_related_rows(row)
        for row in rows.values():
            if not (row.blocked and row.held_event) or row.key in self._batch.boundary_keys:
                continue
            if reason := find_taken_values(self._schema, self._batch, row.key, row.held_event.values):
                self.block(row.held_event, row, reason)

    def drop_held_event(self, row: Row, dead_letter_status: str) -> None:
        if row.blocked:
            self.close_dead_letter(row, row.blocked, dead_letter_status)
        row.held_event = row.parent_key = row.blocked = None

    def take_children(self, key: str) -> list[Row]:
        """The rows that wait for `key`, in the order of their events' arrival."""
        return sort_by_arrival([row for row in self._children.pop(key, {}).values() if row.parent_key == key])

    def close_dead_letter(self, row: Row, rejection: Rejection, status: str) -> None:
        rejection.status, rejection.is_modified = status, True
        assert row.dead_letters
        del row.dead_letters[id(rejection)]

    def open_conflict(self, event: Event, row: Row, kind: str) -> None:
        """A key has one open conflict, which shows the newest contradicting event."""
        event.outcome, row.is_modified = Outcome.CONFLICT, True
        if (conflict := row.conflict) is None:
            row.conflict = OpenConflict(event=event, kind=kind, is_modified=True)
            self._batch.conflicts.append(row.conflict)
        elif event.arrival > conflict.event.arrival and event.digest not in conflict.replaced_digests:
            if event.digest != conflict.event.digest:
                digests = [*conflict.replaced_digests, conflict.event.digest]
                conflict.replaced_digests = digests[-MAX_REPLACED_DIGEST_COUNT:]
            conflict.event, conflict.kind, conflict.is_modified = event, kind, True

    def settle_conflict(self, row: Row, message: Message) -> None:
        if row.conflict and row.conflict.event.arrival <= message.arrival:
            row.conflict.is_settled = row.conflict.is_modified = True
            row.conflict = None


def sort_by_arrival(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row.held_event.arrival if row.held_event else 0)
