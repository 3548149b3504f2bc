import csv
import random

import pytest
from django.core.exceptions import PermissionDenied
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from core.accounts.roles import get_system_user
from core.errors import Refused
from core.jobs.execution.worker import run_ready_chunks
from core.models import AuditEvent
from handbook.models import Candidate, DeadLetter, Decision, Entry
from handbook.models.states import Resolution
from handbook.services import archiving, dead_letters, review, runs
from tests.handbook.support import (
    RUNS,
    advance_clock,
    deliver_messages,
    get_findings,
    get_published_states,
    get_recommendations,
    make_cities,
    make_city,
    make_country,
    make_currency,
    make_message,
    make_region,
    record_reemission,
    run_reconciliation,
    set_consumer_state,
    start_run,
)
from tests.support.admin import get_page_messages, get_page_url, run_action

pytestmark = pytest.mark.django_db


def decide_candidates(run, user, resolution=Resolution.ARCHIVED, selection=None, **options):
    selection = run.candidates.all() if selection is None else selection
    return review.decide_candidates(
        run_id=run.pk, selection=selection, resolution=resolution, acting_user=user, **options
    )


def get_archived_keys():
    return set(Entry.objects.filter(is_archived=True).values_list("pk", flat=True))


@pytest.fixture
def partial_run(hundred_cities):
    """The source stopped half way."""
    return run_reconciliation(make_country(), *make_cities(range(50, 100)))


def test_an_unsent_entry_is_not_recommended_for_archiving_until_the_counts_are_entered(hundred_cities):
    run = run_reconciliation(make_country(), *make_cities(range(1, 100)))
    assert get_recommendations(run) == {"city:0": "check"}

    for count, finding in [(100, "short_of_counts"), (9, "silence"), (99, "counts_met")]:
        record_reemission(run, city=count)
        assert get_findings(run) == {"city:0": finding}


def test_rows_created_since_the_count_do_not_stand_in_for_unsent_ones(hundred_cities, viewer_api):
    run = start_run()
    record_reemission(run, city=100)
    deliver_messages(make_country(), *make_cities(range(2, 100)), *make_cities(range(100, 105)))
    advance_clock(run, 11)
    assert get_recommendations(run) == {"city:0": "check", "city:1": "check"}
    assert "Enter a count taken after" in viewer_api.get(f"{RUNS}/{run.pk}").json()["warnings"][-1]

    # Had the source dropped the two, it would have counted 98 before making the new rows, or 103 after.
    for count, finding in [(105, "short_of_counts"), (98, "counts_met"), (103, "counts_met")]:
        record_reemission(run, city=count)
        assert set(get_findings(run).values()) == {finding}


def test_a_delete_at_the_source_outranks_every_doubt_and_a_late_event_outranks_that(partial_run):
    deliver_messages(make_message("city", None, key="0"), make_message("city", None, key="1"), make_city("1"))
    runs.advance_runs()

    assert [get_recommendations(partial_run)[f"city:{id}"] for id in "012"] == ["archive", "keep", "suspect"]


def test_an_open_dead_letter_with_no_id_makes_candidates_suspect_until_it_is_closed(hundred_cities, operator):
    run = run_reconciliation(make_country(), *make_cities(range(1, 100)), make_message("city", b"junk"), city=99)
    assert get_findings(run) == {"city:0": "unread_letters"}

    dead_letters.discard_dead_letters(selection=DeadLetter.objects.all(), acting_user=operator)
    runs.advance_runs()

    assert get_findings(run) == {"city:0": "counts_met"}


@pytest.mark.parametrize(
    ("pause", "lag", "counts", "finding"),
    [(0, 0, {}, "closed_early"), (2, 7, {}, "closed_early"), (2, 0, {}, "silence"), (0, 0, {"city": 99}, "counts_met")],
)
def test_closing_manually_makes_candidates_suspect_while_entries_are_arriving(
    hundred_cities, operator, pause, lag, counts, finding
):
    run = start_run(types=["city"])
    record_reemission(run, **counts)
    deliver_messages(*make_cities(range(1, 100)))
    advance_clock(run, pause, lag=lag)

    runs.close_window(run_id=run.pk, acting_user=operator)
    runs.advance_runs()

    assert get_findings(run) == {"city:0": finding}


