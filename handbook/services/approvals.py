"""Approving and rejecting the requests that `thresholds` stores."""

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.urls import reverse

from core.accounts.roles import Permission, require_permission
from core.alerts import set_alerts
from core.errors import NotFound, Refused
from handbook.definitions.catalog import decode_definition
from handbook.models import Approval, Candidate, Entry
from handbook.models.states import Resolution
from handbook.services import archiving, definitions, review
from handbook.services.bulk import BulkResult
from handbook.services.thresholds import close_approval


def approve_request(
    *, approval_id: int, acting_user: User, reason: str = "", acknowledge_suspect: bool = False
) -> BulkResult:
    """Carry out the request in its requester's name. Its candidates are classified again first.

    Raises Refused, and leaves it pending, if `acting_user` made it or a suspect candidate is not acknowledged.
    """
    require_permission(acting_user, Permission.DECIDE)
    approval = _prepare_closing(approval_id, Approval.Status.APPROVED, acting_user, reason)
    requester, reason = approval.requested_by, " ".join(filter(None, (approval.reason, reason)))
    if requester == acting_user:
        raise Refused(f"You made {approval}, so another administrator must approve it.", code="own_request")
    if not requester.has_perm(Permission.DECIDE):
        raise Refused(f"{requester}, who made {approval}, is no longer an administrator. Reject it.")
    if approval.kind == Approval.Kind.DEFINITION:
        definition = decode_definition(approval.new_definition)
        definitions.define_list(definition=definition, acting_user=requester, approval=approval)
        return BulkResult(done=1)
    if not (keys := list(get_remaining_entries(approval).values_list("pk", flat=True))):
        raise Refused(f"Every entry of {approval} has been decided or sent again since. Reject it.")
    if approval.kind == Approval.Kind.ENTRIES:
        return archiving.archive_entries(
            keys=keys,
            acting_user=requester,
            reason=reason,
            acknowledge_suspect=acknowledge_suspect,
            replaced_by=approval.replaced_by,
            approval=approval,
        )
    return review.decide_candidates(
        run_id=approval.run_id,
        selection=get_remaining_candidates(approval),
        resolution=Resolution.ARCHIVED,
        acting_user=requester,
        reason=reason,
        acknowledge_suspect=acknowledge_suspect,
        replace_with_twin=approval.replaces_with_twin,
        approval=approval,
    )[1]


@transaction.atomic
def reject_request(*, approval_id: int, acting_user: User, reason: str = "") -> Approval:
    """Close the request without carrying it out. By its own requester, it counts as withdrawn."""
    require_permission(acting_user, Permission.DECIDE)
    approval = _prepare_closing(approval_id, Approval.Status.REJECTED, acting_user, reason)
    if approval.requested_by == acting_user:
        approval.status = Approval.Status.WITHDRAWN
    close_approval(approval)
    return approval


def check_approval_alerts() -> None:
    """Each pending request has an alert, so that the other administrators hear of it."""
    pending = Approval.objects.filter(status=Approval.Status.PENDING)
    messages = {
        f"approval {approval_id}": f"{username} needs another administrator's approval. {summary}"
        for approval_id, username, summary in pending.values_list("pk", "requested_by__username", "summary")
    }
    link = f"{reverse('admin:handbook_approval_changelist')}?status__exact=pending"
    set_alerts("approval_pending", messages, link=link)


def get_approval(approval_id: int) -> Approval:
    if approval := Approval.objects.filter(pk=approval_id).first():
        return approval
    raise NotFound(f"There is no approval {approval_id}.")


def get_remaining_entries(approval: Approval) -> QuerySet[Entry]:
    """The live entries that approving would archive: not those that were kept or sent again since the request."""
    if approval.kind == Approval.Kind.CANDIDATES:
        return Entry.objects.filter(pk__in=get_remaining_candidates(approval).values("entry"))
    resolved_since = Candidate.objects.filter(entry=OuterRef("pk"), resolved_at__gte=approval.requested_at)
    return Entry.objects.filter(~Exists(resolved_since), pk__in=approval.entry_keys, is_archived=False)


def get_remaining_candidates(approval: Approval) -> QuerySet[Candidate]:
    pending = Candidate.objects.filter(resolution=Resolution.PENDING)
    if approval.kind == Approval.Kind.CANDIDATES:
        return pending.filter(pk__in=approval.candidate_ids)
    return pending.filter(entry__in=approval.entry_keys)


def _prepare_closing(approval_id: int, status: Approval.Status, actor: User, reason: str) -> Approval:
    """The pending request with its closing fields set in memory, for `close_approval`."""
    approval = get_approval(approval_id)
    if approval.status != Approval.Status.PENDING:
        raise Refused(f"{approval} is already {approval.status}.", code="approval_closed")
    approval.status, approval.closed_by, approval.closing_reason = status, actor, reason
    return approval
