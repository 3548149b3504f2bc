"""Celery beat's schedules. Beat ignores one that it cannot run, so each is validated before it is saved."""

import inspect
import zoneinfo
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, get_type_hints

import msgspec
from celery import current_app
from celery.schedules import ParseException, crontab, crontab_parser
from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils.timezone import now
from django_celery_beat.models import CrontabSchedule, IntervalSchedule, PeriodicTask

from core import audit
from core.accounts.roles import Permission, require_permission
from core.errors import InvalidInput, Refused

PERIODS = ("seconds", "minutes", "hours", "days")
MAX_EVERY = 100_000
_CRON_FIELDS = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
_argument_validators: dict[str, Callable[..., None]] = {}


@dataclass(frozen=True, kw_only=True)
class Timing:
    """When a schedule runs: either `every` and `period`, or `cron` in `timezone`. Build it with `parse_timing`."""

    every: int | None = None
    period: str = "hours"
    cron: str = ""
    timezone: str = "UTC"

    def __str__(self) -> str:
        if self.cron:
            return f"{self.cron} ({self.timezone})"
        return f"Every {self.period.removesuffix('s')}" if self.every == 1 else f"Every {self.every} {self.period}"

    def is_due(self, last_run_at: datetime) -> bool:
        """Return whether a run has fallen due since `last_run_at`. It is for timings that beat does not store."""
        if self.every is not None:
            return now() - last_run_at >= timedelta(**{self.period: self.every})
        fields = dict(zip(_CRON_FIELDS, self.cron.split(), strict=True))
        schedule = CrontabSchedule(**fields, timezone=zoneinfo.ZoneInfo(self.timezone)).schedule
        return bool(schedule.is_due(last_run_at).is_due)


def parse_timing(*, every: int | None = None, period: str = "hours", cron: str = "", timezone: str = "UTC") -> Timing:
    """Return the normalized timing. Raises InvalidInput unless exactly one of `every` and `cron` is given and valid."""
    if (every is None) == (not cron.strip()):
        raise InvalidInput("Give either an interval (`every`) or a cron expression (`cron`), and not both.")
    if every is not None:
        if not 1 <= every <= MAX_EVERY:
            raise InvalidInput(f"`every` must be between 1 and {MAX_EVERY:,}; got {every}.")
        if period not in PERIODS:
            raise InvalidInput(f"`period` must be one of {', '.join(PERIODS)}; got {period!r}.")
        return Timing(every=every, period=period)
    try:
        zoneinfo.ZoneInfo(timezone)
    except KeyError, ValueError, OSError:
        raise InvalidInput(f"`timezone` must be an IANA name, such as Europe/Berlin; got {timezone!r}.") from None
    return Timing(cron=_normalize_cron(cron), timezone=timezone)


def _normalize_cron(expression: str) -> str:
    values = expression.lower().split()
    if len(values) != len(_CRON_FIELDS):
        raise InvalidInput(f"`cron` needs 5 fields (minute, hour, day, month, weekday); got {expression!r}.")
    fields = dict(zip(_CRON_FIELDS, values, strict=True))
    try:
        if "7" in fields["day_of_week"]:
            # Cron accepts 7 for Sunday, and Celery does not.
            weekdays = {day % 7 for day in crontab_parser(8).parse(fields["day_of_week"])}
            fields["day_of_week"] = ",".join(map(str, sorted(weekdays)))
        crontab(**fields)
        CrontabSchedule(**fields).clean_fields()
    except (ValueError, ParseException, ValidationError) as error:
        cause = " ".join(error.messages) if isinstance(error, ValidationError) else error
        raise InvalidInput(f"`cron` is not valid: {expression!r}. {cause}") from None
    return " ".join(fields.values())


def get_timing(schedule: PeriodicTask) -> Timing | None:
    """Return the stored timing, without validating it. None if `schedule` has neither an interval nor a crontab."""
    if schedule.interval:
        return Timing(every=schedule.interval.every, period=schedule.interval.period)
    if schedule.crontab:
        cron = " ".join(getattr(schedule.crontab, name).replace(" ", "") for name in _CRON_FIELDS)
        return Timing(cron=cron, timezone=str(schedule.crontab.timezone))
    return None


