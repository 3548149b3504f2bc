import re
from pathlib import Path

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from core.accounts.roles import get_system_user
from core.jobs.models import Job
from core.models import AuditEvent
from core.web.admin.base import get_admin_url
from ingestion.sweeps.models import Offer, TransportEntry
from sandbox.suppliers.registration import add_credential
from sandbox.suppliers.server import Response
from sources.models import Credential, Source, StatusChange
from tests.support.admin import run_action
from tests.sweeps.helpers import add_source, build_acme_settings, get_expected_offers, intercept_requests, run_sweep

MANUAL = Path(__file__).parents[2] / "docs" / "sources.md"


def test_a_new_user_adds_tests_and_sweeps_an_api_by_the_manual(page, log_in, administrator, viewer_api, acme):
    def run_test():
        page.get_by_role("link", name="Test").click()
        page.get_by_role("button", name="Test").click()
        result = page.locator("#content").inner_text()
        page.get_by_role("link", name="Back to acme").click()
        return result

    log_in(administrator)
    page.goto("/admin/sources/source/add/")
    page.fill("[name=name]", "acme")
    page.fill("[name=base_url]", acme.url)
    page.fill("[name=settings]", re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[0])
    page.click("[name=_save]")
    assert "requires a key" in run_test()

    for account in acme.accounts[:2]:
        page.get_by_role("link", name="Add a key").click()
        page.fill("[name=ref]", account.username)
        page.fill("[name=secret]", account.secret)
        page.click("[name=_save]")
    assert f"AC-000000\t\t{get_expected_offers(acme)['AC-000000'][0]} RUB" in run_test()
    assert not Offer.objects.exists()

    page.locator("a[href$='/sweep/']:visible").click()
    page.get_by_role("button", name="Sweep").click()
    page.wait_for_selector("[data-status=completed]")

    offers = viewer_api.get("offers").json()["items"]
    assert {o["sku"]: (o["price"], o["stock"]) for o in offers} == {
        s: (str(p), w) for s, (p, w) in get_expected_offers(acme).items()
    }
    page.goto("/admin/")
    assert page.locator("[data-status=ACTIVE]").count() == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[catalog]", "[catalog", "not valid TOML"),
        ('rows = "items"', 'row = "items"', "unknown field `row`, in `catalog`"),
        ('type = "page"', 'type = "pages"', "Invalid value 'pages', in `catalog.paging.type`"),
        ("size = 5", "size = 0", "`int` >= 1, in `prices.paging.size`"),
        ('"/v1/products"', '"v1/products"', "must start with /"),
        ('"{skus}"', '"{sku}"', "needs {skus} if its paging is `batch`"),
        ('sku = "id", ', "", "`fields` needs `sku`"),
        ('currency = "price.currency"', "", "has a price, so set currency"),
        ("[catalog]", 'encoding = "base64"\n[catalog]', "not a known text encoding"),
        ("attempts = 2", 'key = "fast"', "'fast' is not a rate"),
        ("[catalog]", 'other_origins = ["cdn"]\n[catalog]', "'cdn' is not an http"),
        ("[catalog]", "[catalog]\nbody = { since = 2020-01-01 }", "dates in quotes"),
    ],
)
def test_wrong_settings_are_rejected_with_the_cause(administrator_client, old, new, cause):
    form = {"name": "a", "platform": "http", "base_url": "http://127.0.0.1:9"}

    response = administrator_client.post(
        get_admin_url(Source, "add"), form | {"settings": build_acme_settings().replace(old, new)}
    )

    assert cause in response.context["adminform"].form.errors["settings"][0]
    assert not Source.objects.exists()


def test_each_edit_is_audited_once_and_cannot_move_a_key_to_another_owner(source, administrator_client):
    key = source.credentials.first()
    form = {"ref": key.ref, "customer": "ann", "kinds": ["catalog"], "budget": "5/s"}

    administrator_client.post(get_admin_url(key), form)

    key.refresh_from_db()
    assert key.customer == ""
    assert key.kinds == ["catalog"]
    assert key.budget == "5/s"
    assert not key.is_active
    assert [event.action for event in AuditEvent.objects.filter(actor__username="administrator")] == ["key.changed"]


