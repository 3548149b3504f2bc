"""The merge rules, applied one message at a time to rows that are held in memory.

A batch has the result of its messages one by one, because that is how it is applied. `ordering` decides which event
wins; this module does what follows from that.
"""

import unicodedata
from collections import deque
from collections.abc import Callable, Iterable
from datetime import datetime

from handbook.definitions.schema import Values
from handbook.events.messages import Deletion, Event, Mention, Message, Outcome, Poison, RejectionReason
from handbook.keys import build_key, get_external_id
from handbook.models.states import Cause
from handbook.replica import unique_values
from handbook.replica.clearing import ClearingGuard
from handbook.replica.editor import EntryEditor
from handbook.replica.exchanges import ExchangeFinder
from handbook.replica.ordering import FILE_CAUSES, SOURCE_CAUSES, Verdict, is_later, rank_event, supersedes
from handbook.replica.pending import PendingMessages, sort_by_arrival
from handbook.replica.rows import Row
from handbook.timestamps import to_microseconds

_CONFLICT_KINDS = {Verdict.LOWER_VERSION: "lower_version", Verdict.REPEATED_STATE: "repeated_state"}


class BatchMerger:
    def __init__(
        self,
        editor: EntryEditor,
        clearing_guard: ClearingGuard,
        count_stored_values: Callable[[str], int],
        load_beyond_boundary: Callable[[], list[Row]],
        window_started_at: datetime | None,
        is_reemission: bool,
    ) -> None:
        """`window_started_at` is that of the list's active run, and `is_reemission` whether its window is open."""
        self._editor = editor
        self._schema, self._batch, self._counters, self._now = editor.schema, editor.batch, editor.counters, editor.now
        self._clearing_guard = clearing_guard
        self._count_stored_values = count_stored_values
        self._window_started_at = window_started_at
        self._is_reemission = is_reemission
        self._first_arrival = to_microseconds(editor.now)
        self._pending = PendingMessages(editor.schema, editor.batch, load_beyond_boundary)
        self._exchanges = ExchangeFinder(editor.schema, editor.batch, self._pending.load_related_rows)
        # For each event that applied, the rows that it may have released. Some are found only when they are reached.
        self._retries: deque[Iterable[Row]] = deque()
        self._blank_values: Values = dict.fromkeys(editor.schema.fields)

    def merge_message(self, message: Message) -> None:
        if message.embedded:
            self._batch.embedding_messages.append((message, False))
        if type(message) is Event:
            self._merge_event(message, self._batch.rows[message.key])
        elif type(message) is Deletion:
            self._merge_deletion(message, self._batch.rows[message.key])
        elif type(message) is Mention:
            self._mark_received(message, self._batch.rows[message.key])
        elif type(message) is Poison:
            row = self._batch.rows[message.key] if message.key else None
            if row:
                self._mark_received(message, row)
            self._pending.reject(message, row, message.reason)
        if self._retries:
            self._retry_held_events()

    def release_held_events(self, rows: list[Row]) -> None:
        """Try these rows' held events again, each as of its arrival."""
        self._retries.append(sort_by_arrival(rows))
        self._retry_held_events()

    def accept_event(self, event: Event, row: Row) -> None:
        """Apply `event` whatever its version is, which then becomes the entry's."""
        event.values = self._complete_values(event, row)
        self._supersede_pending(event, row, lambda arrival, _: arrival <= event.arrival)
        row.held_event = event
        self.release_held_events([row])

    def finish_batch(self) -> None:
        if self._schema.unique_fields:
            self._pending.update_blocked_reasons()

    def _merge_event(self, event: Event, row: Row) -> None:
        if len(event.values) != len(self._blank_values) or event.cause in FILE_CAUSES:
            event.values = self._complete_values(event, row)
            if (missing := self._find_missing_field(event.values)) and missing.field not in event.unavailable_fields:
                self._mark_received(event, row)
                self._pending.reject(event, row, missing)
                return
        verdict = rank_event(event, row, is_reemission=self._is_reemission)
        if verdict is Verdict.WINS:
            self._mark_received(event, row)
            if event.unavailable_fields and not _has_current_values(event, row):
                self._pending.reject(event, row, _build_unavailable_reason(event))
            else:
                self._merge_winner(event, row)
            return
        if verdict is not Verdict.OBSOLETE and not row.follows_delete:
            self._mark_received(event, row)
        self._merge_loser(event, row, verdict)

    def _merge_winner(self, event: Event, row: Row) -> None:
        if row.has_pending_messages:
            if not row.is_archived and self._is_redelivery(event, row):
                self._count_stale(event, Outcome.UNCHANGED)
                return
            self._supersede_pending(
                event,
                row,
                lambda arrival, version: supersedes(event, row, arrival, version, is_reemission=self._is_reemission),
            )
        if row.values is not None and event.values != row.values and not row.follows_delete:
            if not (row.is_archived or event.allows_clearing or event.cause in FILE_CAUSES) and (
                reason := self._clearing_guard.check_event(row.values, event.values, self._count_filled)
            ):
                self._pending.reject(event, row, reason)
                return
            self._counters.drift += event.version is None or row.source_version in (None, event.version)
        self._apply_or_hold(event, row)

    def _merge_loser(self, event: Event, row: Row, verdict: Verdict) -> None:
        differs = event.values != row.values
        if differs and event.version is not None and row.source_version is not None:
            self._counters.version_regressions += event.version < row.source_version
            self._counters.drift += event.version == row.source_version
        elif differs and row.values is not None:
            self._counters.drift += event.cause not in FILE_CAUSES
        if kind := _CONFLICT_KINDS.get(verdict):
            self._pending.open_conflict(event, row, kind)
        elif verdict is Verdict.STALE and row.values is not None and not row.held_event and self._restores(event, row):
            # An older event still shows that the source has the entry.
            event.values, event.version, event.embedded = row.values, row.source_version, ()
            self._apply_or_hold(event, row)
            row.digest = None
        else:
            if verdict is Verdict.STALE and not differs and not row.held_event:
                self._pending.settle_conflict(row, event)
            self._count_stale(event, Outcome.OUTDATED if differs else Outcome.UNCHANGED)

    def _merge_deletion(self, deletion: Deletion, row: Row) -> None:
        if not is_later(deletion, row.held_event or row):
            deletion.outcome = Outcome.OUTDATED
            return
        deletion.outcome = Outcome.DELETED
        self._supersede_pending(deletion, row, lambda arrival, _: arrival < deletion.arrival)
        if self._was_received_in_window(row):
            # The source's count no longer includes it, so it could stand in for a row that was not sent.
            self._counters.seen -= 1
            self._counters.new -= self._is_in_window(row.appeared_at)
        self._counters.deleted += 1
        if row.deleted_at_source is None:
            row.deleted_at_source, row.has_new_delete, row.successor_key = self._now, True, None
        row.successor_key = deletion.successor_key or row.successor_key
        row.stream, row.message_time, row.arrival = deletion.stream, deletion.message_time, deletion.arrival
        row.follows_delete = row.is_modified = True

    def _mark_received(self, message: Message, row: Row) -> None:
        """A replayed or released message was counted when it arrived."""
        if message.arrival < self._first_arrival or message.cause not in SOURCE_CAUSES:
            return
        self._counters.received += 1
        if self._window_started_at and not self._was_received_in_window(row):
            is_new = not row.is_live or row.follows_delete
            self._counters.first_received += 1
            self._counters.seen += 1
            self._counters.new += is_new
            row.appeared_at = self._now if is_new else None
        row.last_event_at, row.deleted_at_source, row.is_modified = self._now, None, True

    def _supersede_pending(self, message: Message, row: Row, is_superseded: Callable[[int, int | None], bool]) -> None:
        self._pending.drop_held_event(row, "settled")
        self._pending.settle_conflict(row, message)
        for rejection in row.list_dead_letters():
            if is_superseded(rejection.arrival, rejection.version):
                self._pending.close_dead_letter(row, rejection, "settled")

    def _apply_or_hold(self, event: Event, row: Row) -> None:
        for name, target in self._schema.references.items():
            value = event.values[name]
            if value is not None and value not in self._batch.existing_ids[target]:
                parent_key = build_key(target, value)
                if parent_key != row.key and not _embeds_entry(event, parent_key):
                    self._pending.wait_for_parent(event, row, parent_key)
                    return
        if self._schema.unique_fields and (not row.is_archived or self._restores(event, row)):
            taken = unique_values.find_taken_values(self._schema, self._batch, row.key, event.values)
            if taken:
                self._pending.block(event, row, taken)
                self._apply_exchange(row)
                return
        self._apply_event(event, row)

    def _apply_exchange(self, row: Row) -> None:
        self._exchanges.record_change(row)
        # In an exchange, another row claims one of this row's values.
        exchange = self._exchanges.find_exchange(row) if self._pending.claims.find_claimed_tags(row) else []
        for member in exchange:
            unique_values.release_values(self._schema, self._batch, member)
        for member in exchange:
            assert member.held_event
            self._apply_event(member.held_event, member)

    def _apply_event(self, event: Event, row: Row) -> None:
        if row.held_event:
            self._pending.drop_held_event(row, "replayed")
        version = event.version
        if row.follows_delete:
            row.version_was_reset, row.follows_delete, row.deleted_at_source = True, False, None
        elif version is None:
            version = row.source_version
        elif row.source_version is not None and version < row.source_version:
            row.version_was_reset = True
        restores = row.is_archived and self._restores(event, row)
        if restores or event.values != row.values:
            is_new = row.values is None
            event.outcome = Outcome.CREATED if is_new else Outcome.CHANGED
            self._counters.applied += 1
            self._counters.restored += restores
            is_archived = row.is_archived and not restores
            if self._schema.unique_fields:
                claims = self._pending.claims
                self._retries.extend(map(claims.iter_claimants, claims.find_claimed_tags(row)))
            self._editor.write_entry(
                row, event.values, is_archived, version, event.actor_id, event.cause, event.event_id
            )
            if is_new and self._schema.parent_fields:
                self._batch.existing_ids[self._schema.name].add(get_external_id(row.key))
                self._retries.append(self._pending.take_children(row.key))
            if self._schema.unique_fields:
                self._exchanges.record_change(row)
        else:
            row.source_version = version
            self._count_stale(event, Outcome.UNCHANGED)
        row.stream, row.message_time, row.arrival = event.stream, event.message_time, event.arrival
        row.last_event_id, row.digest, row.row_digest = event.event_id, event.digest, event.row_digest
        row.is_modified = True
        if event.embedded:
            messages = self._batch.embedding_messages
            if messages and messages[-1][0] is event:
                messages.pop()
            messages.append((event, True))

    def _retry_held_events(self) -> None:
        while self._retries:
            for row in self._retries.popleft():
                if row.held_event:
                    self._pending.load_related_rows(row)
                    self._apply_or_hold(row.held_event, row)

    def _restores(self, event: Event, row: Row) -> bool:
        """Only what the source sent after the archiving undoes it, however late the event is applied."""
        if not row.is_archived or event.cause == Cause.FILE:
            return False
        return row.archived_at is None or event.arrival >= to_microseconds(row.archived_at)

    def _complete_values(self, event: Event, row: Row) -> Values:
        stored = (row.held_event.values if row.held_event else row.values) or self._blank_values
        values = self._blank_values | stored | event.values
        if event.cause in FILE_CAUSES and values != stored:
            # Files are read with their accents composed. That alone does not change a name that the source decomposed.
            values |= {
                name: old
                for name, old in stored.items()
                if type(old) is str and unicodedata.normalize("NFC", old) == values[name]
            }
        return values

    def _find_missing_field(self, values: Values) -> RejectionReason | None:
        for name, field in self._schema.fields.items():
            if field.required and values[name] is None:
                return RejectionReason(f"missing_{name}", f"`{name}` is missing, and no value is stored.", name)
        return None

    def _count_filled(self, name: str) -> int:
        return self._count_stored_values(name) + sum(
            ((row.values or {}).get(name) is not None) - ((row.stored_values or {}).get(name) is not None)
            for row in self._batch.rows.values()
        )

    def _count_stale(self, event: Event, outcome: Outcome) -> None:
        event.outcome = outcome
        self._counters.stale += 1

    def _is_redelivery(self, event: Event, row: Row) -> bool:
        return event.event_id is not None and event.event_id == row.last_event_id and event.values == row.values

    def _was_received_in_window(self, row: Row) -> bool:
        return row.deleted_at_source is None and self._is_in_window(row.last_event_at)

    def _is_in_window(self, timestamp: datetime | None) -> bool:
        return bool(timestamp and self._window_started_at and timestamp >= self._window_started_at)


def _embeds_entry(event: Event, key: str) -> bool:
    for item in event.embedded:  # noqa: SIM110 - a generator would cost more than the search.
        if item.key == key and item.values:
            return True
    return False


def _has_current_values(event: Event, row: Row) -> bool:
    """Whether the replica has what the source sent for this key before `event`."""
    rejections = (item for item in row.list_dead_letters() if item is not row.blocked)
    if row.conflict or any(item.arrival < event.arrival for item in rejections):
        return False
    return bool(row.held_event) or (row.values is not None and not row.follows_delete)


def _build_unavailable_reason(event: Event) -> RejectionReason:
    text = (
        f"The source left out `{'`, `'.join(event.unavailable_fields)}` as unchanged, and the replica may not have the "
        "present value. Run a reconciliation. With REPLICA IDENTITY FULL on the table, the source sends every value."
    )
    return RejectionReason("unavailable_value", text, event.unavailable_fields[0])
