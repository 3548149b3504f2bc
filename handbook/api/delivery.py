"""The change feed and the exports."""

from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from ninja import Field, Query, Router, Schema
from orjson import Fragment
from pydantic import AwareDatetime

from core.errors import InvalidInput
from core.tables.export import CONTENT_TYPES, ExportFormat
from core.web.api.errors import Error, with_error_responses
from handbook.api.schemas import build_json_response
from handbook.definitions.catalog import get_catalog
from handbook.files.export import CURSOR_HEADER, ListExport
from handbook.publishing.feed import read_feed

router = Router(tags=["handbook: delivery"])

_EXPORT_RESPONSES = {
    200: {
        "description": "The file.",
        "headers": {CURSOR_HEADER: {"description": "The feed's cursor for this state.", "schema": {"type": "string"}}},
        "content": {content_type: {} for content_type in CONTENT_TYPES.values()},
    },
    304: {"description": "The list is as it was when `If-None-Match` was issued."},
}


class FeedQuery(Schema):
    cursor: str | None = Field(None, description=f"`next` of a page, or an export's `{CURSOR_HEADER}` header.")
    limit: int = Field(100, ge=1, le=10_000)


class FeedOut(Schema):
    items: list[dict[str, Any]] = Field(description="Events as in the list's topic.")
    next: str = Field(description="The cursor for the next request, also when there is nothing more yet.")
    has_more: bool


@router.get("changes/{type}", response=with_error_responses(FeedOut) | {410: Error})
def list_changes(request: HttpRequest, type: str, query: Query[FeedQuery]) -> HttpResponse:
    """The list's published events in the order of their commits, from the first one or after `cursor`."""
    _reject_unknown_parameters(request, "cursor", "limit")
    page = read_feed(get_catalog().get_list(type).name, query.cursor, query.limit)
    items = list(map(Fragment, page.events))
    return build_json_response({"items": items, "next": page.position.cursor, "has_more": page.has_more})


@router.get(
    "exports/{type}.{format}", response=with_error_responses(None), openapi_extra={"responses": _EXPORT_RESPONSES}
)
def export_list(
    request: HttpRequest, type: str, format: ExportFormat, as_of: AwareDatetime | None = None
) -> HttpResponseBase:
    """The whole list, archived entries included, now or as it was at `as_of`."""
    _reject_unknown_parameters(request, "as_of")
    return ListExport(get_catalog().get_list(type), format, as_of).build_response(request)


def _reject_unknown_parameters(request: HttpRequest, *names: str) -> None:
    if unknown := request.GET.keys() - set(names):
        raise InvalidInput(f"`{min(unknown)}` is not a parameter of this route, which takes {' and '.join(names)}.")
