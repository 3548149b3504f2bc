import pytest

from core.accounts.roles import get_system_user
from ingestion.sweeps.execution import feed_writer
from ingestion.sweeps.models import Cursor, Offer
from sandbox.suppliers import Acme
from sandbox.suppliers.registration import register_source
from sandbox.suppliers.server import Response
from tests.sweeps.helpers import (
    CURSORS,
    HEADER_AUTH,
    LINKS,
    LOGIN_AUTH,
    NO_HOLD,
    OFFSETS,
    PAGES,
    QUERY_AUTH,
    add_source,
    build_acme_settings,
    clear_interceptor,
    count_responses,
    edit_response,
    get_error_reasons,
    get_expected_offers,
    get_stored_offers,
    intercept_requests,
    match_page,
    run_sweep,
)

WITH_TOTAL = PAGES.replace(" }", ', total = "total" }')
EVERY_PAGING = {"page": PAGES, "total": WITH_TOTAL, "offset": OFFSETS, "cursor": CURSORS, "link": LINKS}
parametrize_paging = pytest.mark.parametrize("paging", EVERY_PAGING.values(), ids=EVERY_PAGING)
BY_CATEGORY = 'each = { path = "/v1/categories", rows = "" }\nquery = { category = "{each}" }'


def is_listing(request):
    return request.path == "/v1/products"


