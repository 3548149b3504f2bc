"""A listing is complete only on positive evidence of its end."""

import random

import pytest

from ingestion.sweeps.fetching.link_header import parse_link_header
from ingestion.sweeps.models import Cursor
from sandbox.suppliers import Acme
from sandbox.suppliers.server import Response
from tests.sweeps.helpers import (
    CURSORS,
    LINKS,
    NO_HOLD,
    OFFSETS,
    PAGES,
    add_source,
    clear_interceptor,
    edit_response,
    get_start_row,
    get_stored_offers,
    intercept_requests,
    match_batch,
    run_sweep,
)

HEADER_LINKS = LINKS.replace('next = "next", ', "")
PAGED_TYPES = {"page": PAGES, "offset": OFFSETS, "cursor": CURSORS, "link": LINKS, "link header": HEADER_LINKS}
UNPAGED_TYPES = {
    "none": '{ type = "none" }',
    "export": '{ type = "export", id = "total", poll = { path = "/jobs/{export}" }, state = "state", ready = [1], '
    'url = "url" }',
}
FAULTS = ("same cursor", "ignored parameter", "repeated page", "missing next", "low total")
parametrize_paged_types = pytest.mark.parametrize("paging", PAGED_TYPES.values(), ids=PAGED_TYPES)


@pytest.fixture
def acme(db):
    with Acme(products=50, keys=1) as simulator:
        yield simulator


def add_total(paging):
    return paging.removesuffix("}") + ', total = "total" }'


def serve_listing(acme, *, fault=None, fault_row=20, row_count=50, edit=lambda body, start: None):
    """Serve `row_count` products, ten a page, with `fault` from the page that starts at `fault_row`."""
    rows = [{"id": sku} for sku in acme.item_by_sku][:row_count]
    stateful_starts = iter(range(fault_row, 10_000, 10))

    def respond(request):
        start = requested_start = get_start_row(request)
        active_fault = fault if start >= fault_row else None
        if active_fault == "same cursor":
            start = next(stateful_starts)
        elif active_fault in ("ignored parameter", "repeated page"):
            start = 0 if fault == "ignored parameter" else fault_row - 10
        cursor = f"at{requested_start if active_fault == 'same cursor' else start + 10}"
        body = {"items": rows[start : start + 10], "total": fault_row if fault == "low total" else len(rows)}
        body |= {"next_cursor": cursor, "next": f"/v1/products?cursor={cursor}"}
        links = '</v1/products>; rel="first"'
        if start + 10 >= len(rows):
            body |= {"next_cursor": None, "next": None}
        if fault == "missing next" and start + 10 == fault_row:
            del body["next_cursor"], body["next"]
            links = ""
        edit(body, start)
        if body.get("next"):
            links += f', <{body["next"]}>; rel="next"'
        return Response(body, headers={"Link": links})

    acme.intercept = respond


def add_swept_source(acme, paging, **settings):
    source = add_source(acme, paging=paging, **({"top": NO_HOLD} | settings))
    serve_listing(acme)
    assert run_sweep(source, "catalog").status == "completed"
    assert len(get_stored_offers(source)) == 50
    return source


@parametrize_paged_types
@pytest.mark.parametrize("has_total", [False, True])
def test_no_paging_fault_at_a_random_page_delists_a_live_sku(acme, paging, has_total):
    source = add_swept_source(acme, add_total(paging) if has_total else paging)
    rng = random.Random(f"{paging} {has_total}")
    for fault in FAULTS:
        fault_row = 10 * rng.randint(1, 4)
        serve_listing(acme, fault=fault, fault_row=fault_row)

        job = run_sweep(source, "catalog")

        assert len(get_stored_offers(source)) == 50, (fault, fault_row)
        assert job.status == ("completed" if job.rows_ok == 50 else "failed"), (fault, fault_row, job.error)
        assert source.registry_status == ("ACTIVE" if job.rows_ok == 50 else "TRANSIENT_FAILURE")


@pytest.mark.parametrize("paging", UNPAGED_TYPES.values(), ids=UNPAGED_TYPES)
@pytest.mark.parametrize("evidence", ["total", "has_more", "link", None])
def test_a_single_response_cut_at_a_random_page_delists_no_live_sku(acme, paging, evidence):
    def respond(request):
        if request.path.startswith("/jobs"):
            return Response({"state": 1, "url": "/file"})
        is_cut = row_count < 50
        body = {"items": [{"id": sku} for sku in acme.item_by_sku][:row_count], "total": row_count}
        body |= {"total": {"total": 50}, "has_more": {"has_more": is_cut}}.get(evidence, {})
        return Response(body, headers={"Link": '</more>; rel="next"'} if is_cut and evidence == "link" else {})

    acme.intercept, row_count = respond, 50
    source = add_source(acme, paging=add_total(paging))
    assert run_sweep(source, "catalog").status == "completed"
    row_count = 10 * random.Random(f"{paging} {evidence}").randint(1, 4)

    job = run_sweep(source, "catalog")

    assert len(get_stored_offers(source)) == 50
    assert job.status == ("failed" if evidence else "completed_with_errors")


def test_a_batch_that_is_cut_or_ignores_its_skus_removes_no_stock(acme):
    source = add_source(acme)
    run_sweep(source)
    expected = get_stored_offers(source)
    for edit in (lambda body: body.update(items=[], has_more=True), lambda body: body.update(items=[{"id": "X"}])):
        intercept_requests(acme, match_batch("AC-000020"), edit_response(acme, edit))

        assert run_sweep(source, "commerce").status == "completed_with_errors"
        assert get_stored_offers(source) == expected


