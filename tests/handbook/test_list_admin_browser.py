"""A new user's first lists, from the page that adds them to the published result."""

import re

from playwright.sync_api import expect

from handbook.consumer.loop import run_consumer
from handbook.models import ResyncRun
from handbook.publishing.publisher import run_publisher
from tests.handbook.file_support import get_values
from tests.handbook.kafka_support import advance_until, read_published_states, wait_for_publisher
from tests.handbook.support import get_totals
from tests.support.kafka import make_unique_name, send_messages
from tests.support.waiting import wait_until

expect.set_options(timeout=20_000)

SITES = [
    "Site Code;Site Name;Type;Area;Opened",
    *(f"S{n};Site no. {n};depot;1.20{n % 10},5;13.01.2020" for n in range(12)),
]


def click_control(scope, name):
    scope.get_by_role("link", name=name, exact=True).or_(scope.get_by_role("button", name=name, exact=True)).click()


def choose_file(page, lines):
    file = {"name": "Sites.csv", "mimeType": "text/csv", "buffer": "\n".join(lines).encode()}
    page.locator("input[type=file]").set_input_files(file)


def emit_units(topic, codes):
    """Each unit's parent has half its code, so descending codes put children first."""
    rows = (
        {"company": "acme", "code": code, "name": f"Unit {code}", "parent": f"acme:{code // 2}" if code > 1 else None}
        for code in sorted(codes, reverse=True)
    )
    send_messages(topic, [(f"acme:{row['code']}", {"meta": {"revision": 1}, "data": row}) for row in rows])


def start_run(page, mode, list_name):
    page.goto("/admin/handbook/resyncrun/start/")
    page.locator(f"input[name=mode][value={mode}]").check()
    for checkbox in page.locator("input[name=types]").all():
        checkbox.set_checked(checkbox.get_attribute("value") == list_name)
    click_control(page, "Start")
    expect(page.get_by_role("link", name="Record the re-emission")).to_be_visible()
    ResyncRun.objects.active().update(quiet_seconds=1)
    return page.url


def archive_missing_entry(page, run_url, list_name, source_count):
    page.goto(run_url)
    click_control(page, "Record the re-emission")
    page.get_by_label(f"Rows in the source's {list_name} list").fill(str(source_count))
    click_control(page, "Record")
    advance_until("awaiting_review")
    page.goto(run_url)
    click_control(page.locator(f"#{list_name}-archive"), "Archive all")
    click_control(page, "Archive")
    expect(page.get_by_text("Every candidate is decided.")).to_be_visible()
    wait_for_publisher()


def test_a_list_from_a_file_and_one_from_a_topic_are_reconciled(page, log_in, administrator, run_loop, viewer_api):
    run_loop(run_consumer), run_loop(run_publisher)
    log_in(administrator)

    page.goto("/admin/")
    click_control(page, "Add a list")
    choose_file(page, SITES)
    click_control(page, "Propose the fields")
    expect(page.locator("#preview")).to_contain_text("1201.5")
    page.get_by_label("Name of source_type").fill("usage")
    click_control(page, "Add a field")
    page.get_by_label("Name of the new field").last.fill("note")
    page.locator("#id_name").fill("site")
    click_control(page, "Save and load the file")
    expect(page).to_have_url(re.compile("/job/"))
    assert get_values("site")["S1"] == {
        "site_code": "S1",
        "site_name": "Site no. 1",
        "usage": "depot",
        "area": "1201.5",
        "opened": "2020-01-13",
        "note": None,
    }

    run_url = start_run(page, "reconciliation", "site")
    page.goto("/admin/handbook/site/")
    click_control(page, "Load a file")
    choose_file(page, SITES[:-1])
    page.get_by_label("The source's re-emission for a run").select_option(index=1)
    click_control(page, "Preview")
    expect(page.get_by_text("The saved mapping “First file” was applied.")).to_be_visible()
    click_control(page, "Load")
    expect(page).to_have_url(re.compile("/job/"))
    archive_missing_entry(page, run_url, "site", 11)
    assert read_published_states("site")["S11"]["is_archived"] is True
    assert len(viewer_api.get("handbook/site").json()["items"]) == 11

    topic = f"{make_unique_name()}.unit"
    emit_units(topic, range(1, 13))
    page.goto("/admin/handbook/referencelist/")
    click_control(page, "Add a list")
    click_control(page, "A Kafka topic")
    page.get_by_label("Topic").fill(topic)
    click_control(page, "Propose the fields")
    expect(page.locator("#preview")).to_contain_text("acme:12")
    click_control(page, "Save")
    expect(page.get_by_text("Added the list unit.")).to_be_visible()
    start_run(page, "bootstrap", "unit")
    emit_units(topic, range(1, 13))
    advance_until("completed")
    wait_until(lambda: get_totals("unit", "live")["live"] == 12)

    run_url = start_run(page, "reconciliation", "unit")
    emit_units(topic, range(1, 12))
    archive_missing_entry(page, run_url, "unit", 11)
    page.goto("/admin/handbook/unit/")
    click_control(page.locator(".field-entry_name"), "Unit 5")
    expect(page.get_by_label("Ancestors")).to_have_text("Unit 1 › Unit 2 › Unit 5")
    assert read_published_states("unit")["acme:12"]["is_archived"] is True
    subtree = viewer_api.get("handbook/unit", {"descendants_of": "acme:3"}).json()["items"]
    assert [item["id"] for item in subtree] == ["acme:6", "acme:7"]