def test_a_viewer_reads_every_page_and_can_do_nothing(swept_source, viewer_client):
    for model in (Source, Credential, StatusChange, Offer, TransportEntry):
        assert viewer_client.get(get_admin_url(model)).status_code == 200
        assert viewer_client.get(get_admin_url(model.objects.first())).status_code == 200
        assert viewer_client.post(get_admin_url(model.objects.first()), {}).status_code == 403
    for action in ("test", "sweep", "disable"):
        assert viewer_client.post(get_admin_url(swept_source, action), {"_confirmed": 1}).status_code == 403
    run_action(viewer_client, "sweep_selected", swept_source)
    assert Job.objects.count() == 1


def test_an_operator_sweeps_but_only_an_administrator_disables_and_enables(
    source, operator_client, administrator_client
):
    def get_status_after(response):
        source.refresh_from_db()
        return source.registry_status

    run_action(operator_client, "sweep_selected", source)
    assert Job.objects.get().title == "Sweep acme"

    assert get_status_after(operator_client.post(get_admin_url(source, "disable"), {"_confirmed": 1})) == "DISCOVERED"
    assert get_status_after(administrator_client.get(get_admin_url(source, "disable"))) == "DISCOVERED"
    assert get_status_after(run_action(administrator_client, "disable_selected", source, _confirmed=1)) == "DISABLED"
    assert (
        get_status_after(administrator_client.post(get_admin_url(source, "enable"), {"_confirmed": 1})) == "DISCOVERED"
    )


def test_the_offers_list_shows_one_owners_listed_offers(acme, viewer_client):
    def get_listed_offers(**query):
        return [(o.sku, o.customer) for o in viewer_client.get(get_admin_url(Offer), query).context["cl"].result_list]

    source = add_source(acme, keys=1)
    add_credential(source, acme.accounts[1], get_system_user(), customer="ann")
    run_sweep(source, "catalog")
    del acme.item_by_sku["AC-000040"]
    run_sweep(source, "catalog")
    run_sweep(source, "commerce", customer="ann")

    assert get_listed_offers(q="AC-00004") == [(f"AC-00004{n}", "") for n in range(1, 5)]
    assert get_listed_offers(q="AC-000041", customer="ann") == [("AC-000041", "ann")]
    assert get_listed_offers(listing="delisted") == [("AC-000040", "")]


def test_a_suppliers_text_stays_text(acme, source, operator_client):
    row = {"id": "<i>", "title": "<script>alert(1)</script>", "maker": {"name": "<u>"}}
    intercept_requests(acme, lambda request: request.query.get("page") == "1", Response({"items": [row]}))
    run_sweep(source, "catalog")

    pages = [
        operator_client.post(get_admin_url(source, "test"), {"_confirmed": 1}),
        operator_client.get(get_admin_url(Offer)),
        operator_client.get(get_admin_url(Offer.objects.get(sku="<i>"))),
    ]

    for response in pages:
        assert b"&lt;script&gt;alert" in response.content
        assert not re.search(rb"<script>alert|<i>|<u>", response.content)


def test_pages_make_the_same_number_of_queries_with_more_sources(acme, swept_source, viewer_client):
    def count_queries():
        with CaptureQueriesContext(connection) as captured:
            for url in ("/admin/", *map(get_admin_url, (Source, Credential, Offer, TransportEntry, swept_source))):
                viewer_client.get(url)
        return len(captured)

    count_queries()  # Fills the caches.
    before = count_queries()
    run_sweep(add_source(acme, name="second"))

    assert count_queries() == before


def test_offers_are_found_by_any_part_of_the_sku_or_name_and_show_their_text(acme, source, viewer_client):
    def search(term):
        return [offer.sku for offer in viewer_client.get(get_admin_url(Offer), {"q": term}).context["cl"].result_list]

    rows = [{"id": "ВА47-29c", "title": "Grüne Lampe", "maker": {"name": "Müller"}}, {"id": "50%", "title": "Lampe"}]
    acme.intercept = lambda request: Response({"items": rows, "has_more": False})
    run_sweep(source, "catalog")

    for term in ("ва47", "-29C", "GRÜN", "lampe 29"):
        assert search(term) == ["ВА47-29c"], term
    assert search("%") == ["50%"]
    assert "Müller" in viewer_client.get(get_admin_url(Offer.objects.get(sku="ВА47-29c"))).content.decode()


def test_the_count_of_listed_skus_survives_a_failed_sweep(acme, swept_source, viewer_client):
    acme.intercept = lambda request: Response(status=500)

    assert run_sweep(swept_source).status == "failed"

    for url in ("/admin/", get_admin_url(Source)):
        assert ">45<" in viewer_client.get(url).content.decode()
