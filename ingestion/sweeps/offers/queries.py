"""Reading offers. They are found by source, scope and customer, never by the key that owns them."""

from collections.abc import Iterable

from django.db.models import Exists, OuterRef, Q, QuerySet

from ingestion.sweeps.models import Offer
from sources.models import Source


def find_offers(*, source: str = "", sku: str = "", customer: str = "", delisted: bool = False) -> QuerySet[Offer]:
    """The system's offers, or those of one customer. Only `delisted` adds the ones that are no longer listed."""
    sources = Source.objects.filter(name=source) if source else Source.objects.all()
    # Naming the sources lets a search by SKU use the unique index.
    offers = Offer.objects.filter(source__in=list(sources.values_list("pk", flat=True)), customer=customer)
    offers = offers.filter(sku=sku) if sku else offers
    return offers if delisted else offers.filter(delisted_at=None)


def get_record_offers(records: Iterable[tuple[str, str]]) -> QuerySet[Offer]:
    """The system's offers behind records that were loaded from sweeps, each given as its source and key."""
    source_ids = dict(Source.objects.values_list("name", "pk"))
    condition = Q(pk__in=[])
    for source, sku in records:
        if source in source_ids:
            condition |= Q(source=source_ids[source], sku=sku)
    return find_offers().filter(condition).select_related("source").order_by("source__name", "sku")


def get_listed_skus(source: Source, customer: str) -> QuerySet[Offer, str]:
    """Return the SKUs to request, in order: the system's catalog and the customer's own."""
    offers = Offer.objects.filter(source=source, customer__in={"", customer}, delisted_at=None)
    return offers.order_by("sku").values_list("sku", flat=True).distinct()


def get_sources_listing_sku(sku: str, customer: str) -> QuerySet[Source]:
    """The sources known to list the SKU. For a customer, only those at which the customer has a key."""
    listing = Offer.objects.filter(source=OuterRef("pk"), sku=sku, customer__in={"", customer}, delisted_at=None)
    sources = Source.objects.filter(Exists(listing))
    return sources.filter(credentials__customer=customer).distinct() if customer else sources
