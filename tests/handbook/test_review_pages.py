"""What the review's pages say, and what their forms let an administrator correct."""

import re

import pytest

from core.errors import Refused
from core.models import AuditEvent
from handbook.models import Candidate, DeadLetter, Decision, ResyncRun
from handbook.models.states import Resolution
from handbook.replica import usage as usage_registry
from handbook.services import archiving, dead_letters, review, runs, usage
from tests.handbook.support import (
    deliver_messages,
    get_state,
    make_cities,
    make_city,
    make_country,
    make_currency,
    make_tombstone,
    run_reconciliation,
    start_run,
)
from tests.support.admin import get_page_messages, get_page_url, run_action
from tests.support.users import make_user

pytestmark = pytest.mark.django_db
CANDIDATES = "/admin/handbook/candidate/"
DELETES = "admin/handbook/deletes"


def decide_candidates(run, user, resolution, **filters):
    selection = Candidate.objects.filter(**filters)
    return review.decide_candidates(
        run_id=run and run.pk, selection=selection, resolution=Resolution(resolution), acting_user=user
    )[0]


def undo_decision(decision, user):
    return review.undo_decision(run_id=decision.run_id, decision_id=decision.pk, acting_user=user)


def get_listed_ids(client, query):
    return [row.external_id for row in client.get(f"{CANDIDATES}?{query}").context["cl"].result_list]


def get_message_levels(response):
    return [message.level_tag for message in response.context["messages"]]


def test_a_cancelled_runs_candidates_are_withdrawn_and_deciding_one_is_a_warning(
    report, administrator, administrator_client
):
    runs.cancel_run(run_id=report.pk, acting_user=administrator)

    assert get_listed_ids(administrator_client, "") == []
    assert len(get_listed_ids(administrator_client, f"run={report.pk}&resolution=withdrawn")) == 3
    assert f"/resyncrun/{report.pk}/" not in administrator_client.get("/admin/handbook/city/0/change/").text
    response = run_action(
        administrator_client, "keep", report.candidates.first(), query="resolution=withdrawn", index=0
    )
    assert get_page_messages(response) == ["Nothing was changed: none of the selected candidates is pending."]
    assert get_message_levels(response) == ["warning"]


def test_a_confirmation_that_was_rejected_for_its_count_accepts_the_new_count(
    report, administrator, administrator_client
):
    url = f"{get_page_url(Candidate, 'archive_group')}?run={report.pk}"
    decide_candidates(report, administrator, "kept", external_id="0")

    page = administrator_client.post(url, {"_confirmed": 1, "expected_count": 3}).text
    assert "now holds 2 rows, not the 3" in page
    [count] = re.findall(r'name="expected_count" value="(\d+)"', page)
    response = administrator_client.post(url, {"_confirmed": 1, "expected_count": count}, follow=True)

    assert get_page_messages(response) == ["Archived 2 candidates."]


def test_confirmations_decisions_and_audit_rows_name_what_was_decided(report, administrator, administrator_client):
    deliver_messages(make_city("bad", latitude=999))
    confirmation = administrator_client.get(f"{get_page_url(Candidate, 'keep_group')}?run={report.pk}")
    decide_candidates(report, administrator, "kept")
    dead_letters.discard_dead_letters(selection=DeadLetter.objects.all(), acting_user=administrator)

    assert "City 0 (city 0), City 1 (city 1), City 2 (city 2)." in confirmation.text
    summary = "Cities in Germany: City 0, City 1, City 2"
    assert summary in administrator_client.get(get_page_url(report, "change", report.pk)).text
    assert AuditEvent.objects.get(action="candidates.kept").details["summary"] == summary
    details = AuditEvent.objects.get(action="dead_letters.discarded").details
    assert details["first_selected"] == ["city:bad"]
    assert details["reason_codes"] == {"invalid_latitude": 1}


def test_a_restore_reaches_the_review_and_a_second_undo_changes_nothing(report, administrator, administrator_client):
    decision, colleague = decide_candidates(report, administrator, "archived"), make_user("Administrator", "colleague")
    archiving.restore_entries(keys=["city:0"], acting_user=administrator)
    url = f"{get_page_url(Candidate, 'undo')}?decision={decision.pk}"
    assert "Restore the 2 entries" in administrator_client.get(url).text

    assert undo_decision(decision, colleague).done == 2
    response = administrator_client.post(url, {"_confirmed": 1}, follow=True)

    assert get_message_levels(response) == ["warning"]
    assert Decision.objects.get().undone_by == colleague
    assert AuditEvent.objects.get(action="candidates.undone").actor == colleague


def test_undoing_a_keep_reopens_the_run_with_current_evidence(report, administrator):
    decision = decide_candidates(report, administrator, "kept")
    deliver_messages(make_city("0"))
    archiving.archive_entries(keys=["city:1"], acting_user=administrator)

    result = undo_decision(decision, administrator)

    assert [row.subject for row in result.skipped] == ["City 1 (city 1)"]
    pending = report.candidates.filter(resolution="pending")
    assert dict(pending.values_list("external_id", "finding")).keys() == {"0", "2"}
    assert pending.get(external_id="0").recommendation == "keep"
    assert ResyncRun.objects.active().get() == report
    decide_candidates(report, administrator, "kept")
    assert not ResyncRun.objects.active().exists()


def test_a_keep_cannot_be_undone_once_a_later_run_has_started(report, administrator):
    decision = decide_candidates(report, administrator, "kept")
    later = start_run(types=["currency", "country"])

    with pytest.raises(Refused, match=f"run {later.pk} has started after it"):
        undo_decision(decision, administrator)

    assert Decision.objects.get().undone_at is None


