"""Acting on many rows: one batch is done at once, and anything larger becomes a job."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db.models import QuerySet

from core.errors import Refused
from core.jobs.lifecycle import submit
from core.jobs.models import Job
from core.jobs.registry import Kind
from core.jobs.work import RejectedRow, Work
from core.pluralization import format_count
from handbook.replica.writer import Writer, open_writer

MAX_SYNCHRONOUS_ROWS = 10_000


class SkippedRow(NamedTuple):
    subject: str
    reason: str


@dataclass
class BulkResult:
    done: int = 0
    skipped: list[SkippedRow] = field(default_factory=list)
    # Set instead, where the work goes on in the background.
    job: Job | None = None


@dataclass(frozen=True)
class BulkOperation:
    """`handle` acts on some of `rows`, which have a `type` and an integer key, under the locks of their lists."""

    rows: QuerySet[Any]
    handle: Callable[[Writer, QuerySet[Any]], BulkResult]

    def run_or_submit(self, writer: Writer, kind: Kind, acting_user: User, title: str, **params: Any) -> BulkResult:
        """Act now on up to MAX_SYNCHRONOUS_ROWS rows. For more, submit a job whose step calls `run_in_batches`."""
        if self.rows.count() <= MAX_SYNCHRONOUS_ROWS:
            return self.handle(writer, self.rows)
        return BulkResult(job=submit(kind=kind, acting_user=acting_user, params=params, title=title))

    def run_in_batches(self, work: Work) -> None:
        """Each batch commits with the job's checkpoint, and releases the locks for the consumer."""
        last_id = work.checkpoint.get("after", 0)
        total, done = self.rows.filter(pk__gt=last_id).count(), 0
        ordered_ids = self.rows.order_by("pk").values_list("pk", flat=True)
        while ids := list(ordered_ids.filter(pk__gt=last_id)[:MAX_SYNCHRONOUS_ROWS]):
            work.progress(done, total)
            batch = self.rows.filter(pk__gt=last_id, pk__lte=ids[-1])
            with work.transaction():
                with open_writer(get_list_names(batch), include_runs=True, timeout_seconds=None) as writer:
                    result = self.handle(writer, batch)
                work.count(ok=result.done)
                work.record_row_errors(
                    RejectedRow(None, "", reason, {"subject": subject}) for subject, reason in result.skipped
                )
                work.save_checkpoint({"after": ids[-1]})
            last_id, done = ids[-1], done + len(ids)


def get_list_names(rows: QuerySet[Any]) -> list[str]:
    return list(
        rows.model.objects.filter(pk__in=rows.values("pk")).order_by("type").values_list("type", flat=True).distinct()
    )


def check_expected_count(count: int, expected_count: int | None) -> None:
    if expected_count is not None and count != expected_count:
        message = (
            f"The selection now holds {format_count(count, 'row')}, not the {expected_count:,} that were confirmed."
        )
        raise Refused(message, code="count_changed")
