"""Starting, informing, advancing and cancelling a run."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import F

from core import audit
from core.accounts.roles import Permission, require_permission
from core.errors import InvalidInput, Refused
from core.fields.kinds import MAX_BIGINT
from core.jobs.lifecycle import submit
from core.pluralization import format_count
from handbook import kinds
from handbook.definitions.catalog import Catalog, get_catalog
from handbook.models import ListState, ResyncRun
from handbook.models.states import ClosedBy, Mode, RunStatus
from handbook.monitoring.status import get_consumer_status, get_open_dead_letters
from handbook.replica.locks import skip_if_locked
from handbook.replica.writer import open_writer
from handbook.resync import report, window
from handbook.resync.classification import classify_candidates
from handbook.resync.lifecycle import finish_run, lock_active_run
from handbook.resync.telemetry import log_event

DEFAULT_QUIET_SECONDS = 10 * 60
DEFAULT_TIMEOUT_SECONDS = 120 * 60
MAX_WINDOW_SECONDS = int(timedelta(days=30).total_seconds())
# Closing by hand this soon after a new key, or within a shorter quiet period, may cut the re-emission short.
MIN_SETTLING_TIME = timedelta(seconds=60)


def start_run(
    *,
    mode: Mode,
    acting_user: User,
    types: Sequence[str] | None = None,
    quiet_seconds: int | None = None,
    timeout_seconds: int = DEFAULT_TIMEOUT_SECONDS,
    is_scheduled: bool = False,
    job_id: int | None = None,
) -> ResyncRun:
    """Open a window over the lists `types`, by default `get_default_scope`. Raises Refused if one has an active run.

    `job_id` is the pull that will close the window. A list with a `signal_topic` gets a snapshot.
    """
    require_permission(acting_user, Permission.OPERATE)
    catalog = get_catalog()
    enabled_names = [schema.name for schema in catalog.enabled_lists]
    names = get_default_scope(catalog) if types is None else _select_lists(types, enabled_names)
    if not names:
        raise InvalidInput("types must name at least one list.")
    if quiet_seconds is None:
        quiet_seconds = max(min(DEFAULT_QUIET_SECONDS, timeout_seconds), 1)
    _check_durations(quiet_seconds, timeout_seconds)
    with open_writer(names, include_runs=True) as writer:
        group = {member for name in names for member in writer.catalog.get_run_group(name)}
        for other in (run for run in writer.runs if group.intersection(run.types)):
            state = other.get_status_display().lower()
            raise Refused(f"Run {other.pk} ({other.mode}) is {state}. Finish or cancel it first.", code="run_active")
        live_counts = dict(ListState.objects.filter(type__in=names).values_list("type", "live"))
        if mode == Mode.RECONCILIATION and not any(live_counts.values()):
            raise Refused("The replica has no such entries to reconcile. Run a bootstrap first.", code="replica_empty")
        run = ResyncRun.objects.create(
            mode=mode,
            types=names,
            quiet_seconds=quiet_seconds,
            timeout_seconds=timeout_seconds,
            initiator=acting_user,
            is_scheduled=is_scheduled,
            job_id=job_id,
            window_started_at=writer.now,
            start_warnings=_get_start_warnings(writer.catalog, names),
        )
        for name in names:
            run.progress.create(type=name, live_at_start=live_counts[name])
        audit.record_event("resync.started", actor=acting_user, target=run, types=names)
        log_event("resync-started", run, initiator=acting_user.username, warnings=run.start_warnings)
        _start_snapshots(writer.catalog, run)
    return run


def start_automatic_run(*, list_name: str, **options: Any) -> ResyncRun:
    """`start_run` for one list: a bootstrap if it has no live entry, and otherwise a reconciliation."""
    mode = Mode.RECONCILIATION if ListState.objects.get(type=list_name).live else Mode.BOOTSTRAP
    return start_run(mode=mode, types=[list_name], **options)


def get_default_scope(catalog: Catalog) -> list[str]:
    """A pulled list has runs of its own."""
    return [
        schema.name
        for schema in catalog.enabled_lists
        if not all(feeding.is_pulled for feeding in catalog.get_feeding_lists(schema.name))
    ]


def record_reemission(*, run_id: int, acting_user: User, counts: Mapping[str, int | None] | None = None) -> ResyncRun:
    """Note that the source was asked to send everything, and how many rows it has. A count of None clears one."""
    require_permission(acting_user, Permission.OPERATE)
    counts = dict(counts or {})
    for name, count in counts.items():
        if count is not None and not 0 <= count <= MAX_BIGINT:
            raise InvalidInput(f"The count of {name} must be between 0 and {MAX_BIGINT}; got {count}.")
    with lock_active_run(run_id) as (writer, run):
        for name in _select_lists(counts, run.types):
            run.progress.filter(type=name).update(source_count=counts[name], new_when_counted=F("new"))
        if run.window_is_open and not run.reemission_recorded_at:
            run.reemission_recorded_at = writer.now
            run.save(update_fields=["reemission_recorded_at"])
        if run.status == RunStatus.AWAITING_REVIEW:
            classify_candidates(writer.catalog, run)
        audit.record_event("resync.reemission_recorded", actor=acting_user, target=run, counts=counts)
    return run


def close_window(*, run_id: int, acting_user: User) -> ResyncRun:
    """Stop waiting for the source, and queue the report."""
    from celery import signature  # Slow to import, and no read-only command needs it.

    require_permission(acting_user, Permission.OPERATE)
    with lock_active_run(run_id) as (writer, run):
        if not run.window_is_open:
            raise Refused(f"The window of run {run.pk} is already closed.", code="window_closed")
        if run.job_id:
            message = (
                f"Job {run.job_id} closes this window once the source has sent every row. To stop, cancel the run."
            )
            raise Refused(message, code="window_closes_itself")
        quiet_time = writer.now - (run.last_new_key_at or run.window_started_at)
        is_recent = quiet_time < min(MIN_SETTLING_TIME, timedelta(seconds=run.quiet_seconds))
        run.closed_during_ingestion = is_recent or not get_consumer_status(writer.catalog, run.types).caught_up_since
        window.close_window(run, ClosedBy.MANUAL, writer.now, acting_user)
        # If Redis is down, the next periodic task builds the report.
        transaction.on_commit(signature("handbook.advance_run").delay, robust=True)
    run.refresh_from_db()
    return run


def cancel_run(*, run_id: int, acting_user: User, reason: str = "") -> ResyncRun:
    """The decisions made so far stand, and the pending candidates are withdrawn."""
    require_permission(acting_user, Permission.OPERATE)
    with lock_active_run(run_id) as (writer, run):
        if run.window_is_open:
            run.window_closed_at, run.closed_by = writer.now, ClosedBy.CANCELLATION
        finish_run(writer, run, RunStatus.CANCELLED, acting_user, reason=reason)
    return run


def advance_runs() -> None:
    """Take each active run as far as it can go now. Safe to call at any time, and from several workers at once."""
    for run in ResyncRun.objects.active().exclude(status=RunStatus.AWAITING_REVIEW, evidence_is_stale=False):
        advance_run(run)


def advance_run(run: ResyncRun) -> None:
    with skip_if_locked() as timeout_seconds:
        try:
            _advance_run(run, timeout_seconds)
        except Refused as refusal:
            if refusal.code != "run_ended":
                raise


def _advance_run(run: ResyncRun, timeout_seconds: float) -> None:
    if run.window_is_open:
        with lock_active_run(run.pk, timeout_seconds=timeout_seconds) as (writer, run):
            if run.window_is_open:
                window.watch_window(writer, run)
    if run.window_is_open or run.status == RunStatus.FAILED:
        return
    # A transaction of its own, so that a report that fails to build cannot reopen the window.
    with lock_active_run(run.pk, timeout_seconds=timeout_seconds) as (writer, run):
        if run.status == RunStatus.AWAITING_REVIEW:
            classify_candidates(writer.catalog, run)
        elif run.mode == Mode.BOOTSTRAP:
            report.finalize_bootstrap(writer, run)
        else:
            report.build_report(writer, run)


def _start_snapshots(catalog: Catalog, run: ResyncRun) -> None:
    """The job closes the window if it covers every list of the run. Otherwise it only records its lists' counts."""
    feeding = {schema.name: schema for name in run.types for schema in catalog.get_feeding_lists(name)}
    if signalled := [schema for schema in feeding.values() if schema.signal_topic and schema.definition.enabled]:
        job = submit(
            kind=kinds.SNAPSHOT,
            acting_user=run.initiator,
            title=f"Debezium snapshot for run {run.pk}",
            params={"run_id": run.pk, "list_names": [schema.name for schema in signalled]},
            # One at a time, since a connector keeps only the id of its latest signal.
            lane=f"{kinds.SNAPSHOT.name}/{signalled[0].signal_topic}",
        )
        if len(signalled) == len(feeding):
            run.job_id = job.pk
            run.save(update_fields=["job_id"])


