from decimal import Decimal
from io import BytesIO

import pytest

from core.accounts.roles import get_system_user
from core.errors import InvalidInput, NotFound, Refused
from core.web.admin.base import get_admin_url
from ingestion.sweeps.connector_config import build_connector
from ingestion.sweeps.models import Offer
from ingestion.sweeps.services.raw_feeds import download_file, iter_feed_rows
from sandbox.suppliers import Acme
from sandbox.suppliers.registration import register_source
from sandbox.suppliers.server import Response
from tests.sweeps.helpers import (
    CURSORS,
    FAST_RETRIES,
    HEADER_AUTH,
    PAGES,
    edit_response,
    get_start_row,
    intercept_requests,
)


def add_raw_source(acme, paging=CURSORS):
    settings = f'{HEADER_AUTH}{FAST_RETRIES}[feeds.products]\npath = "/v1/products"\nrows = "items"\npaging = {paging}'
    return register_source(acme, get_system_user(), settings=settings)


def read_rows(source, feed_name="products"):
    try:
        return list(iter_feed_rows(source_name=source.name, feed_name=feed_name, acting_user=get_system_user()))
    finally:
        source.refresh_from_db()


@pytest.mark.parametrize("paging", [PAGES, CURSORS])
def test_every_row_is_decoded_and_the_source_becomes_active(acme, paging):
    source = add_raw_source(acme, paging)
    acme.accounts[0].revoked = True

    rows = read_rows(source)

    assert [row["id"] for row in rows] == list(acme.item_by_sku)
    assert type(rows[0]["price"]["amount"]) is Decimal
    assert source.registry_status == "ACTIVE"
    assert set(source.transport_log.values_list("key", "status")) == {("acme-buyer1", 401), ("acme-buyer2", 200)}
    assert not Offer.objects.exists()


@pytest.mark.parametrize(
    ("paging", "edit", "cause"),
    [
        (CURSORS, lambda body: body.pop("next_cursor"), "has no `next_cursor`"),
        (CURSORS, lambda body: body.update(items=None), "`null` for its rows"),
        (PAGES, lambda body: body.update(items=[]), "The page is empty"),
        (PAGES, lambda body: body["items"].pop(), "is short"),
        (PAGES, lambda body: body.clear(), "nothing at `items`"),
    ],
)
def test_a_listing_without_evidence_of_completeness_raises(acme, paging, edit, cause):
    source = add_raw_source(acme, paging)
    intercept_requests(acme, lambda request: get_start_row(request) == 20, edit_response(acme, edit))

    with pytest.raises(Refused, match=cause):
        read_rows(source)

    assert source.registry_status == "TRANSIENT_FAILURE"


def test_an_empty_feed_an_unknown_feed_and_rejected_keys_raise(acme):
    source = add_raw_source(acme)
    with pytest.raises(NotFound, match="They have: products"):
        read_rows(source, "catalog")
    acme.item_by_sku.clear()
    with pytest.raises(Refused, match="returned no rows"):
        read_rows(source)
    acme.intercept = lambda request: acme.build_rejection()
    with pytest.raises(Refused, match="Every usable key was rejected"):
        read_rows(source)
    assert source.registry_status == "ACCESS_RESTRICTED"


def test_a_raw_feed_obeys_the_rate_limit_without_changing_the_status(acme):
    source = add_raw_source(acme)
    source.credentials.update(budget="2/d")

    with pytest.raises(Refused, match="rate limits"):
        read_rows(source)

    assert len(acme.log) == 2
    assert source.registry_status == "DISCOVERED"


def test_the_test_page_shows_raw_rows(acme, operator_client):
    response = operator_client.post(get_admin_url(add_raw_source(acme), "test"), {"_confirmed": 1})

    assert "{&quot;id&quot;:&quot;AC-000000&quot;" in response.content.decode()


def test_a_raw_feed_cannot_take_an_offer_feeds_name():
    with pytest.raises(InvalidInput, match="name of an offer feed"):
        build_connector("http", '[feeds.catalog]\npath = "/"\nrows = ""')


def download(url, **options):
    file = BytesIO()
    return download_file(url=url, file=file, max_mb=0.001, size_setting="LIMIT_MB", **options).status, file.read()


def test_a_download_follows_redirects_only_to_allowed_origins(acme):
    with Acme(products=0) as mirror:
        acme.intercept = lambda request: Response(b"Moved to the mirror", 302, {"Location": f"{mirror.url}/a.csv"})
        mirror.intercept = lambda request: Response(b"", 304) if request.headers["If-None-Match"] else Response(b"a,b")
        with pytest.raises(Refused, match="nor in other_origins"):
            download(acme.url)
        assert mirror.log == []

        assert download(acme.url, other_origins=[mirror.url], headers={"Authorization": "Bearer x"}) == (200, b"a,b")
        assert [server.log[-1].headers["Authorization"] for server in (acme, mirror)] == ["Bearer x", None]
        assert download(mirror.url, headers={"If-None-Match": '"1"'}) == (304, b"")


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (Response(b"x" * 2000), "LIMIT_MB"),
        (Response(status=404), "answered 404"),
        (Response(chunks=[b"a,b"], headers={"Content-Length": "9"}), "RemoteProtocolError"),
    ],
)
def test_a_failed_download_raises_with_the_cause(acme, response, cause):
    acme.intercept = lambda request: response

    with pytest.raises(Refused, match=cause):
        download(acme.url)
