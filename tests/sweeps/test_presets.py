import pytest

from core.accounts.roles import get_system_user
from core.errors import InvalidInput
from ingestion.sweeps.connector_config import build_connector
from ingestion.sweeps.models import Cursor, Offer
from ingestion.sweeps.services.on_demand import refresh_offer
from sandbox.suppliers import SIMULATORS, Etm, Iek, Russvet
from sandbox.suppliers.registration import register_source
from sandbox.suppliers.server import Response
from tests.sweeps.helpers import (
    clear_interceptor,
    get_expected_offers,
    get_stored_offers,
    intercept_requests,
    run_sweep,
)

pytestmark = pytest.mark.django_db

FAST_ETM = 'limits = { key = "100/s", retry_seconds = 0.001 }\ncatalog.paging.poll_seconds = 0.01\n'


@pytest.fixture
def etm():
    with Etm(products=12) as simulator:
        simulator.key_limit = (100, 1.0)
        yield simulator


def add_etm(simulator, **options):
    return register_source(simulator, get_system_user(), settings=simulator.settings + FAST_ETM, **options)


def get_request_paths(simulator, part):
    return [request.path for request in simulator.log if part in request.path]


@pytest.mark.parametrize("name", ["acme", "iek", "russvet", "systeme"])
def test_each_simulator_is_swept_with_the_settings_that_it_prints(name):
    with SIMULATORS[name](products=150) as simulator:
        source = register_source(simulator, get_system_user())

        job = run_sweep(source)

    assert job.status == "completed"
    assert source.registry_status == "ACTIVE"
    in_stock = {
        sku: (price, {w: n for w, n in stock.items() if n}) for sku, (price, stock) in get_stored_offers(source).items()
    }
    assert in_stock == get_expected_offers(simulator)
    assert {request.status for request in simulator.log} == {200}
    assert all(offer.name and offer.attributes["mpn"] and offer.currency == "RUB" for offer in Offer.objects.all())


def test_etm_logs_each_key_in_once_and_downloads_its_export(etm):
    source = add_etm(etm)

    assert [run_sweep(source).status, run_sweep(source, "details").status] == ["completed", "completed"]

    assert get_stored_offers(source) == get_expected_offers(etm)
    assert len(get_request_paths(etm, "/login")) == 2
    assert len(get_request_paths(etm, "/job/create")) == 1
    assert all(offer.attributes["ratings"] and offer.attributes["price_with_vat"] for offer in Offer.objects.all())


def test_etm_keeps_to_one_request_a_second_by_default():
    with Etm(products=12, keys=1) as etm:
        source = register_source(etm, get_system_user())
        sku = next(iter(etm.item_by_sku))
        etm.intercept = lambda request: Response({"data": {"stores": []}}) if "remains" in request.path else None

        refresh_offer(source=source, sku=sku, customer="", acting_user=get_system_user())

    assert [request.status for request in etm.log] == [200, 200, 200]
    assert get_stored_offers(source)[sku][0] == get_expected_offers(etm)[sku][0]


def test_code_403_inside_a_200_means_log_in_again(etm):
    source = add_etm(etm, keys=1)
    register_source(
        etm, get_system_user(), settings=etm.settings + FAST_ETM.replace("key =", 'login = "", key ='), keys=1
    )
    etm.login_limit = None
    run_sweep(source, "catalog")
    etm.sessions.clear()

    assert run_sweep(source, "commerce").status == "completed"

    assert len(get_request_paths(etm, "/login")) == 2
    assert source.credentials.get().health == "healthy"


def test_a_key_that_may_not_log_in_again_yet_leaves_the_work_to_the_others(etm):
    source = add_etm(etm)
    run_sweep(source)
    del etm.sessions[next(session for session, account in etm.sessions.items() if account is etm.accounts[0])]

    assert run_sweep(source, "commerce").status == "completed"

    assert len(get_request_paths(etm, "/login")) == 2
    assert 429 not in {request.status for request in etm.log}


def test_a_stopped_sweep_waits_for_the_export_that_it_had_ordered(etm):
    source = add_etm(etm)
    intercept_requests(etm, lambda request: request.method == "GET", Response(status=500))
    assert run_sweep(source, "catalog").status == "failed"
    clear_interceptor(etm)

    assert run_sweep(source, "catalog").status == "completed"

    assert len(get_request_paths(etm, "/job/create")) == 1
    assert get_stored_offers(source).keys() == etm.item_by_sku.keys()


@pytest.mark.parametrize(("state", "cause"), [(2, "could not make the export"), (0, "not ready after 0.05 s")])
def test_an_export_that_fails_or_never_comes_is_requested_again(etm, state, cause):
    source = register_source(
        etm, get_system_user(), settings=f"{etm.settings}{FAST_ETM}catalog.paging.wait_seconds = 0.05"
    )
    intercept_requests(etm, lambda request: request.method == "GET", Response({"data": {"rows": [{"state": state}]}}))

    assert cause in run_sweep(source, "catalog").error
    assert Cursor.objects.get().position == {}


def test_russvet_has_cursors_of_its_own_and_keeps_leading_zeros():
    with Russvet(products=10) as russvet:
        source = register_source(russvet, get_system_user())
        run_sweep(source)
        run_sweep(source, "details")

    names = {"catalog/russvet", "commerce/russvet", "russvet_stock:russvet", "russvet_specs:russvet"}
    assert set(source.cursors.values_list("name", flat=True)) == names
    assert all(offer.sku.startswith("000") and offer.attributes["info"] for offer in Offer.objects.all())


def test_iek_is_refreshed_from_its_product_page_and_sent_back_to_login_by_a_redirect():
    with Iek(products=20, keys=1) as iek:
        source = register_source(iek, get_system_user())
        sku, item = next(iter(iek.item_by_sku.items()))
        redirect = Response(status=302, headers={"Location": "/oauth/login?next=1"})
        intercept_requests(iek, lambda request: request.method == "GET", redirect, times=1)

        refresh_offer(source=source, sku=sku, customer="", acting_user=get_system_user())

    assert get_stored_offers(source) == {sku: (item.get_price("iek"), {"main": item.get_quantity("main")})}
    assert len(get_request_paths(iek, "/oauth/login")) == 2


def test_a_preset_names_every_setting_that_it_cannot_know():
    with pytest.raises(
        InvalidInput, match=r"requires these settings: currency, catalog\.paging\.param, .*stock\.fields"
    ):
        build_connector("systeme", "")


def test_a_feed_of_a_preset_can_be_left_out_with_its_required_settings():
    settings = 'currency = "RUB"\nstock = false\ndetails = false\ncatalog = { rows = "", fields = { sku = "id" } }'

    assert list(build_connector("etm", settings).feeds) == ["catalog", "prices"]
