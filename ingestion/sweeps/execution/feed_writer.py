"""Stores one feed's pages. The cursor advances only in the transaction that stores the rows before it."""

import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import datetime

from django.utils import timezone

from core.jobs.models import Chunk
from core.jobs.work import Postponed, RejectedRow, Work
from ingestion.sweeps.connectors.base import Observation, Page, UnreadableRow
from ingestion.sweeps.execution.credential_pool import CredentialPool
from ingestion.sweeps.execution.feed_tasks import FeedTask
from ingestion.sweeps.execution.row_redaction import iter_redacted_rows
from ingestion.sweeps.fetching.failures import BadReply, FetchError
from ingestion.sweeps.fetching.page_fetcher import PageFetcher
from ingestion.sweeps.models import Cursor
from ingestion.sweeps.offers import delisting, queries, storage
from ingestion.sweeps.offers.storage import OfferBatch

# A transaction stores about this many rows, or the rows that have been pending for FLUSH_INTERVAL_SECONDS.
BATCH_ROW_COUNT = 4000
FLUSH_INTERVAL_SECONDS = 0.5
# This many consecutive failed pages are an outage: the sweep stops, and the next one requests them again.
MAX_CONSECUTIVE_FAILURES = 3
MAX_ERRORS_BEFORE_FIRST_ROW = 200
TIME_SLICE_SECONDS = 60
MAX_SKIPPED_SKUS = 5000
SKUS_PER_QUERY = 20_000


@dataclass
class _PendingPage:
    page: Page
    # The slices that have not been parsed yet.
    slices: Iterator[tuple[list[Observation], list[UnreadableRow]]]


@dataclass
class _Batch:
    """The parsed content of one transaction."""

    offers: OfferBatch
    errors: list[RejectedRow] = field(default_factory=list)
    row_count: int = 0
    page_count: int = 0


