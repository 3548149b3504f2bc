"""Deciding candidates, of a run or in the queue of deletes, and undoing a decision."""

from functools import partial

from django.contrib.auth.models import User
from django.db.models import Exists, F, OuterRef, Q, QuerySet

from core import audit
from core.accounts.roles import Permission, require_permission
from core.errors import InvalidInput, NotFound, Refused
from core.pluralization import format_count
from handbook import kinds
from handbook.models import Approval, Candidate, Decision, Entry, ResyncRun
from handbook.models.states import Resolution, RunStatus
from handbook.replica.writer import Writer, open_writer
from handbook.resync.candidates import summarize_candidates
from handbook.resync.classification import classify_candidates
from handbook.resync.lifecycle import find_reopening_problem, get_run, reopen_run
from handbook.services import archiving, bulk, thresholds
from handbook.services.bulk import BulkOperation, BulkResult, SkippedRow


@thresholds.store_approval_requests()
def decide_candidates(
    *,
    run_id: int | None,
    selection: QuerySet[Candidate],
    resolution: Resolution,
    acting_user: User,
    reason: str = "",
    acknowledge_suspect: bool = False,
    expected_count: int | None = None,
    replace_with_twin: bool = False,
    approval: Approval | None = None,
) -> tuple[Decision | None, BulkResult]:
    """Archive or keep the pending candidates in `selection`, of a run or, without `run_id`, of the queue of deletes.

    `replace_with_twin` archives only those that have a twin, which becomes their successor. `approval` is passed only
    by `approvals.approve_request`. With none pending there is no decision.
    Raises Refused for a suspect candidate or a count that has changed, and ApprovalRequired.
    """
    require_permission(acting_user, Permission.DECIDE)
    assert resolution in (Resolution.ARCHIVED, Resolution.KEPT)
    if replace_with_twin and resolution != Resolution.ARCHIVED:
        raise InvalidInput(f"replace_with_twin needs the resolution archived; got {resolution}.")
    pending = filter_decidable(run_id, selection, replace_with_twin=replace_with_twin)
    list_names = bulk.get_list_names(pending) if run_id is None else get_run(run_id).types
    with open_writer(list_names, include_runs=True) as writer:
        _check_under_review(run_id)
        pending = pending.filter(type__in=list_names)
        bulk.check_expected_count(pending.count(), expected_count)
        if not pending.exists():
            return None, BulkResult()
        decision = Decision(
            run_id=run_id,
            resolution=resolution,
            actor=acting_user,
            reason=reason,
            acknowledged_suspect=acknowledge_suspect,
            replaces_with_twin=replace_with_twin,
        )
        return decision, execute_decision(writer, decision, pending, approval)


def filter_decidable(
    run_id: int | None, selection: QuerySet[Candidate], *, replace_with_twin: bool
) -> QuerySet[Candidate]:
    pending = Candidate.objects.filter(run=run_id, resolution=Resolution.PENDING) & selection.order_by()
    return pending.filter(twin__isnull=False) if replace_with_twin else pending


def execute_decision(
    writer: Writer, decision: Decision, pending: QuerySet[Candidate], approval: Approval | None = None
) -> BulkResult:
    """Save and audit a new decision, and apply it to `pending` now or in a job. Raises ApprovalRequired."""
    decision.made_at, decision.summary = writer.now, summarize_candidates(writer.catalog, pending)
    if decision.resolution == Resolution.ARCHIVED:
        entries = Entry.objects.filter(pk__in=pending.values("entry"))
        thresholds.enforce_threshold(writer, entries, approval, partial(_build_approval_request, decision, pending))
        decision.approved_by = approval.closed_by if approval else None
    decision.save()
    count = pending.update(decision=decision)
    audit.record_event(
        f"candidates.{decision.resolution}",
        actor=decision.actor,
        target=decision.run,
        reason=decision.reason,
        decision=decision.pk,
        selected=count,
        summary=decision.summary,
        acknowledge_suspect=decision.acknowledged_suspect,
        replace_with_twin=decision.replaces_with_twin,
    )
    operation = build_decision_operation(decision)
    if decision.resolution == Resolution.ARCHIVED and count > bulk.MAX_SYNCHRONOUS_ROWS:
        archiving.reclassify_candidates(writer, None)
        archiving.reject_unacknowledged_suspects(operation.rows, decision)
    subject = f"candidates of run {decision.run_id}" if decision.run_id else "deletes"
    title = f"Mark {count:,} {subject} as {decision.resolution}"
    return operation.run_or_submit(writer, kinds.DECISION, decision.actor, title, decision_id=decision.pk)


