"""Submitting loads and recomputations."""

from typing import Any

import pydantic
from django.http import HttpRequest
from ninja import Header, Router, Schema, Status

from core.accounts.roles import get_request_user
from core.errors import InvalidInput
from core.jobs import api as jobs_api
from core.jobs.models import Job
from core.jobs.uploads.mappings import parse_column_options
from core.jobs.uploads.storage import store_upload
from core.tables.options import DateOrder, DecimalMark, ReadOptions
from core.web.api.codec import OrjsonParser
from core.web.api.errors import with_error_responses
from ingestion.entities.kinds import INGEST, RECOMPUTATIONS, UPDATE
from ingestion.entities.services.loads import start_load
from ingestion.entities.services.recomputations import start_recomputation

router = Router(tags=["entities"])

LOADS = (INGEST.name, UPDATE.name)
KINDS = (*LOADS, *RECOMPUTATIONS)


class Submission(pydantic.BaseModel, extra="forbid", str_max_length=200):
    kind: str = pydantic.Field(json_schema_extra={"enum": list(KINDS)})
    type: str | None = pydantic.Field(None, description="The entity type. A recomputation without it covers all.")
    source: str = ""
    key: list[str] = pydantic.Field([], description="The column of keys, by default `key`. Repeat it for several.")
    column: list[str] = pydantic.Field([], description="FIELD=HEADER. Repeatable.")
    null: list[str] = pydantic.Field([], description="A cell that means no value. Repeatable.")
    mapping: str | None = pydantic.Field(None, description="The name of a saved mapping to start from.")
    save_mapping: str | None = pydantic.Field(None, description="Save these options under this name.")
    clear_missing: bool = False
    dry_run: bool = False
    encoding: str | None = None
    sheet: str | None = None
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None

    def build_read_options(self) -> ReadOptions:
        values = self.model_dump(include={"encoding", "sheet", "decimal_mark", "date_order", "clear_missing"})
        return ReadOptions(
            **values, columns=parse_column_options(self.column), key_columns=self.key, null_values=self.null
        )


class SubmissionHeaders(Schema):
    idempotency_key: str = pydantic.Field("", alias="Idempotency-Key", description="A repeat returns the first job.")


def _build_request_body_schema() -> dict[str, Any]:
    """Ninja describes one content type for a route, and this one takes two."""
    fields = Submission.model_json_schema()
    with_file = fields | {"properties": fields["properties"] | {"file": {"type": "string", "format": "binary"}}}
    content = {"application/json": {"schema": fields}, "multipart/form-data": {"schema": with_file}}
    return {"requestBody": {"required": True, "content": content}}


def add_submission_route(jobs_router: Router) -> None:
    """Add `POST jobs` to the router that serves `GET jobs`: Ninja needs all methods of a path in one router."""
    response = with_error_responses(jobs_api.JobOut, 202)
    jobs_router.add_api_operation(
        "/jobs", ["POST"], submit_job, response=response, openapi_extra=_build_request_body_schema()
    )


def submit_job(request: HttpRequest, headers: Header[SubmissionHeaders]) -> Status[Job]:
    """A load is a form with its `file`; a recomputation is a form or JSON. A full queue answers 429."""
    submission, user, idempotency_key = _read_submission(request), get_request_user(request), headers.idempotency_key
    if submission.kind not in KINDS:
        raise InvalidInput(f"kind: one of {', '.join(KINDS)}.")
    if submission.kind not in LOADS:
        if request.FILES or submission.model_fields_set - {"kind", "type"}:
            raise InvalidInput("A recomputation takes only `kind` and `type`.")
        job = start_recomputation(
            kind=submission.kind, entity_type=submission.type, idempotency_key=idempotency_key, acting_user=user
        )
        return Status(202, job)
    if not (submission.type and submission.source and (file := request.FILES.get("file"))):
        raise InvalidInput("A load is sent as multipart/form-data, with `type`, `source` and `file`.")
    job = start_load(
        entity_type=submission.type,
        source=submission.source,
        upload=store_upload(file=file, acting_user=user),
        mapping=submission.mapping,
        save_mapping_as=submission.save_mapping,
        update=submission.kind == UPDATE.name,
        dry_run=submission.dry_run,
        read_options=submission.build_read_options(),
        idempotency_key=idempotency_key,
        acting_user=user,
    )
    return Status(202, job)


def _read_submission(request: HttpRequest) -> Submission:
    try:
        if request.content_type == "application/json":
            return Submission.model_validate(OrjsonParser().parse_body(request))
        if any("\0" in value for _, values in request.POST.lists() for value in values):
            raise ValueError("text cannot hold a NUL character")
        repeated = {name: request.POST.getlist(name) for name in ("key", "column", "null") if name in request.POST}
        return Submission.model_validate({**request.POST.dict(), **repeated})
    except pydantic.ValidationError as error:
        problems = (f"{'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg']}" for problem in error.errors())
        raise InvalidInput("; ".join(problems)) from error
    except ValueError as error:
        raise InvalidInput(f"Cannot parse the request's body: {error}") from error
