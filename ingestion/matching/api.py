from datetime import datetime
from typing import Any

from django.http import HttpRequest, StreamingHttpResponse
from ninja import Field, Query, Router, Schema, Status

from core.accounts.roles import get_request_user
from core.tables.export import CONTENT_TYPES, ExportFormat, build_export_response
from core.web.api.errors import with_error_responses
from core.web.api.pagination import Page, PageQuery, paginate
from ingestion.entities.models import get_entity_type
from ingestion.matching.models import Decision, RecordKey, Review, Verdict
from ingestion.matching.services import decisions
from ingestion.matching.services.export import prepare_export

router = Router(tags=["matching"])


class RecordRef(Schema):
    source: str
    key: str


class RecordOut(RecordRef):
    label: str
    attributes: dict[str, str | None]


class ReviewOut(Schema):
    id: int
    left: RecordOut
    right: RecordOut
    probability: float
    prior: float = Field(description="In bits, the odds of a match before any field is compared.")
    evidence: dict[str, tuple[str, float]] = Field(description="For each field, how it agrees and its weight in bits.")


class DecisionIn(Schema):
    left: RecordRef
    right: RecordRef
    verdict: Verdict
    reason: str = Field("", max_length=1000)


class DecisionOut(DecisionIn):
    id: int
    decided_by: str = Field(alias="decided_by.username")
    decided_at: datetime


class Thresholds(Schema):
    match: float
    review: float


@router.get(
    "/matching/{entity_type}/export",
    response=with_error_responses(None),
    openapi_extra={"responses": {200: {"content": {name: {} for name in CONTENT_TYPES.values()}}}},
)
def export_records(
    request: HttpRequest, entity_type: str, format: ExportFormat = ExportFormat.JSONL, golden: bool = False
) -> StreamingHttpResponse:
    """Every record with its cluster id or, with `golden`, one merged record for each cluster."""
    export = prepare_export(get_entity_type(entity_type), format, golden=golden)
    return build_export_response(export.file_stem, format, export.columns, export.rows)


@router.get("/matching/{entity_type}/reviews", response=with_error_responses(Page[ReviewOut]))
def list_reviews(request: HttpRequest, entity_type: str, page: Query[PageQuery]) -> dict[str, Any]:
    """The review queue, most probable pair first."""
    reviews = Review.objects.filter(entity_type=get_entity_type(entity_type)).select_related("left", "right")
    return paginate(reviews, page, by=("probability", "id"), descending=True)


@router.get("/matching/{entity_type}/decisions", response=with_error_responses(Page[DecisionOut]))
def list_decisions(request: HttpRequest, entity_type: str, page: Query[PageQuery]) -> dict[str, Any]:
    return paginate(
        Decision.objects.filter(entity_type=get_entity_type(entity_type)).select_related("decided_by"), page
    )


@router.post("/matching/{entity_type}/decisions", response=with_error_responses(DecisionOut, 201))
def decide_pair(request: HttpRequest, entity_type: str, body: DecisionIn) -> Status[Decision]:
    """A decision that contradicts earlier ones answers 409, naming them."""
    decision = decisions.decide_pair(
        entity_type=entity_type,
        left=RecordKey(body.left.source, body.left.key),
        right=RecordKey(body.right.source, body.right.key),
        verdict=body.verdict,
        reason=body.reason,
        acting_user=get_request_user(request),
    )
    return Status(201, decision)


@router.delete("/matching/decisions/{decision_id}", response=with_error_responses(None, 204))
def withdraw_decision(request: HttpRequest, decision_id: int) -> Status[None]:
    decisions.withdraw_decision(decision_id=decision_id, acting_user=get_request_user(request))
    return Status(204, None)


@router.put("/matching/{entity_type}/thresholds", response=with_error_responses(Thresholds))
def set_thresholds(request: HttpRequest, entity_type: str, body: Thresholds) -> Thresholds:
    """Queues a reclassification."""
    decisions.set_thresholds(
        entity_type=entity_type, match=body.match, review=body.review, acting_user=get_request_user(request)
    )
    return body