class FeedWriter:
    """Moves each page through three stages: pending (fetched), batch (parsed, with `cursor` advanced) and committed."""

    def __init__(
        self, work: Work, task: FeedTask, cursor: Cursor, pool: CredentialPool, *, task_index: int, task_count: int
    ) -> None:
        self.work, self.task, self.cursor = work, task, cursor
        self.page_fetcher = PageFetcher(pool.fetcher, self._iter_skus_after, self._run_due_work)
        self._pool, self._redactor = pool, pool.fetcher.redactor
        self._task_index, self._task_count = task_index, task_count
        self._pending_pages: deque[_PendingPage] = deque()
        self._pending_row_count = 0
        self._batch: _Batch | None = None
        self._failed_pages: list[Page] = []
        self._error_count, self._first_error = 0, ""
        self._has_advanced = False
        self._flush_deadline = time.monotonic() + FLUSH_INTERVAL_SECONDS
        self._time_slice_deadline = time.monotonic() + TIME_SLICE_SECONDS

    def write_pages(self, pages: Generator[Page]) -> None:
        """Store all of `pages`. If they raise FetchError, the pages before it are committed and it is re-raised."""
        was_resumed = bool(self.cursor.position)
        try:
            with closing(pages):
                for page in pages:
                    self._receive_page(page)
                    self._run_due_work()
                    self._require_readable_rows()
                    if page.is_resumable:
                        self._yield_worker_if_due()
            self._enqueue_failed_pages()
        except FetchError as error:
            self._flush()
            if isinstance(error, BadReply) and was_resumed and not self._has_advanced and not self.task.feed.by_sku:
                # The stored position may be the cause, such as an expired cursor. The next sweep restarts the pass.
                self.cursor.position = {}
                with self.work.transaction():
                    self.cursor.save()
            raise
        self._flush()

    def finish_pass(self) -> str:
        """End the pass in the caller's transaction. Return the reason why it failed, or an empty string."""
        cursor, task = self.cursor, self.task
        failure_reason = self._get_failure_reason()
        cursor.position, cursor.finished_at = {}, timezone.now()
        cursor.is_complete &= not failure_reason
        if cutoff := cursor.cutoff:
            self._remove_unobserved(cutoff)
        if task.is_listing and not task.customer:
            delisting.update_listed_count(task.source)
        if cursor.rows_done and cursor.is_complete:
            cursor.last_complete_start = cursor.started_at
        cursor.skipped_skus = []
        cursor.save()
        return failure_reason

    def _get_failure_reason(self) -> str:
        cursor, task = self.cursor, self.task
        if cursor.incomplete_reason:
            return f"[{task.feed_name}] is incomplete, so nothing was removed. {cursor.incomplete_reason}"
        if not cursor.rows_done:
            if self._error_count:
                return f"No row could be read. {self._first_error}"
            # An imported cursor may already have been at the end.
            return f"[{task.feed_name}] returned no rows." if cursor.is_complete else ""
        if task.feed_name == "prices" and task.feed.gives_price and not task.is_warming:
            offers = task.source.offers.filter(customer=task.customer, priced_at__gte=cursor.started_at)
            return "" if offers.exists() else f"None of the {cursor.rows_done:,} rows of [prices] has a price."
        return ""

    def _remove_unobserved(self, cutoff: datetime) -> None:
        task, skipped_skus = self.task, self.cursor.skipped_skus
        if task.is_listing:
            max_percent = task.connector.limits.delist_percent
            result = delisting.delist_or_hold(
                task.source, task.customer, cutoff=cutoff, skipped_skus=skipped_skus, max_percent=max_percent
            )
            if result.pk:
                self.work.count(delisted=0, held=result.unlisted_count)
                error = RejectedRow(None, "", delisting.describe_hold(result), {"feed": task.feed_name, "sku": ""})
                self.work.record_row_errors([error])
                # The held offers keep their stock too.
                return
            self.work.count(delisted=result.unlisted_count)
        if task.feed_name == task.connector.stock_feed:
            storage.drop_stale_stock(
                task.source, task.customer, cutoff=cutoff, skipped_skus=skipped_skus, used_all_keys=task.is_warming
            )

    def _iter_skus_after(self, after: str) -> Iterator[str]:
        skus = queries.get_listed_skus(self.task.source, self.task.customer)
        while next_skus := list(skus.filter(sku__gt=after)[:SKUS_PER_QUERY]):
            yield from next_skus
            after = next_skus[-1]

    def _receive_page(self, page: Page) -> None:
        """Enqueue `page`. A transient failure is held back until a later page shows that there is no outage."""
        if page.failure and not (page.failure.is_permanent and page.requested_skus):
            self._failed_pages.append(page)
            if len(self._failed_pages) >= MAX_CONSECUTIVE_FAILURES:
                raise BadReply(f"{MAX_CONSECUTIVE_FAILURES} consecutive pages failed. {self._failed_pages[0].failure}")
            return
        self._enqueue_failed_pages()
        if page.row_count is None:
            rows = list(page.rows)
            page = replace(page, rows=rows, row_count=len(rows))
        self._enqueue_page(page)
        self._has_advanced = True

    def _enqueue_failed_pages(self) -> None:
        for page in self._failed_pages:
            self._enqueue_page(page)
        self._failed_pages.clear()

    def _enqueue_page(self, page: Page) -> None:
        self._pending_pages.append(_PendingPage(page, iter_redacted_rows(page, self._redactor)))
        self._pending_row_count += page.row_count or 0

    def _run_due_work(self) -> None:
        """Called after each page, and while waiting for one."""
        if time.monotonic() >= self._flush_deadline:
            self._flush()
        while self._pending_pages and self._pending_row_count >= BATCH_ROW_COUNT:
            self._commit_and_parse_next_batch()
        self._report_progress()

    def _report_progress(self) -> None:
        if self._pool.is_sync_due:
            self._pool.sync()
        cursor = self.cursor
        fraction = min(cursor.rows_done / cursor.rows_expected, 1) if cursor.rows_expected else 0
        note = f"{cursor.name}: {cursor.rows_done:,} rows"
        self.work.progress(self._task_index + fraction, self._task_count, note=note)

    def _require_readable_rows(self) -> None:
        if self._error_count >= MAX_ERRORS_BEFORE_FIRST_ROW and not self.cursor.rows_done:
            raise BadReply(f"No row could be read. {self._first_error}")

    def _yield_worker_if_due(self) -> None:
        """Raise Postponed if the time slice has ended and another job is waiting. A sweep can last for days."""
        if time.monotonic() < self._time_slice_deadline or self._failed_pages:
            return
        self._time_slice_deadline = time.monotonic() + TIME_SLICE_SECONDS / 10
        if Chunk.objects.ready().exists():
            self._flush()
            raise Postponed("The sweep has released its worker to other jobs.")

    def _flush(self) -> None:
        while self._batch or self._pending_pages:
            self._commit_and_parse_next_batch()
        self._flush_deadline = time.monotonic() + FLUSH_INTERVAL_SECONDS

    def _commit_and_parse_next_batch(self) -> None:
        """Commit the parsed batch with the cursor. The next batch is parsed while PostgreSQL runs the upsert."""
        batch = self._batch
        if batch is None:
            self._batch = self._parse_batch()
            return
        with self.work.transaction():
            self.work.count(ok=batch.row_count, pages=batch.page_count)
            if batch.errors:
                self.work.record_row_errors(batch.errors)
            # Before parsing, which advances the cursor beyond this batch.
            self.cursor.save()
            self._batch = batch.offers.upsert_during(self._parse_batch)
        self._flush_deadline = time.monotonic() + FLUSH_INTERVAL_SECONDS
        self._report_progress()

    def _parse_batch(self) -> _Batch | None:
        """Parse pending pages into a batch, and advance the cursor past each finished page. It performs no I/O."""
        if not self._pending_pages:
            return None
        batch = _Batch(OfferBatch(self.task.source, self.task.customer, is_listing=self.task.is_listing))
        while self._pending_pages:
            pending = self._pending_pages[0]
            for observations, unreadable_rows in pending.slices:
                self._add_rows(batch, pending.page, observations, unreadable_rows)
                if batch.row_count + len(batch.errors) > BATCH_ROW_COUNT:
                    return batch
            self._finish_page(batch, self._pending_pages.popleft().page)
        return batch

    def _add_rows(
        self, batch: _Batch, page: Page, observations: list[Observation], unreadable_rows: list[UnreadableRow]
    ) -> None:
        self._pending_row_count -= len(observations) + len(unreadable_rows)
        if page.response is None or self.cursor.started_at is None:
            return
        # Never before the start of the pass, which another host's clock may have dated.
        observed_at = max(page.response.received_at, self.cursor.started_at.timestamp() + 0.001)
        batch.offers.add_observations(observations, key=page.response.key, observed_at=observed_at)
        batch.row_count += len(observations)
        self.cursor.rows_done += len(observations)
        for row in unreadable_rows:
            self._add_error(batch, row.reason, row.field, skus=[row.sku] if row.sku else page.requested_skus)

    def _finish_page(self, batch: _Batch, page: Page) -> None:
        cursor = self.cursor
        if page.failure:
            self._add_error(batch, str(page.failure), skus=page.requested_skus)
        # A position that contains a secret is not stored. Resuming from the previous one only repeats a page.
        if not self._redactor.contains_secret(page.position):
            cursor.position = page.position
        cursor.needs_confirmation |= bool(page.ambiguity)
        if page.incomplete_reason and not cursor.incomplete_reason:
            cursor.is_complete, cursor.incomplete_reason = False, self._redactor.redact_text(page.incomplete_reason)
        cursor.rows_expected = page.rows_expected or cursor.rows_expected
        batch.page_count += page.response is not None

    def _add_error(self, batch: _Batch, reason: str, column: str = "", *, skus: Sequence[str]) -> None:
        """Record a row error, and exclude `skus` from the pass's removals. With no `skus`, nothing is removed."""
        reason = self._redactor.redact_text(reason, limit=700)
        batch.errors.append(RejectedRow(None, column, reason, {"feed": self.task.feed_name, "sku": " ".join(skus)}))
        self._error_count, self._first_error = self._error_count + 1, self._first_error or reason
        if skus and len(self.cursor.skipped_skus) + len(skus) <= MAX_SKIPPED_SKUS:
            self.cursor.skipped_skus.extend(skus)
        else:
            self.cursor.is_complete = False
