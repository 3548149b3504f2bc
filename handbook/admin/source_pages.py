"""A list's source page, with its last pull, its secret and its schedule."""

from dataclasses import asdict
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.decorators import method_decorator
from django.views.decorators.debug import sensitive_post_parameters
from unfold.widgets import UnfoldAdminPasswordWidget

from core.accounts.roles import Permission, get_request_user, require_permission
from core.jobs.models import Job
from core.schedules import Timing
from core.web.admin.forms import IdempotentForm, StyledForm
from core.web.admin.schedule_form import TimingForm
from handbook.admin.entry_base import BaseEntryAdmin
from handbook.definitions.format import SECRET_PLACEHOLDER, FileSource, HttpSource, SqlSource
from handbook.models import ResyncRun, SourceState
from handbook.services import pulls, schedules
from handbook.source_secrets import MAX_SECRET_LENGTH, get_secret_scope

MAX_LISTED_RUN_COUNT = 10
CONNECTION_HELP = "Such as postgresql://reader:password@db.example.com/geo?sslmode=verify-full."
TOKEN_HELP = f"It replaces {SECRET_PLACEHOLDER} in the URL, or else is the Authorization header, such as Bearer abc."


def build_secret_field(label: str, help_text: str) -> forms.CharField:
    return forms.CharField(
        label=label,
        required=False,
        max_length=MAX_SECRET_LENGTH,
        widget=UnfoldAdminPasswordWidget(attrs={"autocomplete": "new-password"}),
        help_text=f"{help_text} It is stored encrypted, and never shown again.",
    )


class SourceAdmin(BaseEntryAdmin):
    @property
    def source_url(self) -> str:
        return reverse("lists:source", args=[self.schema.name])

    def show_source(self, request: HttpRequest) -> HttpResponse:
        self.require_view_permission(request)
        state, source = self._get_state(), self.schema.definition.source
        return self.render_page(
            request,
            "admin/handbook/source.html",
            title="Source",
            schema=self.schema,
            address=self._describe_address(),
            state=state,
            job=Job.objects.filter(pk__in=[state.pull_job_id]).first(),
            takes_secret=bool(get_secret_scope(source)),
            timing=schedules.get_timing(state),
            schedule_effect=self._describe_schedule_effect(),
            runs=ResyncRun.objects.filter(types__contains=[self.schema.name])[:MAX_LISTED_RUN_COUNT],
        )

    def start_pull(self, request: HttpRequest) -> HttpResponse:
        require_permission(user := get_request_user(request), Permission.OPERATE)
        return self.render_confirmation(
            request,
            title=f"Pull {self.schema.title}",
            text=["Every row is read and applied. Entries that the source no longer has become candidates to review."],
            button="Pull now",
            form_class=IdempotentForm,
            perform=lambda data: redirect(pulls.start_pull(list_name=self.schema.name, acting_user=user, **data)),
            back=self.source_url,
        )

    @method_decorator(sensitive_post_parameters())
    def set_secret(self, request: HttpRequest) -> HttpResponse:
        require_permission(user := get_request_user(request), Permission.ADMINISTER)
        is_sql = isinstance(self.schema.definition.source, SqlSource)
        field = build_secret_field(*(("Connection URI", CONNECTION_HELP) if is_sql else ("Secret", TOKEN_HELP)))

        def save_secret(data: dict[str, Any]) -> str:
            pulls.set_secret(list_name=self.schema.name, secret=data["secret"], acting_user=user)
            return "Saved the secret." if data["secret"] else "The list now has no secret."

        return self.render_confirmation(
            request,
            title=f"Set the secret of {self.schema.title}",
            text=["Saving it empty removes the secret."],
            button="Save",
            form_class=type("SecretForm", (StyledForm,), {"secret": field}),
            perform=save_secret,
            back=self.source_url,
        )

    def set_schedule(self, request: HttpRequest) -> HttpResponse:
        require_permission(user := get_request_user(request), Permission.ADMINISTER)

        def save_schedule(data: dict[str, Any]) -> str:
            schedules.set_schedule(list_name=self.schema.name, timing=data["timing"], acting_user=user)
            return f"Saved the schedule: {data['timing']}."

        return self.render_confirmation(
            request,
            title=f"Schedule the reconciliation of {self.schema.title}",
            text=[self._describe_schedule_effect()],
            button="Save",
            form_class=TimingForm,
            initial=asdict(schedules.get_timing(self._get_state()) or Timing()),
            perform=save_schedule,
            back=self.source_url,
        )

    def remove_schedule(self, request: HttpRequest) -> HttpResponse:
        require_permission(user := get_request_user(request), Permission.ADMINISTER)

        def delete_schedule(_: dict[str, Any]) -> str:
            schedules.set_schedule(list_name=self.schema.name, timing=None, acting_user=user)
            return "The list now has no schedule."

        title = f"Remove the schedule of {self.schema.title}"
        return self.render_confirmation(
            request, title=title, button="Remove", perform=delete_schedule, back=self.source_url
        )

    def _get_state(self) -> SourceState:
        return SourceState.objects.filter(type=self.schema.name).first() or SourceState()

    def _describe_address(self) -> tuple[str, str]:
        match source := self.schema.definition.source:
            case FileSource():
                return "File", source.url
            case HttpSource():
                return "Feed", f"{source.feed} of {source.source}"
            case SqlSource():
                return "Query", source.query
        topics = ", ".join(self.catalog.get_source_topics([self.schema.name]))
        return ("Topic", topics) if topics else ("Source", "Files that people load")

    def _describe_schedule_effect(self) -> str:
        if self.schema.is_pulled:
            return "Each time, the list is pulled. An alert is raised if entries are missing, or the pull fails."
        if any(schema.signal_topic for schema in self.catalog.get_feeding_lists(self.schema.name)):
            return "Each time, the connector is asked for a snapshot. An alert is raised if entries are missing."
        return (
            "Each time, a window opens for 2 hours. Refdesk cannot ask this source for its rows, so its owner must "
            "send them all within that time."
        )
