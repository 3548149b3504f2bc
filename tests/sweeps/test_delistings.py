import pytest
from django.core.exceptions import PermissionDenied

from core import audit
from core.accounts.roles import get_system_user
from core.alerts import get_open_alerts
from core.errors import Refused
from core.web.admin.base import get_admin_url
from ingestion.sweeps.models import HeldDelisting, Offer
from ingestion.sweeps.services.delistings import decide_delisting
from sandbox.suppliers.registration import register_source
from tests.sweeps.helpers import HEADER_AUTH, PAGES, get_error_reasons, get_stored_offers, run_sweep

PRICE_LIST = f"""{HEADER_AUTH}
[prices]
path = "/v1/products"
rows = "items"
paging = {PAGES}
fields = {{ sku = "id", price = "price.amount", currency = "price.currency" }}
"""


def remove_products(acme, count):
    return dict(acme.item_by_sku.popitem() for _ in range(count))


@pytest.fixture
def removed_products(acme, swept_source):
    """Five of the 45 products, whose delisting a sweep has held."""
    products = remove_products(acme, 5)
    run_sweep(swept_source, "catalog")
    return products


@pytest.mark.parametrize(("count", "is_held"), [(4, False), (5, True)])
def test_a_delisting_of_over_ten_percent_is_held_with_an_alert(acme, swept_source, count, is_held):
    remove_products(acme, count)

    job = run_sweep(swept_source, "catalog")

    assert len(get_stored_offers(swept_source)) == (45 if is_held else 41)
    assert job.status == ("completed_with_errors" if is_held else "completed")
    assert [alert.kind for alert in get_open_alerts()] == ["sweep_delisting_held"] * is_held
    assert [reason[:23] for reason in get_error_reasons(job)] == ["5 of 45 SKUs of acme ar"] * is_held


@pytest.mark.parametrize(("page", "listed_count"), [("approve", 40), ("reject", 45)])
def test_an_administrator_reviews_and_decides(swept_source, removed_products, administrator_client, page, listed_count):
    delisting = HeldDelisting.objects.get()
    assert get_open_alerts().get().link == get_admin_url(delisting)
    offers = administrator_client.get(get_admin_url(Offer), {"listing": "held"}).context["cl"].result_list
    assert {offer.sku for offer in offers} == removed_products.keys()

    administrator_client.post(get_admin_url(delisting, page), {"_confirmed": 1, "reason": "Asked them."})

    assert len(get_stored_offers(swept_source)) == swept_source.connection.listed_count == listed_count
    assert audit.get_events(delisting).get().reason == "Asked them."
    assert not get_open_alerts()


def test_only_a_named_administrator_decides(removed_products, operator):
    for user in (operator, get_system_user()):
        with pytest.raises(PermissionDenied):
            decide_delisting(delisting_id=HeldDelisting.objects.get().pk, approve=True, acting_user=user)


def test_a_later_complete_sweep_supersedes_the_hold(acme, swept_source, removed_products, administrator):
    acme.item_by_sku |= removed_products

    run_sweep(swept_source, "catalog")

    assert not get_open_alerts()
    with pytest.raises(Refused, match="is superseded"):
        decide_delisting(delisting_id=HeldDelisting.objects.get().pk, approve=True, acting_user=administrator)


def test_approval_keeps_a_sku_that_an_incomplete_sweep_has_listed_since(
    acme, swept_source, removed_products, administrator
):
    acme.intercept = lambda request: acme.build_rejection() if request.query["page"] == "2" else None
    acme.item_by_sku = {"AC-000044": removed_products["AC-000044"], **acme.item_by_sku}
    assert run_sweep(swept_source, "catalog").status == "failed"

    assert decide_delisting(delisting_id=HeldDelisting.objects.get().pk, approve=True, acting_user=administrator) == 4
    assert "AC-000044" in get_stored_offers(swept_source)


def test_a_price_list_without_a_catalog_delists_the_skus_that_it_drops(acme):
    source = register_source(acme, get_system_user(), settings=PRICE_LIST)
    run_sweep(source)
    remove_products(acme, 1)

    assert run_sweep(source).result["delisted"] == 1
    assert get_stored_offers(source).keys() == acme.item_by_sku.keys()
