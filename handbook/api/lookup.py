"""Reading entries."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from ninja import Field, Query, Router, Schema
from orjson import Fragment
from pydantic import AwareDatetime

from core.cursors import decode_cursor, encode_cursor
from core.errors import InvalidInput
from core.fields.kinds import MAX_TEXT_LENGTH
from core.web.api.auth import TokenAuth
from core.web.api.errors import with_error_responses
from core.web.api.pagination import Page, PageQuery
from handbook.api.schemas import MAX_ID_COUNT, Body, EntryOut, build_json_response
from handbook.definitions.catalog import Catalog, get_catalog
from handbook.replica import history, lookup, successors

router = Router(tags=["handbook: lookup"])


class LookupAuth(TokenAuth):
    def __call__(self, request: HttpRequest) -> Any:
        return settings.PUBLIC_LOOKUP or super().__call__(request)


class Search(PageQuery):
    q: str = Field("", max_length=MAX_TEXT_LENGTH, description="Part of a name. Names that begin with it come first.")


class ResolveIn(Body):
    ids: list[str | int] = Field(max_length=MAX_ID_COUNT)
    follow_replacements: bool = Field(False, description="Add `replacements`, and the entries that it names.")


class ResolveOut(Schema):
    items: list[EntryOut]
    missing: list[str]
    replacements: dict[str, str] | None = Field(None, description="From each replaced id to the end of its chain.")


@router.get("handbook/{type}", response=with_error_responses(Page[EntryOut]), auth=LookupAuth())
def search_entries(request: HttpRequest, type: str, search: Query[Search]) -> HttpResponse:
    """Unarchived entries by name, whatever its case and accents. Any unique or reference field is a filter."""
    catalog = get_catalog()
    after = lookup.SearchPosition(*decode_cursor(search.cursor, (int, str, str))) if search.cursor else None
    states, last = lookup.search_entries(
        catalog.get_list(type), query=search.q, filters=_get_filters(request, catalog), after=after, limit=search.limit
    )
    return build_json_response({"items": list(map(Fragment, states)), "next": last and encode_cursor([*last])})


@router.get("handbook/{type}/{path:id}", response=with_error_responses(EntryOut), auth=LookupAuth())
def get_entry(request: HttpRequest, type: str, id: str, as_of: AwareDatetime | None = None) -> HttpResponse:
    """One entry, archived or not, now or as it was at `as_of`."""
    if unknown := request.GET.keys() - {"as_of"}:
        raise InvalidInput(f"`{min(unknown)}` is not a parameter of this route, which takes only `as_of`.")
    # No list's name has a colon, so a key cannot be composed from a wrong name and part of an id.
    state = None if ":" in type else history.get_state_as_of(type, id, as_of) if as_of else lookup.get_state(type, id)
    if state is None:
        raise lookup.build_entry_not_found(get_catalog().get_list(type).name, id)
    return build_json_response(Fragment(state))


@router.post("internal/handbook/{type}/resolve", response=with_error_responses(ResolveOut))
def resolve_entries(request: HttpRequest, type: str, body: ResolveIn) -> HttpResponse:
    """Many entries at once, archived or not, in the order requested."""
    ids = list(dict.fromkeys(map(str, body.ids)))
    states = lookup.get_states(get_catalog().get_list(type).name, ids)
    response: dict[str, Any] = {"items": [], "missing": [id for id in ids if id not in states]}
    if body.follow_replacements:
        response["replacements"] = successors.follow_replacements(type, states)
        ids = list(dict.fromkeys([*ids, *response["replacements"].values()]))
    return build_json_response(response | {"items": [Fragment(states[id]) for id in ids if id in states]})


def _get_filters(request: HttpRequest, catalog: Catalog) -> dict[str, str]:
    """An empty value of any list's filter narrows nothing, so that one form can serve several lists."""
    filters = {}
    for name, values in request.GET.lists():
        if len(values) > 1:
            raise InvalidInput(f"`{name}` is given {len(values)} times, and takes one value.")
        if name not in Search.model_fields and (
            values[0].strip() or not any(name in lookup.get_filter_names(schema) for schema in catalog.values())
        ):
            filters[name] = values[0].strip()
    return filters
