from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.contrib.humanize.templatetags.humanize import naturaltime
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.html import format_html
from unfold.decorators import action

from core.accounts.roles import get_request_user
from core.web.admin.base import get_admin_url, report_service_errors
from core.web.admin.forms import ReasonForm
from core.web.admin.schedule_form import get_initial_timing
from core.web.html import render_badge
from ingestion.sweeps.admin.forms import SourceForm, SweepForm, SweepScheduleForm
from ingestion.sweeps.admin.overview import annotate_sources, build_overview, format_key_health
from ingestion.sweeps.connector_config import configure_source, get_connection
from ingestion.sweeps.services import schedules
from ingestion.sweeps.services.sweeps import start_sweep
from sources import services
from sources.admin import ServiceSavedAdmin
from sources.models import Source


def render_source_badge(source: Source) -> str:
    text = source.get_registry_status_display() or "Not recorded"
    return render_badge(text, source.badge_variant, status=source.registry_status or "")


@admin.register(Source)
class SourceAdmin(ServiceSavedAdmin):
    form = SourceForm
    change_form_outer_before_template = "admin/sweeps/overview.html"
    list_display = (
        "name",
        "platform",
        "status_badge",
        "registry_status_changed_at",
        "key_health",
        "listed_skus",
        "last_collected",
    )
    list_filter = ("registry_status", "platform")
    search_fields = ("name",)
    actions = ("sweep_selected", "disable_selected", "enable_selected", "backfill_selected")
    actions_detail = ("test", "sweep", "schedule", "disable", "enable")
    empty_state = "A source is a supplier's API. Add one, give it its keys, test it, and sweep it."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Source]:
        return annotate_sources(super().get_queryset(request))

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        editable = self.has_change_permission(request)
        connection = ["settings", "entity_type"] if editable else ["connector_settings", "loaded_as"]
        return ["name", "platform", "base_url", "obey_robots", *connection]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        # Cursors, records and schedules refer to the name.
        return ["name", "connector_settings", "loaded_as"] if obj else []

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if source := context["original"]:
            context.update(overview=build_overview(source), status_badge=render_source_badge(source))
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Source, form: Any, change: bool) -> None:
        text, entity_type = form.cleaned_data["settings"], form.cleaned_data["entity_type"]
        configure_source(source=obj, text=text, entity_type=entity_type, acting_user=get_request_user(request))

    def response_post_save_add(self, request: HttpRequest, obj: Source) -> Any:
        return redirect(get_admin_url(obj))

    response_post_save_change = response_post_save_add

    @admin.display(description="status", ordering="registry_status")
    def status_badge(self, source: Source) -> str:
        return render_source_badge(source)

    @admin.display(description="healthy keys")
    def key_health(self, source: Source) -> str:
        return format_key_health(source)

    @admin.display(description="listed SKUs")
    def listed_skus(self, source: Any) -> str:
        return "-" if source.listed_count is None else f"{source.listed_count:,}"

    @admin.display(description="last collected")
    def last_collected(self, source: Any) -> str:
        return naturaltime(source.last_success_at) or "-"

    @admin.display(description="settings")
    def connector_settings(self, source: Source) -> str:
        return format_html("<pre>{}</pre>", get_connection(source).settings)

    @admin.display(description="entity type")
    def loaded_as(self, source: Source) -> str:
        return str(get_connection(source).entity_type or "-")

    @action(description="Test", permissions=["operate"])
    def test(self, request: HttpRequest, object_id: str) -> HttpResponse:
        from ingestion.sweeps.services import on_demand  # It loads the HTTP client, which would slow every start-up.

        source = self.get_object_or_404(request, object_id)

        def render_result(data: dict[str, Any]) -> HttpResponse:
            result = on_demand.sample_source(source=source, acting_user=get_request_user(request))
            key_rows = [
                (name, render_badge("Failed", "danger") if error else render_badge("Works", "success"), error)
                for name, error in result.key_errors.items()
            ]
            context = {"result": result, "key_rows": key_rows, "row_slice": f":{on_demand.SAMPLE_ROW_COUNT}"}
            return self.render_page(
                request, "admin/sweeps/test.html", title=f"Test of {source}", source=source, **context
            )

        text = [
            f"This fetches one page of each feed, and one with each key, from {source.base_url}. No offer is stored."
        ]
        return self.render_confirmation(
            request, title=f"Test {source}", button="Test", text=text, perform=render_result, back=get_admin_url(source)
        )

    @action(description="Schedule", permissions=["administer"])
    def schedule(self, request: HttpRequest, object_id: str) -> HttpResponse:
        """Add a schedule, or edit the one that the query parameter `schedule` names."""
        source = self.get_object_or_404(request, object_id)
        schedules_by_id = {str(schedule.pk): schedule for schedule in schedules.get_sweep_schedules(source)}
        schedule = schedules_by_id.get(request.GET.get("schedule", ""))
        if schedule is None and "schedule" in request.GET:
            raise Http404(f"{source} has no such schedule.")
        initial = get_initial_timing(schedule)
        if schedule:
            initial |= schedules.get_sweep_arguments(schedule) | {"enabled": schedule.enabled}

        def save(data: dict[str, Any]) -> str:
            values = {name: data[name] for name in ("kind", "customer", "timing", "enabled")}
            saved = schedules.save_sweep_schedule(
                source=source, schedule=schedule, acting_user=get_request_user(request), **values
            )
            return f"Saved the schedule “{saved.name}”."

        return self.render_confirmation(
            request,
            title=f"Schedule sweeps of {source}",
            button="Save",
            form_class=SweepScheduleForm,
            initial=initial,
            perform=save,
            back=get_admin_url(source),
        )

    @action(description="Sweep", permissions=["operate"])
    def sweep(self, request: HttpRequest, object_id: str) -> HttpResponse:
        source = self.get_object_or_404(request, str(object_id))
        return self.render_confirmation(
            request,
            title=f"Sweep {source}",
            button="Sweep",
            form_class=SweepForm,
            perform=lambda data: redirect(
                start_sweep(source_name=source.name, acting_user=get_request_user(request), **data)
            ),
            back=get_admin_url(source),
        )

    @action(description="Disable", permissions=["disable"])
    def disable(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return self._confirm_state_change(
            request, [self.get_object_or_404(request, str(object_id))], "Disable", services.disable_source
        )

    @action(description="Enable", permissions=["enable"])
    def enable(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return self._confirm_state_change(
            request, [self.get_object_or_404(request, str(object_id))], "Enable", services.enable_source
        )

    def has_disable_permission(self, request: HttpRequest, object_id: str) -> bool:
        return (
            self.has_administer_permission(request) and not self.get_object_or_404(request, str(object_id)).disabled_at
        )

    def has_enable_permission(self, request: HttpRequest, object_id: str) -> bool:
        return self.has_administer_permission(request) and bool(
            self.get_object_or_404(request, str(object_id)).disabled_at
        )

    @admin.action(description="Sweep the catalog, then commerce", permissions=["operate"])
    def sweep_selected(self, request: HttpRequest, sources: QuerySet[Source]) -> None:
        for source in sources:
            with report_service_errors(request):
                job = start_sweep(source_name=source.name, acting_user=get_request_user(request))
                messages.success(request, format_html('Started <a href="{}">{}</a>.', job.get_absolute_url(), job))

    @admin.action(description="Disable", permissions=["administer"])
    def disable_selected(self, request: HttpRequest, sources: QuerySet[Source]) -> HttpResponse:
        return self._confirm_state_change(request, list(sources), "Disable", services.disable_source)

    @admin.action(description="Enable", permissions=["administer"])
    def enable_selected(self, request: HttpRequest, sources: QuerySet[Source]) -> HttpResponse:
        return self._confirm_state_change(request, list(sources), "Enable", services.enable_source)

    @admin.action(description="Backfill missing statuses", permissions=["administer"])
    def backfill_selected(self, request: HttpRequest, sources: QuerySet[Source]) -> None:
        selected = Source.objects.filter(pk__in=[source.pk for source in sources])
        changed = services.backfill_statuses(acting_user=get_request_user(request), sources=selected)
        messages.success(request, f"Statuses changed: {changed}.")

    def _confirm_state_change(
        self, request: HttpRequest, sources: list[Source], verb: str, use_case: Callable[..., None]
    ) -> HttpResponse:
        back = get_admin_url(sources[0]) if len(sources) == 1 else get_admin_url(Source)

        def perform(data: dict[str, Any]) -> HttpResponse:
            for source in sources:
                with report_service_errors(request):
                    use_case(source_id=source.pk, acting_user=get_request_user(request), reason=data["reason"])
                    messages.success(request, f"{verb}d {source}.")
            return redirect(back)

        title = f"{verb} {', '.join(map(str, sources))}"
        text = ["A disabled source is not swept or refreshed, and a running sweep stops. Its offers stay."]
        return self.render_confirmation(
            request, title=title, button=verb, text=text, form_class=ReasonForm, perform=perform, back=back
        )
