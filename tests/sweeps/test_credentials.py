import time
from collections import Counter
from email.utils import formatdate
from threading import Barrier

import pytest

from core.accounts.roles import get_system_user
from core.alerts import get_open_alerts
from core.errors import Refused
from core.web.admin.base import get_admin_url
from ingestion.sweeps.fetching.clock import Clock
from ingestion.sweeps.models import Offer, TransportEntry
from ingestion.sweeps.services.on_demand import sample_source
from sandbox.suppliers.registration import add_credential
from sandbox.suppliers.server import Response
from sources.models import Credential, Source
from tests.sweeps.helpers import (
    LOGIN_AUTH,
    add_source,
    count_responses,
    get_expected_offers,
    get_stored_offers,
    intercept_requests,
    match_batch,
    match_page,
    run_sweep,
)


@pytest.fixture
def sleeps(monkeypatch):
    """Makes waiting take no time, and lists the seconds that were waited."""
    waited = []
    monkeypatch.setattr(Clock, "now", lambda clock: time.time() + sum(waited))
    monkeypatch.setattr(Clock, "sleep", lambda clock, seconds, stop: waited.append(seconds))
    return waited


def count_requests_by_account(simulator, path):
    return Counter(r.account.username for r in simulator.log if r.path == path and r.status == 200 and r.account)


def revoke_at(simulator, matches, *accounts):
    def revoke(request):
        for account in accounts:
            account.revoked = True

    intercept_requests(simulator, matches, revoke)


def get_key_health(source):
    return list(source.credentials.values_list("health", flat=True))


def test_three_keys_fetch_each_page_once_and_give_the_offers_of_one(acme):
    alone = add_source(acme, name="alone", keys=1)
    run_sweep(alone)
    acme.log.clear()
    pooled = add_source(acme, name="pooled")

    run_sweep(pooled)

    assert get_stored_offers(pooled) == get_stored_offers(alone) == get_expected_offers(acme)
    assert list(count_responses(acme, "/v1/offers").values()) == [1] * 9
    assert count_requests_by_account(acme, "/v1/offers") == {"buyer1": 3, "buyer2": 3, "buyer3": 3}
    assert count_requests_by_account(acme, "/v1/products").keys() == {"buyer1"}


def test_keys_fetch_their_batches_at_the_same_time(acme, swept_source):
    together = Barrier(3, timeout=30)

    def wait_at_barrier(request):
        together.wait()

    intercept_requests(acme, lambda request: True, wait_at_barrier)

    assert run_sweep(swept_source, "commerce").status == "completed"


def test_the_primary_owns_every_offer_and_only_the_log_names_the_fetching_key(swept_source):
    primary = swept_source.credentials.first()

    assert set(Offer.objects.values_list("owner", "scope", "customer")) == {(primary.pk, "system", "")}
    assert set(TransportEntry.objects.values_list("key", flat=True)) == {"acme-buyer1", "acme-buyer2", "acme-buyer3"}
    assert sum(key.request_count for key in swept_source.credentials.all()) == TransportEntry.objects.count()


def test_offers_stay_whole_when_the_primary_changes(acme, swept_source, viewer_api):
    first, second, _ = swept_source.credentials.all()
    Credential.objects.filter(pk=first.pk).update(is_active=False)
    assert len(viewer_api.get("offers").json()["items"]) == 45

    run_sweep(swept_source)

    assert get_stored_offers(swept_source) == get_expected_offers(acme)
    assert list(Offer.objects.values_list("owner", flat=True)) == [second.pk] * 45


def test_a_key_revoked_in_mid_sweep_costs_no_offer_and_leaves_the_source_active(acme, source):
    revoke_at(acme, match_batch("AC-000010"), acme.accounts[1])

    job = run_sweep(source)

    assert job.status == "completed"
    assert source.registry_status == "ACTIVE"
    assert get_stored_offers(source) == get_expected_offers(acme)
    assert get_key_health(source) == ["healthy", "rejected", "healthy"]
    assert [alert.kind for alert in get_open_alerts()] == ["source_key_rejected"]


