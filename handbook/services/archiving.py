"""Archiving and restoring. Every route comes through here, so a pending candidate always meets its guards."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby

from django.contrib.auth.models import User
from django.db.models import F, QuerySet

from core import audit
from core.accounts.roles import Permission, require_permission
from core.errors import InvalidInput, Refused
from handbook.keys import build_key, get_external_id, get_list_name
from handbook.models import Approval, Candidate, Decision, Entry
from handbook.models.states import Finding, Recommendation, Resolution, RunStatus
from handbook.replica import lookup
from handbook.replica.editor import EntryEditor
from handbook.replica.rows import Row
from handbook.replica.successors import find_successor_problems
from handbook.replica.unique_values import describe_row
from handbook.replica.writer import Writer, open_writer
from handbook.resync.candidates import summarize_candidates
from handbook.resync.classification import classify_candidates
from handbook.resync.lifecycle import complete_if_reviewed
from handbook.resync.telemetry import log_event
from handbook.services import bulk, thresholds
from handbook.services.bulk import BulkResult, SkippedRow

MAX_AUDITED_KEY_COUNT = 20


@thresholds.store_approval_requests()
def archive_entries(
    *,
    keys: Sequence[str],
    acting_user: User,
    reason: str = "",
    acknowledge_suspect: bool = False,
    replaced_by: str | None = None,
    approval: Approval | None = None,
) -> BulkResult:
    """Pending candidates among the entries are resolved. One that is already archived can only gain a successor.

    `replaced_by` is the id of their successor, and `approval` is passed only by `approvals.approve_request`.
    Raises InvalidInput for an invalid successor, Refused for a suspect candidate, and ApprovalRequired.
    """
    require_permission(acting_user, Permission.DECIDE)
    _check_key_count(keys)
    successors = {} if replaced_by is None else {key: build_key(get_list_name(key), replaced_by) for key in keys}
    with open_writer(map(get_list_name, keys), include_runs=True) as writer:
        _check_successors(writer, successors)
        entries = Entry.objects.filter(pk__in=keys)
        build_request = partial(_build_approval_request, entries, acting_user, reason, replaced_by)
        thresholds.enforce_threshold(writer, entries, approval, build_request)
        decision, candidates = None, get_pending_candidates(keys)
        if first := candidates.order_by(F("run").asc(nulls_last=True)).first():
            decision = Decision.objects.create(
                run_id=first.run_id,
                resolution=Resolution.ARCHIVED,
                actor=acting_user,
                reason=reason,
                acknowledged_suspect=acknowledge_suspect,
                approved_by=approval.closed_by if approval else None,
                summary=summarize_candidates(writer.catalog, candidates.filter(run=first.run_id)),
                made_at=writer.now,
            )
        result = archive_with_guards(writer, keys, acting_user, reason, decision, successors)
        if decision and not Candidate.objects.filter(decision=decision).exists():
            decision.delete()
        details = {"replaced_by": replaced_by, "approval": approval and approval.pk}
        details = {name: value for name, value in details.items() if value is not None}
        _record_audit_event(
            "entry.archived", keys, result, acting_user, reason, acknowledge_suspect=acknowledge_suspect, **details
        )
    return result


def restore_entries(*, keys: Sequence[str], acting_user: User, reason: str = "") -> BulkResult:
    """An entry whose unique value has been taken is skipped, with the owner named."""
    require_permission(acting_user, Permission.DECIDE)
    _check_key_count(keys)
    with open_writer(map(get_list_name, keys), include_runs=True) as writer:
        result = restore_with_candidates(writer, keys, acting_user, reason)
        _record_audit_event("entry.restored", keys, result, acting_user, reason)
    return result


def archive_with_guards(
    writer: Writer,
    keys: Sequence[str],
    actor: User,
    reason: str,
    decision: Decision | None,
    successors: Mapping[str, str],
) -> BulkResult:
    """`decision` resolves the pending candidates among the entries, and is None only if there are none.

    `successors` has, by key, the key that replaces it. An entry whose successor is invalid is skipped.
    """
    result, problems = BulkResult(), {}
    candidates = get_pending_candidates(keys)
    if decision:
        reclassify_candidates(writer, keys)
        reject_unacknowledged_suspects(candidates, decision)
        resent_keys = candidates.filter(recommendation=Recommendation.KEEP).values_list("entry", flat=True)
        problems = dict.fromkeys(resent_keys, str(Finding.SENT_SINCE.label))
    problems |= _find_successor_problems(writer, {key: successors[key] for key in successors.keys() - problems.keys()})
    successors = {key: successors[key] for key in successors.keys() - problems.keys()}
    for editor, row in _iter_rows(writer, keys):
        replaced_by = get_external_id(successors[row.key]) if row.key in successors else None
        if row.key in problems:
            result.skipped.append(SkippedRow(describe_row(editor.schema, row), problems[row.key]))
        elif not row.is_archived or replaced_by not in (None, row.replaced_by):
            editor.archive_entry(row, actor_id=actor.pk, reason=reason, replaced_by=replaced_by)
            result.done += 1
    _apply_blocked_successors(writer, set(successors.values()) - successors.keys())
    if decision:
        candidates.filter(entry__in=problems).update(decision=None)
        resolve_candidates(writer, candidates.exclude(entry__in=problems), decision)
    return result


def restore_with_candidates(writer: Writer, keys: Sequence[str], actor: User, reason: str) -> BulkResult:
    """Restore the entries, and mark as kept the candidates by whose decisions they were archived."""
    result, restored = BulkResult(), []
    for editor, row in _iter_rows(writer, keys):
        if not row.is_archived:
            continue
        if taken := editor.restore_entry(row, actor_id=actor.pk, reason=reason):
            result.skipped.append(SkippedRow(describe_row(editor.schema, row), taken.text))
        else:
            restored.append(row.key)
    archived = Candidate.objects.filter(entry__in=restored, resolution=Resolution.ARCHIVED)
    mark_kept(writer, archived.filter(resolved_at__gte=F("entry__sync_state__archived_at")), actor, reason)
    result.done = len(restored)
    return result


def mark_kept(writer: Writer, candidates: QuerySet[Candidate], actor: User, reason: str) -> None:
    candidates.update(resolution=Resolution.KEPT, resolved_by=actor, resolved_at=writer.now, reason=reason)


def get_pending_candidates(keys: Sequence[str]) -> QuerySet[Candidate]:
    """In any run under review, and in the queue of deletes."""
    return Candidate.objects.filter(resolution=Resolution.PENDING, entry__in=keys)


def reclassify_candidates(writer: Writer, keys: Sequence[str] | None) -> None:
    for run in writer.runs:
        if run.status == RunStatus.AWAITING_REVIEW:
            classify_candidates(writer.catalog, run, keys)


def reject_unacknowledged_suspects(candidates: QuerySet[Candidate], decision: Decision) -> None:
    suspects = candidates.filter(recommendation=Recommendation.SUSPECT)
    if not (decision.acknowledged_suspect and decision.reason.strip()) and (first := suspects.order_by("pk").first()):
        other_count = suspects.count() - 1
        subject = f"{first} and {other_count:,} more are suspect" if other_count else f"{first} is suspect"
        raise Refused(
            f"{subject}. {first.get_finding_display()} To archive anyway, acknowledge the doubt and give a reason.",
            code="suspect",
        )


def resolve_candidates(writer: Writer, candidates: QuerySet[Candidate], decision: Decision) -> int:
    """Return the number of entries. One may be a candidate both in a run and in the queue of deletes."""
    count = candidates.values("entry").distinct().count()
    run_ids = set(candidates.order_by().values_list("run", flat=True).distinct())
    candidates.update(
        resolution=decision.resolution,
        decision=decision,
        resolved_by=decision.actor,
        resolved_at=writer.now,
        reason=decision.reason,
    )
    Decision.objects.filter(pk=decision.pk).update(resolved=F("resolved") + count)
    for run in (run for run in writer.runs if run.pk in run_ids):
        log_event(
            "candidate-resolved", run, resolution=str(decision.resolution), count=count, actor=decision.actor.username
        )
        complete_if_reviewed(writer, run, decision.actor)
    return count


def _check_successors(writer: Writer, successors: Mapping[str, str]) -> None:
    if len(set(map(get_list_name, successors))) > 1:
        raise InvalidInput("replaced_by needs entries of one list.")
    for problem in _find_successor_problems(writer, successors).values():
        raise InvalidInput(f"replaced_by: {problem}", code="invalid_successor")


def _find_successor_problems(writer: Writer, successors: Mapping[str, str]) -> dict[str, str]:
    problems: dict[str, str] = {}
    for name, keys in _group_by_list(successors):
        own_successors = {key: successors[key] for key in keys}
        with writer.edit_entries(name, [*keys, *own_successors.values()]) as editor:
            problems |= find_successor_problems(editor.schema, editor.batch, own_successors)
    return problems


def _apply_blocked_successors(writer: Writer, successor_keys: set[str]) -> None:
    """Apply the events that claimed a unique value of their predecessors. Raises Refused if one stays blocked."""
    live_keys = Entry.objects.filter(pk__in=successor_keys, is_archived=False).values_list("pk", flat=True)
    for name, keys in _group_by_list(successor_keys - set(live_keys)):
        writer.retry_held_events(name, keys)
        writer.evidence_changed = True
    for key in successor_keys - set(live_keys.all()):
        raise Refused(f"The successor {key} could not be applied. See its dead letter.", code="invalid_successor")


def _build_approval_request(entries: QuerySet[Entry], actor: User, reason: str, replaced_by: str | None) -> Approval:
    live_entries = entries.filter(is_archived=False).order_by("pk")
    keys = list(live_entries.values_list("pk", flat=True))
    others = f" and {len(keys) - 1:,} more" if len(keys) > 1 else ""
    return Approval(
        kind=Approval.Kind.ENTRIES,
        summary=f"Archive {live_entries[0]}{others}{f', replaced by {replaced_by}' if replaced_by else ''}.",
        requested_by=actor,
        reason=reason,
        entry_keys=keys,
        replaced_by=replaced_by,
    )


def _group_by_list(keys: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    groups = groupby(sorted(dict.fromkeys(keys), key=get_list_name), get_list_name)
    return ((name, list(group)) for name, group in groups)


def _iter_rows(writer: Writer, keys: Sequence[str]) -> Iterator[tuple[EntryEditor, Row]]:
    """Each list's changes are saved when the iteration has passed its keys. Raises NotFound for an unknown key."""
    for name, list_keys in _group_by_list(keys):
        with writer.edit_entries(name, list_keys) as editor:
            for key in list_keys:
                if (row := editor.batch.rows[key]).values is None:
                    raise lookup.build_entry_not_found(name, get_external_id(key))
                yield editor, row


def _check_key_count(keys: Sequence[str]) -> None:
    if len(keys) > bulk.MAX_SYNCHRONOUS_ROWS:
        limit = bulk.MAX_SYNCHRONOUS_ROWS
        raise InvalidInput(f"At most {limit:,} entries can be archived or restored at once. Narrow the selection.")


def _record_audit_event(
    action: str, keys: Sequence[str], result: BulkResult, actor: User, reason: str, **details: object
) -> None:
    """Each entry's own history names the actor too."""
    if result.done:
        target = Entry.objects.get(pk=keys[0]) if len(keys) == 1 else None
        details |= {"count": result.done, "first_selected": list(keys[:MAX_AUDITED_KEY_COUNT])}
        audit.record_event(action, actor=actor, target=target, reason=reason, **details)
