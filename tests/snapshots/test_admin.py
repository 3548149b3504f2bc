import datetime as dt
from pathlib import Path

import pytest
from playwright.sync_api import expect

from core.jobs.models import Job
from core.web.admin.base import get_admin_url
from snapshots import tasks
from snapshots.models import Delivery, Snapshot
from tests.snapshots.helpers import build_orders_config, generate_content, get_outcomes, run_snapshot_command
from tests.support.admin import get_page_messages, run_action

pytestmark = pytest.mark.django_db(transaction=True)

RUN = {"_confirmed": "1", "dataset": "orders", "day": "2", "days": "1", "idempotency_key": "one click"}


@pytest.fixture
def delivery(topics):
    run_snapshot_command("--day", 1)
    return Delivery.objects.get()


def test_an_operator_runs_downloads_and_verifies_in_a_browser(topics, page, log_in, operator):
    log_in(operator)
    page.goto(get_admin_url(Delivery))
    page.get_by_role("link", name="Run").click()
    page.get_by_label("Data set").select_option("orders")
    page.get_by_label("Day of the run").fill("2026-06-04")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("[data-status=completed]")).to_be_visible()

    page.goto(get_admin_url(Delivery))
    expect(page.locator("#result_list")).to_contain_text(Snapshot.objects.get(day=2).sha256[:12])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.suggested_filename == "orders-2026-06-03.jsonl"
    assert Path(download.value.path()).read_bytes() == generate_content(build_orders_config(), 2)

    page.get_by_role("link", name="2026-06-03").click()
    page.get_by_role("link", name="Verify").click()
    page.get_by_role("button", name="Verify").click()
    expect(page.locator("[data-status=completed]")).to_be_visible()
    assert get_outcomes() == [(2, "sent"), (2, "verified")]


def test_a_double_click_sends_once(topics, operator_client):
    for _ in range(2):
        operator_client.post(get_admin_url(Delivery, "run"), RUN)
    assert get_outcomes() == [(1, "sent")]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"day": "-3"}, "is negative"), ({"day": "0"}, "sends nothing"), ({"dataset": "handbook"}, "no days yet")],
)
def test_a_refused_run_says_why_on_the_form(operator_client, fields, cause):
    assert cause in operator_client.post(get_admin_url(Delivery, "run"), RUN | fields).text
    assert not Job.objects.exists()


def test_a_viewer_reads_and_downloads_but_does_not_run_or_verify(delivery, viewer_client, client):
    for url in (get_admin_url(Delivery) + "?q=2026-06&dataset=orders", get_admin_url(delivery), "/admin/"):
        assert "2026-06-01" in viewer_client.get(url).text
    assert viewer_client.get(get_admin_url(delivery, "download")).getvalue() == generate_content(
        build_orders_config(), 0
    )
    assert client.get(get_admin_url(delivery, "download")).status_code == 302
    assert viewer_client.get(get_admin_url(delivery, "download").replace(f"/{delivery.pk}/", "/x/")).status_code == 404

    assert viewer_client.post(get_admin_url(Delivery, "run"), RUN).status_code == 403
    assert viewer_client.post(get_admin_url(delivery, "verify"), {"_confirmed": "1"}).status_code == 403
    run_action(viewer_client, "verify_selected", delivery, _confirmed="1")
    assert get_outcomes() == [(0, "sent")]


def test_an_old_file_is_pruned_and_verifying_brings_it_back(delivery, operator_client):
    tasks.prune_files()
    snapshot = Snapshot.objects.get()
    assert Path(snapshot.file.path).exists()

    Snapshot.objects.update(file_stored_at=snapshot.file_stored_at - dt.timedelta(days=15))
    tasks.prune_files()
    assert not Path(snapshot.file.path).exists()
    assert (
        "no longer kept" in get_page_messages(operator_client.get(get_admin_url(delivery, "download"), follow=True))[0]
    )

    run_action(operator_client, "verify_selected", delivery, _confirmed="1")
    assert operator_client.get(get_admin_url(delivery, "download")).getvalue() == generate_content(
        build_orders_config(), 0
    )
