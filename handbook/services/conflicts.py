"""Accepting and dismissing conflicts, and resetting a list's versions."""

import uuid
from functools import partial

from django.contrib.auth.models import User
from django.db.models import QuerySet

from core import audit
from core.accounts.roles import Permission, require_permission
from handbook import kinds
from handbook.events.messages import Outcome
from handbook.keys import get_key_range
from handbook.models import Conflict, SyncState
from handbook.models.states import Cause
from handbook.monitoring.status import get_open_conflicts
from handbook.replica.writer import Writer, open_writer
from handbook.services import bulk
from handbook.services.bulk import BulkOperation, BulkResult, SkippedRow

MAX_AUDITED_KEY_COUNT = 20


def accept_conflicts(
    *, selection: QuerySet[Conflict], acting_user: User, reason: str = "", expected_count: int | None = None
) -> BulkResult:
    """Store the source's values and versions for the open conflicts in `selection`.

    One whose values then wait for a parent, or claim a unique value, is listed as skipped with where it went.
    """
    require_permission(acting_user, Permission.DECIDE)
    list_names = bulk.get_list_names(filter_open(selection))
    with open_writer(list_names) as writer:
        selected = filter_open(selection).filter(type__in=list_names)
        bulk.check_expected_count(selected.count(), expected_count)
        _record_audit_event("conflicts.accepted", selected, acting_user, reason)
        return _accept_selection(writer, selected, acting_user, reason)


def dismiss_conflicts(
    *, selection: QuerySet[Conflict], acting_user: User, reason: str = "", expected_count: int | None = None
) -> BulkResult:
    """Keep the stored values. The source's next contradicting event opens a new conflict."""
    require_permission(acting_user, Permission.DECIDE)
    list_names = bulk.get_list_names(filter_open(selection))
    with open_writer(list_names) as writer:
        selected = filter_open(selection).filter(type__in=list_names)
        bulk.check_expected_count(selected.count(), expected_count)
        _record_audit_event("conflicts.dismissed", selected, acting_user, reason)
        return BulkResult(done=_close_conflicts(writer, selected, Conflict.Status.DISMISSED, acting_user, reason))


def reset_versions(*, list_name: str, acting_user: User, reason: str = "") -> tuple[int, BulkResult]:
    """After the source has moved: forget every stored version of the list, and accept its open conflicts.

    Returns the number of versions forgotten, and the result of accepting.
    """
    require_permission(acting_user, Permission.DECIDE)
    with open_writer([list_name]) as writer:
        key_range = get_key_range(list_name)
        states = SyncState.objects.filter(entry__gt=key_range["start"], entry__lt=key_range["end"])
        count = states.exclude(source_version=None).update(source_version=None, version_was_reset=True, digest=None)
        conflicts = get_open_conflicts().filter(type=list_name)
        details = {"list": list_name, "versions": count, "conflicts": conflicts.count()}
        audit.record_event("handbook.versions_reset", actor=acting_user, target=None, reason=reason, **details)
        return count, _accept_selection(writer, conflicts, acting_user, reason)


def build_accept_operation(batch_id: str, actor: User, reason: str) -> BulkOperation:
    return BulkOperation(get_open_conflicts().filter(batch_id=batch_id), partial(_accept_batch, actor, reason))


def filter_open(selection: QuerySet[Conflict]) -> QuerySet[Conflict]:
    return get_open_conflicts().filter(pk__in=selection.values("pk"))


def _accept_selection(writer: Writer, selected: QuerySet[Conflict], actor: User, reason: str) -> BulkResult:
    batch_id = str(uuid.uuid4())
    title = f"Accept {selected.update(batch_id=batch_id):,} conflicts"
    operation = build_accept_operation(batch_id, actor, reason)
    return operation.run_or_submit(writer, kinds.ACCEPT_CONFLICTS, actor, title, batch_id=batch_id, reason=reason)


def _accept_batch(actor: User, reason: str, writer: Writer, selected: QuerySet[Conflict]) -> BulkResult:
    conflicts = list(selected.order_by("pk"))
    _close_conflicts(writer, selected, Conflict.Status.ACCEPTED, actor, reason)
    for conflict in conflicts:
        conflict.source_event.cause, conflict.source_event.actor_id = Cause.CONFLICT.value, actor.pk
    texts: dict[str | None, str] = {}
    for name in dict.fromkeys(conflict.type for conflict in conflicts):
        rejections = writer.accept_events(name, [item.source_event for item in conflicts if item.type == name])
        texts |= {item.key: f"It is now a dead letter. {item.reason.text}" for item in rejections}
    skipped = [
        SkippedRow(str(conflict), texts.get(conflict.key, "It now waits for a referenced entry."))
        for conflict in conflicts
        if conflict.source_event.outcome in (Outcome.REJECTED, Outcome.WAITING)
    ]
    return BulkResult(len(conflicts) - len(skipped), skipped)


def _close_conflicts(writer: Writer, conflicts: QuerySet[Conflict], status: str, actor: User, reason: str) -> int:
    writer.evidence_changed = True
    return conflicts.update(status=status, closed_at=writer.now, closed_by=actor, reason=reason, batch_id=None)


def _record_audit_event(action: str, conflicts: QuerySet[Conflict], actor: User, reason: str) -> None:
    if keys := list(conflicts.order_by("pk").values_list("key", flat=True)[:MAX_AUDITED_KEY_COUNT]):
        audit.record_event(action, actor=actor, reason=reason, count=conflicts.count(), first_selected=keys)
