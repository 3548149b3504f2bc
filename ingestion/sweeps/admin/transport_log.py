from django.contrib import admin
from django.utils.text import Truncator

from core.web.admin.base import ReadOnlyAdmin
from ingestion.sweeps.models import TransportEntry


@admin.register(TransportEntry)
class TransportEntryAdmin(ReadOnlyAdmin):
    list_display = ("at", "source", "key", "short_request", "status", "milliseconds", "error")
    list_filter = ("source", ("error", admin.EmptyFieldListFilter))
    list_select_related = ("source",)
    sortable_by = ()
    empty_state = "Each request to a supplier is listed here, with the key that sent it."

    @admin.display(description="request")
    def short_request(self, entry: TransportEntry) -> str:
        return Truncator(entry.request).chars(70)
