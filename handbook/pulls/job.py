"""The job that pulls a list: it opens a run, applies every row as the re-emission, and closes the window."""

from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime
from itertools import batched, chain
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from django.db.models import QuerySet
from xxhash import xxh3_64_hexdigest

from core.db.sql import get_database_time
from core.errors import Refused
from core.jobs.work import LeaseLost, RejectedRow, Work
from core.prefetching import Prefetcher
from handbook.definitions.catalog import get_catalog
from handbook.definitions.format import HttpSource
from handbook.events.messages import Poison, compute_stream_id
from handbook.models import DeadLetter, ListState, ResyncRun, SourceState, WaitingEvent
from handbook.models.states import Mode
from handbook.monitoring.status import get_open_dead_letters
from handbook.pulls.base import BATCH_SIZE, NotModified, PulledMessage, PullRequest
from handbook.pulls.duplicates import DuplicateFilter
from handbook.pulls.reading import iter_batches
from handbook.pulls.unchanged_rows import UnchangedRowFilter
from handbook.replica import statistics
from handbook.replica.counters import BatchCounters
from handbook.replica.writer import Writer, open_writer
from handbook.resync.window import confirm_reemission
from handbook.services import pulls, runs
from handbook.source_secrets import load_secret
from handbook.timestamps import to_microseconds

# A pull stops once more rows than this are invalid, if they are also the majority.
MAX_INVALID_ROW_COUNT = 1_000
MAX_REPORTED_ROW_COUNT = 10_000
TIMEOUT_SECONDS = 12 * 3_600


def pull_list(work: Work, *, list_name: str, is_scheduled: bool) -> None:
    """Each attempt reads the source from its start, in a run of its own."""
    state = pulls.begin_pull(list_name, work.job)
    try:
        with TemporaryDirectory() as directory:
            Pull(work, state, is_scheduled, Path(directory)).run_pull()
    except LeaseLost:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, Refused) else f"It stopped with {type(error).__name__}."
        with work.transaction():
            pulls.record_failed_pull(list_name, work.job.pk, cause)
        raise


