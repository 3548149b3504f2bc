"""Prices and quantities, as suppliers send them."""

from decimal import Decimal
from importlib import import_module

import pytest
from django.apps import apps

from core.accounts.roles import get_system_user
from core.web.admin.base import get_admin_url
from ingestion.sweeps.models import Connection, Offer
from sandbox.suppliers.registration import register_source
from sandbox.suppliers.server import Response
from tests.sweeps.helpers import (
    add_source,
    edit_response,
    get_error_reasons,
    get_expected_offers,
    get_stored_offers,
    intercept_requests,
    match_batch,
    run_sweep,
)

STOCK_LINES = """
[stock]
path = "/stock"
rows = ""
paging = { type = "page", param = "page" }
fields = { sku = "id", warehouse = "depot", quantity = "units" }
"""


def sweep_rows(acme, rows, *, top="", fields=', price = "cost"'):
    acme.intercept = lambda request: Response(rows if isinstance(rows, bytes) else {"items": rows})
    return run_sweep(
        add_source(acme, paging='{ type = "none" }', fields=fields, top=f'currency = "EUR"\n{top}'), "catalog"
    )


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("decimal_comma = true", ["1200", "1.200"]), ("decimal_comma = false", ["1.200", "1200"]), ("", [])],
)
def test_text_follows_the_number_rules_of_files(acme, setting, expected):
    prices = {"1,200.50": "1200.50", "1.200,50": "1200.50", "12,5": "12.5", "0.10": "0.10", "€ 1 200": "1200"}
    prices |= dict(zip(["1.200", "1,200"], expected, strict=False))
    texts = {*prices, "1.200", "1,200", "1,2,3", "1 2"}

    job = sweep_rows(acme, [{"id": text, "cost": text} for text in texts], top=setting)

    assert {offer.sku: str(offer.price) for offer in Offer.objects.all()} == prices
    assert sum("set decimal_comma" in reason for reason in get_error_reasons(job)) == 2 - len(expected)


@pytest.mark.parametrize(("price", "has_setting"), [("12.5", True), ("12", False)])
def test_the_upgrade_assumes_decimal_points_only_where_a_stored_price_has_a_fraction(acme, price, has_setting):
    sweep_rows(acme, [{"id": "A", "cost": price}])

    import_module("ingestion.sweeps.migrations.0004_existing_sources").update_connections(apps, None)

    assert ("decimal_comma = false" in Connection.objects.get().settings) is has_setting


def test_a_response_that_is_not_utf_8_names_the_encoding_setting(acme):
    assert "set its encoding" in sweep_rows(acme, '{"items": [{"id": "Щит"}]}'.encode("cp1251")).error


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        (lambda body: body.update(items=[]), "[prices] returned no rows."),
        (
            lambda body: [row.update(price=None) for row in body["items"]],
            "None of the 45 rows of [prices] has a price.",
        ),
    ],
    ids=["no rows", "no prices"],
)
def test_a_price_feed_without_prices_fails_the_sweep(acme, swept_source, viewer_client, edit, error):
    intercept_requests(acme, lambda request: request.path == "/v1/offers", edit_response(acme, edit))

    assert run_sweep(swept_source).error == error
    assert swept_source.registry_status == "TRANSIENT_FAILURE"
    assert get_stored_offers(swept_source) == get_expected_offers(acme)
    assert "Priced at" in viewer_client.get(get_admin_url(Offer)).content.decode()


def test_a_warehouse_listed_twice_is_summed_and_a_null_quantity_keeps_the_new_price(acme, swept_source):
    stock = [{"depot": "north", "units": 5}, {"depot": "south", "units": None}, {"depot": "north", "units": "2.5"}]
    row = {"price": {"amount": 7, "currency": "EUR"}, "stock": stock}
    intercept_requests(acme, match_batch("AC-000000"), edit_response(acme, lambda body: body["items"][0].update(row)))

    assert run_sweep(swept_source, "commerce").status == "completed"
    assert get_stored_offers(swept_source)["AC-000000"] == (Decimal(7), {"north": 7.5})


def test_a_null_quantity_is_unknown_but_an_absent_one_is_an_error(acme):
    job = sweep_rows(
        acme, [{"id": "A", "cost": 1, "n": None}, {"id": "B", "cost": 1}], fields=', price = "cost", quantity = "n"'
    )

    assert list(Offer.objects.values_list("sku", "price", "stock")) == [("A", 1, {})]
    assert get_error_reasons(job) == ["The row has no quantity at `n` (available: id, cost)."]


def test_stock_lines_of_one_warehouse_are_summed_across_a_page_boundary(acme):
    def build_line(sku, units):
        return {"id": sku, "depot": "north", "units": units}

    pages = {
        "1": [build_line("A", 1), build_line("A", 2), build_line("B", 4)],
        "2": [build_line("B", 4), build_line("B", 8)],
    }
    acme.intercept = lambda request: Response(pages.get(request.query["page"], []))
    source = register_source(acme, get_system_user(), settings=STOCK_LINES)

    for kind in ("commerce", "commerce", "warm"):
        assert run_sweep(source, kind).status == "completed"
        assert get_stored_offers(source) == {"A": (None, {"north": 3}), "B": (None, {"north": 12})}
