from datetime import datetime
from typing import Any

import orjson
from django.http import HttpRequest, HttpResponse
from ninja import Field, Router, Schema
from pydantic import BaseModel

from core.accounts.roles import get_request_user
from core.errors import Refused
from core.web.api.errors import with_error_responses
from handbook.api.runs import RunOut
from handbook.api.schemas import APPROVAL_RESPONSE, EntryOut, Reason, build_json_response
from handbook.definitions.catalog import get_catalog
from handbook.keys import build_key
from handbook.models import ResyncRun
from handbook.monitoring.status import get_consumer_status, get_list_statuses
from handbook.replica import lookup
from handbook.resync.summary import summarize_run
from handbook.services import archiving
from handbook.services.bulk import BulkResult

router = Router(tags=["handbook: entries"])


class ListStatusOut(BaseModel, from_attributes=True):
    # Not a ninja Schema, which resolves each field of each list in Python.
    type: str
    in_sync: bool
    problems: list[str] = Field(description="Why the list is not in sync.")
    topic: str | None
    topic_exists: bool
    live: int
    archived: int
    last_event_at: datetime | None
    lag: int
    waiting: int
    dead_letters: int
    conflicts: int
    deleted_at_source: int = Field(description="Explicit deletes that await a decision.")
    unpublished: int


class SyncStateOut(Schema):
    consumer_alive: bool
    types: dict[str, ListStatusOut]
    active_run: RunOut | None = Field(description="The newest of `active_runs`.")
    active_runs: list[RunOut]


class ArchiveIn(Reason):
    acknowledge_suspect: bool = False
    replaced_by: str | int | None = Field(default=None, description="The id of the entry that replaces this one.")


@router.get("admin/handbook/sync-state", response=with_error_responses(SyncStateOut))
def get_sync_state(request: HttpRequest) -> dict[str, Any]:
    catalog = get_catalog()
    consumer = get_consumer_status(catalog)
    runs = [summarize_run(run) for run in ResyncRun.objects.active()]
    return {
        "consumer_alive": consumer.is_alive,
        "types": {status.type: status for status in get_list_statuses(catalog, consumer)},
        "active_run": next(iter(runs), None),
        "active_runs": runs,
    }


@router.post("admin/handbook/{type}/{path:id}/archive", response=with_error_responses(EntryOut) | APPROVAL_RESPONSE)
def archive_entry(request: HttpRequest, type: str, id: str, body: ArchiveIn = ArchiveIn()) -> HttpResponse:
    """Repeating it changes nothing. A pending candidate meets the review's guards, and is resolved."""
    options: dict[str, Any] = body.dict() | {"replaced_by": None if body.replaced_by is None else str(body.replaced_by)}
    result = archiving.archive_entries(keys=[_get_key(type, id)], acting_user=get_request_user(request), **options)
    return _get_state_after(result, type, id, error_code="sent_since")


@router.post("admin/handbook/{type}/{path:id}/restore", response=with_error_responses(EntryOut))
def restore_entry(request: HttpRequest, type: str, id: str, body: Reason = Reason()) -> HttpResponse:
    """Repeating it changes nothing. It is rejected if another entry has taken one of its unique values."""
    result = archiving.restore_entries(keys=[_get_key(type, id)], acting_user=get_request_user(request), **body.dict())
    return _get_state_after(result, type, id, error_code="code_taken")


def _get_key(list_name: str, external_id: str) -> str:
    return build_key(get_catalog().get_list(list_name).name, external_id)


def _get_state_after(result: BulkResult, list_name: str, external_id: str, *, error_code: str) -> HttpResponse:
    for subject, reason in result.skipped:
        raise Refused(f"{subject} was left as it is. {reason}", code=error_code)
    return build_json_response(orjson.Fragment(lookup.get_state(list_name, external_id) or ""))
