"""Request and response bodies that several routes share."""

from typing import Any

import orjson
from django.db.models import QuerySet
from django.http import HttpResponse
from ninja import Field, Schema
from pydantic import ConfigDict

from core.errors import InvalidInput
from handbook.definitions.catalog import get_catalog
from handbook.services.bulk import BulkResult

MAX_ID_COUNT = 10_000


class Body(Schema):
    # A misspelled filter must not silently select everything.
    model_config = ConfigDict(extra="forbid")


class Reason(Body):
    reason: str = Field(default="", max_length=1000)


class ListFilter(Body):
    type: str | None = None

    def filter_by_list[Rows: QuerySet[Any]](self, rows: Rows) -> Rows:
        if self.type is not None and self.type not in get_catalog():
            raise InvalidInput(f"type: there is no list named {self.type!r}.")
        return rows.filter(type=self.type) if self.type else rows


class Selection(Reason):
    """Subclasses add `filter`, whose `filter_rows` narrows a queryset."""

    ids: list[int] | None = Field(None, max_length=MAX_ID_COUNT)
    expected_count: int | None = Field(None, description="Reject the request unless exactly this many are open.")

    def select_rows[Rows: QuerySet[Any]](self, rows: Rows) -> Rows:
        row_filter = vars(self)["filter"]
        if (self.ids is None) == (row_filter is None):
            raise InvalidInput("Give either `ids` or `filter`.")
        return row_filter.filter_rows(rows) if row_filter else rows.filter(pk__in=self.ids or [])


class EntryOut(Schema):
    """An entry's published state. Beside these, it has its list's fields."""

    model_config = ConfigDict(extra="allow")

    id: str
    is_archived: bool
    replica_version: int
    replaced_by: str | None = Field(None, description="The id of its successor. Absent unless one was named.")


class SkippedOut(Schema):
    subject: str
    reason: str


class BulkResultOut(Schema):
    done: int
    skipped: list[SkippedOut]
    job_id: int | None = Field(description="Set if the selection was so large that a job does the work.")


class ApprovalRequiredOut(Schema):
    """Nothing has changed yet: the request waits for a second administrator."""

    detail: str
    code: str
    approval_id: int


APPROVAL_RESPONSE = {202: ApprovalRequiredOut}


def serialize_result(result: BulkResult) -> dict[str, Any]:
    skipped = [row._asdict() for row in result.skipped]
    return {"done": result.done, "skipped": skipped, "job_id": result.job and result.job.pk}


def build_json_response(content: Any) -> HttpResponse:
    """Without a schema in between. An entry's stored state goes in as an `orjson.Fragment`."""
    return HttpResponse(orjson.dumps(content, option=orjson.OPT_UTC_Z), content_type="application/json")
