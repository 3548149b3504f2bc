"""The API, the command, records and metrics."""

from datetime import timedelta
from decimal import Decimal

import orjson
import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from core.accounts.roles import get_system_user
from core.jobs.execution.worker import run_chunk, run_ready_chunks
from core.jobs.lifecycle import cancel_job
from core.jobs.models import Job
from ingestion.entities.models import EntityType, Record
from ingestion.sweeps import tasks
from ingestion.sweeps.execution import credential_pool, feed_writer
from ingestion.sweeps.models import Offer, TransportEntry
from ingestion.sweeps.offers.queries import get_record_offers
from ingestion.sweeps.services.sweeps import start_sweep
from sandbox.suppliers.server import Response
from sources import platforms
from sources.models import Credential
from sources.services import disable_source
from tests.sweeps.helpers import (
    add_source,
    get_error_reasons,
    get_expected_offers,
    get_stored_offers,
    intercept_requests,
    run_sweep,
)

SKU = "AC-000007"


def get_offer_items(api, **query):
    response = api.get("offers", query)
    assert response.status_code == 200, response.content
    return response.json()["items"]


def test_an_offer_is_read_from_the_api_without_calling_the_supplier(acme, swept_source, viewer_api):
    [offer] = get_offer_items(viewer_api, sku=SKU)

    price, stock = get_expected_offers(acme)[SKU]
    assert offer["source"] == "acme"
    assert offer["price"] == str(price)
    assert offer["currency"] == "RUB"
    assert offer["stock"] == stock
    assert offer["attributes"] == {"brand": "Voltara"}
    assert offer["customer"] is None
    assert acme.log == []


def test_offers_are_paged_across_sources(acme, swept_source, viewer_api):
    run_sweep(add_source(acme, name="second", keys=1), "catalog")

    first = viewer_api.get("offers", {"limit": 50}).json()
    rest = get_offer_items(viewer_api, cursor=first["next"])

    listed = [(offer["source"], offer["sku"]) for offer in first["items"] + rest]
    assert listed == [(name, sku) for name in ("acme", "second") for sku in acme.item_by_sku]
    assert viewer_api.get("offers", {"source": "third"}).status_code == 404


def test_a_sku_that_the_catalog_drops_is_flagged_hidden_and_comes_back(acme, swept_source, viewer_api):
    item = acme.item_by_sku.pop(SKU)
    run_sweep(swept_source)
    assert get_offer_items(viewer_api, sku=SKU) == []
    [offer] = get_offer_items(viewer_api, sku=SKU, delisted=True)
    assert all([offer["delisted_at"], offer["price"], offer["stock"]])

    acme.item_by_sku[SKU] = item
    run_sweep(swept_source, "catalog")

    assert len(get_offer_items(viewer_api, sku=SKU)) == 1


def test_refresh_fetches_the_sku_live_and_needs_an_operator(acme, swept_source, viewer_api, operator_api):
    acme.warehouses = ("north",)
    for account in acme.accounts:
        account.discount_percent = 50
    assert viewer_api.get("offers", {"sku": SKU, "refresh": True}).status_code == 403
    assert operator_api.get("offers", {"refresh": True}).status_code == 422

    [offer] = get_offer_items(operator_api, sku=SKU, refresh=True)

    assert (Decimal(offer["price"]), offer["stock"], offer["refresh_error"]) == (*get_expected_offers(acme)[SKU], None)
    assert offer["owner"] == "acme-buyer1"
    assert [request.query for request in acme.log] == [{"ids": SKU}]


def test_a_failed_refresh_gives_the_cached_offer_with_the_reason(acme, swept_source, operator_api):
    intercept_requests(acme, lambda request: True, Response(status=500))

    [offer] = get_offer_items(operator_api, sku=SKU, refresh=True)
    unknown = operator_api.get("offers", {"sku": "new", "source": "acme", "refresh": True})

    assert offer["price"] == str(get_expected_offers(acme)[SKU][0])
    assert "answered 500" in offer["refresh_error"]
    assert unknown.status_code == 409
    assert unknown.json()["code"] == "supplier_failed"


def test_a_refresh_beyond_the_rate_limit_says_when_to_retry(acme, source, operator_api):
    source.credentials.update(budget="1/h")

    responses = [operator_api.get("offers", {"sku": f"AC-00000{n}", "source": "acme", "refresh": 1}) for n in range(4)]

    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    assert int(responses[-1]["Retry-After"]) > 3000


def test_an_operator_starts_a_sweep_through_the_api(acme, source, viewer_api, operator_api):
    assert viewer_api.post("sources/acme/sweeps", {}).status_code == 403
    assert operator_api.post("sources/other/sweeps", {}).status_code == 404
    assert operator_api.post("sources/acme/sweeps", {"kind": "details"}).status_code == 409
    assert operator_api.post("sources/acme/sweeps", {"kind": "everything"}).status_code == 422

    response = operator_api.generic("POST", "sources/acme/sweeps")
    run_ready_chunks()

    assert response.status_code == 202
    assert response.json()["submitted_by"] == "operator"
    assert get_stored_offers(source) == get_expected_offers(acme)