def test_the_listing_starts_again_when_its_key_is_lost(acme, source):
    revoke_at(acme, match_page(3), acme.accounts[0])

    assert run_sweep(source, "catalog").status == "completed"

    second = [int(r.query["page"]) for r in acme.log if r.account is acme.accounts[1]]
    assert second[:5] == [1, 2, 3, 4, 5]
    assert get_stored_offers(source).keys() == acme.item_by_sku.keys()


@pytest.mark.parametrize("kind", ["catalog", "commerce", "warm"])
def test_access_is_restricted_when_every_key_is_rejected_and_active_once_one_works(acme, swept_source, kind):
    revoke_at(acme, lambda request: True, *acme.accounts)
    assert "Every usable key was rejected" in run_sweep(swept_source, kind).error
    assert swept_source.registry_status == "ACCESS_RESTRICTED"
    assert get_stored_offers(swept_source) == get_expected_offers(acme)

    acme.intercept, acme.accounts[2].revoked = lambda request: None, False
    run_sweep(swept_source, kind)

    assert swept_source.registry_status == "ACTIVE"
    assert get_key_health(swept_source) == ["rejected", "rejected", "healthy"]
    assert get_open_alerts().count() == 2


def test_a_failed_page_is_logged_against_its_key_and_fetched_with_another(acme, swept_source):
    intercept_requests(
        acme, lambda request: request.headers["X-Api-Key"] == acme.accounts[1].secret, Response(status=500)
    )

    job = run_sweep(swept_source, "commerce")

    assert job.status == "completed"
    assert job.rows_ok == 45
    assert set(TransportEntry.objects.exclude(error="").values_list("key", "status")) == {("acme-buyer2", 500)}
    assert get_key_health(swept_source) == ["healthy", "failing", "healthy"]


def test_a_key_does_only_the_work_that_it_lists(acme, source):
    Credential.objects.filter(username="buyer1").update(kinds=["commerce"])
    Credential.objects.exclude(username="buyer1").update(kinds=["catalog"])

    run_sweep(source)

    assert list(count_requests_by_account(acme, "/v1/products")) == ["buyer2"]
    assert list(count_requests_by_account(acme, "/v1/offers")) == ["buyer1"]


@pytest.mark.parametrize("limit", ["key", "source"])
def test_a_rate_limit_keeps_every_request_within_the_suppliers_limit(acme, swept_source, limit):
    acme.key_limit, acme.address_limit = ((2, 1.0), None) if limit == "key" else (None, (6, 1.0))
    source = add_source(acme, top=f'limits = {{ {limit} = "{2 if limit == "key" else 6}/s", requests_per_key = 2 }}')

    assert run_sweep(source, "commerce").status == "completed"
    assert [request.status for request in acme.log] == [200] * 9


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed_as_seconds_or_as_a_date(acme, sleeps, as_date):
    # The supplier's clock is a day behind ours.
    then = time.time() - 86400
    dated = {"Date": formatdate(then, usegmt=True), "Retry-After": formatdate(then + 90, usegmt=True)}
    intercept_requests(
        acme, match_page(1), Response(status=429, headers=dated if as_date else {"Retry-After": "90"}), times=1
    )

    assert run_sweep(add_source(acme, keys=1), "catalog").status == "completed"
    assert 60 < sum(sleeps) <= 90.1


def test_a_spent_daily_rate_limit_stops_the_sweep_without_changing_the_status(acme, swept_source):
    swept_source.credentials.update(budget="2/d")

    job = run_sweep(swept_source, "commerce")

    assert "allow no key a request for another 86," in job.error
    assert len(acme.log) == 6
    assert swept_source.registry_status == "ACTIVE"


def test_a_session_is_shared_by_sweeps_and_renewed_before_the_key_is_marked_rejected(acme):
    source = add_source(acme, auth=LOGIN_AUTH)
    run_sweep(source)
    run_sweep(source)
    assert count_requests_by_account(acme, "/v1/login") == {"buyer1": 1, "buyer2": 1, "buyer3": 1}
    acme.sessions.clear()

    assert run_sweep(source).status == "completed"

    assert count_requests_by_account(acme, "/v1/login") == {"buyer1": 2, "buyer2": 2, "buyer3": 2}
    assert get_key_health(source) == ["healthy"] * 3


