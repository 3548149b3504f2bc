"""The admin's upload page: choose a file, map its columns, look at a preview, then start the job."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from core.accounts.roles import get_request_user
from core.errors import Refused
from core.jobs.models import Job, SavedMapping, Upload
from core.jobs.uploads.forms import MAPPING_FIELDS, READING_FIELDS, MappingEditor, UploadForm, get_selected_titles
from core.jobs.uploads.mappings import apply_saved_mapping, save_mapping
from core.jobs.uploads.preview import Preview
from core.jobs.uploads.storage import open_upload, store_upload
from core.tables.options import ReadOptions
from core.tables.schema import FileSchema
from core.web.admin.base import ReadOnlyAdmin, get_admin_url

__all__ = ["Preview", "UploadForm", "render_upload_page"]


def render_upload_page(
    model_admin: ReadOnlyAdmin,
    request: HttpRequest,
    *,
    title: str,
    form_class: type[UploadForm],
    preview: Callable[[Upload, dict[str, Any]], Preview],
    start: Callable[[Upload, dict[str, Any], str], Job],
    get_schema: Callable[[Upload, dict[str, Any]], FileSchema] | None = None,
    back: str | None = None,
) -> HttpResponse:
    """The whole view. The query string gives the form's initial values, and `back` defaults to the model's list.

    Each callback gets the form's cleaned data, and `start` an idempotency key too. With `get_schema`, the user maps
    columns to its fields, and `read_options` holds that mapping. A `Refused` from a callback is shown on the form.
    """
    form = (
        form_class(request.POST, request.FILES) if request.method == "POST" else form_class(initial=request.GET.dict())
    )
    page = _UploadPage(request, form, _get_posted_upload(request))
    if form.is_valid():
        try:
            if upload := page.resolve_upload():
                schema = get_schema(upload, form.cleaned_data) if get_schema else None
                if schema:
                    page.map_columns(upload, schema)
                if page.is_starting:
                    with transaction.atomic():
                        job = start(upload, form.cleaned_data, request.POST["start"])
                        page.save_requested_mapping(schema)
                    return redirect(job)
                page.preview = preview(upload, form.cleaned_data)
        except Refused as error:
            form.add_error(None, str(error))
    return model_admin.render_page(
        request,
        "admin/jobs/upload.html",
        title=title,
        form=form,
        main_fields=[field for field in form if field.name not in (*READING_FIELDS, *MAPPING_FIELDS)],
        reading_fields=[form[name] for name in READING_FIELDS],
        has_mapping=get_schema is not None,
        page=page,
        upload=page.upload,
        preview=page.preview,
        idempotency_key=uuid.uuid4(),
        back=back or get_admin_url(model_admin.model),
    )


@dataclass
class _UploadPage:
    request: HttpRequest
    form: UploadForm
    upload: Upload | None
    preview: Preview | None = None
    editor: MappingEditor | None = None
    has_saved_mappings: bool = False
    applied_mapping: str = ""

    @property
    def is_starting(self) -> bool:
        """A new file or a saved mapping must be previewed first."""
        data = self.form.cleaned_data
        return "start" in self.request.POST and not data["file"] and not data["saved_mapping"]

    def resolve_upload(self) -> Upload | None:
        if file := self.form.cleaned_data["file"]:
            self.upload = store_upload(file=file, acting_user=get_request_user(self.request))
        if self.upload is None:
            self.form.add_error("file", "Choose a file.")
        return self.upload

    def map_columns(self, upload: Upload, schema: FileSchema) -> None:
        """Build the editor, and put its mapping into the cleaned `read_options`."""
        data = self.form.cleaned_data
        saved = list(SavedMapping.objects.filter(scope=schema.scope))
        self.has_saved_mappings = bool(saved)
        self.form.fields["saved_mapping"].widget.choices = [("", "None"), *((item.name, item.name) for item in saved)]
        options, selected = data["read_options"], MappingEditor.read_posted_titles(self.request.POST)
        if data["file"]:
            # "Not loaded" was said of the previous file.
            selected = {name: titles for name, titles in selected.items() if titles}
        selected = selected or data["columns"]
        if name := data["saved_mapping"]:
            options, selected = self._use_mapping(name, apply_saved_mapping(schema.scope, name, options), schema)
        titles = _read_titles(upload, schema, options)
        if not (selected or self.applied_mapping or self.is_starting) and (mapping := _find_mapping(saved, titles)):
            # The header was read without the mapping's encoding and sheet.
            options = replace(mapping.read_options, encoding=None, sheet=None).override(options)
            options, selected = self._use_mapping(mapping.name, options, schema)
        self.editor = MappingEditor(schema, titles, selected, propose=not (self.is_starting or self.applied_mapping))
        data["read_options"] = self.editor.apply_to(options)

    def save_requested_mapping(self, schema: FileSchema | None) -> None:
        data, user = self.form.cleaned_data, get_request_user(self.request)
        if schema and (name := data["save_mapping"]):
            save_mapping(scope=schema.scope, name=name, options=data["read_options"], acting_user=user)

    def _use_mapping(
        self, name: str, options: ReadOptions, schema: FileSchema
    ) -> tuple[ReadOptions, dict[str, list[str]]]:
        self.applied_mapping = name
        self.form.show_options(options)
        return replace(options, columns={}, key_columns=[]), get_selected_titles(options, schema.single_key_field)


def _read_titles(upload: Upload, schema: FileSchema, options: ReadOptions) -> list[str]:
    from core.tables.reader import read_titles  # Polars must not load with Django.

    with open_upload(upload) as file:
        return read_titles(file, schema, options)


def _find_mapping(mappings: list[SavedMapping], titles: list[str]) -> SavedMapping | None:
    """Return the most recently saved mapping that names columns, all of which the file has."""
    for mapping in mappings:
        options = mapping.read_options
        if (mapped := {*options.columns.values(), *options.key_columns} - {""}) and mapped <= set(titles):
            return mapping
    return None


def _get_posted_upload(request: HttpRequest) -> Upload | None:
    upload_id = request.POST.get("upload", "")
    if not upload_id.isdecimal():
        return None
    return Upload.objects.filter(pk=upload_id, uploaded_by=get_request_user(request)).first()
