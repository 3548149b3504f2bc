import pytest

from core.accounts.roles import get_system_user
from ingestion.sweeps.models import Offer
from ingestion.sweeps.services.on_demand import refresh_offer
from sandbox.suppliers import Russvet
from sandbox.suppliers.registration import add_credential, register_source
from sandbox.suppliers.server import Account, Response
from tests.sweeps.helpers import (
    add_source,
    clear_interceptor,
    get_expected_offers,
    get_stored_offers,
    intercept_requests,
    run_sweep,
)

UNRESTRICTED_ACCOUNT = Account("nobody", "")


@pytest.fixture
def regional_source(acme):
    """Each key sees the north, and two of them another warehouse each."""
    for account, others in zip(acme.accounts, [[], ["south"], ["port"]], strict=True):
        account.warehouses = ["north", *others]
    source = add_source(acme)
    run_sweep(source)
    return source


def test_a_warehouse_that_has_sold_out_leaves_the_offer(acme, swept_source):
    acme.warehouses = ("north", "south")

    run_sweep(swept_source, "commerce")

    assert get_stored_offers(swept_source) == get_expected_offers(acme)


def test_the_warmers_stock_is_merged_owned_by_the_primary_and_found(acme, regional_source, viewer_api):
    assert get_stored_offers(regional_source) != get_expected_offers(acme, UNRESTRICTED_ACCOUNT)

    assert run_sweep(regional_source, "warm").rows_ok == 3 * 45

    offers = viewer_api.get("offers").json()["items"]
    assert {o["sku"]: o["stock"] for o in offers} == {
        s: w for s, (_, w) in get_expected_offers(acme, UNRESTRICTED_ACCOUNT).items()
    }
    assert {(offer["owner"], offer["scope"]) for offer in offers} == {("acme-buyer1", "system")}


def test_sweeps_and_refreshes_keep_the_stock_that_only_the_warmer_can_see(acme, regional_source):
    run_sweep(regional_source, "warm")
    regional_source.credentials.exclude(username="buyer1").update(kinds=["catalog"])

    run_sweep(regional_source)
    for sku in list(acme.item_by_sku)[:3]:
        refresh_offer(source=regional_source, sku=sku, customer="", acting_user=get_system_user())

    assert get_stored_offers(regional_source) == get_expected_offers(acme, UNRESTRICTED_ACCOUNT)


def test_the_warmer_drops_a_warehouse_that_no_key_reports_any_more(acme, regional_source):
    run_sweep(regional_source, "warm")
    acme.accounts[2].warehouses = ["north"]

    run_sweep(regional_source, "warm")

    assert {warehouse for _, stock in get_stored_offers(regional_source).values() for warehouse in stock} == {
        "north",
        "south",
    }


def test_a_warmer_that_loses_a_key_keeps_that_keys_stock(acme, regional_source):
    run_sweep(regional_source, "warm")
    acme.accounts[2].revoked = True

    assert [run_sweep(regional_source, "warm").status for _ in range(2)] == ["completed_with_errors"] * 2
    run_sweep(regional_source, "commerce")

    assert get_stored_offers(regional_source) == get_expected_offers(acme, UNRESTRICTED_ACCOUNT)


def test_a_stopped_warmer_resumes_for_each_key(acme, regional_source):
    intercept_requests(acme, lambda request: request.query["ids"] > "AC-000020", Response(status=502))
    assert run_sweep(regional_source, "warm").rows_ok == 3 * 20
    clear_interceptor(acme)

    assert run_sweep(regional_source, "warm").rows_ok == 3 * 25
    assert get_stored_offers(regional_source) == get_expected_offers(acme, UNRESTRICTED_ACCOUNT)


def test_the_warmer_uses_no_customers_key_and_writes_no_price(acme):
    source = add_source(acme, keys=2)
    add_credential(source, acme.accounts[2], get_system_user(), customer="ann")
    run_sweep(source, "catalog")

    run_sweep(source, "warm")

    assert {request.account.username for request in acme.log} == {"buyer1", "buyer2"}
    assert set(Offer.objects.values_list("price", "customer")) == {(None, "")}


def test_the_warmer_follows_each_keys_own_list_of_warehouses(db):
    with Russvet(products=30) as russvet:
        russvet.accounts[0].warehouses, russvet.accounts[1].warehouses = ["96"], ["112", "287"]
        source = register_source(russvet, get_system_user())
        run_sweep(source)

        assert run_sweep(source, "warm").status == "completed"

    assert get_stored_offers(source) == get_expected_offers(russvet, UNRESTRICTED_ACCOUNT)
