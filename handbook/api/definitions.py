from typing import Any

from django.http import HttpRequest
from ninja import Body, Router, Status

from core.accounts.roles import get_request_user
from core.web.api.errors import with_error_responses
from core.web.api.pagination import Page
from handbook.api.schemas import APPROVAL_RESPONSE
from handbook.definitions.catalog import decode_definition
from handbook.definitions.format import build_definition_error, dump_definition, parse_definition
from handbook.models import ReferenceList
from handbook.services import definitions

router = Router(tags=["handbook: lists"])
LISTS = "admin/handbook/lists"


@router.get(LISTS, response=with_error_responses(Page[dict[str, Any]]))
def list_definitions(request: HttpRequest) -> dict[str, Any]:
    """Every list's definition, on one page."""
    texts = ReferenceList.objects.values_list("definition", flat=True)
    return {"items": [dump_definition(decode_definition(text)) for text in texts], "next": None}


@router.get(LISTS + "/{name}", response=with_error_responses(dict[str, Any]))
def get_definition(request: HttpRequest, name: str) -> dict[str, Any]:
    return dump_definition(definitions.get_stored_definition(name))


@router.put(
    LISTS + "/{name}", response={201: dict[str, Any], **APPROVAL_RESPONSE, **with_error_responses(dict[str, Any])}
)
def put_definition(request: HttpRequest, name: str, document: Body[dict[str, Any]]) -> Status[dict[str, Any]]:
    """Create the list (201), or replace its definition (200). The body has the keys of the TOML format."""
    definition = parse_definition({"name": name} | document)
    if definition.name != name:
        raise build_definition_error("name", f"is {definition.name!r}, and the URL names {name!r}.")
    result = definitions.define_list(definition=definition, acting_user=get_request_user(request))
    return Status(201 if result.is_created else 200, dump_definition(definition))
