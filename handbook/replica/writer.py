"""The one way to change the replica. Consumers, loads, replays, decisions and runs all open a writer."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import batched, count

from django.db import transaction
from django.urls import reverse
from msgspec.structs import astuple

from core.alerts import raise_alert
from core.db.bulk import copy_rows
from core.db.sql import Statements, get_database_time
from handbook.definitions.catalog import Catalog
from handbook.definitions.schema import ListSchema
from handbook.events.messages import Event, Message
from handbook.models import Change, ListState, ResyncRun, WaitingEvent
from handbook.models.states import Cause
from handbook.replica import saving_pending, statistics
from handbook.replica.candidates import update_delete_queue
from handbook.replica.clearing import FIELD_CLEARED, ClearingGuard
from handbook.replica.counters import BatchCounters
from handbook.replica.editor import EntryEditor
from handbook.replica.embedding import build_embedded_messages
from handbook.replica.hierarchy import record_cycle_suspects
from handbook.replica.loading import BatchLoader, WaitingKey, fetch_waiting_keys
from handbook.replica.locks import DEFAULT_LOCK_TIMEOUT_SECONDS, lock_change_log, lock_lists
from handbook.replica.merge import BatchMerger
from handbook.replica.ordering import FILE_CAUSES
from handbook.replica.rows import Batch, NewChange, Rejection
from handbook.replica.saving import save_entries
from handbook.replica.truncation import expand_truncations
from handbook.replica.unchanged import merge_unchanged_events
from handbook.timestamps import to_microseconds

BATCH_SIZE = 5_000
# Changes are appended as late as possible, since that takes the lock which all lists share.
MAX_BUFFERED_CHANGE_COUNT = 4 * BATCH_SIZE

sql = Statements("handbook.replica")


class Writer:
    def __init__(self, catalog: Catalog, runs: list[ResyncRun]) -> None:
        self.catalog = catalog
        self.runs = runs
        self.now = get_database_time()
        self.counters: dict[str, BatchCounters] = defaultdict(BatchCounters)
        # Called before PostgreSQL does most of the work, which leaves the interpreter free.
        self.on_database_wait: Callable[[], object] = lambda: None
        # For a change to candidates' evidence that the counters do not show.
        self.evidence_changed = False
        # No message takes under a microsecond, so these numbers also rise from one transaction to the next.
        self._first_arrival = to_microseconds(self.now)
        self._arrivals = count(self._first_arrival)
        self._changes: list[NewChange] = []
        self._rejections: list[Rejection] = []
        self._created_keys: deque[list[str]] = deque()

    def get_run(self, list_name: str) -> ResyncRun | None:
        return next((run for run in self.runs if list_name in run.types), None)

    def apply_messages(self, messages: Sequence[Message]) -> list[Rejection]:
        """Merge messages that were read under `self.catalog` and share one cause, and set the `outcome` of each.

        Returns the rejections that are open afterwards. Each is stored as a dead letter, unless it is a file's row.
        """
        now_milliseconds = self._first_arrival // 1000
        messages_by_list: dict[str, list[Message]] = defaultdict(list)
        for message in messages:
            if not message.arrival:
                message.arrival = next(self._arrivals)
                if message.message_time is None:
                    message.message_time = now_milliseconds
                elif message.message_time > now_milliseconds:
                    message.message_time = None
            messages_by_list[message.type].append(message)
        self._rejections = []
        # Lists are not ordered against each other. A referenced list is older, so going in that order saves waiting.
        for name in filter(messages_by_list.__contains__, self.catalog):
            merge = partial(self._merge_messages, self.catalog[name])
            if self.catalog[name].is_debezium:
                expand_truncations(name, messages_by_list[name], merge)
            else:
                merge(messages_by_list[name])
            self._release_waiting_events()
        return self._rejections

    def accept_events(self, list_name: str, events: Sequence[Event]) -> list[Rejection]:
        """Apply `events` whatever their versions are, and return the rejections as `apply_messages` does."""
        self._rejections = []
        with self._open_merger(self.catalog[list_name], [event.key for event in events], events) as (merger, batch):
            for event in events:
                merger.accept_event(event, batch.rows[event.key])
        self._release_waiting_events()
        return self._rejections

    def retry_waiting_events(self, list_name: str) -> None:
        keys = WaitingEvent.objects.filter(type=list_name).order_by("pk").values_list("key", flat=True)
        self.retry_held_events(list_name, list(keys))

    def retry_held_events(self, list_name: str, keys: Sequence[str]) -> None:
        """Apply the events of these keys that wait for a parent or for a unique value, where that is now possible."""
        for batch_keys in batched(keys, BATCH_SIZE, strict=False):
            self._release_keys(list_name, batch_keys)
        self._release_waiting_events()

    @contextmanager
    def edit_entries(self, list_name: str, keys: Iterable[str]) -> Iterator[EntryEditor]:
        """Load these keys into `editor.batch.rows`, and save what the editor changes."""
        schema = self.catalog[list_name]
        batch = BatchLoader(schema, self.flush_changes).load_batch(keys)
        yield EntryEditor(schema, batch, self.counters[list_name], self.now)
        self._save_batch(schema, batch)

    def flush_changes(self) -> None:
        if self._changes:
            occurred_at = lock_change_log()
            rows = ((occurred_at, *astuple(change)) for change in self._changes)
            copy_rows(Change._meta.db_table, ("occurred_at", *NewChange.__struct_fields__), rows)
            self._changes = []

    def save_totals(self, *, counts_for_window: bool) -> None:
        """The order is fixed, so that writers of different lists cannot deadlock: change log, runs, activity."""
        self.flush_changes()
        statistics.save_list_totals(self.counters, self.now)
        for run in self.runs:
            if run.window_is_open:
                if counts_for_window:
                    statistics.save_run_progress(run, self.counters, self.now)
            elif self.evidence_changed or any(item.may_change_evidence for item in self.counters.values()):
                ResyncRun.objects.filter(pk=run.pk).update(evidence_is_stale=True)
        statistics.save_activity(self.counters, self.now)

    def _merge_messages(self, schema: ListSchema, messages: list[Message]) -> None:
        run = self.get_run(schema.name)
        window_started_at = run.window_started_at if run else None
        if messages[0].cause != Cause.REPLAY and min(message.arrival for message in messages) >= self._first_arrival:
            with _plan_by_index():
                merge_unchanged_events(
                    messages, self.counters[schema.name], self.now, window_started_at, self.on_database_wait
                )
        if not (remaining := [message for message in messages if message.outcome is None]):
            self._merge_embedded_entries([(message, True) for message in messages if message.embedded])
            return
        with self._open_merger(schema, [item.key for item in remaining if item.key], remaining) as (merger, batch):
            for message in messages:
                if message.outcome is None:
                    merger.merge_message(message)
                elif message.embedded:
                    batch.embedding_messages.append((message, True))

    def _merge_embedded_entries(self, hosts: list[tuple[Message, bool]]) -> None:
        messages = build_embedded_messages(hosts)
        for name in dict.fromkeys(message.type for message in messages):
            counters = self.counters[name]
            stale_count, drift_count = counters.stale, counters.drift
            self._merge_messages(self.catalog[name], [message for message in messages if message.type == name])
            counters.stale, counters.drift = stale_count, drift_count  # They count messages, and these are none.

    def _release_waiting_events(self) -> None:
        """One batch at a time, since a whole list may be waiting. A released entry may be a parent in turn."""
        while self._created_keys:
            fetch_page = partial(_plan_by_index()(fetch_waiting_keys), self._created_keys.popleft(), BATCH_SIZE)
            page: list[WaitingKey] = []
            while page := fetch_page(after=page[-1] if page else None):
                for name in dict.fromkeys(waiting.type for waiting in page):
                    self._release_keys(name, [waiting.key for waiting in page if waiting.type == name])

    def _release_keys(self, list_name: str, keys: Sequence[str]) -> None:
        with self._open_merger(self.catalog[list_name], keys) as (merger, batch):
            merger.release_held_events([batch.rows[key] for key in keys])

    @contextmanager
    def _open_merger(
        self, schema: ListSchema, keys: Iterable[str], messages: Sequence[Message] = ()
    ) -> Iterator[tuple[BatchMerger, Batch]]:
        with _plan_by_index():
            loader = BatchLoader(schema, self.flush_changes)
            batch = loader.load_batch(keys, messages)
        run, list_state = self.get_run(schema.name), ListState.objects.filter(type=schema.name)
        window_started_at = run.window_started_at if run else None
        guard = ClearingGuard(lambda: list_state.get().cleared_fields, self.now)
        editor = EntryEditor(schema, batch, self.counters[schema.name], self.now)
        count_stored_values = partial(_count_stored_values, schema.name)
        load_beyond_boundary = _plan_by_index()(loader.load_beyond_boundary)
        is_reemission = bool(run and run.window_is_open)
        merger = BatchMerger(editor, guard, count_stored_values, load_beyond_boundary, window_started_at, is_reemission)
        yield merger, batch
        merger.finish_batch()
        self.on_database_wait()
        self._save_batch(schema, batch)
        if guard.state is not None:
            list_state.update(cleared_fields=guard.state)
        if guard.exceeded_fields:
            _raise_clearing_alert(schema, guard)
        self._merge_embedded_entries(batch.embedding_messages)

    def _save_batch(self, schema: ListSchema, batch: Batch) -> None:
        with _plan_by_index():
            save_entries(schema, batch)
            saving_pending.save_waiting_events(schema, batch)
            saving_pending.save_conflicts(schema, batch, self.now)
            self._save_rejections(schema, [rejection for rejection in batch.rejections if rejection.is_modified])
            update_delete_queue(schema, batch, self.now)
        record_cycle_suspects(schema, batch)
        if self.catalog.referrers[schema.name] and (keys := [row.key for row in batch.rows.values() if row.is_created]):
            self._created_keys.append(keys)
        self._changes += batch.changes
        if len(self._changes) > MAX_BUFFERED_CHANGE_COUNT:
            self.flush_changes()

    def _save_rejections(self, schema: ListSchema, rejections: list[Rejection]) -> None:
        self._rejections += [rejection for rejection in rejections if rejection.status == "open"]
        if dead_letters := [rejection for rejection in rejections if not self._is_file_row(rejection)]:
            self.counters[schema.name].dead_lettered += saving_pending.save_dead_letters(schema, dead_letters, self.now)
            self.evidence_changed = True

    def _is_file_row(self, rejection: Rejection) -> bool:
        """The load that is running reports it. A row that waited since an earlier load has no one to report to."""
        message = rejection.message
        return bool(message and message.cause in FILE_CAUSES and message.arrival >= self._first_arrival)


@contextmanager
def open_writer(
    list_names: Iterable[str],
    *,
    include_runs: bool = False,
    counts_for_window: bool = False,
    timeout_seconds: float | None = DEFAULT_LOCK_TIMEOUT_SECONDS,
) -> Iterator[Writer]:
    """A transaction that holds the locks of these lists: see `locks.lock_lists`.

    `counts_for_window`: the messages come from the source now, and so count towards an open run's progress.
    """
    with transaction.atomic():
        writer = Writer(*lock_lists(list_names, include_runs=include_runs, timeout_seconds=timeout_seconds))
        yield writer
        writer.save_totals(counts_for_window=counts_for_window)


@contextmanager
def _plan_by_index() -> Iterator[None]:
    sql.execute("plan_by_index", value="off")
    yield
    sql.execute("plan_by_index", value="on")


def _count_stored_values(list_name: str, field_name: str) -> int:
    return sql.fetch_all("count_filled", type=list_name, field=field_name)[0][0]  # type: ignore[no-any-return]


def _raise_clearing_alert(schema: ListSchema, guard: ClearingGuard) -> None:
    message = (
        f"Events cleared `{'`, `'.join(sorted(guard.exceeded_fields))}` on many {schema.label} entries, and further "
        "ones are dead letters. If that is meant, replay them with an acknowledgement. If the source renamed the "
        "field, correct its path, replay them, and run a reconciliation to refill the entries that were cleared."
    )
    link = f"{reverse('admin:handbook_deadletter_changelist')}?reason_code={FIELD_CLEARED}&status__exact=open"
    raise_alert(FIELD_CLEARED, message, subject=schema.name, link=link)
