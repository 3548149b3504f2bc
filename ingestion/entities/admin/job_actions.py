"""The buttons that start jobs, shown above the lists of types, sources and records."""

from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from unfold.decorators import action

from core.accounts.roles import get_request_user
from core.jobs.models import Job, Upload
from core.jobs.uploads.forms import build_fix_query
from core.jobs.uploads.page import Preview, render_upload_page
from core.jobs.uploads.storage import open_upload
from core.tables.schema import FileSchema
from core.web.admin.base import ReadOnlyAdmin
from ingestion.entities.admin.forms import LoadForm, RecomputeForm
from ingestion.entities.kinds import INGEST, UPDATE
from ingestion.entities.models import EntityType, get_entity_type
from ingestion.entities.services.loads import decode_read_options, start_load
from ingestion.entities.services.recomputations import start_recomputation


class JobActionsAdmin(ReadOnlyAdmin):
    actions_list = ("load_file", "recompute", "download")

    @action(description="Load a file", url_path="load", icon="upload", permissions=["operate"])
    def load_file(self, request: HttpRequest) -> HttpResponse:
        if "fix" in request.GET:
            return redirect(f"{request.path}?{_build_fix_query(request.GET['fix'])}")

        def start(upload: Upload, data: dict[str, Any], idempotency_key: str) -> Job:
            arguments = {name: data[name] for name in ("entity_type", "source", "update", "dry_run", "read_options")}
            return start_load(
                upload=upload, idempotency_key=idempotency_key, acting_user=get_request_user(request), **arguments
            )

        return render_upload_page(
            self,
            request,
            title="Load records or relationships",
            form_class=LoadForm,
            preview=_build_preview,
            start=start,
            get_schema=_get_schema,
        )

    @action(description="Download", url_path="download", icon="download", permissions=["view"])
    def download(self, request: HttpRequest) -> HttpResponse:
        # By name, since matching imports this package. Its download has each record's cluster id too.
        return redirect("admin:matching_matcher_download")

    @action(description="Recompute", url_path="recompute", icon="calculate", permissions=["operate"])
    def recompute(self, request: HttpRequest) -> HttpResponse:
        return self.render_confirmation(
            request,
            title="Start a recomputation",
            button="Start",
            form_class=RecomputeForm,
            perform=lambda data: redirect(start_recomputation(acting_user=get_request_user(request), **data)),
        )


def _get_schema(upload: Upload, data: dict[str, Any]) -> FileSchema:
    from ingestion.entities.engine.files import choose_schema  # Polars must not load with Django.

    with open_upload(upload) as file:
        return choose_schema(file, get_entity_type(data["entity_type"]), data["read_options"], update=data["update"])


def _build_preview(upload: Upload, data: dict[str, Any]) -> Preview:
    from ingestion.entities.jobs.loading import preview_load  # Polars must not load with Django.

    entity_type = get_entity_type(data["entity_type"])
    return preview_load(upload, entity_type, data["source"], data["read_options"], update=data["update"])


def _build_fix_query(job_id: str) -> str:
    loads = Job.objects.filter(kind__in=[INGEST.name, UPDATE.name])
    if not (job_id.isdecimal() and (job := loads.filter(pk=job_id).first())):
        raise Http404("There is no such load.")
    entity_type = EntityType.objects.filter(name=job.params["entity_type"]).first()
    form_values = {name: job.params[name] for name in ("entity_type", "source", "dry_run")}
    key_field = entity_type.get_key_field() if entity_type else None
    return build_fix_query(
        job, decode_read_options(job.params), key_field, update=job.kind == UPDATE.name, **form_values
    )
