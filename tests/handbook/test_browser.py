from msgspec.structs import replace
from playwright.sync_api import expect

from handbook.models import Conflict, DeadLetter, Entry, ResyncRun
from handbook.services import definitions
from tests.handbook.support import (
    advance_clock,
    deliver_messages,
    get_list_status,
    get_state,
    make_cities,
    make_city,
    make_country,
    make_currency,
    make_tombstone,
    run_reconciliation,
)
from tests.support.users import make_user

expect.set_options(timeout=20_000)


def click_control(scope, name):
    scope.get_by_role("link", name=name, exact=True).or_(scope.get_by_role("button", name=name, exact=True)).click()


def test_a_review_from_starting_the_run_to_undoing_a_group(page, log_in, administrator):
    deliver_messages(
        make_country(),
        make_country("1", "Malta", "MT"),
        *make_cities(range(100)),
        *make_cities(["a", "b"], country_id="1"),
    )
    log_in(administrator)
    page.goto("/admin/")
    click_control(page, "Start a reconciliation")
    click_control(page, "Start")
    click_control(page, "Record the re-emission")
    page.get_by_label("Rows in the source's city list").fill("97")
    click_control(page, "Record")

    # The page follows the run by itself.
    deliver_messages(make_country(), make_country("1", "Malta", "MT"), *make_cities(range(3, 100)))
    expect(page.get_by_text("97 of 97")).to_be_visible()
    advance_clock(ResyncRun.objects.get(), 11)
    group = page.locator("#city-archive")
    expect(group).to_contain_text("5 pending")

    group.get_by_text("By country").click()
    click_control(group.get_by_role("row", name="Germany"), "Archive")
    expect(page.get_by_role("heading", name="Archive 3 candidates?")).to_be_visible()
    page.get_by_label("Reason").fill("Merged")
    click_control(page, "Archive")
    expect(group).to_contain_text("2 pending")
    assert set(Entry.objects.filter(is_archived=True).values_list("external_id", flat=True)) == {"0", "1", "2"}

    click_control(group, "Keep all")
    click_control(page, "Keep")
    expect(page.get_by_text("Every candidate is decided.")).to_be_visible()
    click_control(page.locator("#decisions").get_by_role("row", name="archived"), "Undo")
    click_control(page, "Undo")
    expect(page.get_by_text("Restored 3 entries.")).to_be_visible()
    assert not Entry.objects.filter(is_archived=True).exists()


def test_archiving_the_holder_of_a_code_and_replaying_the_dead_letter(page, log_in, administrator):
    deliver_messages(make_currency("ang", "ANG", 532), make_currency("xcg", "XCG", 532))
    log_in(administrator)
    page.goto("/admin/handbook/currency/")
    click_control(page, "Money ANG")
    click_control(page, "Archive")
    click_control(page, "Archive")

    page.goto("/admin/")
    click_control(page, "1 dead letter")
    page.get_by_role("checkbox").last.check()
    page.locator("select[name=action]").select_option("replay_selected")
    click_control(page, "Run")
    click_control(page, "Replay")

    expect(page.get_by_text("Replayed 1 dead letter.")).to_be_visible()
    assert get_state("currency:xcg")["numeric"] == "532"
    assert DeadLetter.objects.get().closed_by == administrator


def test_accepting_a_group_of_conflicts_and_deciding_deletes_without_a_resync(page, log_in, administrator):
    deliver_messages(make_country(), *(make_city(str(index), version=500) for index in range(4)))
    deliver_messages(make_currency("eur", "EUR", version=500))
    deliver_messages(make_city("0", "Bonn", version=2), make_city("1", "Köln", version=2))
    deliver_messages(make_currency("eur", "EUR", name="Euro", version=2), *(make_tombstone("city", id) for id in "23"))
    log_in(administrator)

    page.goto("/admin/handbook/conflict/?type=city")
    expect(page.get_by_role("row", name="name City 0 Bonn", exact=True)).to_be_visible()
    expect(page.get_by_role("row", name="source version 500 2", exact=True)).to_have_count(2)
    page.locator("#action-toggle").check()
    page.locator("select[name=action]").select_option("accept_selected")
    click_control(page, "Run")
    page.get_by_label("Reason").fill("The source moved")
    click_control(page, "Accept")
    expect(page.get_by_text("Accepted 2 conflicts.")).to_be_visible()
    assert [get_state(f"city:{id}")["name"] for id in "01"] == ["Bonn", "Köln"]
    assert Conflict.objects.get(status="open").key == "currency:eur"
    assert get_list_status("city").problems == ["Deletes to decide"]

    page.goto("/admin/handbook/deletes/")
    click_control(page.locator("#city-archive"), "Archive all")
    expect(page.get_by_text("City 2 (city 2), City 3 (city 3).")).to_be_visible()
    click_control(page, "Archive")
    expect(page.get_by_text("No delete awaits a decision.")).to_be_visible()
    assert get_state("city:2")["is_archived"]
    assert get_list_status("city").in_sync
    assert not ResyncRun.objects.exists()


def test_replacing_a_group_with_its_twins_waits_for_a_second_administrator(page, log_in, administrator):
    definition = replace(definitions.get_stored_definition("city"), approval_threshold=2)
    definitions.define_list(definition=definition, acting_user=administrator)
    deliver_messages(make_country(), *make_cities(range(100)))
    twins = [make_city(f"100{id}", f"City {id}") for id in "01"]
    run = run_reconciliation(make_country(), *make_cities(range(3, 100)), *twins, city=99)
    log_in(administrator)
    page.set_viewport_size({"width": 1280, "height": 800})

    page.goto(f"/admin/handbook/resyncrun/{run.pk}/change/")
    click_control(page.locator("#city-archive"), "Replace with twin")
    expect(page.get_by_text("City 0 (city 0) → City 0 (city 1000)")).to_be_visible()
    page.get_by_label("Reason").fill("New ids")
    click_control(page, "Replace")
    expect(page.get_by_text("Nothing has changed yet")).to_be_visible()
    expect(page.get_by_role("link", name="Approve", exact=True)).to_have_count(0)
    assert not Entry.objects.filter(is_archived=True).exists()

    log_in(make_user("Administrator", "colleague"))
    page.reload()
    click_control(page, "Approve")
    click_control(page, "Approve")
    expect(page.get_by_text("Archived 2 entries.")).to_be_visible()
    click_control(page, "Show the candidates")
    expect(page.get_by_role("columnheader", name="Decided")).to_be_in_viewport(ratio=1)
    click_control(page, "City 1 (city 1)")
    expect(page.get_by_text("Replaced by")).to_be_visible()
    assert [get_state(f"city:{id}").get("replaced_by") for id in "012"] == ["1000", "1001", None]
