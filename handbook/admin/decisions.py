"""The confirmations for deciding candidates and undoing a decision, and the report that links to them."""

from typing import Any, Literal

from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from core.accounts.roles import get_request_user
from core.pluralization import format_count
from core.web.admin.base import ReadOnlyAdmin, get_admin_url
from core.web.admin.forms import ReasonForm
from handbook.admin.archiving import build_suspect_fields
from handbook.admin.shared import (
    BADGE_VARIANTS,
    build_counted_form,
    describe_result,
    list_first_rows,
    redirect_to_approval,
)
from handbook.admin.usage import describe_usage
from handbook.definitions.catalog import get_catalog
from handbook.models import Approval, Candidate, Decision, ResyncRun
from handbook.models.states import Finding, Recommendation, Resolution, RunStatus, TwinReason
from handbook.resync import candidates
from handbook.services import review
from handbook.services.thresholds import ApprovalRequired

# The value of the `run` query parameter that selects the queue of deletes.
DELETE_QUEUE = "deletes"
MAX_LISTED_DECISIONS = 200
MAX_LISTED_TWINS = 5

type Verb = Literal["Archive", "Replace", "Keep"]


def get_review_url(run_id: int | None) -> str:
    return reverse("lists:deletes") if run_id is None else get_admin_url(ResyncRun(pk=run_id))


def get_report_context(run: ResyncRun | None) -> dict[str, Any]:
    """The context of `report.html`, for a run or for the pending candidates of the queue of deletes."""
    catalog = get_catalog()
    filters = {} if run else {"resolution": Resolution.PENDING.value}
    rows = candidates.filter_candidates(catalog, run, filters)
    is_cancelled = run and run.status == RunStatus.CANCELLED
    return {
        # The list of candidates hides withdrawn ones by default.
        "link_filters": {"resolution": Resolution.WITHDRAWN.value} if is_cancelled else filters,
        "review": run.pk if run else DELETE_QUEUE,
        "is_under_review": run is None or run.status == RunStatus.AWAITING_REVIEW,
        "groups": [
            (group, catalog[group.type], BADGE_VARIANTS[group.recommendation])
            for group in candidates.group_candidates(catalog, rows)
        ],
        "approvals": Approval.objects.filter(
            run=run, kind=Approval.Kind.CANDIDATES, status=Approval.Status.PENDING
        ).defer("candidate_ids"),
        "decisions": candidates.get_decisions(run)[:MAX_LISTED_DECISIONS],
    }


def confirm_decision(
    model_admin: ReadOnlyAdmin,
    request: HttpRequest,
    run_id: int | None,
    selection: QuerySet[Candidate],
    verb: Verb,
    back: str | None = None,
) -> HttpResponse:
    resolution, replaces = Resolution.KEPT if verb == "Keep" else Resolution.ARCHIVED, verb == "Replace"
    pending = review.filter_decidable(run_id, selection, replace_with_twin=replaces)
    totals = pending.aggregate(
        count=Count("pk"), twins=Count("twin"), suspects=Count("pk", filter=Q(recommendation=Recommendation.SUSPECT))
    )
    count, archives = totals["count"], resolution == Resolution.ARCHIVED
    text = [
        *([] if replaces else list_first_rows(pending, count)),
        *describe_candidates(pending, includes_twins=replaces),
    ]
    if archives:
        text += describe_usage(pending)
        text.append(
            f"The entries are published as archived{', each with its twin as replaced_by' if replaces else ''}."
        )
    if verb == "Archive" and totals["twins"]:
        subject = format_count(totals["twins"], "has a twin", "have a twin")
        text.append(f"{subject}, which this does not name as the successor. To name it, use Replace with twin.")
    text.append("You can undo this from the list of decisions.")
    has_suspects = archives and totals["suspects"]

    def perform(data: dict[str, Any]) -> str | HttpResponse:
        options: dict[str, Any] = data | {"acting_user": get_request_user(request), "replace_with_twin": replaces}
        try:
            _, result = review.decide_candidates(run_id=run_id, selection=selection, resolution=resolution, **options)
        except ApprovalRequired as error:
            return redirect_to_approval(request, error)
        return describe_result(request, result, "Replaced" if replaces else resolution.label, "candidate")

    twins = " with its twin" if count == 1 else " with their twins"
    return model_admin.render_confirmation(
        request,
        title=f"{verb} {format_count(count, 'candidate')}{twins if replaces else ''}?",
        text=text,
        form_class=build_counted_form(count, **(build_suspect_fields() if has_suspects else {})),
        button=verb,
        dangerous=archives,
        perform=perform,
        back=back,
    )


def describe_candidates(rows: QuerySet[Candidate], *, includes_twins: bool) -> list[str]:
    """Paragraphs that count `rows` by evidence and, with `includes_twins`, by the reason for their twins."""
    paragraphs = []
    if includes_twins:
        for reason, count in rows.values_list("twin_reason").annotate(Count("pk")).order_by("twin_reason"):
            first = rows.filter(twin_reason=reason).select_related("twin").order_by("pk")[:MAX_LISTED_TWINS]
            pairs = "; ".join(f"{item} → {item.twin or item.twin_external_id}" for item in first)
            remaining = f"; and {count - MAX_LISTED_TWINS:,} more" if count > MAX_LISTED_TWINS else ""
            paragraphs.append(f"{count:,} × Twin. {TwinReason(reason).label}: {pairs}{remaining}.")
    for name, count in rows.values_list("finding").annotate(Count("pk")).order_by("finding"):
        paragraphs.append(f"{count:,} × {Finding(name).recommendation.label}. {Finding(name).label}")
    return paragraphs


def confirm_undo(model_admin: ReadOnlyAdmin, request: HttpRequest, decision: Decision) -> HttpResponse:
    standing = decision.candidates.filter(resolution=decision.resolution, run=decision.run_id)
    count = standing.count()
    if decision.resolution == Resolution.ARCHIVED:
        words = "Restored", "entry", "entries"
        title = f"Restore the {format_count(count, 'entry', 'entries')} that {decision.actor} archived?"
        effect = "They are published as live again, with no successor, and their candidates are marked as kept."
    else:
        words = "Reopened", "candidate", "candidates"
        title = f"Reopen the {format_count(count, 'candidate')} that {decision.actor} kept?"
        effect = "They become pending again. A completed run returns to review."

    def perform(data: dict[str, Any]) -> str | HttpResponse:
        result = review.undo_decision(
            run_id=decision.run_id, decision_id=decision.pk, acting_user=get_request_user(request), **data
        )
        return describe_result(request, result, *words)

    return model_admin.render_confirmation(
        request,
        title=title,
        text=[*list_first_rows(standing, count), effect],
        form_class=ReasonForm,
        button="Undo",
        perform=perform,
        back=get_review_url(decision.run_id),
    )
