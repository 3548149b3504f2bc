"""Where a run stands, what is doubtful about it, and what to do next."""

from typing import Any

from core.jobs.models import Job
from core.jobs.progress import get_progress
from core.pluralization import format_count
from handbook.definitions.catalog import get_catalog
from handbook.models import ResyncRun, RunProgress
from handbook.models.states import Mode, RunStatus
from handbook.monitoring.status import get_consumer_status
from handbook.resync.window import get_quiet_start

_RUN_FIELDS = [
    "id",
    "mode",
    "types",
    "status",
    "quiet_seconds",
    "timeout_seconds",
    "correlation_id",
    "window_started_at",
    "reemission_recorded_at",
    "window_closed_at",
    "closed_by",
    "finished_at",
    "failure",
]
_PROGRESS_FIELDS = [
    "type",
    "seen",
    "new",
    "expected",
    "source_count",
    "applied",
    "stale",
    "dead_lettered",
    "drift",
    "candidates",
]


def summarize_run(run: ResyncRun) -> dict[str, Any]:
    """The run as the API and the commands give it."""
    return {
        **{name: getattr(run, name) for name in _RUN_FIELDS},
        "initiator": run.initiator.username,
        "next_step": get_next_step(run),
        "warnings": get_warnings(run),
        "progress": [{name: getattr(progress, name) for name in _PROGRESS_FIELDS} for progress in run.progress.all()],
    }


def get_next_step(run: ResyncRun) -> str:
    match run.status:
        case RunStatus.RUNNING if run.window_is_open:
            return _get_open_window_step(run)
        case RunStatus.RUNNING if run.mode == Mode.BOOTSTRAP:
            return "The window has closed. The run completes once all of its rows are applied and published."
        case RunStatus.RUNNING:
            return "The window has closed, and the report is being built."
        case RunStatus.AWAITING_REVIEW:
            pending = format_count(run.count_pending(), "candidate")
            return f"{pending} to decide. An administrator archives or keeps each group."
        case RunStatus.FAILED:
            return f"{run.failure} Correct that, then start a new run."
        case RunStatus.CANCELLED:
            return "The run was cancelled. The decisions made before that stand."
        case _ if run.mode == Mode.BOOTSTRAP:
            return "The lists are loaded and published. Reconcile from time to time to find what the source dropped."
        case _:
            return "Every candidate is decided." if run.candidates.exists() else "The source dropped nothing."


def get_warnings(run: ResyncRun) -> list[str]:
    list_warnings = [
        f"{progress.type.replace('_', ' ').capitalize()}: {warning}"
        for progress in run.progress.all()
        for warning in _get_list_warnings(progress, is_active=run.finished_at is None)
    ]
    return [*run.start_warnings, *list_warnings, *run.end_warnings]


def _get_list_warnings(progress: RunProgress, *, is_active: bool) -> list[str]:
    warnings = []
    if count := progress.version_regressions:
        warnings.append(f"the source's versions went backwards in {format_count(count, 'event')}.")
    if count := progress.restored:
        warnings.append(f"the source restored {format_count(count, 'archived entry', 'archived entries')}.")
    # In a bootstrap every id is new, and the count is evidence for no candidate.
    is_expected = progress.run.mode == Mode.BOOTSTRAP and progress.seen == progress.source_count
    if progress.count_is_outdated and not is_expected:
        cause = (
            "new ids arrived after the source's count was recorded, so it is not trusted"
            if progress.seen == progress.source_count
            else "more entries arrived than the source's count, which is therefore not trusted"
        )
        warnings.append(f"{cause}.{' Enter a count taken after the source finished sending.' if is_active else ''}")
    return warnings


def _get_open_window_step(run: ResyncRun) -> str:
    if job := Job.objects.filter(pk__in=[run.job_id]).first():
        note = get_progress(job).note.rstrip(".")
        return f"Job {job.pk} closes the window once the source has sent every row.{note and f' {note}.'}"
    consumer = get_consumer_status(get_catalog(), run.types)
    if not consumer.is_alive:
        return "The consumer is down or cannot reach Kafka, so the quiet timer is stopped. Start a consumer."
    if consumer.errors:
        return " ".join([*consumer.errors, "The quiet timer is stopped."])
    if not run.reemission_begun_at:
        if not consumer.topics:
            return "Load the source's complete file into each list, as this run's re-emission."
        if run.reemission_recorded_at:
            return "Waiting for the source's first event."
        return (
            "Ask the source's operator to send everything again, and record that you did, "
            "with the source's row counts if you can get them."
        )
    if not (quiet_since := get_quiet_start(run, consumer)):
        return f"The re-emission is under way. The consumer has {consumer.lag:,} messages to go."
    minutes, seconds = divmod(max(run.quiet_seconds - int((consumer.now - quiet_since).total_seconds()), 0), 60)
    return f"The window closes by itself in {minutes}:{seconds:02d}, unless more entries arrive. You need do nothing."
