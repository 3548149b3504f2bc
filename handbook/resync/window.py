"""Watching a run's window, and closing it. All of its state is in PostgreSQL, so any restart resumes it."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db.models import F

from core import audit
from core.accounts.roles import get_system_user
from core.jobs.models import Job
from core.jobs.progress import get_progress
from handbook.models import ResyncRun
from handbook.models.states import ClosedBy, Mode, RunStatus
from handbook.monitoring.status import ConsumerStatus, get_consumer_status
from handbook.replica.history import get_last_change_id
from handbook.replica.writer import Writer
from handbook.resync.lifecycle import finish_run
from handbook.resync.telemetry import log_event, record_span


def watch_window(writer: Writer, run: ResyncRun) -> None:
    """Close the run's open window if its quiet period or its timeout has passed."""
    if run.job_id:
        _watch_job(writer, run)
        return
    if not run.reemission_begun_at and _has_reemission_begun(run):
        run.reemission_begun_at = run.last_event_at
        run.save(update_fields=["reemission_begun_at"])
    consumer = get_consumer_status(writer.catalog, run.types)
    quiet_since, known_until = get_quiet_start(run, consumer), consumer.watermarks_fetched_at
    # Silence is known only up to the last watermarks: whatever came after them has not been counted yet.
    if quiet_since and known_until and known_until - quiet_since >= timedelta(seconds=run.quiet_seconds):
        close_window(run, ClosedBy.QUIET, writer.now, get_system_user())
    elif writer.now - run.window_started_at >= timedelta(seconds=run.timeout_seconds):
        close_window(run, ClosedBy.TIMEOUT, writer.now, get_system_user())
    else:
        log_event("window-progress", run, lag=consumer.lag, quiet_since=quiet_since and quiet_since.isoformat())


def get_quiet_start(run: ResyncRun, consumer: ConsumerStatus) -> datetime | None:
    """When the quiet timer started, or None if it is not running."""
    if not (run.reemission_begun_at and consumer.caught_up_since):
        return None
    return max(run.reemission_begun_at, consumer.caught_up_since, run.last_new_key_at or run.window_started_at)


def close_window(run: ResyncRun, closed_by: ClosedBy, now: datetime, acting_user: User) -> None:
    run.window_closed_at, run.closed_by, run.last_change_id = now, closed_by, get_last_change_id()
    run.save()
    audit.record_event("resync.window_closed", actor=acting_user, target=run, how=closed_by)
    log_event("window-closed", run, how=str(closed_by))
    record_span("resync.window", run, run.window_started_at, now)


def confirm_reemission(
    writer: Writer, run: ResyncRun, counts: Mapping[str, int | None], warnings: Sequence[str] = ()
) -> None:
    """Record that the source has sent all of each list in `counts`, and close the window if that is its job's task.

    A count of None is that of the rows received, which for a table that is being edited is the only exact one.
    """
    for name, count in counts.items():
        run.progress.filter(type=name).update(
            source_count=F("seen") if count is None else count, new_when_counted=F("new")
        )
    run.end_warnings = [*run.end_warnings, *warnings]
    run.save(update_fields=["end_warnings"])
    if run.job_id:
        close_window(run, ClosedBy.SOURCE, writer.now, get_system_user())


def fail_window(writer: Writer, run: ResyncRun, cause: str) -> None:
    """End a run whose re-emission broke off. It gets no report, and so no candidate."""
    run.window_closed_at, run.failure = writer.now, cause
    finish_run(writer, run, RunStatus.FAILED, get_system_user(), reason=cause)


def _watch_job(writer: Writer, run: ResyncRun) -> None:
    job = Job.objects.filter(pk__in=[run.job_id]).first()
    if not (job and job.is_active):
        fail_window(writer, run, (job and job.error) or f"Job {run.job_id} ended before the source had sent every row.")
    elif writer.now - run.window_started_at >= timedelta(seconds=run.timeout_seconds):
        fail_window(writer, run, f"It timed out. Job {job.pk} last reported: {get_progress(job).note.rstrip('.')}.")


def _has_reemission_begun(run: ResyncRun) -> bool:
    """An ordinary edit or two must not start the quiet timer."""
    if run.reemission_recorded_at and run.last_event_at and run.last_event_at > run.reemission_recorded_at:
        return True
    lists = list(run.progress.all())
    if run.mode == Mode.BOOTSTRAP:
        return all(progress.seen for progress in lists)
    return 2 * sum(progress.seen - progress.new for progress in lists) >= sum(item.live_at_start for item in lists)
