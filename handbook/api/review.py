"""Candidates and decisions. A run's report and the queue of deletes have the same routes."""

from datetime import datetime
from typing import Any, Literal

from django.db.models import BigIntegerField
from django.db.models.functions import Coalesce
from django.http import HttpRequest
from ninja import Field, Query, Router, Schema
from pydantic import ConfigDict, ValidationError

from core.accounts.roles import Permission, get_request_user, require_permission
from core.errors import InvalidInput, NotFound
from core.web.api.errors import with_error_responses
from core.web.api.pagination import Page, PageQuery, paginate
from handbook.api.runs import RUNS
from handbook.api.schemas import (
    APPROVAL_RESPONSE,
    MAX_ID_COUNT,
    BulkResultOut,
    Reason,
    build_json_response,
    serialize_result,
)
from handbook.definitions.catalog import Catalog, get_catalog
from handbook.models import Candidate, ResyncRun
from handbook.models.states import Finding, Recommendation, Resolution, TwinReason
from handbook.resync import candidates
from handbook.resync.lifecycle import get_run
from handbook.services import bulk, review, usage

router = Router(tags=["handbook: review"])
DELETES = "admin/handbook/deletes"


class CandidateFilter(Schema):
    """A list's `group_by` field is a filter too. Any other key is rejected."""

    type: str | None = None
    group: str | None = None
    recommendation: Recommendation | None = None
    finding: Finding | None = None
    resolution: Resolution | None = None
    has_twin: bool | None = None
    twin_reason: TwinReason | None = None
    in_use: bool | None = Field(None, description="Whether a live entry or a record refers to it.")


class CandidatesQuery(CandidateFilter, PageQuery):
    format: Literal["json", "csv"] = Field("json", description="`csv` gives every matching candidate as one file.")
    order: Literal["id", "usage"] = Field("id", description="`usage` gives the most used first.")


class EvidenceOut(Schema):
    finding: Finding
    summary: str
    last_sign_of_life: datetime | None
    earlier_runs: list[int]
    twin_id: str | None
    twin_reason: TwinReason | None
    usage_count: int | None = Field(description="Live entries and records that refer to it. Null until counted.")


class Grouped(Schema):
    """`group` is also given under the name of the list's `group_by` field."""

    model_config = ConfigDict(extra="allow")

    type: str
    recommendation: Recommendation
    group: str | None


class CandidateOut(Grouped):
    id: int
    external_id: str
    name: str
    resolution: Resolution
    evidence: EvidenceOut
    decision_id: int | None
    resolved_by: str | None
    resolved_at: datetime | None
    reason: str


class GroupOut(Grouped):
    total: int
    pending: int
    twins: int


_OWN_KEYS = {*CandidateOut.model_fields, *GroupOut.model_fields}


class DecisionIn(Reason):
    resolution: Literal["archived", "kept"]
    candidate_ids: list[int] | None = Field(None, max_length=MAX_ID_COUNT)
    filter: dict[str, Any] | None = Field(None, description="The filters of the candidates. `{}` is every pending one.")
    acknowledge_suspect: bool = False
    replace_with_twin: bool = Field(False, description="Archive only those with a twin, which becomes the successor.")
    expected_count: int | None = Field(None, description="Reject the request unless exactly this many are pending.")


class DecisionOut(BulkResultOut):
    decision_id: int | None


@router.get(RUNS + "/{int:id}/candidates", response=with_error_responses(Page[CandidateOut]))
def list_candidates(request: HttpRequest, id: int, query: Query[CandidatesQuery]) -> Any:
    return _list_candidates(request, get_run(id), query)


@router.get(RUNS + "/{int:id}/groups", response=with_error_responses(Page[GroupOut]))
def list_groups(request: HttpRequest, id: int) -> Any:
    """The report by list, recommendation and group, on one page."""
    return _list_groups(get_run(id))


@router.post(RUNS + "/{int:id}/decisions", response=with_error_responses(DecisionOut) | APPROVAL_RESPONSE)
def decide_candidates(request: HttpRequest, id: int, body: DecisionIn) -> dict[str, Any]:
    """Archive or keep pending candidates. Archiving a suspect one needs `acknowledge_suspect` and a `reason`."""
    return _decide_candidates(request, get_run(id), body)


@router.post(RUNS + "/{int:id}/decisions/{int:decision_id}/undo", response=with_error_responses(BulkResultOut))
def undo_decision(request: HttpRequest, id: int, decision_id: int, body: Reason = Reason()) -> dict[str, Any]:
    """Restore what the decision archived and mark it kept, or make what it kept pending again."""
    user = get_request_user(request)
    return serialize_result(
        review.undo_decision(run_id=id, decision_id=decision_id, reason=body.reason, acting_user=user)
    )


@router.get(DELETES, response=with_error_responses(Page[CandidateOut]))
def list_deletes(request: HttpRequest, query: Query[CandidatesQuery]) -> Any:
    """The queue of explicit deletes. `resolution` is `pending` by default."""
    query.resolution = query.resolution or Resolution.PENDING
    return _list_candidates(request, None, query)


