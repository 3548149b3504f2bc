"""Conflicts, with the stored values beside the source's."""

from typing import Any

import orjson
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from unfold.decorators import action

from core.web.admin.base import get_admin_url
from handbook.admin.shared import BulkActionAdmin, build_badge_column, render_entry_link
from handbook.models import Conflict, Entry
from handbook.replica.conflicts import compare_conflicts
from handbook.services import conflicts


@admin.register(Conflict)
class ConflictAdmin(BulkActionAdmin):
    list_display = ("__str__", build_badge_column("status"), "render_differences", "opened_at")
    list_filter = ("status", "type", "kind")
    search_fields = ("name", "key")
    fields = ("status", "kind", "render_entry", "render_all_values", "opened_at", "closed_at", "closed_by", "reason")
    actions = ("accept_selected", "dismiss_selected")
    actions_detail = ("accept", "dismiss")
    empty_state = "An event that contradicts the replica, such as other values under a lower version, is kept here."

    @admin.display(description="entry")
    def render_entry(self, conflict: Conflict) -> str:
        return render_entry_link(Entry.objects.filter(pk=conflict.key).first()) or str(conflict)

    @admin.display(description="differences")
    def render_differences(self, conflict: Conflict) -> str:
        return _render_comparison(conflict, includes_equal_values=False)

    @admin.display(description="values")
    def render_all_values(self, conflict: Conflict) -> str:
        return _render_comparison(conflict, includes_equal_values=True)

    @action(description="Accept the source's values", permissions=["decide"], icon="check")
    def accept(self, request: HttpRequest, object_id: str) -> HttpResponse:
        conflict = self.get_object_or_404(request, object_id)
        return self.accept_selected(request, Conflict.objects.filter(pk=conflict.pk), get_admin_url(conflict))

    @action(description="Dismiss", permissions=["decide"], icon="close")
    def dismiss(self, request: HttpRequest, object_id: str) -> HttpResponse:
        conflict = self.get_object_or_404(request, object_id)
        return self.dismiss_selected(request, Conflict.objects.filter(pk=conflict.pk), get_admin_url(conflict))

    @admin.action(description="Accept the source's values for the selected conflicts", permissions=["decide"])
    def accept_selected(
        self, request: HttpRequest, selection: QuerySet[Conflict], back: str | None = None
    ) -> HttpResponse:
        text = "The source's values and versions replace the stored ones, and are published."
        return self.confirm_bulk_action(
            request, conflicts.filter_open(selection), conflicts.accept_conflicts, verb="Accept", text=text, back=back
        )

    @admin.action(description="Dismiss the selected conflicts", permissions=["decide"])
    def dismiss_selected(
        self, request: HttpRequest, selection: QuerySet[Conflict], back: str | None = None
    ) -> HttpResponse:
        text = "The stored values stay. The source's next contradicting event opens a new conflict."
        return self.confirm_bulk_action(
            request, conflicts.filter_open(selection), conflicts.dismiss_conflicts, verb="Dismiss", text=text, back=back
        )


def _render_comparison(conflict: Conflict, *, includes_equal_values: bool) -> str:
    [comparison] = compare_conflicts([conflict])
    values = [(name, (comparison.stored or {}).get(name), value) for name, value in comparison.source.items()]
    values.append(("source version", comparison.stored_version, comparison.source_version))
    if comparison.entry and comparison.entry.is_archived:
        values.append(("archived", True, False))
    rows = [
        (name, _format_value(stored_value), _format_value(source_value), stored_value != source_value)
        for name, stored_value, source_value in values
        if includes_equal_values or stored_value != source_value
    ]
    return render_to_string("admin/handbook/conflict_values.html", {"rows": rows})


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()
