"""Archiving and restoring entries, from an entry's page or a list's selection, and downloading a list."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase

from core.accounts.roles import Permission, get_request_user, require_permission
from core.tables.export import ExportFormat
from handbook.admin.archiving import confirm_archive, confirm_restore
from handbook.admin.entry_base import BaseEntryAdmin
from handbook.files.export import ListExport
from handbook.models import Entry


class EntryActions(BaseEntryAdmin):
    actions = ("archive_selected", "restore_selected")

    def archive_entry(self, request: HttpRequest, object_id: str) -> HttpResponse:
        require_permission(get_request_user(request), Permission.DECIDE)
        entry = self.get_entry_or_404(object_id)
        return confirm_archive(self, request, Entry.objects.filter(pk=entry.pk), entry.get_absolute_url())

    def restore_entry(self, request: HttpRequest, object_id: str) -> HttpResponse:
        require_permission(get_request_user(request), Permission.DECIDE)
        entry = self.get_entry_or_404(object_id)
        return confirm_restore(self, request, Entry.objects.filter(pk=entry.pk), entry.get_absolute_url())

    def download_list(self, request: HttpRequest, file_format: str) -> HttpResponseBase:
        self.require_view_permission(request)
        if file_format not in ExportFormat:
            raise Http404(f"The formats are {', '.join(ExportFormat)}; got {file_format!r}.")
        return ListExport(self.schema, ExportFormat(file_format)).build_response(request)

    @admin.action(description="Archive the selected entries", permissions=["decide"])
    def archive_selected(self, request: HttpRequest, entries: QuerySet[Entry]) -> HttpResponse:
        return confirm_archive(self, request, entries, request.get_full_path())

    @admin.action(description="Restore the selected entries", permissions=["decide"])
    def restore_selected(self, request: HttpRequest, entries: QuerySet[Entry]) -> HttpResponse:
        return confirm_restore(self, request, entries, request.get_full_path())