def undo_decision(*, run_id: int | None, decision_id: int, acting_user: User, reason: str = "") -> BulkResult:
    """Restore what the decision archived and mark it kept, or make what it kept pending again.

    Repeating it tries the skipped entries again. Undoing a decision to keep reopens its completed run, and raises
    Refused if that run was cancelled or a later one has started.
    """
    require_permission(acting_user, Permission.DECIDE)
    if (decision := Decision.objects.filter(run=run_id, pk=decision_id).first()) is None:
        raise NotFound(f"{f'Run {run_id}' if run_id else 'The queue of deletes'} has no decision {decision_id}.")
    runs = ResyncRun.objects.filter(Q(pk=run_id) | Q(pk__in=decision.candidates.values("run")))
    list_names = [*bulk.get_list_names(decision.candidates.all()), *(name for run in runs for name in run.types)]
    with open_writer(list_names, include_runs=True) as writer:
        # Its job may still be running.
        unapplied_count = build_decision_operation(decision).rows.update(decision=None)
        if not (unapplied_count or decision.candidates.filter(resolution=decision.resolution).exists()):
            return BulkResult()
        Decision.objects.filter(pk=decision.pk, undone_at=None).update(undone_at=writer.now, undone_by=acting_user)
        details = {"decision": decision.pk, "summary": decision.summary}
        audit.record_event("candidates.undone", actor=acting_user, target=decision.run, reason=reason, **details)
        if decision.resolution == Resolution.KEPT:
            return _reopen_candidates(writer, decision, runs.all(), acting_user)
        reason = reason or f"Undid decision {decision.pk}."
        operation = build_undo_operation(decision.pk, acting_user, reason)
        return operation.run_or_submit(
            writer, kinds.UNDO, acting_user, f"Undo {decision}", decision_id=decision.pk, reason=reason
        )


def build_decision_operation(decision: Decision) -> BulkOperation:
    rows = Candidate.objects.filter(decision=decision, resolution=Resolution.PENDING)
    return BulkOperation(rows, partial(_apply_decision, decision))


def build_undo_operation(decision_id: int, actor: User, reason: str) -> BulkOperation:
    rows = Candidate.objects.filter(decision=decision_id, resolution=Resolution.ARCHIVED)
    return BulkOperation(rows, partial(_revert_decision, actor, reason))


def _apply_decision(decision: Decision, writer: Writer, candidates: QuerySet[Candidate]) -> BulkResult:
    _check_under_review(decision.run_id)
    keys = list(candidates.order_by("pk").values_list("entry", flat=True))
    if decision.resolution == Resolution.KEPT:
        return BulkResult(done=archiving.resolve_candidates(writer, archiving.get_pending_candidates(keys), decision))
    successors = dict(candidates.values_list("entry", "twin")) if decision.replaces_with_twin else {}
    return archiving.archive_with_guards(writer, keys, decision.actor, decision.reason, decision, successors)


def _build_approval_request(decision: Decision, pending: QuerySet[Candidate]) -> Approval:
    ids = list(pending.order_by("pk").values_list("pk", flat=True))
    count = format_count(len(ids), "candidate")
    action = f"Replace {count} with twins" if decision.replaces_with_twin else f"Archive {count}"
    return Approval(
        kind=Approval.Kind.CANDIDATES,
        summary=f"{action}. {decision.summary}.",
        requested_by=decision.actor,
        reason=decision.reason,
        run_id=decision.run_id,
        candidate_ids=ids,
        replaces_with_twin=decision.replaces_with_twin,
    )


def _reopen_candidates(writer: Writer, decision: Decision, runs: QuerySet[ResyncRun], actor: User) -> BulkResult:
    """The decision may also have resolved candidates of another run, or of the queue of deletes."""
    problem_by_run = {run: find_reopening_problem(writer, run) for run in runs}
    if decision.run and (problem := problem_by_run[decision.run]):
        raise Refused(f"{decision} can no longer be undone. {problem}", code="not_under_review")
    open_runs = [run for run, problem in problem_by_run.items() if not problem]
    kept = decision.candidates.filter(resolution=Resolution.KEPT)
    is_queued_again = Exists(Candidate.objects.filter(run=None, entry=OuterRef("entry"), pk__gt=OuterRef("pk")))
    is_still_deleted = Q(~is_queued_again, run=None, entry__sync_state__deleted_at_source__isnull=False)
    reopened = kept.filter(Q(run__in=open_runs) | is_still_deleted, entry__is_archived=False)
    text = "It has been archived, sent again or deleted again since."
    unchanged = kept.filter(run=decision.run_id).exclude(pk__in=reopened.values("pk"))
    result = BulkResult(
        reopened.filter(run=decision.run_id).count(), [SkippedRow(str(item), text) for item in unchanged]
    )
    reopened.update(resolution=Resolution.PENDING, decision=None, resolved_by=None, resolved_at=None, reason="")
    for run in (run for run in open_runs if run.count_pending()):
        if run.status == RunStatus.COMPLETED:
            reopen_run(run, actor)
        classify_candidates(writer.catalog, run)
    return result


def _revert_decision(actor: User, reason: str, writer: Writer, candidates: QuerySet[Candidate]) -> BulkResult:
    is_archived_again = Q(entry__is_archived=True, entry__sync_state__archived_at__gt=F("resolved_at"))
    later = {candidate.entry_id: candidate for candidate in candidates.filter(is_archived_again)}
    keys = list(candidates.exclude(entry__in=later).order_by("pk").values_list("entry", flat=True))
    result = archiving.restore_with_candidates(writer, keys, actor, reason)
    # The source restored these.
    archiving.mark_kept(writer, candidates.filter(entry__is_archived=False), actor, reason)
    text = "It was restored and archived again since, by a later decision."
    result.skipped += [SkippedRow(str(candidate), text) for candidate in later.values()]
    return result


def _check_under_review(run_id: int | None) -> None:
    if run_id is not None and (run := get_run(run_id)).status != RunStatus.AWAITING_REVIEW:
        raise Refused(f"Run {run.pk} is {run.status}, not awaiting review.", code="not_under_review")