@pytest.mark.parametrize(
    ("lost", "counts", "finding"), [(9, {}, "silence"), (10, {}, "country_missing"), (10, {"city": 110}, "counts_met")]
)
def test_a_country_that_lost_many_cities_is_suspect(hundred_cities, lost, counts, finding):
    deliver_messages(make_country("1", "Malta", "MT"), *make_cities(range(100, 120), country_id="1"))

    run = run_reconciliation(
        *make_cities(range(100)), *make_cities(range(100 + lost, 120), country_id="1"), types=["city"], **counts
    )

    assert set(get_findings(run).values()) == {finding}


def test_a_parent_with_live_children_and_a_region_known_only_through_cities_are_suspect(hundred_cities):
    deliver_messages(make_country("1", "Gone", "GO"), make_city("a", country_id="1", region=make_region()))

    run = run_reconciliation(*make_cities(range(100)), country=0, region=0, city=100)

    assert get_findings(run) == {
        "country:82": "live_children",
        "country:1": "counts_met",
        "region:3010": "region_of_cities",
        "city:a": "counts_met",
    }


def test_a_dead_letter_that_claims_the_code_recommends_archiving_its_holder():
    others = [make_currency(str(n), f"AA{chr(65 + n)}") for n in range(20)]
    deliver_messages(make_currency("ang", "ANG", 532), *others)

    run = run_reconciliation(
        make_currency("xcg", "XCG", 532), *(make_currency(str(n), f"AA{chr(65 + n)}") for n in range(20))
    )

    assert get_findings(run) == {"currency:ang": "code_claimed"}


def test_a_candidate_shows_its_twin_its_last_event_time_and_its_earlier_reports(
    hundred_cities, administrator, viewer_api
):
    deliver_messages(make_city("old", "Köln", latitude=50.93, longitude=6.95))
    first = run_reconciliation(make_country(), *make_cities(range(100)))
    decide_candidates(first, administrator, Resolution.KEPT)
    near, far = (
        make_city("near", "Koln", latitude=50.94, longitude=6.96),
        make_city("far", "Köln", latitude=53, longitude=7),
    )

    second = run_reconciliation(make_country(), *make_cities(range(100)), far, near)

    [item] = viewer_api.get(f"{RUNS}/{second.pk}/candidates").json()["items"]
    assert item.items() >= {"external_id": "old", "name": "Köln", "recommendation": "check"}.items()
    assert item["evidence"]["twin_id"] == "near"
    assert item["evidence"]["earlier_runs"] == [first.pk]
    assert item["evidence"]["last_sign_of_life"] is not None
    runs.cancel_run(run_id=second.pk, acting_user=administrator)
    third = run_reconciliation(
        make_country(), *make_cities(range(100)), make_city("far", "Köln", latitude=53, longitude=7)
    )
    assert third.candidates.get(entry="city:old").twin is None


@settings(max_examples=25)
@given(seed=st.integers(0, 999), share=st.sampled_from([0.01, 0.5, 0.9, 0.95, 0.99]), with_counts=st.booleans())
def test_wherever_the_source_stops_no_live_entry_is_recommended_for_archiving(seed, share, with_counts):
    def make_all_messages():
        currencies = [make_currency(str(n), f"AA{chr(65 + n)}") for n in range(12)]
        return [make_country(), *currencies, *(make_city(str(n), region=make_region(str(n % 7))) for n in range(120))]

    with transaction.atomic():
        deliver_messages(*make_all_messages())
        # Small lists may well be all but finished when the source stops.
        generator = random.Random(seed)
        rows = sorted(
            make_all_messages(), key=lambda row: generator.random() * (1 if row["list_name"] == "city" else 0.5)
        )
        sent = rows[: int(share * len(rows))]
        counts = {"country": 1, "currency": 12, "region": 7, "city": 120} if with_counts else {}

        recommended = set(get_recommendations(run_reconciliation(*sent, **counts)).values())

        assert recommended
        assert recommended <= ({"suspect"} if with_counts or share <= 0.5 else {"suspect", "check"})
        transaction.set_rollback(True)