def test_undoing_a_keep_queues_only_the_deletes_that_still_stand(hundred_cities, administrator):
    deliver_messages(*(make_tombstone("city", id) for id in "012"))
    decision = decide_candidates(None, administrator, "kept")
    deliver_messages(make_city("0"), make_city("1"))
    deliver_messages(make_tombstone("city", "1"))

    assert undo_decision(decision, administrator).done == 1

    assert sorted(Candidate.objects.filter(resolution="pending").values_list("external_id", flat=True)) == ["1", "2"]


def test_a_count_is_cleared_by_emptying_its_field(report, operator_client):
    url = get_page_url(report, "reemission", report.pk)

    unchanged = operator_client.post(url, {"_confirmed": 1, "city": 97}, follow=True)
    cleared = operator_client.post(url, {"_confirmed": 1, "city": ""}, follow=True)

    assert get_message_levels(unchanged) == ["warning"]
    assert get_message_levels(cleared) == ["success"]
    assert report.progress.get(type="city").source_count is None
    assert set(report.candidates.values_list("recommendation", flat=True)) == {"check"}


def test_a_quiet_period_longer_than_the_timeout_is_rejected(operator_client):
    form = {"_confirmed": 1, "mode": "bootstrap", "types": "city", "quiet_minutes": 20, "timeout_minutes": 10}

    assert "could only time out" in operator_client.post(get_page_url(ResyncRun, "start"), form).text
    assert not ResyncRun.objects.exists()


def test_a_completed_run_gives_no_advice_for_an_open_one(hundred_cities, administrator, viewer_client):
    run = run_reconciliation(make_country(), *make_cities(range(1, 100)), city=9)
    url = get_page_url(run, "change", run.pk)
    assert "Enter a count" in viewer_client.get(url).text

    decide_candidates(run, administrator, "kept")

    assert "Enter a count" not in viewer_client.get(url).text


def test_candidate_search_ignores_accents_and_an_unknown_group_selects_nothing(germany, viewer_client):
    deliver_messages(make_city("1", "Köln"), make_city("2", "Bonn"), *(make_tombstone("city", id) for id in "12"))

    assert get_listed_ids(viewer_client, "q=koln") == get_listed_ids(viewer_client, "q=K%C3%96LN") == ["1"]
    assert get_listed_ids(viewer_client, "q=2") == ["2"]
    assert get_listed_ids(viewer_client, "type=city&group=404") == []


@pytest.fixture
def deleted_countries(hundred_cities, monkeypatch):
    """Germany has 100 cities, Malta 1 city and 7 rows of a registered counter, and Gone nothing."""

    def count_rows(schema, external_ids):
        counts = {id: 7 for id in external_ids if (schema.name, id) == ("country", "1")}
        return [usage_registry.Usage("orders", counts, "/orders/?country={}".format)]

    monkeypatch.setattr(usage_registry, "_counters", [count_rows])
    deliver_messages(make_country("1", "Malta", "MT"), make_country("2", "Gone", "GO"), make_city("v", country_id="1"))
    deliver_messages(*(make_tombstone("country", id) for id in ("1", "2", "82")))
    usage.refresh_outdated_usage()


def test_a_confirmation_counts_the_usage_and_links_to_its_rows(deleted_countries, administrator_client):
    page = administrator_client.get(f"{get_page_url(Candidate, 'archive_group')}?run=deletes").text

    assert "101 live entries belong to them" in page
    assert 'href="/orders/?country=1">7 orders<' in page
    [url] = re.findall(r'Malta \(country 1\): <a class="rd-link" href="([^"]+)">1 in Cities', page)
    assert [entry.key for entry in administrator_client.get(url).context["cl"].result_list] == ["city:v"]


def test_candidates_are_filtered_and_sorted_by_usage(deleted_countries, viewer_client, viewer_api):
    first_page = viewer_api.get(DELETES, {"order": "usage", "limit": 2}).json()
    second_page = viewer_api.get(DELETES, {"order": "usage", "cursor": first_page["next"]}).json()

    assert [item["evidence"]["usage_count"] for item in first_page["items"] + second_page["items"]] == [100, 8, 0]
    assert get_listed_ids(viewer_client, "usage=unused") == ["2"]
    assert get_listed_ids(viewer_client, "usage=used&o=-4") == ["82", "1"]


def test_a_decision_about_unused_candidates_counts_their_usage_again(deleted_countries, administrator_api):
    deliver_messages(make_city("new", country_id="2"), make_currency("dem", "DEM"), make_tombstone("currency", "dem"))

    result = administrator_api.post(f"{DELETES}/decisions", {"resolution": "archived", "filter": {"in_use": False}})

    assert result.json()["done"] == 1
    assert get_state("currency:dem")["is_archived"]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("candidate/archive_group/", 403, "needs the Administrator role"),
        ("candidate/download_group/?run=deletes&type=nothing", 404, "no list named"),
        ("candidate/?run=404", 404, "There is no run"),
        ("resyncrun/404/change/", 404, "There is no resync run with the id"),
    ],
)
def test_an_error_page_of_the_review_names_its_cause(viewer_client, path, status, cause):
    response = viewer_client.get(f"/admin/handbook/{path}")

    assert response.status_code == status
    assert cause in response.text


def test_a_page_past_the_end_of_a_long_list_shows_its_last_entries(hundred_cities, viewer_client, monkeypatch):
    monkeypatch.setattr("core.web.admin.pagination.MAX_EXACT_COUNT", 60)

    assert len(viewer_client.get("/admin/handbook/city/?p=9").context["cl"].result_list) == 50
