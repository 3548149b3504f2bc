"""The pages of each list's entries, at /admin/handbook/<list>/."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.http import Http404, HttpRequest, HttpResponseBase
from django.urls import path, register_converter
from django.urls.converters import StringConverter

from handbook.admin.deletes import show_deletes
from handbook.admin.entries import EntryAdmin
from handbook.admin.entry_base import BaseEntryAdmin
from handbook.admin.source_pages import SourceAdmin
from handbook.definitions.catalog import get_catalog
from handbook.definitions.validation import RESERVED_LIST_NAMES


class ListNameConverter(StringConverter):
    """Leaves the reserved names to the admin's own pages under the same prefix."""

    def to_python(self, value: str) -> str:
        if value in RESERVED_LIST_NAMES:
            raise ValueError(f"{value!r} is not the name of a list.")
        return value


def build_view(
    method: Callable[..., HttpResponseBase], admin_class: type[BaseEntryAdmin] = EntryAdmin
) -> Callable[..., HttpResponseBase]:
    """A view that calls a method of `admin_class`, for the list that the URL names."""

    def call_method(request: HttpRequest, list_name: str, **kwargs: Any) -> HttpResponseBase:
        catalog = get_catalog()
        if list_name not in catalog:
            raise Http404(f"There is no list named {list_name!r}.")
        return method(admin_class(catalog, list_name), request, **kwargs)

    return admin.site.admin_view(call_method)


register_converter(ListNameConverter, "list")

app_name = "lists"
urlpatterns = [
    path("deletes/", admin.site.admin_view(show_deletes), name="deletes"),
    path("<list:list_name>/", build_view(EntryAdmin.show_entries), name="entries"),
    path("<list:list_name>/load/", build_view(EntryAdmin.load_file), name="load"),
    path("<list:list_name>/download.<str:file_format>", build_view(EntryAdmin.download_list), name="download"),
    path("<list:list_name>/source/", build_view(SourceAdmin.show_source, SourceAdmin), name="source"),
    path("<list:list_name>/pull/", build_view(SourceAdmin.start_pull, SourceAdmin), name="pull"),
    path("<list:list_name>/secret/", build_view(SourceAdmin.set_secret, SourceAdmin), name="secret"),
    path("<list:list_name>/schedule/", build_view(SourceAdmin.set_schedule, SourceAdmin), name="schedule"),
    path("<list:list_name>/unschedule/", build_view(SourceAdmin.remove_schedule, SourceAdmin), name="unschedule"),
    path("<list:list_name>/<path:object_id>/change/", build_view(EntryAdmin.show_entry), name="entry"),
    path("<list:list_name>/<path:object_id>/archive/", build_view(EntryAdmin.archive_entry), name="archive"),
    path("<list:list_name>/<path:object_id>/restore/", build_view(EntryAdmin.restore_entry), name="restore"),
]
