from datetime import datetime
from typing import Any
from uuid import UUID

from django.http import HttpRequest
from ninja import Field, Query, Router, Schema, Status

from core.accounts.roles import get_request_user
from core.web.api.errors import with_error_responses
from core.web.api.pagination import Page, PageQuery, paginate
from handbook.api.schemas import Body, Reason
from handbook.models import ResyncRun
from handbook.models.states import Mode, RunStatus
from handbook.resync import lifecycle
from handbook.resync.summary import summarize_run
from handbook.services import runs

router = Router(tags=["handbook: resync"])
RUNS = "admin/handbook/resync-runs"


class StartIn(Body):
    mode: Mode
    types: list[str] | None = Field(None, description="By default, every enabled list.")
    quiet_seconds: int | None = Field(None, description="By default 600, or `timeout_seconds` if that is less.")
    timeout_seconds: int = runs.DEFAULT_TIMEOUT_SECONDS


class ReemissionIn(Body):
    counts: dict[str, int | None] | None = Field(
        default=None, description="The source's row count by list. Null clears one."
    )


class ProgressOut(Schema):
    type: str
    seen: int
    new: int
    expected: int
    source_count: int | None
    applied: int
    stale: int
    dead_lettered: int
    drift: int
    candidates: int


class RunOut(Schema):
    id: int
    mode: Mode
    types: list[str]
    status: RunStatus
    next_step: str
    quiet_seconds: int
    timeout_seconds: int
    correlation_id: UUID
    initiator: str
    window_started_at: datetime
    reemission_recorded_at: datetime | None
    window_closed_at: datetime | None
    closed_by: str
    finished_at: datetime | None
    failure: str
    warnings: list[str]
    progress: list[ProgressOut]


@router.post(RUNS, response=with_error_responses(RunOut, 201))
def start_run(request: HttpRequest, body: StartIn) -> Status[dict[str, Any]]:
    """Rejected with 409 while one of the lists has an active run."""
    return Status(201, summarize_run(runs.start_run(acting_user=get_request_user(request), **body.dict())))


@router.get(RUNS, response=with_error_responses(Page[RunOut]))
def list_runs(request: HttpRequest, query: Query[PageQuery]) -> dict[str, Any]:
    """Newest first."""
    page = paginate(ResyncRun.objects.select_related("initiator").prefetch_related("progress"), query, descending=True)
    return page | {"items": list(map(summarize_run, page["items"]))}


@router.get(RUNS + "/{int:id}", response=with_error_responses(RunOut))
def get_run(request: HttpRequest, id: int) -> dict[str, Any]:
    return summarize_run(lifecycle.get_run(id))


@router.post(RUNS + "/{int:id}/reemission", response=with_error_responses(RunOut))
def record_reemission(request: HttpRequest, id: int, body: ReemissionIn = ReemissionIn()) -> dict[str, Any]:
    """Record that the source was asked to send everything. Counts can also be given during the review."""
    return summarize_run(runs.record_reemission(run_id=id, counts=body.counts, acting_user=get_request_user(request)))


@router.post(RUNS + "/{int:id}/close", response=with_error_responses(RunOut))
def close_window(request: HttpRequest, id: int) -> dict[str, Any]:
    """The report follows within seconds: poll the run until its status changes."""
    return summarize_run(runs.close_window(run_id=id, acting_user=get_request_user(request)))


@router.post(RUNS + "/{int:id}/cancel", response=with_error_responses(RunOut))
def cancel_run(request: HttpRequest, id: int, body: Reason = Reason()) -> dict[str, Any]:
    return summarize_run(runs.cancel_run(run_id=id, reason=body.reason, acting_user=get_request_user(request)))
