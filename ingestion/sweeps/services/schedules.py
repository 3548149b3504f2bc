"""Scheduled sweeps, and the periodic check of all schedules."""

from typing import Any

import orjson
from django.contrib.auth.models import User
from django.urls import reverse
from django_celery_beat.models import PeriodicTask

from core import alerts, schedules
from ingestion.sweeps.services.sweeps import format_sweep_title, require_sweepable
from sources.models import Source
from sources.services import get_source

SWEEP_TASK = "sweeps.sweep"


def validate_sweep_arguments(*, source: str, kind: str = "", customer: str = "") -> None:
    """Raise Refused if the sweep could not start. The schedule of a disabled source is valid, and skips its runs."""
    registered = get_source(source)
    if not registered.disabled_at:
        require_sweepable(registered, kind, customer)


def save_sweep_schedule(
    *,
    source: Source,
    kind: str = "",
    customer: str = "",
    timing: schedules.Timing,
    enabled: bool = True,
    schedule: PeriodicTask | None = None,
    acting_user: User,
) -> PeriodicTask:
    """Add a schedule that sweeps `source`, or replace the values of `schedule`. Raises Refused if it could not run."""
    schedule = schedule or PeriodicTask()
    schedule.name = f"{format_sweep_title(source, kind, customer)}: {timing}"[:200]
    schedule.task, schedule.enabled = SWEEP_TASK, enabled
    schedule.kwargs = orjson.dumps({"source": source.name, "kind": kind, "customer": customer}).decode()
    schedules.save_schedule(schedule=schedule, timing=timing, acting_user=acting_user)
    return schedule


def get_sweep_schedules(source: Source) -> list[PeriodicTask]:
    candidates = PeriodicTask.objects.filter(task=SWEEP_TASK).select_related("interval", "crontab").order_by("name")
    return [schedule for schedule in candidates if get_sweep_arguments(schedule).get("source") == source.name]


def get_sweep_arguments(schedule: PeriodicTask) -> dict[str, Any]:
    try:
        arguments = orjson.loads(schedule.kwargs)
    except orjson.JSONDecodeError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def check_schedules() -> None:
    """Raise an alert for each enabled schedule that cannot run, since nobody sees a scheduled task fail to start."""
    sweep_errors: dict[str, str] = {}
    other_errors: dict[str, str] = {}
    for schedule in PeriodicTask.objects.filter(enabled=True).select_related("interval", "crontab"):
        if error := schedules.find_schedule_error(schedule):
            errors = sweep_errors if schedule.task == SWEEP_TASK else other_errors
            errors[schedule.name] = f"The schedule {schedule.name!r} cannot run. {error}"
    link = reverse("admin:django_celery_beat_periodictask_changelist")
    alerts.set_alerts("sweep_schedule_broken", sweep_errors, link=link)
    alerts.set_alerts("schedule_broken", other_errors, link=link)