def test_no_route_archives_a_suspect_candidate_without_acknowledgement_and_reason(
    partial_run, administrator_api, administrator_client
):
    candidate = partial_run.candidates.get(entry="city:0")
    decisions, one = f"{RUNS}/{partial_run.pk}/decisions", "admin/handbook/city/0/archive"
    for incomplete in ({}, {"reason": "Sure"}, {"acknowledge_suspect": True, "reason": " "}):
        responses = [
            administrator_api.post(one, incomplete),
            administrator_api.post(
                decisions, {"resolution": "archived", "candidate_ids": [candidate.pk], **incomplete}
            ),
            administrator_api.post(decisions, {"resolution": "archived", "filter": {}, **incomplete}),
        ]
        assert {(response.status_code, response.json()["code"]) for response in responses} == {(409, "suspect")}
        form = {"_confirmed": 1, "expected_count": 1, **incomplete}
        pages = [
            run_action(administrator_client, "archive", candidate, **form),
            administrator_client.post(
                "/admin/handbook/city/", {"action": "archive_selected", "_selected_action": "city:0", **form}
            ),
            administrator_client.post("/admin/handbook/city/0/archive/", form),
            administrator_client.post(
                f"{get_page_url(Candidate, 'archive_group')}?run={partial_run.pk}", form | {"expected_count": 50}
            ),
        ]
        assert all("acknowledge the doubt" in page.text for page in pages)
    assert get_archived_keys() == set()
    assert not Decision.objects.exists()

    administrator_api.post(one, {"acknowledge_suspect": True, "reason": "Merged in 2026"})

    candidate.refresh_from_db()
    assert candidate.resolution == "archived"
    assert candidate.reason == "Merged in 2026"
    assert candidate.resolved_by.username == "administrator"


def test_a_late_reemission_is_skipped_even_before_the_report_has_caught_up(report, administrator_api):
    deliver_messages(make_city("0"))

    body = {"resolution": "archived", "filter": {"recommendation": "archive"}, "expected_count": 3}
    result = administrator_api.post(f"{RUNS}/{report.pk}/decisions", body).json()

    assert result["skipped"] == [
        {"subject": "City 0 (city 0)", "reason": "The source has sent it since the window opened."}
    ]
    assert get_archived_keys() == {"city:1", "city:2"}
    assert administrator_api.post("admin/handbook/city/0/archive").json()["code"] == "sent_since"
    administrator_api.post(
        f"{RUNS}/{report.pk}/decisions", {"resolution": "kept", "filter": {"recommendation": "keep"}}
    )
    assert advance_clock(report, 0).status == "completed"


def test_an_archive_while_the_consumer_lags_is_reverted_when_the_event_arrives(report, administrator):
    delayed = make_city("0", version=1)
    set_consumer_state(lag=1)
    decide_candidates(report, administrator)

    deliver_messages(delayed)

    assert [state["is_archived"] for state in get_published_states("city:0")] == [False, True, False]


def test_select_all_covers_exactly_the_filtered_rows_and_the_confirmed_count(report, administrator_client):
    selected = report.candidates.first()
    selection = {"query": "q=%22City+1%22", "select_across": 1}

    page = run_action(administrator_client, "archive", selected, index=0, **selection)
    outdated = run_action(administrator_client, "archive", selected, _confirmed=1, expected_count=2, **selection)
    assert "Archive 1 candidate?" in page.text
    assert "now holds 1 row, not the 2" in outdated.text
    done = run_action(administrator_client, "archive", selected, _confirmed=1, expected_count=1, **selection)

    assert get_page_messages(done) == ["Archived 1 candidate."]
    assert get_archived_keys() == {"city:1"}
    assert AuditEvent.objects.get(action="candidates.archived").actor.username == "administrator"


