"""The admin pages of Celery beat's schedules and of the feature flags."""

from typing import Any

from django import forms
from django.apps import apps
from django.contrib import admin
from django.http import HttpRequest
from django_celery_beat import admin as _beat_admin  # noqa: F401  Registers the pages that are replaced below.
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask, SolarSchedule
from waffle.models import Switch

from core import schedules
from core.accounts.roles import get_request_user
from core.errors import Refused
from core.web.admin.base import EditableAdmin
from core.web.admin.schedule_form import TIMING_FIELDS, TimingForm, get_initial_timing

admin.site.unregister([ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask, SolarSchedule])

# Titles and breadcrumbs use the names of the sidebar instead of those of the libraries.
for _model, _name in ((PeriodicTask, "schedule"), (Switch, "flag")):
    _model._meta.verbose_name, _model._meta.verbose_name_plural = _name, f"{_name}s"
    apps.get_app_config(_model._meta.app_label).verbose_name = "Settings"


class ScheduleForm(TimingForm, forms.ModelForm):  # type: ignore[type-arg]
    task = forms.ChoiceField(choices=lambda: [("", ""), *((name, name) for name in schedules.get_task_names())])
    kwargs = forms.CharField(
        label="Arguments",
        required=False,
        help_text="A JSON object. To schedule a sweep, use its source's page instead.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial = {**self.initial, **get_initial_timing(self.instance)}

    def clean_kwargs(self) -> str:
        return str(self.cleaned_data["kwargs"] or "{}")

    def validate_unique(self) -> None:
        """Replaces PeriodicTask's own check, which requires the interval or crontab that only saving creates."""
        if not self.errors:
            try:
                schedules.validate_schedule(self.instance)
            except Refused as error:
                self.add_error(None, str(error))


@admin.register(PeriodicTask)
class ScheduleAdmin(EditableAdmin):
    list_display = ("name", "timing", "enabled", "last_run_at")
    list_select_related = ("interval", "crontab")
    ordering = ("name",)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        timing = TIMING_FIELDS if self._can_redefine(request, obj) else ["timing"]
        return ["name", "task", "kwargs", *timing, "enabled", "description"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [] if self._can_redefine(request, obj) else ["name", "task", "kwargs", "timing"]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        if self._can_redefine(request, obj):
            kwargs["form"] = ScheduleForm
        return super().get_form(request, obj, change, **kwargs)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_administer_permission(request) and not (obj and schedules.is_built_in(obj))

    def save_model(self, request: HttpRequest, obj: PeriodicTask, form: Any, change: bool) -> None:
        if schedules.is_built_in(obj):
            obj.save()
        else:
            timing = form.cleaned_data["timing"]
            schedules.save_schedule(schedule=obj, timing=timing, acting_user=get_request_user(request))

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> None:
        """`save_schedule` has written the audit row."""

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> None:
        if schedules.is_built_in(obj):
            super().log_change(request, obj, message)

    @admin.display
    def timing(self, schedule: PeriodicTask) -> str:
        suffix = " (built in)" if schedules.is_built_in(schedule) else ""
        return f"{schedules.get_timing(schedule) or schedule.scheduler}{suffix}"

    def _can_redefine(self, request: HttpRequest, schedule: PeriodicTask | None) -> bool:
        if not self.has_change_permission(request):
            return False
        # The stored name decides, because the form changes `schedule.name` during validation.
        stored = PeriodicTask.objects.filter(pk=schedule.pk).first() if schedule else None
        return not (stored and schedules.is_built_in(stored))


@admin.register(Switch)
class FlagAdmin(EditableAdmin):
    list_display = ("name", "active", "note", "modified")
    fields = ("name", "active", "note")
    ordering = ("name",)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        # Code finds a flag by its name, and treats a missing one as off.
        return ["name"] if obj else []
