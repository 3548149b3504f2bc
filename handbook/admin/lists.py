"""The lists themselves: their states and their definitions."""

from typing import Any

import msgspec
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.http import content_disposition_header
from unfold.decorators import action

from core.web.admin.base import ReadOnlyAdmin
from core.web.admin.pagination import LargeTableChangeList
from core.web.html import render_badge, render_link
from handbook.admin.list_editing import render_add_page, render_edit_page
from handbook.definitions.catalog import decode_definition, get_catalog
from handbook.definitions.format import format_toml
from handbook.models import ListState, ReferenceList
from handbook.monitoring.badges import render_status_badge
from handbook.monitoring.status import get_consumer_status, get_list_statuses
from handbook.publishing.messages import get_topic_name


class ListChangeList(LargeTableChangeList):
    result_list: Any

    def get_results(self, request: HttpRequest) -> None:
        """Give each row its `schema`, `status` and `totals`, with a fixed number of queries."""
        super().get_results(request)
        self.result_list = list(self.result_list)
        catalog, totals = get_catalog(), ListState.objects.in_bulk()
        statuses = {status.type: status for status in get_list_statuses(catalog, get_consumer_status(catalog))}
        for row in self.result_list:
            row.schema, row.status, row.totals = catalog[row.name], statuses.get(row.name), totals[row.name]


@admin.register(ReferenceList)
class ListAdmin(ReadOnlyAdmin):
    list_display = ("name", "title", "state", "source", "entries", "updated_at")
    search_fields = ("name",)
    actions_detail = ("edit", "download")
    change_list_template = "admin/handbook/lists.html"

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.has_administer_permission(request)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[LargeTableChangeList]:
        return ListChangeList

    def title(self, row: Any) -> str:
        return str(row.schema.title)

    def state(self, row: Any) -> str:
        return render_status_badge(row.status) if row.status else render_badge("Disabled")

    def source(self, row: Any) -> str:
        source = row.schema.definition.source
        if row.status and row.status.topic:
            return str(row.status.topic)
        return row.schema.topic or (msgspec.to_builtins(source)["type"] if source else "files")

    def entries(self, row: Any) -> str:
        return render_link(reverse("lists:entries", args=[row.name]), f"{row.totals.live:,} live")

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        return render_add_page(self, request)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        self.require_view_permission(request)
        stored = self.get_object_or_404(request, object_id)
        definition, schema = decode_definition(stored.definition), get_catalog()[stored.name]
        return self.render_page(
            request,
            "admin/handbook/list.html",
            title=schema.title,
            original=stored,
            schema=schema,
            published_topic=get_topic_name(stored.name),
            toml=format_toml(definition),
            is_overridden=schema.definition != definition,
        )

    @action(description="Edit", permissions=["administer"])
    def edit(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return render_edit_page(self, request, self.get_object_or_404(request, object_id))

    @action(description="Download", permissions=["view"])
    def download(self, request: HttpRequest, object_id: str) -> HttpResponse:
        stored = self.get_object_or_404(request, object_id)
        disposition = content_disposition_header(as_attachment=True, filename=f"{stored.name}.toml")
        text = format_toml(decode_definition(stored.definition))
        return HttpResponse(text, content_type="application/toml", headers={"Content-Disposition": disposition})
