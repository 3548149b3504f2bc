import codecs
import gzip
import itertools
import time
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingestion.sweeps.connectors.base import Observation, UnreadableRow
from ingestion.sweeps.connectors.rows import RowReader
from ingestion.sweeps.models import Offer
from sandbox.suppliers.server import Response
from tests.sweeps.helpers import (
    add_source,
    clear_interceptor,
    edit_response,
    get_error_reasons,
    get_expected_offers,
    get_stored_offers,
    intercept_requests,
    match_batch,
    match_page,
    run_sweep,
)

STRICT = """\
limits = { retry_seconds = 0.001, attempts = 1, timeout_seconds = 3, reply_mb = 1 }
errors = { code = "error.code", message = "error.text" }
"""


def iter_slow_chunks():
    while True:
        time.sleep(0.02)
        yield b" "


BAD_PAGES = {
    "html": (
        Response(b"<html>Oops</html>", headers={"Content-Type": "text/html"}),
        "not valid JSON (17 bytes of text/html)",
    ),
    "cut short": (Response(b'{"items": [{"id": "AC-0'), "not valid JSON"),
    "empty": (Response(b""), "not valid JSON"),
    "nested": (Response(b"[" * 100_000), "not valid JSON"),
    "no rows": (Response({"data": []}), "nothing at `items` (available: data)"),
    "no list": (Response({"items": "none"}), "no list of rows at `items`"),
    "error in a 200": (Response({"error": {"code": 7, "text": "Try\0later"}, "items": []}), "error 7: Try later"),
    "500": (Response(status=500), "answered 500"),
    "endless": (Response(chunks=itertools.repeat(b" " * 65536)), "over 1 MB"),
    "gzip bomb": (Response(gzip.compress(b" " * 5_000_000), headers={"Content-Encoding": "gzip"}), "over 1 MB"),
    "bad gzip": (Response(b"plain", headers={"Content-Encoding": "gzip"}), "DecodingError"),
    "redirect loop": (lambda request: Response(status=302, headers={"Location": ""}), "More than 5 redirects"),
    "429 for ever": (Response(status=429, headers={"Retry-After": "0"}), "lower limits.key"),
}


@pytest.mark.parametrize(("response", "reason"), BAD_PAGES.values(), ids=BAD_PAGES)
def test_a_bad_response_fails_its_page_with_the_reason_and_changes_no_offer(acme, response, reason):
    source = add_source(acme, top=STRICT.replace("0.001", "0.0001"), keys=1)
    run_sweep(source)
    intercept_requests(acme, lambda request: match_page(2)(request) or match_batch("AC-000022")(request), response)

    job = run_sweep(source)

    assert job.status == "completed_with_errors"
    assert job.rows_ok == 75
    assert job.rows_failed == 2
    assert all(reason in each for each in get_error_reasons(job))
    assert get_stored_offers(source) == get_expected_offers(acme)


def test_a_response_that_never_ends_times_out(acme):
    source = add_source(acme, top=STRICT.replace("timeout_seconds = 3", "timeout_seconds = 0.4"), keys=1)
    intercept_requests(acme, match_page(1), lambda request: Response(chunks=iter_slow_chunks()))

    assert "did not end within 0.4 s" in run_sweep(source).error


def test_a_supplier_that_is_down_fails_the_sweep_and_keeps_its_offers(acme, swept_source):
    acme.__exit__()

    job = run_sweep(swept_source, "commerce")

    assert "3 consecutive pages failed" in job.error
    assert "ConnectError" in job.error
    assert swept_source.registry_status == "TRANSIENT_FAILURE"
    assert get_stored_offers(swept_source) == get_expected_offers(acme)


def test_null_items_for_a_batch_leave_its_offers_alone(acme, swept_source):
    intercept_requests(acme, match_batch("AC-000022"), Response({"items": None}))

    assert run_sweep(swept_source).status == "completed"
    assert get_stored_offers(swept_source) == get_expected_offers(acme)


@pytest.mark.parametrize("items", [[], None])
def test_an_empty_catalog_is_a_failure_and_delists_nothing(acme, swept_source, items):
    intercept_requests(acme, lambda request: True, Response({"items": items}))

    assert run_sweep(swept_source).error == "[catalog] returned no rows."
    assert swept_source.registry_status == "TRANSIENT_FAILURE"
    assert get_stored_offers(swept_source) == get_expected_offers(acme)


BAD_ROWS = {
    "words": ({"price": {"amount": "on request"}}, "The price is not a number: 'on request'"),
    "comma": ({"price": {"amount": "1,234"}}, "set decimal_comma = true"),
    "NaN": ({"price": {"amount": "NaN"}}, "not a number"),
    "true": ({"price": {"amount": True}}, "not a number"),
    "negative": ({"price": {"amount": -1}}, "negative"),
    "huge": ({"price": {"amount": Decimal("1e999999")}}, "out of range"),
    "no currency": ({"price": {"amount": 1}}, "no currency at `price.currency`"),
    "odd currency": ({"price": {"amount": 1, "currency": "roubles"}}, "three-letter code"),
    "stock": ({"stock": "plenty"}, "neither an object nor a list"),
    "quantity": ({"stock": [{"depot": "north", "units": ">100"}]}, "The quantity is not a number"),
    "NUL": ({"stock": [{"depot": "no\0rth", "units": 1}]}, "NUL"),
    "other SKU": ({"id": "AC-999"}, "not requested"),
    "no SKU": ({"id": None}, "no sku at `id` (available: id, price, stock)"),
}


