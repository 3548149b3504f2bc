from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import filesizeformat
from django.utils import timezone
from django.utils.html import format_html
from unfold.decorators import action

from core.accounts.roles import get_request_user
from core.jobs.models import Job
from core.pluralization import format_count
from core.web.admin.base import ReadOnlyAdmin, get_admin_url
from core.web.admin.forms import IdempotentForm
from core.web.html import render_badge, render_link
from snapshots import generator
from snapshots.config import Dataset, SnapshotConfig
from snapshots.models import Delivery, Inventory, Outcome, Snapshot
from snapshots.services import deliveries, schedule
from snapshots.services.stored_files import StoredFileError, VerifiedFile

BADGE_VARIANTS = {Outcome.SENT: "success", Outcome.VERIFIED: "info", Outcome.REPAIRED: "warning"}


def get_dataset_choices() -> list[tuple[str, str]]:
    labels: dict[str, str] = {Dataset.ORDERS: "Orders (simulated)"}
    return [(name, labels.get(name, name.capitalize())) for name in schedule.get_dataset_names()]


class RunForm(IdempotentForm):
    dataset = forms.ChoiceField(label="Data set", choices=get_dataset_choices)
    day = forms.CharField(
        label="Day of the run", max_length=20, help_text="YYYY-MM-DD, or a number counted from day 0."
    )
    days = forms.IntegerField(initial=1, min_value=1, max_value=generator.MAX_RUNS, help_text="How many days to run.")


class DatasetFilter(admin.SimpleListFilter):
    title, parameter_name = "data set", "dataset"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        names = {*Dataset, *Inventory.objects.values_list("dataset", flat=True)}
        return [(name, name.capitalize()) for name in sorted(names)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Delivery]) -> QuerySet[Delivery]:
        return queryset.filter(snapshot__inventory__dataset=self.value()) if self.value() else queryset


