import re

from playwright.sync_api import expect

from handbook.models import SourceState
from tests.handbook.sources.pull_support import PASSWORD, run_jobs
from tests.handbook.support import get_totals
from tests.handbook.test_list_admin_browser import click_control


def test_an_administrator_adds_a_query_schedules_it_and_sees_a_failed_pull(
    page, log_in, administrator, owner, settings
):
    settings.CELERY_TASK_ALWAYS_EAGER = False
    log_in(administrator)
    page.goto("/admin/handbook/referencelist/add/")
    click_control(page, "A PostgreSQL query")
    page.get_by_label("Connection URI").fill(owner.uri)
    page.get_by_label("Query").fill("SELECT code, name, factor, since\nFROM units WHERE 1 / divisor = 1")
    click_control(page, "Propose the fields")
    expect(page.locator("#preview")).to_contain_text("Ünit 7")
    assert PASSWORD not in page.content()
    click_control(page, "Save and pull")
    expect(page).to_have_url(re.compile("/jobs/"))
    run_jobs()
    assert get_totals("units", "live") == {"live": 30}

    page.goto("/admin/handbook/referencelist/units/change/")
    click_control(page.locator("#content"), "Source")
    click_control(page, "Set the schedule")
    page.get_by_label("Every").fill("6")
    click_control(page, "Save")
    expect(page.get_by_text("Saved the schedule: Every 6 hours")).to_be_visible()
    owner.publish_rows(owner.rows, fail_at=15)
    click_control(page, "Pull now")
    page.get_by_role("button", name="Pull now").click()
    expect(page).to_have_url(re.compile("/jobs/"))
    run_jobs()

    page.goto("/admin/handbook/units/source/")
    expect(page.get_by_role("alert")).to_contain_text("The last pull failed. The query failed: division by zero")
    assert SourceState.objects.get().row_count == 30