def test_a_mistaken_archive_is_restored_and_repeats_change_nothing(report, administrator_api):
    responses = [administrator_api.post(f"admin/handbook/city/0/{verb}") for verb in ["archive"] * 2 + ["restore"] * 2]

    assert [(response.json()["is_archived"], response.json()["replica_version"]) for response in responses] == [
        *[(True, 2)] * 2,
        *[(False, 3)] * 2,
    ]
    assert AuditEvent.objects.filter(action__startswith="entry.").count() == 2


def test_an_undo_restores_what_it_can_lists_the_rest_and_does_not_reopen_the_run(administrator, administrator_api):
    deliver_messages(*(make_currency(code, code) for code in ("AAA", "BBB", "CCC", "DDD")))
    run = run_reconciliation(make_currency("DDD", "DDD"), currency=1)
    decision, _ = decide_candidates(run, administrator)
    deliver_messages(make_currency("new", "BBB"))
    archiving.restore_entries(keys=["currency:CCC"], acting_user=administrator)
    archiving.archive_entries(keys=["currency:CCC"], acting_user=administrator)

    result = administrator_api.post(f"{RUNS}/{run.pk}/decisions/{decision.pk}/undo", {"reason": "Too soon"}).json()

    assert result["done"] == 1
    assert get_archived_keys() == {"currency:BBB", "currency:CCC"}
    assert [item["subject"] for item in result["skipped"]] == ["Money BBB (currency BBB)"]
    # The restore of CCC had already reached the review.
    kept = run.candidates.filter(resolution="kept")
    assert set(kept.values_list("external_id", "resolved_by", "reason")) == {
        ("AAA", administrator.pk, "Too soon"),
        ("CCC", administrator.pk, ""),
    }
    assert advance_clock(run, 0).status == "completed"


def test_large_decisions_and_their_undo_are_jobs_behind_the_same_guard(partial_run, administrator, monkeypatch):
    monkeypatch.setattr("handbook.services.bulk.MAX_SYNCHRONOUS_ROWS", 20)
    with pytest.raises(Refused, match="and 49 more are suspect"):
        decide_candidates(partial_run, administrator)

    decision, result = decide_candidates(partial_run, administrator, acknowledge_suspect=True, reason="Confirmed")
    deliver_messages(make_city("7"))
    run_ready_chunks()
    result.job.refresh_from_db()
    assert result.job.rows_ok == len(get_archived_keys()) == 49
    assert result.job.rows_failed == 1

    review.undo_decision(run_id=partial_run.pk, decision_id=decision.pk, acting_user=administrator)
    run_ready_chunks()
    assert get_archived_keys() == set()
    assert partial_run.candidates.filter(resolution="kept").count() == 49


def test_the_system_user_can_neither_archive_nor_keep(report):
    for resolution in (Resolution.ARCHIVED, Resolution.KEPT):
        with pytest.raises(PermissionDenied, match="named administrator"):
            decide_candidates(report, get_system_user(), resolution)


def test_archiving_a_parent_counts_its_children_and_leaves_them(hundred_cities, administrator_client):
    url = "/admin/handbook/country/82/archive/"

    assert "100 live entries belong to them" in administrator_client.get(url).text
    administrator_client.post(url, {"_confirmed": 1, "expected_count": 1})

    assert get_archived_keys() == {"country:82"}


def test_the_report_is_grouped_and_downloads_with_no_formula_in_it(hundred_cities, viewer_api):
    deliver_messages(make_city("x", "=HYPERLINK(1)"), make_message("city", None, key="0"))
    run = run_reconciliation(make_country(), *make_cities(range(2, 100)))

    groups = viewer_api.get(f"{RUNS}/{run.pk}/groups").json()["items"]
    download = viewer_api.get(f"{RUNS}/{run.pk}/candidates", {"format": "csv", "recommendation": "check"})

    assert [(item["recommendation"], item["country_id"], item["pending"]) for item in groups] == [
        ("archive", "82", 1),
        ("check", "82", 2),
    ]
    rows = csv.DictReader(download.getvalue().decode("utf-8-sig").splitlines())
    assert {(row["name"], row["country"]) for row in rows} == {("'=HYPERLINK(1)", "Germany"), ("City 1", "Germany")}
    assert run.candidates.count() == 3
