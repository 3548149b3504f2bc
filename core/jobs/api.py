from datetime import datetime
from typing import Any, Literal

from django.http import HttpRequest, StreamingHttpResponse
from ninja import Field, Query, Router, Schema

from core.accounts.roles import get_request_user
from core.jobs import lifecycle
from core.jobs.models import Job, Status
from core.jobs.progress import get_progress
from core.jobs.uploads.row_errors import build_errors_response
from core.web.api.errors import with_error_responses
from core.web.api.pagination import Page, PageQuery, paginate

router = Router(tags=["jobs"])


class JobSummary(Schema):
    id: int
    kind: str
    title: str
    status: Status
    rows_ok: int
    rows_failed: int
    error: str
    result: dict[str, Any]
    params: dict[str, Any]
    submitted_by: str = Field(alias="submitted_by.username")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class ProgressOut(Schema):
    percent: int
    note: str
    chunks_done: int
    chunks: int


class JobOut(JobSummary):
    progress: ProgressOut

    resolve_progress = staticmethod(get_progress)


class RowErrorOut(Schema):
    row: int = Field(alias="row_number")
    column: str
    reason: str
    values: dict[str, Any]


class JobsQuery(PageQuery):
    status: Status | None = None
    kind: str | None = None


class ErrorsQuery(PageQuery):
    format: Literal["json", "csv"] = Field("json", description="`csv` gives every bad row, as a file to fix and load.")


@router.get("/jobs", response=with_error_responses(Page[JobSummary]))
def list_jobs(request: HttpRequest, query: Query[JobsQuery]) -> dict[str, Any]:
    jobs = Job.objects.filter(**query.model_dump(include={"status", "kind"}, exclude_none=True))
    return paginate(jobs.select_related("submitted_by"), query, descending=True)


@router.get("/jobs/{job_id}", response=with_error_responses(JobOut))
def get_job(request: HttpRequest, job_id: int) -> Job:
    return lifecycle.get_job(job_id)


@router.get("/jobs/{job_id}/errors", response=with_error_responses(Page[RowErrorOut]))
def list_errors(request: HttpRequest, job_id: int, query: Query[ErrorsQuery]) -> dict[str, Any] | StreamingHttpResponse:
    job = lifecycle.get_job(job_id)
    if query.format == "csv":
        return build_errors_response(job)
    return paginate(job.row_errors.all(), query, by=("row_number", "id"))


@router.post("/jobs/{job_id}/cancel", response=with_error_responses(JobOut))
def cancel_job(request: HttpRequest, job_id: int) -> Job:
    return lifecycle.cancel_job(job_id=job_id, acting_user=get_request_user(request))


@router.post("/jobs/{job_id}/retry", response=with_error_responses(JobOut))
def retry_job(request: HttpRequest, job_id: int, overwrite: bool = False) -> Job:
    """Answers 409 `superseded` if the job would overwrite the data of a later one, unless `overwrite` is true."""
    return lifecycle.retry_job(job_id=job_id, overwrite=overwrite, acting_user=get_request_user(request))