@admin.register(Delivery)
class DeliveryAdmin(ReadOnlyAdmin):
    list_display = (
        "get_date",
        "get_dataset",
        "render_outcome",
        "render_short_hash",
        "format_row_count",
        "format_size",
        "format_duration",
        "finished_at",
        "render_download_link",
    )
    list_filter = (DatasetFilter, "outcome", "scheduled")
    list_select_related = ("snapshot__inventory",)
    search_fields = ("^sha256", "^snapshot__date")
    search_help_text = "A date, or the start of a hash"
    fieldsets = (
        (
            "Delivery",
            {
                "fields": (
                    "render_outcome",
                    "error",
                    "topic",
                    "format_row_count",
                    "format_size",
                    "format_duration",
                    "sha256",
                    "finished_at",
                    "scheduled",
                    "job",
                )
            },
        ),
        ("Inventory", {"fields": ("get_date", "get_day", "get_inventory_hash", "get_config")}),
    )
    actions = ("verify_selected",)
    actions_list = ("run",)
    actions_detail = ("verify", "download")
    empty_state = (
        "No snapshot has been sent yet. The handbook's first goes out after the first midnight that follows its "
        "bootstrap. An operator can also start a run here, or with refdesk snapshot --day 1."
    )

    @admin.display(description="date", ordering="snapshot__date")
    def get_date(self, delivery: Delivery) -> str:
        return delivery.snapshot.date.isoformat()

    @admin.display(description="day")
    def get_day(self, delivery: Delivery) -> int:
        return delivery.snapshot.day

    @admin.display(description="data set")
    def get_dataset(self, delivery: Delivery) -> str:
        return delivery.snapshot.inventory.dataset

    @admin.display(description="settings")
    def get_config(self, delivery: Delivery) -> str:
        return str(delivery.snapshot.inventory)

    @admin.display(description="outcome", ordering="outcome")
    def render_outcome(self, delivery: Delivery) -> str:
        return render_badge(delivery.get_outcome_display(), BADGE_VARIANTS.get(Outcome(delivery.outcome), "danger"))

    @admin.display(description="SHA-256")
    def render_short_hash(self, delivery: Delivery) -> str:
        return format_html('<code title="{}">{}</code>', delivery.sha256, delivery.sha256[:12])

    @admin.display(description="SHA-256")
    def get_inventory_hash(self, delivery: Delivery) -> str:
        return delivery.snapshot.sha256

    @admin.display(description="rows", ordering="rows")
    def format_row_count(self, delivery: Delivery) -> str:
        return f"{delivery.rows:,}"

    @admin.display(description="size", ordering="size")
    def format_size(self, delivery: Delivery) -> str:
        return filesizeformat(delivery.size)

    @admin.display(description="duration", ordering="duration")
    def format_duration(self, delivery: Delivery) -> str:
        return f"{delivery.duration.total_seconds():,.2f} s"

    @admin.display(description="file")
    def render_download_link(self, delivery: Delivery) -> str:
        if not delivery.snapshot.file or delivery.outcome == Outcome.MISMATCHED:
            return ""
        return render_link(get_admin_url(delivery, "download"), "Download")

    @action(description="Run", permissions=["operate"], icon="play_arrow")
    def run(self, request: HttpRequest) -> HttpResponse:
        def submit_job(data: dict[str, Any]) -> HttpResponse:
            config = SnapshotConfig.from_name(data["dataset"])
            days = generator.resolve_run_days(config, config.parse_day(data["day"]), data["days"])
            key = data["idempotency_key"]
            return redirect(
                deliveries.send_snapshots(
                    config=config, days=days, acting_user=get_request_user(request), idempotency_key=key
                )
            )

        config = SnapshotConfig.from_settings(Dataset.HANDBOOK)
        return self.render_confirmation(
            request,
            title="Send snapshots to Kafka",
            text=[
                "Like a nightly export, the run of a day sends the snapshot of the day before it. "
                f"Day 0 is {config.start_date}, and days end at midnight ({config.time_zone}).",
                "A day that was sent before is sent again, with the same bytes.",
            ],
            form_class=RunForm,
            initial={"day": config.get_date(config.get_day_at(timezone.now())).isoformat()},
            button="Send",
            perform=submit_job,
        )

    @admin.action(description="Verify", permissions=["operate"])
    def verify_selected(self, request: HttpRequest, deliveries: QuerySet[Delivery]) -> HttpResponse:
        return self._confirm_verify(request, Snapshot.objects.filter(pk__in=deliveries.values("snapshot")))

    @action(description="Verify", permissions=["operate"], icon="fact_check")
    def verify(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return self._confirm_verify(
            request, Snapshot.objects.filter(pk=self.get_object_or_404(request, object_id).snapshot_id)
        )

    @action(description="Download", permissions=["view"], icon="download")
    def download(self, request: HttpRequest, object_id: str) -> HttpResponseBase:
        delivery = self.get_object_or_404(request, object_id)
        snapshot = delivery.snapshot
        try:
            file = VerifiedFile(snapshot)
        except StoredFileError as error:
            messages.warning(request, f"{error} Verify the snapshot to store its file again.")
            return redirect(delivery)
        file_name = snapshot.inventory.config.get_file_name(snapshot.day)
        headers = {"Content-Length": file.size, "Content-Disposition": f'attachment; filename="{file_name}"'}
        return StreamingHttpResponse(file, content_type="application/jsonl", headers=headers)

    def _confirm_verify(self, request: HttpRequest, snapshots: QuerySet[Snapshot]) -> HttpResponse:
        def submit_jobs(_: dict[str, Any]) -> HttpResponse:
            jobs = deliveries.verify_snapshots(snapshots=snapshots, acting_user=get_request_user(request))
            return redirect(jobs[0] if len(jobs) == 1 else get_admin_url(Job))

        count = snapshots.count()
        return self.render_confirmation(
            request,
            title=f"Verify {format_count(count, 'snapshot')}",
            text=[
                "Each is generated again and compared with its hash in the inventory. Nothing is sent.",
                "A stored file that is damaged or missing is replaced.",
            ],
            button="Verify",
            perform=submit_jobs,
        )
