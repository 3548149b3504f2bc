from datetime import datetime
from typing import Any

from django.http import HttpRequest, HttpResponse
from ninja import Field, Query, Router, Schema

from core.accounts.roles import get_request_user
from core.web.api.errors import with_error_responses
from core.web.api.pagination import Page, PageQuery, paginate
from handbook.api.schemas import BulkResultOut, Reason, build_json_response, serialize_result
from handbook.models import Approval
from handbook.services import approvals
from handbook.services.thresholds import ApprovalRequired

router = Router(tags=["handbook: approvals"])
APPROVALS = "admin/handbook/approvals"


class ApprovalsQuery(PageQuery):
    status: Approval.Status = Approval.Status.PENDING


class ApprovalOut(Schema):
    id: int
    status: Approval.Status
    kind: Approval.Kind
    summary: str
    cause: str
    run_id: int | None
    requested_by: str = Field(alias="requested_by.username")
    requested_at: datetime
    reason: str
    closed_by: str | None = Field(None, alias="closed_by.username")
    closed_at: datetime | None
    closing_reason: str


class ApprovalDetailOut(ApprovalOut):
    entry_keys: list[str]
    replaced_by: str | None
    candidate_ids: list[int]
    replace_with_twin: bool = Field(alias="replaces_with_twin")
    new_definition: str = Field(description="JSON text, or empty.")


class ApproveIn(Reason):
    acknowledge_suspect: bool = False


def handle_approval_required(request: HttpRequest, error: ApprovalRequired) -> HttpResponse:
    response = build_json_response({"detail": str(error), "code": error.code, "approval_id": error.approval.pk})
    response.status_code = error.status
    return response


@router.get(APPROVALS, response=with_error_responses(Page[ApprovalOut]))
def list_approvals(request: HttpRequest, query: Query[ApprovalsQuery]) -> dict[str, Any]:
    rows = Approval.objects.filter(status=query.status).select_related("requested_by", "closed_by")
    return paginate(rows.defer("entry_keys", "candidate_ids"), query)


@router.get(APPROVALS + "/{int:id}", response=with_error_responses(ApprovalDetailOut))
def get_approval(request: HttpRequest, id: int) -> Approval:
    return approvals.get_approval(id)


@router.post(APPROVALS + "/{int:id}/approve", response=with_error_responses(BulkResultOut))
def approve_request(request: HttpRequest, id: int, body: ApproveIn = ApproveIn()) -> dict[str, Any]:
    """Carry out another administrator's request. Suspect candidates need the approver's `acknowledge_suspect`."""
    result = approvals.approve_request(approval_id=id, acting_user=get_request_user(request), **body.dict())
    return serialize_result(result)


@router.post(APPROVALS + "/{int:id}/reject", response=with_error_responses(ApprovalOut))
def reject_request(request: HttpRequest, id: int, body: Reason = Reason()) -> Approval:
    """Reject a request, or withdraw your own."""
    return approvals.reject_request(approval_id=id, acting_user=get_request_user(request), reason=body.reason)
