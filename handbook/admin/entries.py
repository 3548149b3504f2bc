"""The entries of any list. Nobody edits or deletes an entry: it can only be archived and restored."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.contrib import admin
from django.db.models import Prefetch, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from core.web.admin.base import get_admin_url
from core.web.admin.pagination import LargeTableChangeList
from core.web.html import render_badge, render_link
from handbook.admin.entry_actions import EntryActions
from handbook.admin.entry_filters import build_filters, get_field_label, get_parameter_name
from handbook.admin.entry_loads import EntryLoads
from handbook.admin.values import format_value
from handbook.definitions.schema import ListSchema
from handbook.keys import build_key
from handbook.models import Entry, ReferenceList
from handbook.models.states import Resolution
from handbook.monitoring.status import get_open_conflicts
from handbook.replica import hierarchy, history, lookup
from handbook.replica.receipts import get_sync_states
from handbook.replica.usage import find_referrers
from handbook.timestamps import from_microseconds

MAX_REVISION_COUNT = 100
MAX_FIELD_COLUMN_COUNT = 6
MAX_CHILD_COUNT = 50
# An entry's page lists the entries that refer to it through this many fields, and only links to those of the others.
MAX_EXPANDED_FIELD_COUNT = 5
# The end of the year 9999 in milliseconds. A producer can send any timestamp.
MAX_MESSAGE_TIME = 253_402_300_799_000


class Referrers(NamedTuple):
    """The first unarchived entries of one list that refer to an entry by one field."""

    title: str
    entries: list[Entry]
    has_more: bool
    url: str


class EntryChangeList(LargeTableChangeList):
    model_admin: EntryAdmin

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        self.opts = self.model_admin.opts
        self.title = self.model_admin.schema.title

    def url_for_result(self, result: Entry) -> str:
        return result.get_absolute_url()

    @cached_property
    def referenced_entries(self) -> dict[str, Entry]:
        return get_referenced_entries(self.model_admin.schema, self.result_list)


class EntryAdmin(EntryActions, EntryLoads):
    ordering = ("search_name", "external_id")
    search_fields = ("search_name",)
    search_help_text = "Name, id or code"
    list_filter_submit = True
    change_list_template = "admin/handbook/entries.html"
    changelist: EntryChangeList

    @property
    def empty_state(self) -> str:  # type: ignore[override]
        if self.catalog.get_source_topics([self.schema.name]):
            return "Start a bootstrap under Runs and have the source send everything, or load a file."
        return "Load a file."

    @cached_property
    def filters(self) -> list[Any]:
        return build_filters(self.schema)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Entry]:
        # A join would fetch the sync state of every match before sorting them.
        return super().get_queryset(request).prefetch_related(Prefetch("sync_state", get_sync_states(self.schema.name)))

    def get_list_filter(self, request: HttpRequest) -> list[Any]:
        return self.filters

    def get_ordering(self, request: HttpRequest) -> tuple[str, ...]:
        return self.ordering

    def get_sortable_by(self, request: HttpRequest) -> list[Any]:
        return self.columns[:1]

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[LargeTableChangeList]:
        return EntryChangeList

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        self.changelist = super().get_changelist_instance(request)
        return self.changelist

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        return self.columns

    @cached_property
    def columns(self) -> list[Any]:
        definition = self.schema.definition
        omitted = {definition.display, *(definition.coordinates or ()), *self.schema.translation_fields}
        if len(definition.key) == 1:
            omitted |= set(definition.key)
        names = [name for name in self.schema.fields if name not in omitted][:MAX_FIELD_COLUMN_COUNT]

        @admin.display(description=get_field_label(self.schema, definition.display), ordering="search_name")
        def entry_name(entry: Entry) -> str:
            return entry.name

        id_columns = [] if definition.display == "id" else ["external_id"]
        return [entry_name, *id_columns, *map(self._build_field_column, names), "state_badge", "last_event_at"]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Entry], search_term: str
    ) -> tuple[QuerySet[Entry], bool]:
        if term := search_term.strip():
            queryset = queryset.filter(lookup.build_search_filter(self.schema, term))
        return queryset, False

    @admin.display(description="state")
    def state_badge(self, entry: Entry) -> str:
        if entry.is_archived:
            return render_badge("Archived")
        if entry.sync_state.deleted_at_source:
            return render_badge("Deleted at source", "danger")
        return render_badge("Live", "success")

    @admin.display(description="last received")
    def last_event_at(self, entry: Any) -> Any:
        return entry.sync_state.received_at

    def show_entries(self, request: HttpRequest) -> HttpResponse:
        definition_url = get_admin_url(ReferenceList(name=self.schema.name))
        return self.changelist_view(  # type: ignore[no-any-return]
            request, {"opts": self.opts, "schema": self.schema, "definition_url": definition_url}
        )

    def show_entry(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.require_view_permission(request)
        entry = self.get_entry_or_404(object_id)
        entry.sync_state = get_sync_states(entry.type).get(pk=entry.key)
        referenced = get_referenced_entries(self.schema, [entry])
        message_time, successor_id = entry.sync_state.message_time or 0, entry.published_state.get("replaced_by")
        return self.render_page(
            request,
            "admin/handbook/entry.html",
            title=entry.name,
            # Unfold's breadcrumbs cannot link to an unregistered admin. Without `opts`, it shows the template's.
            opts=None,
            schema=self.schema,
            entry=entry,
            state=self.state_badge(entry),
            values=[
                (name, format_value(value), referenced.get(_get_reference_key(self.schema, entry, name)))
                for name, value in self.schema.get_values(entry.published_state).items()
            ],
            successor=successor_id and Entry.objects.filter(key=build_key(entry.type, successor_id)).first(),
            ancestors=hierarchy.get_ancestors(self.schema, entry)[::-1],
            referrers=list(self._iter_referrers(entry)),
            other_referrers=list(self._iter_other_referrers(entry)),
            conflict=get_open_conflicts().filter(key=entry.key).first(),
            message_time=from_microseconds(message_time * 1000) if 0 < message_time < MAX_MESSAGE_TIME else None,
            revisions=history.get_revisions(entry.key, limit=MAX_REVISION_COUNT),
            candidacies=entry.candidacies.exclude(resolution=Resolution.WITHDRAWN)
            .select_related("run", "resolved_by")
            .order_by("-id"),
        )

    def _build_field_column(self, field_name: str) -> Callable[[Entry], Any]:
        @admin.display(description=get_field_label(self.schema, field_name))
        def render_cell(entry: Entry) -> Any:
            key = _get_reference_key(self.schema, entry, field_name)
            if key and (target := self.changelist.referenced_entries.get(key)):
                return render_link(target.get_absolute_url(), target.name)
            return format_value(entry.published_state.get(field_name))

        render_cell.__name__ = f"value_{field_name}"
        return render_cell

    def _iter_referrers(self, entry: Entry) -> Iterable[Referrers]:
        fields = self.catalog.referrers[entry.type][:MAX_EXPANDED_FIELD_COUNT]
        for schema, field_name, entries in find_referrers(entry, fields, limit=MAX_CHILD_COUNT + 1):
            yield self._build_referrers(entry, schema, field_name, entries)

    def _iter_other_referrers(self, entry: Entry) -> Iterable[Referrers]:
        for schema, field_name in self.catalog.referrers[entry.type][MAX_EXPANDED_FIELD_COUNT:]:
            yield self._build_referrers(entry, schema, field_name, [])

    def _build_referrers(self, entry: Entry, schema: ListSchema, field_name: str, entries: list[Entry]) -> Referrers:
        query = urlencode({get_parameter_name(field_name): entry.external_id})
        title = "Children" if schema is self.schema else schema.title
        url = f"{reverse('lists:entries', args=[schema.name])}?{query}"
        return Referrers(f"{title} ({field_name})", entries[:MAX_CHILD_COUNT], len(entries) > MAX_CHILD_COUNT, url)


def get_referenced_entries(schema: ListSchema, entries: Iterable[Entry]) -> dict[str, Entry]:
    """By key, the entries to which these refer."""
    keys = {_get_reference_key(schema, entry, name) for entry in entries for name in schema.references}
    return Entry.objects.in_bulk(keys - {""})


def _get_reference_key(schema: ListSchema, entry: Entry, field_name: str) -> str:
    """Empty unless the field is a reference and has a value."""
    value = entry.published_state.get(field_name)
    return build_key(schema.references[field_name], value) if value and field_name in schema.references else ""