@pytest.mark.django_db(transaction=True)
def test_the_command_waits_for_the_sweep_and_fails_with_its_cause(source, capsys):
    with pytest.raises(CommandError, match="no SKUs to request yet"):
        call_command("sweep", "acme", "--kind", "commerce")
    capsys.readouterr()

    call_command("sweep", "acme", "--json")

    result = orjson.loads(capsys.readouterr().out)
    assert result["status"] == "completed"
    assert result["rows_ok"] == 90
    assert result["result"]["pages"] == 14


def test_a_long_sweep_yields_its_worker_to_a_waiting_job_and_then_resumes(acme, swept_source, monkeypatch):
    monkeypatch.setattr(feed_writer, "TIME_SLICE_SECONDS", 0)
    other = add_source(acme, name="other", keys=1)
    long, waiting = (
        start_sweep(source_name=each.name, acting_user=get_system_user()) for each in (swept_source, other)
    )

    run_chunk(long.chunks.get().pk)
    assert Job.objects.get(pk=long.pk).status == "queued"
    assert swept_source.cursors.first().position["page"] == 2

    cancel_job(job_id=waiting.pk, acting_user=get_system_user())
    long.chunks.update(not_before=long.created_at)
    run_ready_chunks()
    long.refresh_from_db()
    assert long.status == "completed"
    assert long.rows_ok == 90
    assert long.result["delisted"] == 0


@pytest.fixture
def before_pool_sync(monkeypatch):
    """Runs a user action just before the sweep first synchronizes its key pool with the database."""

    def arrange(change):
        sync = credential_pool.CredentialPool.sync
        monkeypatch.setattr(credential_pool, "SYNC_INTERVAL_SECONDS", 0)
        monkeypatch.setattr(credential_pool.CredentialPool, "sync", lambda pool: (change(), sync(pool)))

    return arrange


def test_disabling_a_source_stops_its_sweep_and_refuses_the_next(source, before_pool_sync, operator_api):
    before_pool_sync(lambda: disable_source(source_id=source.pk, acting_user=get_system_user()))

    assert run_sweep(source).error == "acme was disabled."
    assert source.registry_status == "DISABLED"
    assert operator_api.post("sources/acme/sweeps", {}).json()["code"] == "source_disabled"


def test_a_key_deactivated_in_mid_sweep_is_used_no_more(acme, source, before_pool_sync):
    before_pool_sync(lambda: Credential.objects.filter(username="buyer1").update(is_active=False))

    assert run_sweep(source).status == "completed"
    assert [request.account.username for request in acme.log].count("buyer1") == 1


def create_product_type(**attributes):
    product = EntityType.objects.create(name="product", label="{title}")
    for name, required in attributes.items():
        product.attributes.create(name=name, kind="text", required=required)
    return product


def test_a_finished_catalog_is_loaded_as_records_that_lead_back_to_their_offers(acme):
    source = add_source(acme, entity_type=create_product_type(title=True, brand=False, colour=False))

    run_sweep(source)

    record = Record.objects.get(source="acme", key=SKU)
    [offer] = get_record_offers([(record.source, record.key), ("a file", SKU)])
    assert Record.objects.count() == 45
    assert offer.sku == SKU
    assert record.attributes == {"title": offer.name, "brand": "Voltara", "colour": None}
    assert list(get_record_offers([])) == []


def test_a_load_that_is_rejected_is_reported_and_does_not_stop_the_sweep(acme, settings):
    settings.REFDESK_UPLOAD_LIMIT_MB = 0
    source = add_source(acme, entity_type=create_product_type(title=True))

    job = run_sweep(source)

    assert "The catalog was not loaded as product records." in get_error_reasons(job)[0]
    assert get_stored_offers(source) == get_expected_offers(acme)


def test_a_python_class_can_be_registered_as_a_connector(acme, settings, monkeypatch):
    settings.INGESTION_CONNECTORS = {"wholesaler": "tests.sweeps.custom_connector.Wholesaler"}
    monkeypatch.setattr(platforms, "supported_names", {"wholesaler"})
    acme.platform = "wholesaler"
    intercept_requests(acme, acme.authenticate, Response(b"A 1.50\nB 2"))
    source = add_source(acme)

    run_sweep(source)

    assert source.registry_status == "ACTIVE"
    assert get_stored_offers(source) == {"A": (Decimal("1.50"), {}), "B": (2, {})}


def test_the_transport_log_is_pruned(swept_source):
    old = TransportEntry.objects.filter(request__contains="products")
    old.update(at=timezone.now() - timedelta(days=8))

    tasks.prune_transport_log()

    assert old.count() == 0
    assert TransportEntry.objects.count() == 9
    assert Offer.objects.count() == 45


def test_metrics_show_statuses_keys_and_cursors(swept_source, viewer_api):
    lines = viewer_api.get("/metrics").content.decode().splitlines()

    assert {
        'refdesk_source_status{source="acme",status="ACTIVE"} 1.0',
        'refdesk_source_status{source="acme",status="DISABLED"} 0.0',
        'refdesk_source_key_requests_total{key="acme-buyer2",source="acme"} 3.0',
        'refdesk_sweep_rows{cursor="commerce/acme",source="acme"} 45.0',
    } <= set(lines)
