"""The list of offers, and the page of one."""

from datetime import UTC, datetime
from functools import reduce
from operator import or_
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.template.loader import render_to_string

from core.web.admin.base import ReadOnlyAdmin
from ingestion.sweeps.models import COLLATED_SKU, HeldDelisting, Offer
from ingestion.sweeps.offers.delisting import build_unlisted_filter
from sources.models import Credential


class FilterWithDefault(admin.SimpleListFilter):
    """A filter whose first choice narrows the list too."""

    default: str

    def choices(self, changelist: Any) -> Any:
        unset, *others = super().choices(changelist)
        return [{**unset, "display": self.default}, *others]


class CustomerFilter(FilterWithDefault):
    title, parameter_name, default = "owner", "customer", "The system"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        customers = Credential.objects.exclude(customer="").order_by("customer").values_list("customer", "customer")
        return list(customers.distinct())

    def has_output(self) -> bool:
        return True

    def queryset(self, request: HttpRequest, queryset: QuerySet[Offer]) -> QuerySet[Offer]:
        return queryset.filter(customer=self.value() or "")


class ListingFilter(FilterWithDefault):
    title, parameter_name, default = "listing", "listing", "Listed"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("delisted", "No longer listed"), ("held", "Delisting held")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Offer]) -> QuerySet[Offer]:
        if self.value() == "held":
            pending = HeldDelisting.objects.filter(status=HeldDelisting.Status.PENDING)
            return queryset.filter(reduce(or_, map(build_unlisted_filter, pending), Q(pk__in=[])))
        return queryset.filter(delisted_at__isnull=not self.value())


@admin.register(Offer)
class OfferAdmin(ReadOnlyAdmin):
    list_display = ("sku", "source", "name", "price_text", "priced_at", "stock_text", "observed_at")
    list_filter = ("source", CustomerFilter, ListingFilter)
    list_select_related = ("source",)
    # The order of the indexes. Any other would sort the whole table.
    ordering = ("source_id", "sku", "customer")
    sortable_by = ()
    search_fields = ("sku",)
    search_help_text = "Part of a SKU or name"
    fields = (
        ("source", "sku"),
        "name",
        ("price_text", "priced_at"),
        "stock_table",
        "attribute_table",
        ("scope", "customer"),
        ("owner", "observed_at"),
        ("listed_at", "delisted_at"),
    )
    empty_state = "Offers appear here once a source has been swept."

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Offer], term: str) -> tuple[Any, bool]:
        offers = queryset.alias(collated_sku=COLLATED_SKU)
        for word in term.split():
            offers = offers.filter(Q(collated_sku__icontains=word) | Q(name__icontains=word))
        return offers, False

    @admin.display(description="attributes")
    def attribute_table(self, offer: Offer) -> str:
        return render_to_string("admin/sweeps/attributes.html", {"attributes": sorted(offer.attributes.items())})

    @admin.display(description="price")
    def price_text(self, offer: Offer) -> str:
        return "-" if offer.price is None else f"{offer.price:,f}\N{NO-BREAK SPACE}{offer.currency}"

    @admin.display(description="stock")
    def stock_text(self, offer: Offer) -> str:
        return "-" if offer.total_stock is None else f"{offer.total_stock:,f}"

    @admin.display(description="stock")
    def stock_table(self, offer: Offer) -> str:
        seen = {name: datetime.fromtimestamp(at, UTC) for name, at in offer.stock_seen.items()}
        stock = [(name, quantity, seen.get(name)) for name, quantity in sorted(offer.stock.items())]
        return render_to_string("admin/sweeps/stock.html", {"stock": stock})
