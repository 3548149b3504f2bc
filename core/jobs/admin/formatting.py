"""How a job looks on any app's admin pages."""

from datetime import datetime
from typing import Any

from django.utils.safestring import SafeString

from core import audit
from core.jobs.models import Job, Status
from core.web.html import render_badge

BADGE_VARIANTS = {
    Status.RUNNING: "info",
    Status.COMPLETED: "success",
    Status.COMPLETED_WITH_ERRORS: "warning",
    Status.FAILED: "danger",
    Status.DEAD_LETTERED: "danger",
}


def render_status_badge(job: Job) -> SafeString:
    status = Status(job.status)
    return render_badge(status.label, BADGE_VARIANTS.get(status, ""), status=status)


def get_details(job: Job) -> list[tuple[str, Any]]:
    """The job's parameters, and the rest of its result."""
    details = job.params | {name: value for name, value in job.result.items() if type(value) is not int}
    details.pop("preview", None)
    return [
        (name.replace("_", " "), text) for name, value in details.items() if value and (text := _format_detail(value))
    ]


def _format_detail(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name.replace('_', ' ')}: {_format_detail(part)}" for name, part in value.items() if part]
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def get_history(job: Job) -> list[tuple[datetime, str]]:
    events = [
        (event.at, f"{event.action.partition('.')[2].capitalize()} by {event.actor}") for event in audit.get_events(job)
    ]
    return sorted(
        events
        + [(at, description) for at, description in [(job.started_at, "Started"), (job.finished_at, "Ended")] if at]
    )
