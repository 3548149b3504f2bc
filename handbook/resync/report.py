"""What follows a closed window: a bootstrap's result, or a reconciliation's candidates."""

from core.accounts.roles import get_system_user
from core.db.sql import get_database_time, open_raw_cursor
from core.pluralization import format_count
from handbook.models import PublisherState, ResyncRun, WaitingEvent
from handbook.models.states import ClosedBy, RunStatus
from handbook.monitoring.alerts import check_run_alerts
from handbook.monitoring.status import get_consumer_status, get_open_conflicts, get_open_dead_letters
from handbook.replica.candidates import insert_candidates
from handbook.replica.history import get_last_change_id
from handbook.replica.writer import Writer
from handbook.resync.classification import classify_candidates, find_twins, flag_depleted_groups
from handbook.resync.lifecycle import complete_if_reviewed, finish_run
from handbook.resync.telemetry import log_event, record_span


def finalize_bootstrap(writer: Writer, run: ResyncRun) -> None:
    """Complete the run once every row that the source sent is in the replica and published, or fail it."""
    consumer = get_consumer_status(writer.catalog, run.types)
    failure = _get_window_failure(run)
    if not failure and run.closed_during_ingestion and consumer.lag and not consumer.caught_up_since:
        run.last_change_id = get_last_change_id()
        run.save(update_fields=["last_change_id"])
    elif failure := failure or _get_replica_failure(run):
        run.failure = failure
        finish_run(writer, run, RunStatus.FAILED, get_system_user(), reason=failure)
    elif PublisherState.objects.get().published_id >= run.last_change_id:
        if silent_names := [progress.type for progress in run.progress.all() if not progress.seen]:
            run.end_warnings = [f"The source sent nothing for these lists: {', '.join(silent_names)}."]
        finish_run(writer, run, RunStatus.COMPLETED, get_system_user())


def build_report(writer: Writer, run: ResyncRun) -> None:
    """Building a report again adds no duplicate and keeps its decisions."""
    schemas = [writer.catalog[name] for name in run.types]
    inserted_count = sum(insert_candidates(schema, writer.now, run) for schema in schemas)
    if inserted_count:
        with open_raw_cursor() as cursor:
            cursor.execute("ANALYZE (SKIP_LOCKED) handbook_candidate")  # The planner would expect no rows for this run.
    for schema in schemas:
        if count := run.candidates.filter(type=schema.name).count():
            run.progress.filter(type=schema.name).update(candidates=count)
            find_twins(schema, run, run.window_started_at)
            if not writer.catalog.is_embedded_only(schema.name):
                flag_depleted_groups(schema, run)
    classify_candidates(writer.catalog, run)
    run.status, run.report_built_at = RunStatus.AWAITING_REVIEW, writer.now
    run.save()
    log_event("report-built", run)
    record_span("resync.report", run, writer.now, get_database_time())
    check_run_alerts(writer.now)
    complete_if_reviewed(writer, run, get_system_user())


def _get_window_failure(run: ResyncRun) -> str:
    if run.last_event_at is None:
        return "It received nothing from the source."
    if run.closed_by == ClosedBy.TIMEOUT:
        return "Its window timed out before the source fell quiet."
    shortfalls = [f"{item.seen:,} of {item.expected:,} ({item.type})" for item in run.progress.all() if item.is_short]
    return f"It fell short of the source's counts: {', '.join(shortfalls)}." if shortfalls else ""


def _get_replica_failure(run: ResyncRun) -> str:
    pending = {
        "waiting row": WaitingEvent.objects.all(),
        "dead letter": get_open_dead_letters().filter(received_at__gte=run.window_started_at),
        "conflict": get_open_conflicts(),
    }
    counts = {noun: rows.filter(type__in=run.types).count() for noun, rows in pending.items()}
    phrases = [format_count(count, noun) for noun, count in counts.items() if count]
    rejected_count = sum(progress.rejected_rows for progress in run.progress.all())
    phrases += [format_count(rejected_count, "rejected row of a file", "rejected rows of files")] * bool(rejected_count)
    return f"Not every row is in the replica: it left {' and '.join(phrases)}." if phrases else ""
