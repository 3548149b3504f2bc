from dataclasses import asdict
from datetime import datetime
from typing import Any, Literal

from django.http import HttpRequest
from ninja import Router, Schema, Status
from pydantic import ConfigDict, SecretStr

from core.accounts.roles import get_request_user
from core.jobs.api import JobOut
from core.jobs.models import Job
from core.schedules import parse_timing
from core.web.api.errors import with_error_responses
from handbook.definitions.catalog import get_catalog
from handbook.models import SourceState
from handbook.services import pulls, schedules

router = Router(tags=["handbook: lists"])
LIST = "admin/handbook/lists/{name}"


class Schedule(Schema):
    """Either `every` and `period`, or `cron` in `timezone`."""

    model_config = ConfigDict(extra="forbid")

    every: int | None = None
    period: Literal["seconds", "minutes", "hours", "days"] = "hours"
    cron: str = ""
    timezone: str = "UTC"


class SecretIn(Schema):
    secret: SecretStr


class SourceOut(Schema):
    has_secret: bool
    schedule: Schedule | None
    pull_job_id: int | None
    is_pulling: bool
    pull_error: str
    pulled_at: datetime | None
    row_count: int | None


@router.get(LIST + "/source", response=with_error_responses(SourceOut))
def get_source(request: HttpRequest, name: str) -> dict[str, Any]:
    """The list's schedule and last pull. `pulled_at` and `row_count` are those of the last complete one."""
    state = SourceState.objects.filter(type=get_catalog().get_list(name).name).first() or SourceState()
    timing = schedules.get_timing(state)
    stored = {field: getattr(state, field) for field in SourceOut.model_fields if hasattr(state, field)}
    return stored | {"has_secret": bool(state.encrypted_secret), "schedule": timing and asdict(timing)}


@router.post(LIST + "/pull", response=with_error_responses(JobOut, 202))
def start_pull(request: HttpRequest, name: str) -> Status[Job]:
    """Answers 409 `lane_busy` while the list is being pulled."""
    return Status(202, pulls.start_pull(list_name=name, acting_user=get_request_user(request)))


@router.put(LIST + "/secret", response=with_error_responses(SourceOut))
def set_secret(request: HttpRequest, name: str, body: SecretIn) -> dict[str, Any]:
    """An empty `secret` removes it. No route returns a secret."""
    pulls.set_secret(list_name=name, secret=body.secret.get_secret_value(), acting_user=get_request_user(request))
    return get_source(request, name)


@router.put(LIST + "/schedule", response=with_error_responses(SourceOut))
def set_schedule(request: HttpRequest, name: str, body: Schedule) -> dict[str, Any]:
    timing = parse_timing(**body.model_dump())
    schedules.set_schedule(list_name=name, timing=timing, acting_user=get_request_user(request))
    return get_source(request, name)


@router.delete(LIST + "/schedule", response=with_error_responses(SourceOut))
def delete_schedule(request: HttpRequest, name: str) -> dict[str, Any]:
    schedules.set_schedule(list_name=name, timing=None, acting_user=get_request_user(request))
    return get_source(request, name)
