import base64
from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpRequest
from ninja import Field, Query, Router, Schema

from core.accounts.roles import get_request_user
from core.errors import NotFound
from core.web.api.errors import with_error_responses
from core.web.api.pagination import Page, PageQuery, paginate
from handbook.api.schemas import BulkResultOut, ListFilter, Selection, serialize_result
from handbook.models import DeadLetter
from handbook.models.pending import IS_PAGED_BY_ID
from handbook.services import dead_letters

router = Router(tags=["handbook: dead letters"])
DEAD_LETTERS = "admin/handbook/dead-letters"


class DeadLetterFilter(ListFilter):
    reason: str = Field("", description="A `reason_code`, or part of a `reason`.")

    def filter_rows(self, rows: QuerySet[DeadLetter]) -> QuerySet[DeadLetter]:
        return self.filter_by_list(rows.filter(Q(reason_code=self.reason) | Q(reason__icontains=self.reason)))


class DeadLettersQuery(DeadLetterFilter, PageQuery):
    status: DeadLetter.Status = DeadLetter.Status.OPEN


class DeadLetterSelection(Selection):
    filter: DeadLetterFilter | None = Field(None, description="`{}` is every open dead letter.")


class ReplayIn(DeadLetterSelection):
    acknowledge_clearing: bool = Field(False, description="The source means to clear a field on many entries.")


class DeadLetterOut(Schema):
    id: int
    status: DeadLetter.Status
    type: str
    external_id: str | None
    reason_code: str
    reason: str
    topic: str
    partition: int
    offset: int
    received_at: datetime
    closed_at: datetime | None


class DeadLetterDetailOut(DeadLetterOut):
    key: str | None = Field(alias="key_text")
    value: str | None = Field(alias="value_text", description="As text, with `\\xNN` for bytes that are not UTF-8.")
    value_base64: str | None
    headers: list[tuple[str, str | None]] = Field(alias="header_texts")

    @staticmethod
    def resolve_value_base64(dead_letter: DeadLetter) -> str | None:
        return None if dead_letter.value is None else base64.b64encode(dead_letter.value).decode()


@router.get(DEAD_LETTERS, response=with_error_responses(Page[DeadLetterOut]))
def list_dead_letters(request: HttpRequest, query: Query[DeadLettersQuery]) -> dict[str, Any]:
    rows = DeadLetter.objects.filter(IS_PAGED_BY_ID, status=query.status).defer("key", "value", "headers", "event")
    return paginate(query.filter_rows(rows), query)


@router.get(DEAD_LETTERS + "/{int:id}", response=with_error_responses(DeadLetterDetailOut))
def get_dead_letter(request: HttpRequest, id: int) -> DeadLetter:
    if dead_letter := DeadLetter.objects.filter(pk=id).first():
        return dead_letter
    raise NotFound(f"There is no dead letter {id}.")


@router.post(DEAD_LETTERS + "/replay", response=with_error_responses(BulkResultOut))
def replay_dead_letters(request: HttpRequest, body: ReplayIn) -> dict[str, Any]:
    """Those that fail again stay open, and are listed as skipped."""
    result = dead_letters.replay_dead_letters(
        selection=body.select_rows(DeadLetter.objects.all()),
        acting_user=get_request_user(request),
        **body.dict(include={"reason", "expected_count", "acknowledge_clearing"}),
    )
    return serialize_result(result)


@router.post(DEAD_LETTERS + "/discard", response=with_error_responses(BulkResultOut))
def discard_dead_letters(request: HttpRequest, body: DeadLetterSelection) -> dict[str, Any]:
    result = dead_letters.discard_dead_letters(
        selection=body.select_rows(DeadLetter.objects.all()),
        acting_user=get_request_user(request),
        **body.dict(include={"reason", "expected_count"}),
    )
    return serialize_result(result)