def test_a_bad_row_fails_alone_with_its_reason_and_keeps_its_offer(acme, swept_source):
    for change, reason in BAD_ROWS.values():
        intercept_requests(
            acme, match_batch("AC-000020"), edit_response(acme, lambda body, c=change: body["items"][0].update(c))
        )

        job = run_sweep(swept_source, "commerce")

        assert job.rows_ok == 44
        assert job.rows_failed == 1
        assert reason in get_error_reasons(job)[0]
        assert get_stored_offers(swept_source) == get_expected_offers(acme)


@pytest.mark.parametrize(("change", "delisted"), [({"title": "a\0b"}, 1), ({"id": []}, 0)], ids=["known", "unknown"])
def test_a_bad_catalog_row_does_not_get_its_sku_delisted(acme, swept_source, change, delisted):
    del acme.item_by_sku["AC-000044"]
    intercept_requests(acme, match_page(1), edit_response(acme, lambda body: body["items"][0].update(change)))

    run_sweep(swept_source, "catalog")

    assert "AC-000000" in get_stored_offers(swept_source)
    assert len(get_stored_offers(swept_source)) == 45 - delisted


def test_a_mapping_that_fits_no_row_fails_the_sweep_with_a_hint(acme, source):
    intercept_requests(acme, match_page(1), Response({"items": [{"code": "A"}]}))
    acme.item_by_sku.clear()

    assert run_sweep(source).error == "No row could be read. The row has no sku at `id` (available: code)."


def test_many_unknown_skus_in_a_row_do_not_stop_a_sweep(acme, swept_source):
    intercept_requests(acme, lambda request: request.query["ids"] < "AC-000030", Response(status=404))

    job = run_sweep(swept_source, "commerce")

    assert job.status == "completed_with_errors"
    assert job.rows_ok == 15
    assert job.rows_failed == 6
    assert get_stored_offers(swept_source) == get_expected_offers(acme)


def test_the_batches_of_an_outage_are_left_for_the_next_sweep(acme, source):
    run_sweep(source, "catalog")
    intercept_requests(acme, lambda request: request.query["ids"] > "AC-000020", Response(status=502))
    assert run_sweep(source, "commerce").rows_ok == 20
    clear_interceptor(acme)

    assert run_sweep(source, "commerce").rows_ok == 25
    assert get_stored_offers(source) == get_expected_offers(acme)


@pytest.mark.parametrize(
    ("encode", "content_type", "encoding"),
    [
        (lambda text: codecs.BOM_UTF8 + text.encode(), "text/plain", ""),
        (lambda text: text.encode(), "application/json; charset=iso-8859-1", ""),
        (lambda text: text.encode(), "application/json; charset=utf8mb4", ""),
        (lambda text: text.encode("cp1251"), "application/json; charset=utf-8", "windows-1251"),
    ],
)
def test_codes_text_and_money_arrive_exactly_as_sent(acme, encode, content_type, encoding):
    text = """{"items": [
        {"id": "007", "title": "Щит <b>", "cost": 0.10}, {"id": 7, "cost": 12345678901234.567891},
        {"id": 123456789012345678, "cost": "1 200,50"}, {"id": 5521.0, "cost": null}, {"id": "007", "cost": 0.30}
    ]}"""
    intercept_requests(acme, lambda request: True, Response(encode(text), headers={"Content-Type": content_type}))
    top = f'currency = "EUR"\ndecimal_comma = true\nencoding = "{encoding}"\n'

    run_sweep(add_source(acme, paging='{ type = "none" }', fields=', price = "cost"', top=top), "catalog")

    assert {offer.sku: (offer.name, str(offer.price)) for offer in Offer.objects.all()} == {
        "007": ("Щит <b>", "0.30"),
        "7": (None, "12345678901234.567891"),
        "123456789012345678": (None, "1200.50"),
        "5521": (None, "None"),
    }


@pytest.mark.parametrize(
    ("fields", "row", "stock"),
    [
        ({"quantity": "n"}, {"n": 0}, {"main": 0}),
        ({"warehouses": "at"}, {"at": {"A": 1, "B": "2.5"}}, {"A": 1, "B": Decimal("2.5")}),
        ({"warehouses": "at", "quantity": "free"}, {"at": {"A": {"free": 3}}}, {"A": 3}),
        ({"warehouses": "at", "quantity": "n"}, {"at": None}, {}),
        ({"warehouse": '["a.b"]', "quantity": "n[1]"}, {"a.b": 12, "n": [1, 2]}, {"12": 2}),
    ],
)
def test_stock_is_read_in_each_common_shape(fields, row, stock):
    assert read_row(fields, row) == Observation("A", stock=stock)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from("abc"), JSON), st.permutations(["a", "b", "c", "a.b", "b.0", ""]))
def test_any_json_row_is_read_or_rejected_and_never_crashes(row, paths):
    fields = dict(zip(["name", "price", "warehouses", "warehouse", "quantity", "colour"], paths, strict=True))

    assert isinstance(read_row(fields, row), Observation | UnreadableRow)


def read_row(fields, row):
    reader = RowReader(fields, currency="EUR", decimal_mark=None, price_required=False)
    [result] = reader.read_rows([msgspec.Raw(msgspec.json.encode(row))], each="", requested_skus=["A"])
    return result
