"""What the pages of one list's entries share."""

from copy import copy

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.db.models import QuerySet
from django.http import Http404, HttpRequest
from django.urls import reverse

from core.web.admin.base import ReadOnlyAdmin
from handbook.definitions.catalog import Catalog
from handbook.keys import build_key
from handbook.models import Entry
from handbook.replica.lookup import build_entry_not_found


class BaseEntryAdmin(ReadOnlyAdmin):
    """It is not registered: `handbook.admin.urls` creates one for each request, from the list's current definition."""

    def __init__(self, catalog: Catalog, list_name: str) -> None:
        super().__init__(Entry, admin.site)
        self.catalog, self.schema = catalog, catalog[list_name]
        self.list_url = reverse("lists:entries", args=[list_name])
        self.opts = copy(Entry._meta)
        self.opts.verbose_name, self.opts.verbose_name_plural = self.schema.label, self.schema.title

    def get_queryset(self, request: HttpRequest) -> QuerySet[Entry]:
        return Entry.objects.filter(type=self.schema.name)

    def get_entry_or_404(self, object_id: str) -> Entry:
        """`object_id` is the source's id, as the admin quotes it in a URL."""
        external_id = unquote(object_id)
        if entry := Entry.objects.filter(key=build_key(self.schema.name, external_id)).first():
            return entry
        raise Http404(str(build_entry_not_found(self.schema.name, external_id)))