def _check_durations(quiet_seconds: int, timeout_seconds: int) -> None:
    for name, seconds in (("quiet_seconds", quiet_seconds), ("timeout_seconds", timeout_seconds)):
        if not 1 <= seconds <= MAX_WINDOW_SECONDS:
            raise InvalidInput(f"{name} must be between 1 and {MAX_WINDOW_SECONDS} (30 days); got {seconds}.")
    if quiet_seconds > timeout_seconds:
        raise InvalidInput(
            f"quiet_seconds ({quiet_seconds}) is longer than timeout_seconds ({timeout_seconds}), "
            "so the window could only time out."
        )


def _select_lists(requested: Iterable[str], available: Sequence[str]) -> list[str]:
    requested = list(requested)
    if unknown := [name for name in requested if name not in available]:
        raise InvalidInput(f"{unknown[0]!r} is not one of these lists: {', '.join(available)}.")
    return [name for name in available if name in requested]


def _get_start_warnings(catalog: Catalog, names: list[str]) -> list[str]:
    consumer, warnings = get_consumer_status(catalog, names), []
    if not consumer.is_alive:
        warnings.append("The consumer was down when the run started.")
    elif consumer.lag:
        warnings.append(f"The consumer was lagging by {consumer.lag:,} messages when the run started.")
    if count := get_open_dead_letters().filter(type__in=names).count():
        warnings.append(f"{format_count(count, 'dead letter was', 'dead letters were')} open when the run started.")
    return warnings
