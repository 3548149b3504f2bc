"""Finding a run, and ending it."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib.auth.models import User
from django.db.models import Q
from django.db.models.functions import Now

from core import audit
from core.alerts import get_open_alerts
from core.errors import NotFound, Refused
from handbook.models import Approval, ListState, ResyncRun
from handbook.models.states import ACTIVE_STATUSES, ClosedBy, Resolution, RunStatus
from handbook.monitoring.alerts import check_run_alerts
from handbook.monitoring.status import GAP_ALERT
from handbook.replica.clearing import FIELD_CLEARED
from handbook.replica.locks import DEFAULT_LOCK_TIMEOUT_SECONDS
from handbook.replica.writer import Writer, open_writer
from handbook.resync.telemetry import log_event, record_span


def get_run(run_id: int) -> ResyncRun:
    if run := ResyncRun.objects.filter(pk=run_id).first():
        return run
    raise NotFound(f"There is no run {run_id}.")


@contextmanager
def lock_active_run(
    run_id: int, *, timeout_seconds: float | None = DEFAULT_LOCK_TIMEOUT_SECONDS
) -> Iterator[tuple[Writer, ResyncRun]]:
    """A writer for the run's lists, and the run as it is under their locks. Raises Refused if it has ended."""
    with open_writer(get_run(run_id).types, timeout_seconds=timeout_seconds) as writer:
        run = next((run for run in writer.runs if run.pk == run_id), None) or get_run(run_id)
        if run.status not in ACTIVE_STATUSES:
            raise Refused(f"Run {run.pk} has already ended as {run.status}.", code="run_ended")
        yield writer, run


def complete_if_reviewed(writer: Writer, run: ResyncRun, acting_user: User) -> None:
    if run.status == RunStatus.AWAITING_REVIEW and not run.candidates.filter(resolution=Resolution.PENDING).exists():
        finish_run(writer, run, RunStatus.COMPLETED, acting_user)


def finish_run(writer: Writer, run: ResyncRun, status: RunStatus, acting_user: User, *, reason: str = "") -> None:
    assert RunStatus(run.status).can_transit_to(status)
    run.status, run.finished_at = status, writer.now
    run.save()
    run.candidates.filter(resolution=Resolution.PENDING).update(resolution=Resolution.WITHDRAWN, decision=None)
    run.approvals.filter(status=Approval.Status.PENDING).update(
        status=Approval.Status.WITHDRAWN, closed_by=acting_user, closed_at=writer.now, closing_reason="Its run ended."
    )
    audit.record_event(f"resync.{status}", actor=acting_user, target=run, reason=reason)
    if status == RunStatus.COMPLETED and run.closed_by != ClosedBy.TIMEOUT:
        _clear_gap_alerts(writer, run)
    check_run_alerts(writer.now)
    log_event(f"resync-{status}", run, actor=acting_user.username, reason=reason)
    record_span("resync.run", run, run.window_started_at, writer.now)


def find_reopening_problem(writer: Writer, run: ResyncRun) -> str | None:
    """Why the run's candidates cannot become pending again. `writer` must hold the locks of the run's lists."""
    if run.status == RunStatus.AWAITING_REVIEW:
        return None
    if run.status != RunStatus.COMPLETED:
        return f"Run {run.pk} was {run.status}."
    group = [member for name in run.types for member in writer.catalog.get_run_group(name)]
    later_runs = ResyncRun.objects.filter(pk__gt=run.pk, types__overlap=group)
    if later := later_runs.exclude(status__in=[RunStatus.CANCELLED, RunStatus.FAILED]).first():
        return f"Run {run.pk} cannot be reopened, since run {later.pk} has started after it."
    return None


def reopen_run(run: ResyncRun, acting_user: User) -> None:
    """Return a completed run to review. Call `find_reopening_problem` first."""
    assert RunStatus(run.status).can_transit_to(RunStatus.AWAITING_REVIEW)
    run.status, run.finished_at = RunStatus.AWAITING_REVIEW, None
    run.save(update_fields=["status", "finished_at"])
    audit.record_event("resync.reopened", actor=acting_user, target=run)
    log_event("resync-reopened", run, actor=acting_user.username)


def _clear_gap_alerts(writer: Writer, run: ResyncRun) -> None:
    """A re-emission makes up for what was lost before it began, in the lists that it covered."""
    names = [progress.type for progress in run.progress.all() if progress.seen and not progress.is_short]
    topics = [writer.catalog[name].topic for name in names]
    alerts = get_open_alerts().filter(
        Q(kind=GAP_ALERT, subject__in=topics) | Q(kind=FIELD_CLEARED, subject__in=names),
        raised_at__lte=run.window_started_at,
    )
    ListState.objects.filter(type__in=alerts.filter(kind=FIELD_CLEARED).values("subject")).update(cleared_fields={})
    alerts.update(cleared_at=Now())
