from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Query, Router, Schema

from core.accounts.roles import get_request_user
from core.web.api.errors import with_error_responses
from core.web.api.pagination import Page, PageQuery, paginate
from handbook.api.schemas import BulkResultOut, ListFilter, Reason, Selection, serialize_result
from handbook.models import Conflict
from handbook.replica.conflicts import compare_conflicts
from handbook.services import conflicts

router = Router(tags=["handbook: conflicts"])
CONFLICTS = "admin/handbook/conflicts"


class ConflictFilter(ListFilter):
    kind: Conflict.Kind | None = None

    def filter_rows(self, rows: QuerySet[Conflict]) -> QuerySet[Conflict]:
        return self.filter_by_list(rows.filter(kind=self.kind) if self.kind else rows)


class ConflictsQuery(ConflictFilter, PageQuery):
    status: Conflict.Status = Conflict.Status.OPEN


class ConflictSelection(Selection):
    filter: ConflictFilter | None = Field(None, description="`{}` is every open conflict.")


class ConflictOut(Schema):
    id: int = Field(alias="conflict.pk")
    status: Conflict.Status = Field(alias="conflict.status")
    type: str = Field(alias="conflict.type")
    external_id: str = Field(alias="conflict.external_id")
    kind: Conflict.Kind = Field(alias="conflict.kind")
    stored: dict[str, Any] | None = Field(description="The entry's values now, or null if there is no entry.")
    stored_version: int | None
    source: dict[str, Any]
    source_version: int | None
    differing_fields: list[str]
    opened_at: datetime = Field(alias="conflict.opened_at")
    closed_at: datetime | None = Field(alias="conflict.closed_at")
    reason: str = Field(alias="conflict.reason")


class ResetOut(BulkResultOut):
    versions_reset: int


@router.get(CONFLICTS, response=with_error_responses(Page[ConflictOut]))
def list_conflicts(request: HttpRequest, query: Query[ConflictsQuery]) -> dict[str, Any]:
    page = paginate(query.filter_rows(Conflict.objects.filter(status=query.status)), query)
    return page | {"items": compare_conflicts(page["items"])}


@router.post(CONFLICTS + "/accept", response=with_error_responses(BulkResultOut))
def accept_conflicts(request: HttpRequest, body: ConflictSelection) -> dict[str, Any]:
    """Store the source's values. The source's version becomes the stored one."""
    selection, options = body.select_rows(Conflict.objects.all()), body.dict(include={"reason", "expected_count"})
    return serialize_result(
        conflicts.accept_conflicts(selection=selection, acting_user=get_request_user(request), **options)
    )


@router.post(CONFLICTS + "/dismiss", response=with_error_responses(BulkResultOut))
def dismiss_conflicts(request: HttpRequest, body: ConflictSelection) -> dict[str, Any]:
    """Keep the stored values."""
    selection, options = body.select_rows(Conflict.objects.all()), body.dict(include={"reason", "expected_count"})
    return serialize_result(
        conflicts.dismiss_conflicts(selection=selection, acting_user=get_request_user(request), **options)
    )


@router.post("admin/handbook/lists/{name}/reset-versions", response=with_error_responses(ResetOut))
def reset_versions(request: HttpRequest, name: str, body: Reason = Reason()) -> dict[str, Any]:
    """After the source has moved: forget the list's stored versions, and accept its open conflicts."""
    count, result = conflicts.reset_versions(list_name=name, reason=body.reason, acting_user=get_request_user(request))
    return serialize_result(result) | {"versions_reset": count}
