"""A list's `approval_threshold`: what has to wait for a second administrator. `approvals` closes the requests."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.db import transaction
from django.db.models import Count, QuerySet, Sum

from core import audit
from core.db.sql import get_database_time
from core.errors import Refused
from core.pluralization import format_count
from handbook.definitions.format import ListDefinition
from handbook.models import Approval, Entry, UnapprovedArchive
from handbook.replica.writer import Writer

# What was archived without approval within this period, or during the list's active run, counts towards the threshold.
COUNTING_PERIOD = timedelta(days=7)

_REQUEST_FIELDS = (
    *("kind", "requested_by", "entry_keys", "replaced_by", "run", "candidate_ids", "replaces_with_twin"),
    *("old_definition", "new_definition"),
)


class ApprovalRequired(Refused):
    """Nothing has changed yet. Outside `store_approval_requests`, `approval` is a stored, pending request."""

    status = 202
    code = "approval_required"

    def __init__(self, approval: Approval) -> None:
        super().__init__(approval.cause)
        self.approval = approval

    def __str__(self) -> str:
        return f"Nothing has changed yet: {self.approval} waits for another administrator. {self.approval.cause}"


@contextmanager
def store_approval_requests() -> Iterator[None]:
    """Wraps a use case's transaction, so that the request is stored after that has been rolled back."""
    try:
        yield
    except ApprovalRequired as error:
        error.approval = _store_request(error.approval)
        raise


def enforce_threshold(
    writer: Writer, entries: QuerySet[Entry], granted: Approval | None, build_request: Callable[[], Approval]
) -> None:
    """Call it before archiving `entries`. Raises ApprovalRequired, unless they are few enough or it is `granted`."""
    if granted:
        close_approval(granted)
        return
    counts = _count_protected_entries(writer, entries)
    if cause := _find_cause(writer, counts):
        request = build_request()
        request.cause = cause
        raise ApprovalRequired(request)
    UnapprovedArchive.objects.bulk_create(
        UnapprovedArchive(type=name, entry_count=count, archived_at=writer.now) for name, count in counts.items()
    )


def reaches_threshold(writer: Writer, entries: QuerySet[Entry]) -> bool:
    return bool(_find_cause(writer, _count_protected_entries(writer, entries)))


def lowers_protection(old: ListDefinition, new: ListDefinition) -> bool:
    return old.approval_threshold is not None and (
        new.approval_threshold is None or new.approval_threshold > old.approval_threshold
    )


def close_approval(approval: Approval) -> None:
    """Store and audit the `status`, `closed_by` and `closing_reason` that the caller has set on a pending request."""
    assert approval.closed_by
    approval.closed_at = get_database_time()
    fields = {name: getattr(approval, name) for name in ("status", "closed_by", "closed_at", "closing_reason")}
    if not Approval.objects.filter(pk=approval.pk, status=Approval.Status.PENDING).update(**fields):
        raise Refused(f"{approval} is no longer pending.", code="approval_closed")
    audit.record_event(
        f"approval.{approval.status}",
        actor=approval.closed_by,
        target=approval,
        reason=approval.closing_reason,
        summary=approval.summary,
    )


def _count_protected_entries(writer: Writer, entries: QuerySet[Entry]) -> dict[str, int]:
    names = [schema.name for schema in writer.catalog.values() if schema.definition.approval_threshold]
    return dict(entries.filter(type__in=names, is_archived=False).order_by().values_list("type").annotate(Count("pk")))


def _find_cause(writer: Writer, counts: dict[str, int]) -> str | None:
    for name, count in counts.items():
        run, since = writer.get_run(name), writer.now - COUNTING_PERIOD
        recent = UnapprovedArchive.objects.filter(
            type=name, archived_at__gte=min(since, run.window_started_at) if run else since
        )
        recent_count = recent.aggregate(total=Sum("entry_count", default=0))["total"]
        threshold = writer.catalog[name].definition.approval_threshold or 0
        if count + recent_count >= threshold:
            earlier = f", with the {recent_count:,} recently archived without approval," if recent_count else ""
            return (
                f"Archiving {format_count(count, 'entry', 'entries')} of the list {name}{earlier} "
                f"reaches its approval_threshold of {threshold:,}."
            )
    return None


@transaction.atomic
def _store_request(request: Approval) -> Approval:
    """Repeating a pending request adds no second one."""
    pending = Approval.objects.filter(status=Approval.Status.PENDING)
    if existing := pending.filter(**{name: getattr(request, name) for name in _REQUEST_FIELDS}).first():
        return existing
    request.requested_at = get_database_time()
    request.save()
    audit.record_event(
        "approval.requested", actor=request.requested_by, target=request, reason=request.reason, summary=request.summary
    )
    return request
