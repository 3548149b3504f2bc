"""The filters of a list's entries, which follow its definition."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import ERROR_FLAG, IGNORED_PARAMS, PAGE_VAR
from django.db.models import JSONField, Q, QuerySet, TextField
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import Cast
from django.http import HttpRequest
from unfold.contrib.filters.admin import DropdownFilter, TextFilter

from handbook.definitions.schema import ListSchema
from handbook.models import Entry, ListState
from handbook.replica.lookup import build_tags

MAX_OPTION_COUNT = 1_000
# Finding the values of a field that is not a reference reads every entry of the list.
MAX_SCANNED_ENTRY_COUNT = 50_000


class StateFilter(admin.SimpleListFilter):
    title = parameter_name = "state"
    conditions = {
        "live": Q(is_archived=False),
        "archived": Q(is_archived=True),
        "deleted_at_source": Q(sync_state__deleted_at_source__isnull=False),
    }

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, name.replace("_", " ").capitalize()) for name in self.conditions]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Entry]) -> QuerySet[Entry]:
        return queryset.filter(self.conditions.get(self.value() or "", Q()))


def build_filters(schema: ListSchema) -> list[type[admin.SimpleListFilter]]:
    """The state, the `group_by` field and each reference."""
    names = dict.fromkeys(filter(None, [schema.definition.group_by, *schema.references]))
    return [StateFilter, *(_build_field_filter(schema, name) for name in names)]


def get_parameter_name(field_name: str) -> str:
    is_taken = field_name in (*IGNORED_PARAMS, ERROR_FLAG, PAGE_VAR, StateFilter.parameter_name)
    return f"field-{field_name}" if is_taken else field_name


def get_field_label(schema: ListSchema, field_name: str) -> str:
    return (field_name.removesuffix("_id") if field_name in schema.references else field_name).replace("_", " ")


def _build_field_filter(schema: ListSchema, field_name: str) -> type[admin.SimpleListFilter]:
    options = _get_options(schema, field_name) if field_name == schema.definition.group_by else []
    label = get_field_label(schema, field_name)

    class FieldFilter(DropdownFilter if options else TextFilter):  # type: ignore[misc]
        title = f"{label} id" if field_name in schema.references and not options else label
        parameter_name = get_parameter_name(field_name)

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            return options

        def queryset(self, request: HttpRequest, queryset: QuerySet[Entry]) -> QuerySet[Entry]:
            if not (value := self.value()):
                return queryset
            if field_name in schema.tagged_fields:
                return queryset.filter(tags__overlap=build_tags(schema, [field_name], value))
            return queryset.alias(text=_extract_text(field_name)).filter(text=value)

    return FieldFilter


def _get_options(schema: ListSchema, field_name: str) -> list[tuple[str, str]]:
    """The values to choose from, with their labels. Empty if there are too many."""
    rows: QuerySet[Any, Any]
    if target := schema.references.get(field_name):
        rows = Entry.objects.filter(type=target).order_by("search_name").values_list("external_id", "name")
    elif ListState.objects.get(type=schema.name).live <= MAX_SCANNED_ENTRY_COUNT:
        values = Entry.objects.filter(type=schema.name).annotate(text=_extract_text(field_name))
        rows = values.filter(text__isnull=False).order_by("text").values_list("text", "text").distinct()
    else:
        return []
    options = list(rows[: MAX_OPTION_COUNT + 1])
    return options if len(options) <= MAX_OPTION_COUNT else []


def _extract_text(field_name: str) -> Cast:
    return Cast(KeyTextTransform(field_name, Cast("state", JSONField())), TextField())