def test_a_session_that_expires_during_each_back_off_is_renewed(acme, sleeps):
    def throttle_and_expire(request):
        acme.authenticate(request)
        acme.sessions.clear()
        return Response(status=429, headers={"Retry-After": "600"})

    source = add_source(acme, auth=LOGIN_AUTH, keys=1)
    intercept_requests(acme, match_page(1), throttle_and_expire, times=5)

    assert run_sweep(source, "catalog").status == "completed"
    assert count_requests_by_account(acme, "/v1/login") == {"buyer1": 4}
    assert get_key_health(source) == ["healthy"]


def test_a_key_whose_new_session_is_rejected_too_is_rejected(acme):
    source = add_source(acme, auth=LOGIN_AUTH, keys=1)
    intercept_requests(acme, lambda request: request.method == "GET", Response(status=403))

    run_sweep(source)

    assert source.registry_status == "ACCESS_RESTRICTED"
    assert count_requests_by_account(acme, "/v1/login") == {"buyer1": 2}


def test_robots_txt_restricts_only_a_source_that_is_set_to_obey_it(acme, source):
    robots = Response(b"User-agent: *\nDisallow: /v1/offers\n")
    intercept_requests(acme, lambda request: request.path == "/robots.txt", robots)
    assert run_sweep(source).status == "completed"
    Source.objects.update(obey_robots=True)
    acme.log.clear()

    assert run_sweep(source).error == "robots.txt forbids /v1/offers."

    assert source.registry_status == "ACCESS_RESTRICTED"
    assert count_responses(acme, "/v1/offers") == {}
    assert count_responses(acme, "/v1/products")


@pytest.fixture
def customer_source(acme):
    """One system key, and a key each for two customers, who get 10% and 20% off."""
    source = add_source(acme, keys=1, fields=', price = "price.amount", currency = "price.currency"')
    for account, customer, discount in zip(acme.accounts[1:], ["ann", "bob"], [10, 20], strict=True):
        account.discount_percent = discount
        add_credential(source, account, get_system_user(), customer=customer)
    return source


def test_each_customer_sees_only_the_prices_that_their_own_key_fetched(acme, customer_source, viewer_api):
    source = customer_source
    for kind, customer in [("", ""), ("commerce", "ann"), ("", "bob")]:
        assert run_sweep(source, kind, customer=customer).status == "completed"

    for account, customer in zip(acme.accounts, ["", "ann", "bob"], strict=True):
        assert get_stored_offers(source, customer) == get_expected_offers(acme, account)
        [offer] = viewer_api.get("offers", {"sku": "AC-000001", "customer": customer}).json()["items"]
        assert offer["price"] == str(get_expected_offers(acme, account)["AC-000001"][0])
        assert offer["owner"] == f"acme-{account.username}"
        assert offer["scope"] == "customer" if customer else "system"
        assert "Circuit breaker" in offer["name"]
    assert viewer_api.get("offers", {"customer": "eve"}).json()["items"] == []


def test_a_customers_offer_is_delisted_and_relisted_with_the_systems(acme, customer_source):
    run_sweep(customer_source, "catalog")
    run_sweep(customer_source, "commerce", customer="ann")

    item = acme.item_by_sku.pop("AC-000001")
    run_sweep(customer_source, "catalog")
    assert "AC-000001" not in get_stored_offers(customer_source, "ann")

    acme.item_by_sku["AC-000001"] = item
    run_sweep(customer_source, "catalog")
    assert "AC-000001" in get_stored_offers(customer_source, "ann")


