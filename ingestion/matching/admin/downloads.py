"""The page that downloads a type's records with their cluster ids, or its golden records."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from unfold.decorators import action

from core.tables.export import ExportFormat, build_export_response
from core.web.admin.base import ReadOnlyAdmin
from core.web.admin.forms import StyledForm
from ingestion.entities.models import EntityType
from ingestion.matching.services.export import prepare_export


class DownloadForm(StyledForm):
    entity_type = forms.ModelChoiceField(EntityType.objects.all(), empty_label=None)
    content = forms.ChoiceField(
        choices=[("records", "Records, each with its cluster id"), ("golden", "Golden records, one for each cluster")]
    )
    format = forms.TypedChoiceField(
        choices=[(ExportFormat.CSV, "CSV"), (ExportFormat.JSONL, "JSON Lines"), (ExportFormat.PARQUET, "Parquet")],
        coerce=ExportFormat,
    )


class DownloadAdmin(ReadOnlyAdmin):
    """A subclass lists "download" in its `actions_list`."""

    @action(description="Download", url_path="download", icon="download", permissions=["view"])
    def download(self, request: HttpRequest) -> HttpResponse:
        def perform(data: dict[str, Any]) -> Any:
            export = prepare_export(data["entity_type"], data["format"], golden=data["content"] == "golden")
            return build_export_response(export.file_stem, data["format"], export.columns, export.rows)

        return self.render_confirmation(
            request,
            title="Download records",
            text=["A record that was loaded after the last matching run has no cluster id."],
            button="Download",
            form_class=DownloadForm,
            initial=request.GET.dict(),
            perform=perform,
        )
