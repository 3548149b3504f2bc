"""The "interval or cron" part of a schedule form."""

import zoneinfo
from dataclasses import asdict
from functools import cache
from typing import Any

from django import forms
from django_celery_beat.models import PeriodicTask

from core.errors import InvalidInput
from core.schedules import PERIODS, Timing, get_timing, parse_timing
from core.web.admin.forms import StyledForm

TIMING_FIELDS = ("every", "period", "cron", "timezone")


@cache
def _get_timezone_choices() -> list[tuple[str, str]]:
    return [(name, name) for name in sorted(zoneinfo.available_timezones())]


class TimingForm(StyledForm):
    """Puts a validated `Timing` in `cleaned_data["timing"]`. Subclasses add their own fields."""

    every = forms.IntegerField(required=False, help_text="Give an interval, or a cron expression below.")
    period = forms.ChoiceField(choices=[(period, period) for period in PERIODS], initial="hours", required=False)
    cron = forms.CharField(
        required=False,
        max_length=200,
        help_text="Minute, hour, day, month and weekday, all of which must match. 30 6 * * 1-5 is 06:30 on weekdays.",
    )
    timezone = forms.ChoiceField(
        label="Time zone", choices=_get_timezone_choices, initial="UTC", required=False, help_text="For cron only."
    )

    def clean(self) -> dict[str, Any]:
        super().clean()
        data = self.cleaned_data
        if self.errors.keys().isdisjoint(TIMING_FIELDS):
            try:
                data["timing"] = parse_timing(
                    **{name: data[name] for name in TIMING_FIELDS if data[name] not in (None, "")}
                )
            except InvalidInput as error:
                self.add_error("cron" if data["cron"] else "every", str(error))
        return data


def get_initial_timing(schedule: PeriodicTask | None) -> dict[str, Any]:
    """Return the `initial` values with which a TimingForm edits `schedule`."""
    return asdict((get_timing(schedule) if schedule else None) or Timing())