def test_a_customer_never_borrows_a_key_and_their_lost_key_does_not_restrict_the_source(acme, customer_source):
    run_sweep(customer_source)
    acme.accounts[1].revoked = True

    assert run_sweep(customer_source, customer="ann").status == "failed"
    assert customer_source.registry_status == "ACTIVE"
    with pytest.raises(Refused, match="no active key of the customer eve"):
        run_sweep(customer_source, customer="eve")


def test_combined_enumeration_takes_skus_but_never_prices_from_customers_keys(acme, customer_source, settings):
    settings.INGESTION_COMBINED_ENUMERATION = ["ACME"]

    job = run_sweep(customer_source, "catalog")

    prices = {sku: price for sku, (price, _) in get_stored_offers(customer_source).items()}
    assert job.result["listed_by"] == "all keys"
    assert prices.keys() == acme.item_by_sku.keys()
    assert None in prices.values()
    assert all(price in (None, get_expected_offers(acme)[sku][0]) for sku, price in prices.items())
    assert set(Offer.objects.values_list("owner__customer", "customer")) == {("", "")}


def test_keys_that_page_differently_are_not_combined(acme, source, settings):
    def reverse_items(request):
        return Response({"items": acme.route_request(request).body["items"][::-1]})

    settings.INGESTION_COMBINED_ENUMERATION = ["ACME"]
    intercept_requests(acme, lambda request: request.headers["X-Api-Key"] == acme.accounts[2].secret, reverse_items)

    job = run_sweep(source, "catalog")

    assert "do not page alike" in job.result["listed_by"]
    assert job.rows_ok == 45
    assert count_requests_by_account(acme, "/v1/products")["buyer3"] == 2


@pytest.mark.parametrize("kind", ["catalog", "commerce"])
def test_a_key_that_was_rejected_earlier_takes_over_when_the_last_other_key_is_revoked(acme, swept_source, kind):
    swept_source.credentials.filter(username="buyer1").update(health="rejected")
    revoke_at(acme, lambda request: match_page(3)(request) or match_batch("AC-000020")(request), *acme.accounts[1:])

    assert run_sweep(swept_source, kind).status == "completed"

    assert acme.log[0].account is not acme.accounts[0]
    assert get_key_health(swept_source) == ["healthy", "rejected", "rejected"]


def test_testing_a_source_tries_every_key_and_the_list_counts_only_usable_ones(acme, source, viewer_client):
    def is_listed_with(text):
        return f">{text}<" in viewer_client.get(get_admin_url(Source)).content.decode()

    assert is_listed_with("0 of 3")
    acme.accounts[2].revoked = True
    source.credentials.filter(username="buyer2").update(customer="ann")

    errors = sample_source(source=source, acting_user=get_system_user()).key_errors

    assert {name: "answered 401" in error for name, error in errors.items() if error} == {"acme-buyer3": True}
    assert {request.account.username for request in acme.log} == {"buyer1", "buyer2", "buyer3"}
    assert is_listed_with("2 of 3")
    Source.objects.update(base_url="http://127.0.0.1:9")
    assert is_listed_with("0 of 3")


@pytest.mark.parametrize(("location", "error"), [("/r.txt", "forbids /v1/products"), ("/robots.txt", "redirects")])
def test_a_redirected_robots_txt_is_followed(acme, source, location, error):
    responses = {"/robots.txt": Response(status=301, headers={"Location": location})}
    responses["/r.txt"] = Response(b"User-agent: *\nDisallow: /v1/products\n")
    acme.intercept = lambda request: responses.get(request.path)
    Source.objects.update(obey_robots=True)

    assert error in run_sweep(source).error


@pytest.mark.parametrize("proxy", ["ftp://me:hunter2@127.0.0.1:9", "socks5://127.0.0.1:9", "http://127.0.0.1:port"])
def test_an_unusable_proxy_variable_is_named_without_its_value(acme, source, monkeypatch, proxy):
    monkeypatch.setenv("all_proxy", proxy)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    job = run_sweep(source)

    assert job.status == "failed"
    assert "A proxy variable is unusable" in job.error
    assert "all_proxy" in job.error
    assert "127.0.0.1" not in job.error
    assert source.registry_status == "DISCOVERED"
