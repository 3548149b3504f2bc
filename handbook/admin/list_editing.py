"""The pages that add a list and edit its definition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from msgspec.structs import replace

from core.accounts.roles import get_request_user
from core.errors import Refused
from core.pluralization import format_count
from core.web.admin.base import ReadOnlyAdmin, Unchanged, get_admin_url, report_result
from handbook.admin.definition_forms import DefinitionEditor
from handbook.admin.pulled_source_types import FeedSourceType, SqlSourceType, UrlSourceType
from handbook.admin.source_types import FileSourceType, SourceType, TopicSourceType
from handbook.admin.values import format_value
from handbook.definitions.catalog import decode_definition, get_catalog
from handbook.definitions.columns import get_source_columns, set_source_columns
from handbook.definitions.format import KafkaSource, ListDefinition
from handbook.definitions.schema import ListSchema, get_input_names
from handbook.events.messages import Event, Message, Poison
from handbook.keys import get_external_id
from handbook.models import ReferenceList
from handbook.services import definitions
from handbook.services.inference import attach_source, propose_definition

TEMPLATE = "admin/handbook/list_editor.html"
MAX_PREVIEW_ROW_COUNT = 8
SOURCE_TYPES: dict[str, type[SourceType]] = {
    item.name: item for item in (FileSourceType, TopicSourceType, UrlSourceType, FeedSourceType, SqlSourceType)
}


@dataclass(frozen=True)
class SamplePreview:
    field_names: list[str]
    # The id and the values of the first valid rows, and the id and the reason of the first invalid ones.
    rows: list[tuple[str, list[str | None]]]
    errors: list[tuple[str, str]]
    valid_count: int
    invalid_count: int


def render_add_page(model_admin: ReadOnlyAdmin, request: HttpRequest) -> HttpResponse:
    """The buttons are `propose`, which starts from the sample, and `preview` and `save`, which take the forms."""
    source_type = SOURCE_TYPES.get(request.GET.get("source", ""), FileSourceType)
    is_post = request.method == "POST"
    form = source_type.form_class(request.POST if is_post else None, request.FILES or None, prefix="source")
    context: dict[str, Any] = {}
    if form.is_valid():
        try:
            if response := _process_source(request, source_type(request, form), context):
                return response
        except Refused as error:
            form.add_error(None, str(error))
    context |= {"source_form": form, "source_type": source_type.name, "back": get_admin_url(ReferenceList)}
    source_types = [(item.name, item.label) for item in SOURCE_TYPES.values()]
    return model_admin.render_page(request, TEMPLATE, title="Add a list", source_types=source_types, **context)


def render_edit_page(model_admin: ReadOnlyAdmin, request: HttpRequest, stored: ReferenceList) -> HttpResponse:
    old, data = decode_definition(stored.definition), request.POST if "save" in request.POST else None
    columns = get_source_columns(old.source)
    editor = DefinitionEditor(data, old, columns, list_names=list(get_catalog()), is_stored=True)
    if not isinstance(old.source, KafkaSource | None):
        editor.settings.fields["topic"].disabled = True
    revision = request.POST.get("revision", stored.updated_at.isoformat())
    if data and editor.is_valid():
        try:
            report_result(request, _save_edit(request, editor, old, revision))
            return redirect(get_admin_url(stored))
        except Refused as error:
            editor.show_error(error)
    context = {"editor": editor, "original": stored, "revision": revision, "has_columns": old.source is not None}
    return model_admin.render_page(request, TEMPLATE, title=f"Edit {stored}", back=get_admin_url(stored), **context)


def _process_source(request: HttpRequest, source: SourceType, context: dict[str, Any]) -> HttpResponse | None:
    """Fill `context` for the page, or return the redirect that follows saving."""
    proposal = propose_definition(source.sample)
    data = request.POST if {"preview", "save"} & request.POST.keys() and not request.FILES else None
    definition, columns = proposal.definition, proposal.column_by_field
    editor = DefinitionEditor(data, definition, columns, list_names=list(get_catalog()), is_stored=False)
    context |= {"editor": editor, "has_columns": True, "columns": source.sample.columns, "sample": source.sample}
    if data and not editor.is_valid():
        return None
    try:
        if data:
            columns = {name: column for name, column in columns.items() if name == "event_id"} | editor.get_columns()
            definition = attach_source(editor.build_definition(), source.sample, columns)
        catalog = definitions.build_trial_catalog(get_catalog(), definition)
        messages = source.read_messages(catalog, definition.name, columns)
        context["preview"] = _build_preview(catalog[definition.name], messages)
        context["warnings"] = source.warnings
        if data and "save" in data:
            with transaction.atomic():
                definitions.define_list(definition=definition, acting_user=get_request_user(request), must_be_new=True)
                response = source.finish_creation(get_catalog()[definition.name], columns)
            report_result(request, f"Added the list {definition.name}.")
            return response
    except Refused as error:
        if not data:
            raise
        editor.show_error(error)
    return None


def _build_preview(schema: ListSchema, messages: Sequence[Message]) -> SamplePreview:
    events = [message for message in messages if type(message) is Event]
    poisons = [message for message in messages if type(message) is Poison]
    return SamplePreview(
        list(schema.fields),
        [
            (get_external_id(event.key), [format_value(event.values.get(name)) for name in schema.fields])
            for event in events[:MAX_PREVIEW_ROW_COUNT]
        ],
        [(get_external_id(item.key or ""), item.reason.text) for item in poisons[:MAX_PREVIEW_ROW_COUNT]],
        len(events),
        len(poisons),
    )


def _save_edit(request: HttpRequest, editor: DefinitionEditor, old: ListDefinition, revision: str) -> str:
    definition = editor.build_definition()
    source = _replace_topic(old.source, editor.settings.cleaned_data["topic"])
    # The form has no input for the columns of embedded entries and event ids, nor for a field that has no column.
    columns = {
        name: column
        for name, column in get_source_columns(old.source).items()
        if name in get_input_names(definition) and not (column and name in (*old.key, *old.fields, "version"))
    }
    columns |= {"version": ""} if getattr(old.source, "version", None) == "" else {}
    columns |= editor.get_columns()
    if columns != get_source_columns(old.source):
        source = set_source_columns(source, columns)
    result = definitions.define_list(
        definition=replace(definition, source=source), acting_user=get_request_user(request), expected_revision=revision
    )
    if not result.is_changed:
        return Unchanged("The definition is unchanged.")
    changed = format_count(result.changed_entry_count, "entry has", "entries have")
    return f"Saved the definition. {changed} other values." if result.changed_entry_count else "Saved the definition."


def _replace_topic(source: Any, topic: str) -> Any:
    if isinstance(source, KafkaSource):
        return replace(source, topic=topic) if topic else None
    return source or (KafkaSource(topic=topic) if topic else None)
