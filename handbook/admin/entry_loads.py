"""The page that loads a file into a list."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from core.accounts.roles import Permission, get_request_user, require_permission
from core.jobs.models import Job, Upload
from core.jobs.uploads.forms import UploadForm, build_fix_query
from core.jobs.uploads.page import render_upload_page
from core.jobs.uploads.preview import Preview
from core.tables.options import ReadOptions
from core.tables.schema import FileSchema
from handbook import kinds
from handbook.admin.entry_base import BaseEntryAdmin
from handbook.files.schema import build_file_schema
from handbook.models import ResyncRun
from handbook.services.loads import has_entries, start_load


class LoadForm(UploadForm):
    run = forms.ModelChoiceField(
        ResyncRun.objects.filter(window_closed_at=None),
        required=False,
        empty_label="No, it is an ordinary load",
        label="The source's re-emission for a run",
        help_text="Only then do its rows count as received, and restore archived entries.",
    )
    dry_run = forms.BooleanField(required=False, label="Only report what would happen")


class EntryLoads(BaseEntryAdmin):
    def load_file(self, request: HttpRequest) -> HttpResponse:
        """`?fix=JOB` opens the page with the settings of that job."""
        user = get_request_user(request)
        require_permission(user, Permission.ADMINISTER)
        if (job_id := request.GET.get("fix", "")).isdecimal():
            return redirect(f"{request.path}?{self._build_fix_query(int(job_id))}")

        def get_schema(upload: Upload, data: dict[str, Any]) -> FileSchema:
            return build_file_schema(self.schema, allows_partial_rows=has_entries(self.schema.name))

        def build_preview(upload: Upload, data: dict[str, Any]) -> Preview:
            from handbook.files.loading import preview_file  # Polars must not load with Django.

            return preview_file(upload, self.schema, data["read_options"], data["run"] and data["run"].pk)

        def start_job(upload: Upload, data: dict[str, Any], idempotency_key: str) -> Job:
            return start_load(
                list_name=self.schema.name,
                upload=upload,
                options=data["read_options"],
                run_id=data["run"] and data["run"].pk,
                dry_run=data["dry_run"],
                idempotency_key=idempotency_key,
                acting_user=user,
            )

        return render_upload_page(
            self,
            request,
            title="Load a file",
            form_class=LoadForm,
            preview=build_preview,
            start=start_job,
            get_schema=get_schema,
            back=self.list_url,
        )

    def _build_fix_query(self, job_id: int) -> str:
        job = get_object_or_404(Job, pk=job_id, kind=kinds.LOAD.name, params__entry_type=self.schema.name)
        key_field = build_file_schema(self.schema).single_key_field
        return build_fix_query(job, ReadOptions(**job.params["options"]), key_field, run=job.params["run_id"])
