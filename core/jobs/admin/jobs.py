from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.safestring import SafeString

from core.accounts.roles import get_request_user
from core.jobs import lifecycle
from core.jobs.admin.formatting import get_details, get_history, render_status_badge
from core.jobs.models import CANCELLABLE, RETRYABLE, Job
from core.jobs.progress import get_progress, get_result_counts
from core.jobs.registry import KINDS, get_kind
from core.jobs.uploads.row_errors import build_errors_response
from core.web.admin.base import ReadOnlyAdmin, report_service_errors

MAX_DISPLAYED_ERRORS = 100


class KindFilter(admin.SimpleListFilter):
    title = parameter_name = "kind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(kind.name, kind.label) for kind in KINDS.values()]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Job]) -> QuerySet[Job]:
        return queryset.filter(kind=self.value()) if self.value() else queryset


@admin.register(Job)
class JobAdmin(ReadOnlyAdmin):
    list_display = ("id", "title", "display_state", "display_ok", "display_failed", "submitted_by", "created_at")
    list_display_links = ("id", "title")
    list_filter = ("status", KindFilter)
    list_select_related = ("submitted_by",)
    search_fields = ("title",)
    actions = ("cancel", "retry")
    empty_state = "Loads, recomputations, sweeps and snapshots are listed here once they are started."

    @admin.display(description="status", ordering="status")
    def display_state(self, job: Job) -> SafeString:
        return render_status_badge(job)

    @admin.display(description="rows ok")
    def display_ok(self, job: Job) -> str:
        return f"{job.rows_ok:,}"

    @admin.display(description="rows failed")
    def display_failed(self, job: Job) -> str:
        return f"{job.rows_failed:,}"

    @admin.action(description="Cancel", permissions=["operate"])
    def cancel(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        self._apply_to_jobs(request, lifecycle.cancel_job, jobs.filter(status__in=CANCELLABLE), "Cancelled")

    @admin.action(description="Retry", permissions=["operate"])
    def retry(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        self._apply_to_jobs(request, lifecycle.retry_job, jobs.filter(status__in=RETRYABLE), "Retried")

    def _apply_to_jobs(
        self, request: HttpRequest, use_case: Callable[..., Job], jobs: QuerySet[Job], verb: str
    ) -> None:
        done = 0
        for job_id in jobs.order_by("id").values_list("pk", flat=True):
            try:
                with report_service_errors(request):
                    use_case(job_id=job_id, acting_user=get_request_user(request))
                    done += 1
            except PermissionDenied as error:
                messages.error(request, f"Job {job_id}: {error}")
        messages.add_message(request, messages.SUCCESS if done else messages.WARNING, f"{verb} {done} of the jobs.")

    def get_urls(self) -> list[URLPattern]:
        errors = path("<int:job_id>/errors.csv", self.admin_site.admin_view(self.errors_view), name="jobs_job_errors")
        return [errors, *super().get_urls()]

    def errors_view(self, request: HttpRequest, job_id: int) -> HttpResponseBase:
        self.require_view_permission(request)
        return build_errors_response(self.get_object_or_404(request, str(job_id)))

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        self.require_view_permission(request)
        job = self.get_object_or_404(request, object_id)
        if request.method == "POST":
            retry = partial(lifecycle.retry_job, overwrite=request.POST.get("retry") == "overwrite")
            use_case: Callable[..., Job] = retry if "retry" in request.POST else lifecycle.cancel_job
            with report_service_errors(request):
                use_case(job_id=job.pk, acting_user=get_request_user(request))
            return redirect(job)
        kind = get_kind(job.kind)
        may_operate = request.user.has_perm(kind.permission)
        return self.render_page(
            request,
            "admin/jobs/job.html",
            title=str(job),
            job=job,
            badge=render_status_badge(job),
            progress=get_progress(job),
            may_cancel=may_operate and job.status in CANCELLABLE,
            may_retry=may_operate and job.status in RETRYABLE,
            superseding_job=lifecycle.find_superseding_job(job) if job.status in RETRYABLE else None,
            fix_url=kind.build_fix_url(job) if may_operate and kind.build_fix_url and job.rows_failed else None,
            errors=job.row_errors.order_by("row_number", "id")[:MAX_DISPLAYED_ERRORS],
            result_counts=get_result_counts(job),
            details=get_details(job),
            history=get_history(job),
        )