@pytest.mark.parametrize(
    ("paging", "fault", "error"),
    [
        (CURSORS, "same cursor", ""),
        (add_total(PAGES), "low total", ""),
        (CURSORS, "ignored parameter", "Page 3 repeats an earlier one. Is `cursor` the paging parameter?"),
        (CURSORS, "missing next", "Page 2 has no `next_cursor`, but it has 10 rows."),
    ],
)
def test_a_fault_is_read_through_or_fails_the_sweep_with_its_cause(acme, paging, fault, error):
    source = add_swept_source(acme, paging)
    serve_listing(acme, fault=fault)

    job = run_sweep(source, "catalog")

    assert error in job.error
    assert job.rows_ok == (20 if error else 50)


@parametrize_paged_types
@pytest.mark.parametrize("row_count", [3, 40])
def test_a_listing_with_a_confirmed_end_delists_what_it_lacks(acme, paging, row_count):
    source = add_swept_source(acme, paging)
    serve_listing(acme, row_count=row_count)

    assert run_sweep(source, "catalog").status == "completed"
    assert len(get_stored_offers(source)) == row_count


def test_an_incomplete_catalog_fails_the_sweep_after_prices_are_updated(acme):
    def is_listing(request):
        return request.path == "/v1/products"

    intercept_requests(acme, is_listing, edit_response(acme, lambda body: body.pop("next_cursor")))
    source = add_source(acme, paging=CURSORS)

    job = run_sweep(source)

    assert job.error.startswith("[catalog] is incomplete, so nothing was removed.")
    assert [price is not None for price, _ in get_stored_offers(source).values()] == [True] * 10


@parametrize_paged_types
def test_fewer_rows_than_the_total_delist_nothing(acme, paging):
    source = add_swept_source(acme, add_total(paging))
    serve_listing(acme, row_count=47, edit=lambda body, start: body.update(total=50))

    assert run_sweep(source, "catalog").status != "completed"
    assert len(get_stored_offers(source)) == 50


def test_a_short_page_in_the_middle_takes_two_sweeps_to_delist_its_missing_rows(acme):
    source = add_swept_source(acme, PAGES)
    serve_listing(acme, edit=lambda body, start: start == 20 and body["items"].pop())

    assert [run_sweep(source, "catalog").result["delisted"] for _ in range(2)] == [0, 1]


@pytest.mark.parametrize("paging", [PAGES, CURSORS, add_total(CURSORS)])
@pytest.mark.parametrize("flag", ["has_more", "more"])
def test_has_more_ends_a_listing_that_has_a_new_cursor_in_every_response(acme, paging, flag):
    source = add_swept_source(acme, paging.replace(" }", ', has_more = "more" }') if flag == "more" else paging)
    serve_listing(
        acme, row_count=40, edit=lambda body, start: body.update({flag: start < 30, "next_cursor": f"at{start + 10}"})
    )

    assert run_sweep(source, "catalog").status == "completed"
    assert len(get_stored_offers(source)) == 40


@pytest.mark.parametrize("paging", [PAGES, CURSORS])
def test_has_more_overrides_other_evidence_of_the_end(acme, paging):
    source = add_swept_source(acme, paging)
    serve_listing(acme, row_count=25, edit=lambda body, start: body.update(has_more=True))

    assert run_sweep(source, "catalog").status == "failed"
    assert len(get_stored_offers(source)) == 50


@pytest.mark.parametrize(
    "edit",
    [lambda body, start: body.update(total=None), lambda body, start: start and body.pop("total")],
    ids=["null", "first page only"],
)
def test_a_total_may_be_missing_from_some_or_all_pages(acme, edit):
    source = add_swept_source(acme, add_total(PAGES))
    serve_listing(acme, row_count=45, edit=edit)

    assert run_sweep(source, "catalog").status == "completed"
    assert len(get_stored_offers(source)) == 45


@pytest.mark.parametrize("failure_count", [1, 2], ids=["retried", "resumed"])
def test_a_page_lost_under_a_stateful_cursor_delists_nothing(acme, failure_count):
    source = add_swept_source(acme, CURSORS)
    serve_listing(acme, fault="same cursor", fault_row=10)
    respond, statuses = acme.intercept, iter([200, 200, *[502] * failure_count])
    acme.intercept = lambda request: Response(respond(request).body, next(statuses, 200))

    assert run_sweep(source, "catalog").status == "failed"
    assert "next" not in Cursor.objects.get().position
    clear_interceptor(acme)

    assert run_sweep(source, "catalog").rows_ok == len(get_stored_offers(source)) == 50


@pytest.mark.parametrize(
    ("header", "target"),
    [
        ('</p?a=1;b=2,3>; rel="next last"', "/p?a=1;b=2,3"),
        ("</p>; REL=Next", "/p"),
        ('</1>; rel="prev"; title="a, <b>; rel=next", </p>; title="x=\\"y"; rel = "next"', "/p"),
        ('</other>; anchor="/x"; rel="next", </p>; rel=next; rel=prev', "/p"),
        ('</1>; rel="prev"; title="next"', None),
        ("", None),
    ],
)
def test_the_link_header_is_parsed_as_rfc_8288_defines(header, target):
    assert parse_link_header(header).get("next") == target


def test_a_link_with_several_relation_types_is_followed(acme):
    def respond(request):
        response = acme.route_request(request)
        link = response.body["next"]
        return Response(
            response.body, headers={"Link": f'<{link}&a=1;2>; rel="Next last"' if link else "</>; rel=prev"}
        )

    acme.intercept = respond

    job = run_sweep(add_source(acme, paging=HEADER_LINKS), "catalog")

    assert job.status == "completed"
    assert job.rows_ok == 50
