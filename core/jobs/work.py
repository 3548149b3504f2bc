"""The context of a running step: progress, totals, fenced transactions and follow-up phases."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
from django.db import connection, transaction

from core.db.sql import open_raw_cursor
from core.jobs.execution.transitions import lock_job, sql, update_job_status
from core.jobs.models import Chunk, Job, Status
from core.jobs.registry import get_kind, get_step_name


class Postponed(Exception):
    """Raised by a step that cannot run yet. It is called again later, and no attempt is spent."""

    def __init__(self, reason: str, *, seconds: float = 5) -> None:
        super().__init__(reason)
        self.seconds = seconds


class LeaseLost(Exception):
    """The job was cancelled, or the chunk was given to another worker. Steps must not catch it."""


class RejectedRow(NamedTuple):
    row_number: int | None
    column: str
    reason: str
    # The row's cells by column title, for the errors file.
    values: Mapping[str, Any]


@dataclass
class _PendingUpdate:
    """Buffered until the transaction ends: an earlier write would lock the chunk's row and block the heartbeat."""

    counts: Counter[str] = field(default_factory=Counter)
    report: dict[str, Any] = field(default_factory=dict)
    checkpoint: dict[str, Any] | None = None


class Work:
    """One attempt at one chunk. Any thread may use it."""

    def __init__(self, job: Job, chunk: Chunk) -> None:
        self.job = job
        self.user = job.submitted_by
        self.chunk = chunk
        # What an earlier attempt last saved.
        self.checkpoint: dict[str, Any] = chunk.checkpoint or {}
        # Set when the lease is lost. `work.lost.wait(seconds)` is a sleep that a cancellation interrupts.
        self.lost = threading.Event()
        self._next_phases: list[tuple[str, list[dict[str, Any]]]] = []
        self._thread = threading.local()

    def progress(self, done: float, total: float | None = None, *, note: str = "") -> None:
        """Set the progress that the next heartbeat writes. Raises `LeaseLost`, so long loops should call it."""
        if self.lost.is_set():
            raise LeaseLost
        self.chunk.fraction_done = min(done / total, 1) if total else 0
        self.chunk.note = escape_nul(note)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the enclosed writes with their counts and checkpoint, or raise `LeaseLost` and roll them back."""
        with self._open_transaction():
            yield

    def count(self, **amounts: int) -> None:
        """Add to the job's totals: `ok` is its `rows_ok`, and other names appear in its `result`."""
        with self._open_transaction() as pending:
            pending.counts.update(amounts)

    def report(self, **values: Any) -> None:
        """Put values that are not sums into the job's `result`."""
        with self._open_transaction() as pending:
            pending.report |= values

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """The next attempt starts from this, and keeps the totals and errors so far. Without one they start afresh."""
        with self._open_transaction() as pending:
            pending.checkpoint = checkpoint

    def record_row_errors(self, rows: Iterable[RejectedRow]) -> None:
        """Store `rows` and count them as failed. `rows` must not query the database while it is read."""
        columns = 'job_id, chunk_id, row_number, "column", reason, values_json'
        with (
            self._open_transaction() as pending,
            open_raw_cursor() as cursor,
            cursor.copy(f"COPY jobs_rowerror ({columns}) FROM STDIN") as copy,
        ):
            for row in rows:
                values = orjson.dumps(dict(row.values), default=str).decode()
                copy.write_row(
                    (
                        self.job.pk,
                        self.chunk.pk,
                        row.row_number or 0,
                        escape_nul(row.column),
                        escape_nul(row.reason),
                        values,
                    )
                )
                pending.counts["failed"] += 1

    def then(self, step: Callable[..., None], chunks: Iterable[Mapping[str, Any]] = ({},)) -> None:
        """Add a phase that calls `step(work, **arguments)` for each of `chunks`, in parallel.

        Phases start once this step has finished, in the order of adding, each when the one before it is done.
        """
        name = get_step_name(step, get_kind(self.job.kind))
        self._next_phases.append((name, [dict(arguments) for arguments in chunks]))

    def finish(self) -> None:
        """Mark the chunk completed and queue its phases. The worker calls it after the step returns."""
        with self._open_transaction() as pending:
            _run_deferred_checks()
            job = lock_job(self.job.pk)
            self._flush(pending, status=Status.COMPLETED, note="")
            self._thread.pending = None
            Chunk.objects.bulk_create(
                Chunk(job=job, phase=[*self.chunk.phase, position], step=step, arguments=arguments)
                for position, (step, chunks) in enumerate(self._next_phases)
                for arguments in chunks
            )
            update_job_status(job)

    @contextmanager
    def _open_transaction(self) -> Iterator[_PendingUpdate]:
        if outer := getattr(self._thread, "pending", None):
            yield outer
            return
        try:
            with transaction.atomic():
                sql.execute("name_transaction", token=str(self.chunk.token))
                self._thread.pending = _PendingUpdate()
                yield self._thread.pending
                if self._thread.pending:
                    _run_deferred_checks()
                    self._flush(self._thread.pending)
        finally:
            self._thread.pending = None

    def _flush(self, pending: _PendingUpdate, **changes: Any) -> None:
        # The lock lasts until the commit, so the chunk cannot be reclaimed between this check and the commit.
        claimed_chunk = Chunk.objects.filter_by_claim(self.chunk)
        stored = claimed_chunk.select_for_update(no_key=True).values("counts", "report").first()
        if stored is None:
            self.lost.set()
            raise LeaseLost
        counts = Counter(stored["counts"])
        counts.update(pending.counts)
        if pending.checkpoint is not None:
            changes["checkpoint"] = pending.checkpoint
        claimed_chunk.update(counts=counts, report=stored["report"] | pending.report, **changes)


def _run_deferred_checks() -> None:
    """Check deferred constraints now. In the commit they would run while the job's and the chunk's rows are locked."""
    connection.check_constraints()


def escape_nul(text: str) -> str:
    """PostgreSQL's text cannot hold NUL, which a message may quote from its input."""
    return text.replace("\0", "\\0")