class Pull:
    def __init__(self, work: Work, state: SourceState, is_scheduled: bool, directory: Path) -> None:
        """Temporary files go into `directory`."""
        self._work, self._state, self._is_scheduled = work, state, is_scheduled
        self._catalog = get_catalog()
        self._schema = pulls.get_pulled_list(self._catalog, state.type)
        self._run: ResyncRun | None = None
        self._duplicates = DuplicateFilter(self._catalog, directory)
        self._unchanged_rows = UnchangedRowFilter(state.type, self._duplicates, directory)
        self._message_count = self._invalid_count = 0
        # What `ListState.applied` is unless another writer changes an entry during the pull.
        self._expected_applied_count = ListState.objects.get(type=state.type).applied

    @property
    def _row_count(self) -> int:
        return self._message_count + self._unchanged_rows.skipped_count

    def run_pull(self) -> None:
        is_current = self._state.replica_fingerprint == self._compute_fingerprint()
        request = PullRequest(
            acting_user=self._work.user,
            secret=load_secret(self._schema.definition),
            job_id=self._work.job.pk,
            batch_size=BATCH_SIZE,
            on_wait=self._report_progress,
            conditional_headers=self._state.conditional_headers if is_current else {},
            content_digest=self._state.content_digest if is_current else "",
            read_encoded_rows=self._unchanged_rows.read_changed_rows,
        )
        with closing(iter_batches(self._catalog, self._schema.name, request)) as batches:
            try:
                first_batch = next((batch for batch in batches if batch or self._row_count), None)
            except NotModified:
                self._confirm_last_pull(request)
                return
            if first_batch is None:
                raise Refused("The source has no rows. An empty source is taken for a fault, so nothing changed.")
            started_at = self._start_run()
            self._apply_batches(map(self._duplicates.filter_messages, chain([first_batch], batches)))
        self._complete_pull(started_at, request)
        if self._run:
            runs.advance_run(self._run)
            if candidate_count := self._run.count_pending():
                self._work.count(candidates_to_review=candidate_count)

    def _start_run(self) -> datetime:
        """Return the time before which no row of this pull arrived."""
        try:
            with self._work.transaction():
                self._run = runs.start_automatic_run(
                    list_name=self._schema.name,
                    acting_user=self._work.user,
                    is_scheduled=self._is_scheduled,
                    job_id=self._work.job.pk,
                    timeout_seconds=TIMEOUT_SECONDS,
                )
                self._work.report(run=str(self._run))
        except Refused as error:
            if error.code != "run_active":
                raise
            pulls.reject_open_window(self._schema.name)
            self._work.report(run="None, since another is active. Changes apply, and missing rows are not looked for")
        return get_database_time()

    def _apply_batches(self, batches: Iterator[list[PulledMessage]]) -> None:
        with closing(Prefetcher(batches)) as prefetcher:
            # A feed's reader uses the database itself, for its keys and its transport log.
            is_feed = isinstance(self._schema.definition.source, HttpSource)
            for batch in prefetcher:
                self._report_progress()
                for messages in batched(batch, BATCH_SIZE, strict=False):
                    self._apply_messages(list(messages), (lambda: None) if is_feed else prefetcher.prefetch_item)

    def _apply_messages(self, messages: list[PulledMessage], on_database_wait: Callable[[], None]) -> None:
        self._message_count += len(messages)
        self._report_progress()
        stream = compute_stream_id(f"pull {self._schema.name}")
        for message in messages:
            message.stream = stream
            self._invalid_count += type(message) is Poison
        if self._invalid_count > max(MAX_INVALID_ROW_COUNT, self._row_count / 2):
            example = next((message.reason.text for message in messages if type(message) is Poison), "")
            raise Refused(f"{self._invalid_count:,} of the first {self._row_count:,} rows are invalid. {example}")
        with (
            self._work.transaction(),
            open_writer([self._schema.name], counts_for_window=True, timeout_seconds=None) as writer,
        ):
            self._check_unchanged(writer)
            writer.on_database_wait = on_database_wait
            writer.apply_messages(messages)
            changed_count = writer.counters[self._schema.name].applied
            self._work.count(changed=changed_count)
            self._expected_applied_count += changed_count

    def _check_unchanged(self, writer: Writer) -> None:
        name = self._schema.name
        if writer.catalog[name].definition != self._schema.definition:
            raise Refused(f"The definition of {name} changed during the pull. Pull it again.")
        run = writer.get_run(name)
        if (run if run and run.window_is_open else None) != self._run:
            raise Refused(f"{self._run} ended during the pull." if self._run else f"{run} started during the pull.")

    def _complete_pull(self, started_at: datetime, request: PullRequest) -> None:
        name, duplicates = self._schema.name, self._duplicates
        with self._work.transaction(), open_writer([name], timeout_seconds=None) as writer:
            self._check_unchanged(writer)
            self._count_skipped_rows(writer, started_at)
            self._work.count(changed=0)  # If every row was skipped, the job's result would lack it.
            self._settle_earlier_messages(writer, started_at)
            dead_letters = get_open_dead_letters().filter(type=name)
            self._report_dead_letters(dead_letters)
            if self._run:
                # A listing that repeats a row has no stable order, and may have skipped another.
                is_paged = isinstance(self._schema.definition.source, HttpSource) and self._run.mode != Mode.BOOTSTRAP
                count = duplicates.key_count + (duplicates.repeat_count if is_paged else 0)
                confirm_reemission(writer, writer.get_run(name) or self._run, {name: count})
            # This pull may stand for a later one of the same content only if it left nothing to do again.
            is_settled = not (dead_letters.exists() or WaitingEvent.objects.filter(type=name).exists())
            totals = ListState.objects.values_list("live", "applied").get(type=name)
            is_mirrored = is_settled and totals == (duplicates.key_count, self._expected_applied_count)
            pulls.record_complete_pull(
                name,
                row_count=duplicates.key_count,
                conditional_headers=request.conditional_headers,
                content_digest=request.content_digest,
                replica_fingerprint=self._compute_fingerprint() if is_mirrored else "",
            )

    def _count_skipped_rows(self, writer: Writer, started_at: datetime) -> None:
        name, count = self._schema.name, self._unchanged_rows.record_receipts(started_at, writer.now)
        if count:
            counters = writer.counters[name]
            counters.stale = counters.received = count
            if self._run:
                # At once, since the window closes in this transaction.
                progress = BatchCounters(stale=count, received=count, first_received=count, seen=count)
                statistics.save_run_progress(self._run, {name: progress}, writer.now)

    def _confirm_last_pull(self, request: PullRequest) -> None:
        with self._work.transaction():
            pulls.record_complete_pull(self._state.type, conditional_headers=request.conditional_headers)
            self._work.count(ok=self._state.row_count or 0, changed=0)
            self._work.report(run="None, since the source has not changed")

    def _settle_earlier_messages(self, writer: Writer, started_at: datetime) -> None:
        """The source has now stated every row again, or no longer has it."""
        name = self._schema.name
        earlier = get_open_dead_letters().filter(type=name, arrival__lt=to_microseconds(started_at))
        if earlier.update(status=DeadLetter.Status.SETTLED, closed_at=writer.now, event=None):
            writer.evidence_changed = True
        pulls.delete_unsent_waiting_events(name, started_at)

    def _report_dead_letters(self, dead_letters: QuerySet[DeadLetter]) -> None:
        listed = list(dead_letters.only("entry_key", "reason").order_by("pk")[:MAX_REPORTED_ROW_COUNT])
        self._work.record_row_errors(
            RejectedRow(None, item.external_id or "", item.reason, {"id": item.external_id}) for item in listed
        )
        self._work.count(ok=max(self._row_count - dead_letters.count(), 0))

    def _report_progress(self) -> None:
        self._work.progress(self._row_count, self._state.row_count, note=f"{self._row_count:,} rows read")

    def _compute_fingerprint(self) -> str:
        """Changes with the definition, and with any change to the list's entries."""
        totals = ListState.objects.values_list("applied", "live", "archived").get(type=self._schema.name)
        return xxh3_64_hexdigest(msgspec.json.encode([self._schema.definition, totals]))
