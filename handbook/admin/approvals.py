"""Requests that wait for a second administrator."""

from difflib import unified_diff
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from unfold.decorators import action

from core.accounts.roles import get_request_user
from core.web.admin.base import ReadOnlyAdmin, get_admin_url
from core.web.admin.forms import ReasonForm
from handbook.admin.archiving import build_suspect_fields
from handbook.admin.decisions import describe_candidates
from handbook.admin.shared import BADGE_VARIANTS, build_badge_column, describe_result, list_first_rows
from handbook.admin.usage import describe_usage
from handbook.definitions.catalog import decode_definition
from handbook.definitions.format import format_toml
from handbook.models import Approval
from handbook.models.states import Recommendation
from handbook.services import approvals

MAX_LISTED_ENTRIES = 500


@admin.register(Approval)
class ApprovalAdmin(ReadOnlyAdmin):
    list_display = ("__str__", build_badge_column("status"), "summary", "requested_by", "requested_at")
    list_filter = ("status", "kind")
    ordering = ("-id",)
    actions_detail = ("approve", "reject")
    empty_state = "A decision that reaches a list's approval_threshold waits here for a second administrator."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Approval]:
        return Approval.objects.select_related("requested_by").defer("entry_keys", "candidate_ids")

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        self.require_view_permission(request)
        approval = self.get_object_or_404(request, object_id)
        is_pending = approval.status == Approval.Status.PENDING
        return self.render_page(
            request,
            "admin/handbook/approval.html",
            title=str(approval),
            original=approval,
            approval=approval,
            variant=BADGE_VARIANTS.get(approval.status, "plain"),
            paragraphs=_describe_effect(approval) if is_pending else [],
            entries=approvals.get_remaining_entries(approval).order_by("search_name")[:MAX_LISTED_ENTRIES],
            definition_diff=_diff_definitions(approval) if approval.new_definition else "",
        )

    @action(description="Approve", permissions=["decide"])
    def approve(self, request: HttpRequest, object_id: str) -> HttpResponse:
        approval = self.get_object_or_404(request, object_id)
        has_suspects = (
            approvals.get_remaining_candidates(approval).filter(recommendation=Recommendation.SUSPECT).exists()
        )

        def perform(data: dict[str, Any]) -> str | HttpResponse:
            result = approvals.approve_request(approval_id=approval.pk, acting_user=get_request_user(request), **data)
            if approval.kind == Approval.Kind.DEFINITION:
                return "Approved. The definition has changed."
            return describe_result(request, result, "Archived", "entry", "entries")

        return self.render_confirmation(
            request,
            title=f"Approve the request of {approval.requested_by}?",
            text=[approval.summary, *_describe_effect(approval)],
            form_class=type("ApproveForm", (ReasonForm,), build_suspect_fields() if has_suspects else {}),
            button="Approve",
            dangerous=True,
            perform=perform,
            back=get_admin_url(approval),
        )

    @action(description="Reject", permissions=["decide"])
    def reject(self, request: HttpRequest, object_id: str) -> HttpResponse:
        approval, user = self.get_object_or_404(request, object_id), get_request_user(request)

        def perform(data: dict[str, Any]) -> str:
            closed = approvals.reject_request(approval_id=approval.pk, acting_user=user, **data)
            return f"{closed} is {closed.status}."

        verb = "Withdraw" if approval.requested_by == user else "Reject"
        return self.render_confirmation(
            request,
            title=f"{verb} the request of {approval.requested_by}?",
            text=[approval.summary, "Nothing is archived or changed, and candidates stay pending."],
            form_class=ReasonForm,
            button=verb,
            perform=perform,
            back=get_admin_url(approval),
        )


def _describe_effect(approval: Approval) -> list[str]:
    """What approving would do now."""
    if approval.kind == Approval.Kind.DEFINITION:
        return []
    entries, candidates = approvals.get_remaining_entries(approval), approvals.get_remaining_candidates(approval)
    names = [] if approval.replaces_with_twin else list_first_rows(entries, entries.count())
    return [
        f"Still to archive: {entries.count():,} of {len(approval.entry_keys or approval.candidate_ids):,}.",
        *names,
        *describe_candidates(candidates, includes_twins=approval.replaces_with_twin),
        *describe_usage(entries),
    ]


def _diff_definitions(approval: Approval) -> str:
    old, new = (format_toml(decode_definition(text)) for text in (approval.old_definition, approval.new_definition))
    return "\n".join(unified_diff(old.splitlines(), new.splitlines(), "before", "requested", lineterm=""))
