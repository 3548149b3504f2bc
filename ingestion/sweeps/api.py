from datetime import datetime
from decimal import Decimal
from typing import Any

from django.http import HttpRequest
from ninja import Field, Query, Router, Schema, Status

from core.accounts.roles import Permission, get_request_user, require_permission
from core.errors import InvalidInput, Refused
from core.jobs.api import JobOut
from core.jobs.models import Job
from core.web.api.errors import with_error_responses
from core.web.api.pagination import Page, PageQuery, paginate
from ingestion.sweeps.kinds import SweepKind
from ingestion.sweeps.models import Scope
from ingestion.sweeps.offers.queries import find_offers, get_sources_listing_sku
from ingestion.sweeps.services.sweeps import start_sweep
from sources.services import get_source

router = Router(tags=["sources"])


class OffersQuery(PageQuery):
    sku: str = Field("", max_length=200)
    source: str = ""
    customer: str = Field("", description="That customer's own offers, instead of the system's.")
    refresh: bool = Field(False, description="Fetch the SKU from its suppliers first. Needs the Operator role.")
    delisted: bool = Field(False, description="Add the SKUs that the catalog no longer lists.")


class OfferOut(Schema):
    source: str
    sku: str
    name: str | None
    price: str | None = Field(description="An exact decimal.")
    currency: str | None
    stock: dict[str, int | float] = Field(description="Each warehouse's quantity.")
    attributes: dict[str, Any]
    scope: Scope
    customer: str | None
    owner: str | None = Field(description="The name of the key that owns the latest observation.")
    observed_at: datetime
    priced_at: datetime | None
    delisted_at: datetime | None
    refresh_error: str | None = Field(description="Why this offer is the cached one, despite `refresh`.")


class SweepIn(Schema):
    kind: SweepKind | None = Field(None, description="By default, the catalog and then commerce.")
    customer: str = ""
    restart: bool = False


@router.get("/offers", response=with_error_responses(Page[OfferOut]))
def list_offers(request: HttpRequest, query: Query[OffersQuery]) -> dict[str, Any]:
    """Cached offers, in order of source and SKU."""
    if query.source:
        get_source(query.source)
    errors = _refresh_offers(request, query) if query.refresh else {}
    offers = find_offers(source=query.source, sku=query.sku, customer=query.customer, delisted=query.delisted)
    column_names = set(OfferOut.model_fields) - {"source", "owner", "refresh_error"}
    page = paginate(
        offers.values(*column_names, "source_id", "source__name", "owner__ref"), query, by=("source_id", "sku")
    )
    if errors and not page["items"]:
        raise next(iter(errors.values()))
    for offer in page["items"]:
        price: Decimal | None = offer["price"]
        offer.update(
            source=offer["source__name"],
            owner=offer["owner__ref"],
            customer=offer["customer"] or None,
            price=None if price is None else f"{price:f}",
            refresh_error=str(errors.get(offer["source_id"], "")) or None,
        )
    return page


@router.post("/sources/{name}/sweeps", response=with_error_responses(JobOut, 202))
def sweep_source(request: HttpRequest, name: str, body: SweepIn | None = None) -> Status[Job]:
    """Start a sweep, and return its job."""
    body = body or SweepIn(kind=None)
    job = start_sweep(
        source_name=name,
        kind=str(body.kind or ""),
        customer=body.customer,
        restart=body.restart,
        acting_user=get_request_user(request),
    )
    return Status(202, job)


def _refresh_offers(request: HttpRequest, query: OffersQuery) -> dict[int, Refused]:
    """Refresh the SKU at the named source, or at each one known to sell it. One that fails does not stop the rest."""
    require_permission(get_request_user(request), Permission.OPERATE)
    if not query.sku:
        raise InvalidInput("refresh=true fetches one SKU, so give `sku` too.")
    from ingestion.sweeps.services import on_demand  # It loads the HTTP client, which would slow every start-up.

    errors = {}
    for source in [get_source(query.source)] if query.source else get_sources_listing_sku(query.sku, query.customer):
        try:
            on_demand.refresh_offer(
                source=source, sku=query.sku, customer=query.customer, acting_user=get_request_user(request)
            )
        except Refused as error:
            errors[source.pk] = error
    return errors