def is_built_in(schedule: PeriodicTask) -> bool:
    """Return whether beat restores the task, arguments and timing of `schedule` from the settings at each start."""
    return schedule.name in settings.CELERY_BEAT_SCHEDULE


def get_task_names() -> list[str]:
    current_app.loader.import_default_modules()
    return sorted(name for name in current_app.tasks if not name.startswith("celery."))


def register_argument_validator(task_name: str, validate: Callable[..., None]) -> None:
    """`validate` takes the task's arguments, and raises Refused if a run could not succeed with them."""
    _argument_validators[task_name] = validate


def validate_arguments(schedule: PeriodicTask) -> None:
    """Raise Refused unless the task exists and accepts the arguments of `schedule`."""
    if schedule.task not in get_task_names():
        raise InvalidInput(f"There is no task named {schedule.task!r}.")
    function = current_app.tasks[schedule.task].run
    try:
        args = msgspec.json.decode(schedule.args or "[]", type=list)
        kwargs = msgspec.json.decode(schedule.kwargs or "{}", type=dict)
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    except (msgspec.DecodeError, TypeError) as error:
        raise InvalidInput(f"The arguments do not fit {schedule.task}: {error}.") from None
    types = get_type_hints(function)
    for name, value in arguments.items():
        try:
            msgspec.convert(value, types.get(name, Any))
        except msgspec.ValidationError as error:
            raise InvalidInput(f"The argument `{name}` of {schedule.task} is invalid: {error}.") from None
    if validate := _argument_validators.get(schedule.task):
        validate(**arguments)


def validate_schedule(schedule: PeriodicTask) -> None:
    """Raise Refused if `schedule` cannot be saved. A disabled one may keep arguments that do not work."""
    if is_built_in(schedule):
        raise InvalidInput(f"The name {schedule.name!r} belongs to a built-in schedule.")
    if PeriodicTask.objects.filter(name=schedule.name).exclude(pk=schedule.pk).exists():
        raise InvalidInput(f"A schedule named {schedule.name!r} already exists.")
    if schedule.enabled:
        validate_arguments(schedule)


@transaction.atomic
def save_schedule(*, schedule: PeriodicTask, timing: Timing, acting_user: User) -> None:
    """Add or change `schedule`, whose `name`, `task` and JSON `kwargs` the caller has set. Raises Refused."""
    require_permission(acting_user, Permission.ADMINISTER)
    validate_schedule(schedule)
    stored = PeriodicTask.objects.filter(pk=schedule.pk).first()
    schedule.interval = schedule.crontab = schedule.solar = schedule.clocked = None
    if timing.cron:
        fields = dict(zip(_CRON_FIELDS, timing.cron.split(), strict=True), timezone=zoneinfo.ZoneInfo(timing.timezone))
        schedule.crontab = CrontabSchedule.objects.filter(**fields).first() or CrontabSchedule.objects.create(**fields)
    else:
        interval = {"every": timing.every, "period": timing.period}
        schedule.interval = IntervalSchedule.objects.filter(**interval).first()
        schedule.interval = schedule.interval or IntervalSchedule.objects.create(**interval)
    schedule.save()
    if changes := audit.diff_values(_get_audited_values(stored) if stored else {}, _get_audited_values(schedule)):
        action = "periodictask.changed" if stored else "periodictask.added"
        audit.record_event(action, actor=acting_user, target=schedule, changes=changes)


def _get_audited_values(schedule: PeriodicTask) -> dict[str, Any]:
    values = {name: getattr(schedule, name) for name in ("name", "task", "kwargs", "enabled", "description")}
    return values | {"timing": str(get_timing(schedule))}


def find_schedule_error(schedule: PeriodicTask) -> str:
    """Return the reason why the stored `schedule` cannot run, or an empty string."""
    try:
        timing = get_timing(schedule)
        if timing and timing.cron and _normalize_cron(timing.cron) != timing.cron.lower():
            return f"Celery does not accept the weekday 7 in {timing.cron!r}. Save the schedule again to convert it."
        validate_arguments(schedule)
    except Refused as error:
        return str(error)
    return ""
