"""A run's page: its progress, its report, and everything that can be done to it."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from unfold.decorators import action

from core import audit
from core.accounts.roles import get_request_user
from core.fields.kinds import MAX_BIGINT
from core.web.admin.base import ReadOnlyAdmin, Unchanged, get_admin_url
from core.web.admin.forms import ReasonForm, StyledForm
from handbook.admin.decisions import get_report_context
from handbook.admin.shared import BADGE_VARIANTS, build_badge_column
from handbook.definitions.catalog import Catalog, get_catalog
from handbook.models import ListState, ResyncRun
from handbook.models.states import Mode, RunStatus
from handbook.monitoring.downstream import get_downstream_status
from handbook.resync.summary import get_next_step, get_warnings
from handbook.services import runs

MAX_WINDOW_MINUTES = runs.MAX_WINDOW_SECONDS // 60


def get_list_choices() -> list[tuple[str, str]]:
    return [(schema.name, schema.title) for schema in get_catalog().enabled_lists]


class StartForm(StyledForm):
    mode = forms.TypedChoiceField(
        coerce=Mode,
        widget=forms.RadioSelect,
        choices=[
            (Mode.BOOTSTRAP, "Bootstrap: fill the replica"),
            (Mode.RECONCILIATION, "Reconciliation: find what the source has dropped"),
        ],
    )
    types = forms.MultipleChoiceField(label="Lists", choices=get_list_choices, widget=forms.CheckboxSelectMultiple)
    quiet_minutes = forms.FloatField(
        label="Quiet period, in minutes",
        min_value=0,
        max_value=MAX_WINDOW_MINUTES,
        help_text="The window closes once no entry has been received for the first time for this long.",
    )
    timeout_minutes = forms.FloatField(label="Timeout, in minutes", min_value=0, max_value=MAX_WINDOW_MINUTES)


def build_counts_form(catalog: Catalog, run: ResyncRun) -> type[StyledForm]:
    fields = {
        name: forms.IntegerField(
            label=f"Rows in the source's {catalog[name].label} list",
            required=False,
            min_value=0,
            max_value=MAX_BIGINT,
            help_text=_get_count_help_text(catalog, name),
        )
        for name in run.types
    }
    return type("CountsForm", (StyledForm,), fields)


def _get_count_help_text(catalog: Catalog, list_name: str) -> str:
    if not catalog.is_embedded_only(list_name):
        return ""
    hosts = " or ".join(schema.label for schema in catalog.get_hosts(list_name))
    return f"They have no topic of their own, so count only those that a {hosts} refers to."


@admin.register(ResyncRun)
class ResyncRunAdmin(ReadOnlyAdmin):
    list_display = (
        "get_title",
        build_badge_column("status"),
        "format_lists",
        "initiator",
        "window_started_at",
        "finished_at",
    )
    list_filter = ("status", "mode")
    list_select_related = ("initiator",)
    actions_list = ("start",)
    actions_detail = ("reemission", "close", "cancel")
    empty_state = "Start a bootstrap to fill the replica. Later, a reconciliation finds what the source has dropped."

    @admin.display(description="run")
    def get_title(self, run: ResyncRun) -> str:
        return str(run)

    @admin.display(description="lists")
    def format_lists(self, run: ResyncRun) -> str:
        return ", ".join(run.types)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        self.require_view_permission(request)
        run = self.get_object_or_404(request, object_id)
        return self.render_page(
            request,
            "admin/handbook/run.html",
            title=str(run),
            original=run,
            run=run,
            variant=BADGE_VARIANTS.get(run.status, "plain"),
            next_step=get_next_step(run),
            warnings=get_warnings(run),
            audit_events=audit.get_events(run).filter(action__startswith="resync.").order_by("id"),
            downstream=get_downstream_status() if run.status == RunStatus.COMPLETED else None,
            **get_report_context(run),
        )

    @action(description="Start a resync", permissions=["operate"], icon="sync")
    def start(self, request: HttpRequest) -> HttpResponse:
        def perform(data: dict[str, Any]) -> HttpResponse:
            run = runs.start_run(
                mode=data["mode"],
                types=data["types"],
                quiet_seconds=round(data["quiet_minutes"] * 60),
                timeout_seconds=round(data["timeout_minutes"] * 60),
                acting_user=get_request_user(request),
            )
            return redirect(get_admin_url(run))

        initial = {
            "mode": Mode.RECONCILIATION if ListState.objects.filter(live__gt=0).exists() else Mode.BOOTSTRAP,
            "types": runs.get_default_scope(get_catalog()),
            "quiet_minutes": runs.DEFAULT_QUIET_SECONDS // 60,
            "timeout_minutes": runs.DEFAULT_TIMEOUT_SECONDS // 60,
        }
        text = ["Start the run first. Then ask the source to send everything again."]
        return self.render_confirmation(
            request,
            title="Start a resync",
            text=text,
            form_class=StartForm,
            initial=initial,
            button="Start",
            perform=perform,
        )

    @action(description="Record the re-emission", permissions=["operate"])
    def reemission(self, request: HttpRequest, object_id: str) -> HttpResponse:
        run = self.get_object_or_404(request, object_id)

        # A count that is not trusted is not offered, so that entering the same number again records it.
        stored_counts = {
            item.type: None if item.count_is_outdated else item.source_count for item in run.progress.all()
        }

        def perform(data: dict[str, Any]) -> str:
            # Recording a count again would vouch for the ids that have arrived since it was taken.
            counts = {name: count for name, count in data.items() if count != stored_counts[name]}
            if not counts and (run.reemission_recorded_at or not run.window_is_open):
                return Unchanged("Nothing was changed: the counts are the same as before.")
            runs.record_reemission(run_id=run.pk, counts=counts, acting_user=get_request_user(request))
            return "Recorded."

        return self.render_confirmation(
            request,
            title="Record that the source was asked to send everything"
            if run.window_is_open
            else "The source's counts",
            text=["The counts are optional, but only they can tell a deletion from a re-emission that stopped early."],
            form_class=build_counts_form(get_catalog(), run),
            initial=stored_counts,
            button="Record",
            perform=perform,
            back=get_admin_url(run),
        )

    @action(description="Close the window", permissions=["operate"])
    def close(self, request: HttpRequest, object_id: str) -> HttpResponse:
        run = self.get_object_or_404(request, object_id)

        def perform(_: dict[str, Any]) -> str:
            runs.close_window(run_id=run.pk, acting_user=get_request_user(request))
            return f"Closed the window of run {run.pk}."

        text = ["If entries are still arriving, the candidates will be marked as suspect."]
        title = f"Close the window of run {run.pk}?"
        return self.render_confirmation(
            request, title=title, text=text, button="Close it", perform=perform, back=get_admin_url(run)
        )

    @action(description="Cancel the run", permissions=["operate"])
    def cancel(self, request: HttpRequest, object_id: str) -> HttpResponse:
        run = self.get_object_or_404(request, object_id)

        def perform(data: dict[str, Any]) -> str:
            runs.cancel_run(run_id=run.pk, reason=data["reason"], acting_user=get_request_user(request))
            return f"Cancelled run {run.pk}."

        return self.render_confirmation(
            request,
            title=f"Cancel run {run.pk}?",
            text=["The events applied and the decisions made so far stand. Pending candidates are withdrawn."],
            form_class=ReasonForm,
            button="Cancel the run",
            dangerous=True,
            perform=perform,
            back=get_admin_url(run),
        )