def match_start_row(row):
    """Matches the page that starts at this row, however it is asked for."""
    parameters = {("page", str(row // 10 + 1)), ("offset", str(row)), ("cursor", f"at{row}")}
    return lambda request: is_listing(request) and bool(parameters & request.query.items())


@parametrize_paging
@pytest.mark.parametrize("max_page_size", [10, 7, 5])
def test_every_row_is_listed_once_even_if_pages_are_shorter_than_asked(acme, paging, max_page_size):
    acme.max_page_size = max_page_size
    source = add_source(acme, paging=paging)

    job = run_sweep(source, "catalog")

    assert job.status == "completed"
    assert job.rows_ok == 45
    assert get_stored_offers(source).keys() == acme.item_by_sku.keys()
    assert set(count_responses(acme, "/v1/products").values()) == {1}


@pytest.mark.parametrize("paging", ['{ type = "none" }', PAGES, CURSORS], ids=["unpaged", "page", "cursor"])
def test_each_category_is_listed(acme, paging):
    source = add_source(acme, paging=paging, catalog=BY_CATEGORY)

    assert run_sweep(source, "catalog").rows_ok == 45
    assert get_stored_offers(source).keys() == acme.item_by_sku.keys()


@pytest.mark.parametrize("auth", [HEADER_AUTH, QUERY_AUTH, LOGIN_AUTH, 'auth = { type = "basic" }\n'])
def test_each_way_of_presenting_a_key_works(acme, auth):
    source = add_source(acme, auth=auth, paging=LINKS)

    assert run_sweep(source).status == "completed"
    assert get_stored_offers(source) == get_expected_offers(acme)


def test_a_source_that_needs_no_key_is_swept_without_one(acme):
    acme.authenticate = lambda request: acme.accounts[0]
    source = add_source(acme, auth="", keys=0)

    assert run_sweep(source).status == "completed"
    assert get_stored_offers(source) == get_expected_offers(acme)
    assert set(Offer.objects.values_list("owner", flat=True)) == {None}


def test_the_next_link_may_be_relative_and_in_the_link_header(acme):
    def add_link_header(request):
        reply = acme.route_request(request)
        if link := reply.body["next"]:
            reply.headers["Link"] = f'<{link.removeprefix(acme.url)}>; rel="next"'
        return reply

    intercept_requests(acme, is_listing, add_link_header)

    assert run_sweep(add_source(acme, paging=LINKS.replace('next = "next", ', "")), "catalog").rows_ok == 45


def test_a_known_total_saves_asking_past_the_end(acme):
    run_sweep(add_source(acme, paging=WITH_TOTAL), "catalog")

    assert len(acme.log) == 5


def test_a_last_page_that_repeats_its_cursor_ends_the_list(acme):
    intercept_requests(acme, match_start_row(40), edit_response(acme, lambda body: body.update(next_cursor="at40")))

    job = run_sweep(add_source(acme, paging=CURSORS), "catalog")

    assert job.status == "completed"
    assert job.rows_ok == 45
    assert len(acme.log) == 6


def test_cursors_that_form_a_loop_fail_the_sweep(acme):
    intercept_requests(acme, match_start_row(30), edit_response(acme, lambda body: body.update(next_cursor="at10")))

    assert "Pagination loop" in run_sweep(add_source(acme, paging=CURSORS), "catalog").error


@pytest.mark.parametrize(
    "ending",
    [Response(status=404), Response(status=400), Response({"items": None}), Response(b"", 204), "last page again"],
    ids=["404", "400", "null", "204", "repeat"],
)
def test_however_a_supplier_answers_past_the_end_the_list_is_complete(acme, swept_source, ending):
    def last_page(request):
        request.query["page"] = "5"
        return acme.route_request(request)

    del acme.item_by_sku["AC-000003"]
    intercept_requests(
        acme, lambda request: int(request.query["page"]) > 5, last_page if isinstance(ending, str) else ending
    )

    job = run_sweep(swept_source, "catalog")

    assert job.status == "completed"
    assert job.rows_ok == 44
    assert job.result["delisted"] == 1


def test_a_supplier_that_ignores_the_paging_parameter_fails_the_sweep(acme):
    job = run_sweep(add_source(acme, paging=PAGES.replace('param = "page"', 'param = "p"')), "catalog")

    assert "Is `p` the paging parameter?" in job.error


@pytest.mark.parametrize("paging", [PAGES, WITH_TOTAL, OFFSETS], ids=["page", "total", "offset"])
@pytest.mark.parametrize("empty_body", [{"items": [], "total": 0}, {"items": None, "total": 45}])
def test_one_empty_page_is_not_taken_for_the_end(acme, paging, empty_body):
    source = add_source(acme, paging=paging)
    run_sweep(source, "catalog")
    intercept_requests(acme, match_start_row(20), Response(empty_body))

    job = run_sweep(source, "catalog")

    assert job.status == "completed_with_errors"
    assert job.rows_ok == 35
    assert "The page is empty, but the listing continues." in get_error_reasons(job)[0]
    assert len(get_stored_offers(source)) == 45


def test_a_list_that_ends_in_null_items_takes_two_sweeps_to_delist_anything(acme):
    source = add_source(acme, paging=CURSORS, top=NO_HOLD)
    run_sweep(source, "catalog")
    intercept_requests(acme, match_start_row(20), Response({"items": None}))

    assert run_sweep(source, "catalog").status == "completed"
    assert len(get_stored_offers(source)) == 45
    assert run_sweep(source, "catalog").status == "completed"
    assert len(get_stored_offers(source)) == 20


def test_a_short_page_in_the_middle_skips_no_offset(acme):
    intercept_requests(
        acme, match_start_row(10), edit_response(acme, lambda body: body.update(items=body["items"][:3]))
    )

    assert run_sweep(add_source(acme, paging=OFFSETS), "catalog").rows_ok == 45
    assert Offer.objects.count() == 45


@parametrize_paging
def test_a_sweep_stopped_by_an_outage_is_resumed_by_the_next(acme, paging):
    source = add_source(acme, paging=paging)
    served = [
        match_start_row(10),
        lambda request: not {"cursor", "page", "offset"} & request.query.keys(),
        match_start_row(0),
    ]
    intercept_requests(acme, lambda request: not any(matches(request) for matches in served), Response(status=502))
    failed = run_sweep(source, "catalog")
    assert failed.status == "failed"
    assert failed.rows_ok == 20
    assert source.registry_status == "TRANSIENT_FAILURE"
    clear_interceptor(acme)

    job = run_sweep(source, "catalog")

    assert job.status == "completed"
    assert job.rows_ok == 25
    assert job.result["delisted"] == 0
    assert source.registry_status == "ACTIVE"
    assert set(count_responses(acme, "/v1/products").values()) == {1}


def test_a_stored_cursor_that_the_supplier_has_expired_is_discarded(acme):
    source = add_source(acme, paging=CURSORS)
    intercept_requests(acme, match_start_row(20), Response(status=410))
    run_sweep(source, "catalog")
    assert Cursor.objects.get().position["next"] == "at20"

    run_sweep(source, "catalog")
    clear_interceptor(acme)

    assert run_sweep(source, "catalog").rows_ok == 45


@pytest.mark.parametrize("how", ["restart", "new settings"])
def test_an_unfinished_pass_can_be_started_over(acme, source, how):
    intercept_requests(acme, lambda request: not match_page(1)(request), Response(status=502))
    run_sweep(source, "catalog")
    clear_interceptor(acme)
    if how == "new settings":
        register_source(acme, get_system_user(), settings=build_acme_settings(paging=PAGES.replace("10", "20")))

    assert run_sweep(source, "catalog", restart=how == "restart").rows_ok == 45


def test_a_response_longer_than_one_transaction_is_stored_whole(db, monkeypatch):
    monkeypatch.setattr(feed_writer, "BATCH_ROW_COUNT", 1000)
    with Acme(products=2500) as acme:
        acme.max_page_size = 10_000
        source = add_source(acme, paging='{ type = "none" }', catalog="query = { limit = 10000 }")

        assert run_sweep(source, "catalog").rows_ok == Offer.objects.count() == 2500


def test_paging_parameters_join_a_json_body(acme):
    intercept_requests(acme, is_listing, Response({"items": []}))

    run_sweep(add_source(acme, catalog='method = "POST"\nbody = { lang = "en" }'), "catalog")

    assert acme.log[0].body == b'{"lang":"en","page":1,"limit":10}'
    assert acme.log[0].query == {}