@router.get(DELETES + "/groups", response=with_error_responses(Page[GroupOut]))
def list_delete_groups(request: HttpRequest) -> Any:
    return _list_groups(None)


@router.post(DELETES + "/decisions", response=with_error_responses(DecisionOut) | APPROVAL_RESPONSE)
def decide_deletes(request: HttpRequest, body: DecisionIn) -> dict[str, Any]:
    return _decide_candidates(request, None, body)


@router.post(DELETES + "/decisions/{int:decision_id}/undo", response=with_error_responses(BulkResultOut))
def undo_delete_decision(request: HttpRequest, decision_id: int, body: Reason = Reason()) -> dict[str, Any]:
    user = get_request_user(request)
    return serialize_result(
        review.undo_decision(run_id=None, decision_id=decision_id, reason=body.reason, acting_user=user)
    )


def _list_candidates(request: HttpRequest, run: ResyncRun | None, query: CandidatesQuery) -> Any:
    catalog = get_catalog()
    filters = {name: value for name, value in request.GET.items() if name not in CandidatesQuery.model_fields}
    selected = candidates.filter_candidates(
        catalog, run, filters | query.dict(include=set(CandidateFilter.model_fields))
    )
    if query.format == "csv":
        return candidates.build_report_response(
            catalog, selected, f"run-{run.pk}-candidates.csv" if run else "deletes.csv"
        )
    rows = candidates.add_evidence(selected).annotate(
        usage_rank=-Coalesce("usage_count", 0, output_field=BigIntegerField())
    )
    page = paginate(rows, query, by=("usage_rank", "id") if query.order == "usage" else ("id",))
    return build_json_response(page | {"items": [_serialize_candidate(catalog, item) for item in page["items"]]})


def _list_groups(run: ResyncRun | None) -> Any:
    catalog = get_catalog()
    selected = candidates.filter_candidates(catalog, run, {"resolution": None if run else Resolution.PENDING})
    items = [
        {
            "type": group.type,
            "recommendation": group.recommendation,
            **_serialize_group(catalog, group.type, subgroup.value),
            **{name: getattr(subgroup, name) for name in ("total", "pending", "twins")},
        }
        for group in candidates.group_candidates(catalog, selected)
        for subgroup in group.subgroups
    ]
    return build_json_response({"items": items, "next": None})


def _decide_candidates(request: HttpRequest, run: ResyncRun | None, body: DecisionIn) -> dict[str, Any]:
    if (body.filter is None) == (body.candidate_ids is None):
        raise InvalidInput("Give either `candidate_ids` or `filter`.")
    filters = _parse_filter(body.filter or {})
    if filters.get("in_use") is not None:
        require_permission(get_request_user(request), Permission.DECIDE)
        usage.refresh_usage(bulk.get_list_names(Candidate.objects.filter(run=run, resolution=Resolution.PENDING)))
    selection = candidates.filter_candidates(get_catalog(), run, filters)
    if body.candidate_ids is not None:
        selection = selection.filter(pk__in=body.candidate_ids)
        if unknown_ids := set(body.candidate_ids) - set(selection.values_list("pk", flat=True)):
            raise NotFound(f"{f'Run {run.pk}' if run else 'The queue of deletes'} has no candidate {min(unknown_ids)}.")
    decision, result = review.decide_candidates(
        run_id=run.pk if run else None,
        selection=selection,
        resolution=Resolution(body.resolution),
        acting_user=get_request_user(request),
        **body.dict(include={"reason", "acknowledge_suspect", "expected_count", "replace_with_twin"}),
    )
    return {**serialize_result(result), "decision_id": decision and decision.pk}


def _parse_filter(document: dict[str, Any]) -> dict[str, Any]:
    known = {name: value for name, value in document.items() if name in CandidateFilter.model_fields}
    try:
        return document | CandidateFilter(**known).dict(include=set(known))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidInput(f"filter.{problem['loc'][0]}: {problem['msg']}") from None


def _serialize_group(catalog: Catalog, list_name: str, value: str | None) -> dict[str, Any]:
    group_by = catalog[list_name].definition.group_by
    by_field = {name: value if name == group_by else None for name in candidates.get_group_fields(catalog, [list_name])}
    return {name: item for name, item in by_field.items() if name not in _OWN_KEYS} | {"group": value}


def _serialize_candidate(catalog: Catalog, candidate: Candidate) -> dict[str, Any]:
    names = (
        "id",
        "type",
        "external_id",
        "name",
        "resolution",
        "recommendation",
        "decision_id",
        "resolved_at",
        "reason",
    )
    return {
        **{name: getattr(candidate, name) for name in names},
        **_serialize_group(catalog, candidate.type, candidate.group_value),
        "resolved_by": candidate.resolved_by and candidate.resolved_by.username,
        "evidence": {
            "finding": candidate.finding,
            "summary": candidate.get_finding_display(),
            "last_sign_of_life": candidate.last_event_at,
            "earlier_runs": candidate.earlier_runs,  # type: ignore[attr-defined]
            "twin_id": candidate.twin_external_id,
            "twin_reason": candidate.twin_reason,
            "usage_count": candidate.usage_count,
        },
    }
