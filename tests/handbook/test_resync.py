from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import orjson
import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.models import F
from structlog.testing import capture_logs

from core.alerts import get_open_alerts
from core.errors import Refused
from handbook import tasks
from handbook.models import Change, PublisherState, ResyncRun, WaitingEvent
from handbook.replica.history import get_last_change_id
from handbook.resync.lifecycle import lock_active_run
from handbook.resync.report import build_report
from handbook.resync.summary import get_warnings
from handbook.services import archiving, runs
from tests.handbook.support import (
    RUNS,
    advance_clock,
    deliver_messages,
    get_entry,
    get_findings,
    make_cities,
    make_city,
    make_country,
    make_message,
    record_reemission,
    run_reconciliation,
    set_consumer_state,
    start_run,
)

pytestmark = pytest.mark.django_db


def get_alert_kinds():
    tasks.check_alerts()
    return set(get_open_alerts().values_list("kind", flat=True))


def get_progress(run, list_name, *names):
    return run.progress.values(*names).get(type=list_name)


def test_a_bootstrap_completes_once_its_changes_are_published():
    set_consumer_state()
    run = start_run("bootstrap", types=["country", "city"])
    record_reemission(run, country=1, city=10)
    deliver_messages(make_country(), *make_cities(range(10)))

    assert advance_clock(run, 11).status == "running"
    assert run.closed_by == "quiet"
    PublisherState.objects.update(published_id=get_last_change_id())

    assert advance_clock(run, 0).status == "completed"
    assert get_warnings(run) == []


def test_a_bootstrap_that_leaves_a_waiting_row_and_a_dead_letter_fails_and_counts_them():
    run = start_run("bootstrap", types=["country", "city"])
    record_reemission(run, country=1, city=12)
    unapplied = make_city("orphan", country_id="0"), make_city("bad", latitude=999)
    deliver_messages(make_country(), *make_cities(range(10)), *unapplied)
    PublisherState.objects.update(published_id=get_last_change_id())

    assert advance_clock(run, 11).status == "failed"
    assert run.failure == "Not every row is in the replica: it left 1 waiting row and 1 dead letter."
    assert get_progress(run, "city", "seen", "applied", "dead_lettered") == {
        "seen": 12,
        "applied": 10,
        "dead_lettered": 1,
    }


@pytest.mark.parametrize(
    ("fields", "remainder"),
    [({"latitude": 999}, "200 dead letters"), ({"country_id": "0"}, "200 waiting rows"), ({}, "200 conflicts")],
)
def test_a_bootstrap_fails_if_none_of_its_rows_was_applied(germany, fields, remainder):
    if not fields:
        deliver_messages(*(make_city(str(number), "Before the move", version=500) for number in range(200)))
    run = start_run("bootstrap", types=["city"])
    deliver_messages(*make_cities(range(200), **fields))
    PublisherState.objects.update(published_id=get_last_change_id())

    assert advance_clock(run, 11).status == "failed"
    assert run.failure == f"Not every row is in the replica: it left {remainder}."


def test_a_bootstrap_is_quiet_only_once_every_chosen_list_has_been_seen():
    run = start_run("bootstrap", types=["country", "city"])
    deliver_messages(make_country())
    assert advance_clock(run, 30).window_is_open

    deliver_messages(make_city("1"))

    assert not advance_clock(run, 11).window_is_open


@pytest.mark.parametrize(
    ("sent_count", "minutes", "cause"),
    [(0, 121, "received nothing"), (5, 11, "fell short of the source's counts: 5 of 10 (city)")],
)
def test_a_failed_bootstrap_names_the_cause(germany, sent_count, minutes, cause):
    run = start_run("bootstrap")
    record_reemission(run, city=10)
    deliver_messages(*make_cities(range(sent_count)))

    assert advance_clock(run, minutes).status == "failed"
    assert cause in run.failure


def test_a_bootstrap_that_times_out_fails(germany):
    run = start_run("bootstrap")
    deliver_messages(make_city("1"))

    assert advance_clock(run, 121).status == "failed"
    assert run.failure == ("Its window timed out before the source fell quiet.")


def test_a_resync_with_no_change_is_all_stale_publishes_nothing_and_completes(hundred_cities):
    change_count = Change.objects.count()

    run = run_reconciliation(make_country(), *make_cities(range(100)))

    assert run.status == "completed"
    assert not run.candidates.exists()
    assert Change.objects.count() == change_count
    assert get_progress(run, "city", "seen", "stale", "applied") == {"seen": 100, "stale": 100, "applied": 0}


def test_only_live_silent_entries_of_the_chosen_lists_are_candidates(hundred_cities, administrator):
    archiving.archive_entries(keys=["city:1"], acting_user=administrator)

    run = run_reconciliation(
        make_city("2", latitude=999), make_city("3", country_id="unknown"), *make_cities(range(4, 100)), types=["city"]
    )

    assert list(get_findings(run)) == ["city:0"]
    assert not get_entry("city:0").is_archived


def test_building_a_report_again_adds_no_duplicate_and_keeps_decisions(report, administrator):
    archiving.archive_entries(keys=["city:0"], acting_user=administrator)

    with lock_active_run(report.pk) as (writer, run):
        build_report(writer, run)

    assert sorted(report.candidates.values_list("resolution", flat=True)) == ["archived", "pending", "pending"]


def test_closing_the_window_freezes_the_counters(report):
    deliver_messages(*make_cities(range(100)))

    assert get_progress(report, "city", "seen", "stale") == {"seen": 97, "stale": 97}


def test_a_source_that_never_answers_reaches_the_timeout_and_not_the_quiet_period(hundred_cities):
    run = start_run()
    record_reemission(run)
    assert advance_clock(run, 60).window_is_open

    assert advance_clock(run, 61).closed_by == "timeout"
    assert set(get_findings(run).values()) == {"timed_out"}
    assert get_alert_kinds() == {"window_timed_out", "many_candidates"}


@pytest.mark.parametrize(
    "consumer_state", [{"last_heard": timedelta(minutes=1)}, {"lag": 5}, {"steady_for": timedelta(minutes=9)}], ids=str
)
def test_the_quiet_timer_needs_a_consumer_that_is_alive_and_has_kept_up(hundred_cities, consumer_state):
    run = start_run()
    deliver_messages(*make_cities(range(60)))

    assert advance_clock(run, 30, **consumer_state).window_is_open
    assert advance_clock(run, 0).closed_by == "quiet"


def test_an_ordinary_edit_does_not_start_the_timer_and_steady_edits_do_not_reset_it(hundred_cities):
    run = start_run()
    deliver_messages(make_city("0", "Edited", version=2))
    assert advance_clock(run, 30).window_is_open

    deliver_messages(make_country(), *make_cities(range(100)))
    for version in (3, 4):
        assert advance_clock(run, 4).window_is_open
        deliver_messages(make_city("0", f"Edit {version}", version=version))

    assert advance_clock(run, 4).status == "completed"


def test_a_new_key_resets_the_timer(hundred_cities):
    run = start_run()
    deliver_messages(*make_cities(range(60)))
    advance_clock(run, 9)
    deliver_messages(make_city("60"))

    assert advance_clock(run, 9).window_is_open


def test_a_run_warns_of_conditions_that_weaken_its_evidence(hundred_cities, administrator):
    deliver_messages(make_message("city", b"junk", key="7"), make_city("5", version=9))
    archiving.archive_entries(keys=["city:6"], acting_user=administrator)
    run = start_run()
    deliver_messages(make_city("5", "Older", version=2), make_city("6"))

    assert get_warnings(run) == [
        "The consumer was down when the run started.",
        "1 dead letter was open when the run started.",
        "City: the source's versions went backwards in 1 event.",
        "City: the source restored 1 archived entry.",
    ]


def test_an_empty_replica_cannot_be_reconciled(operator_api):
    response = operator_api.post(RUNS, {"mode": "reconciliation"})

    assert response.status_code == 409
    assert response.json()["code"] == "replica_empty"


@pytest.mark.django_db(transaction=True)
def test_of_two_starts_at_once_one_is_refused_naming_the_other():
    barrier = Barrier(2)

    def try_start_run(_):
        barrier.wait()
        try:
            return start_run("bootstrap")
        except Refused as error:
            return str(error)
        finally:
            connection.close()

    with ThreadPoolExecutor(2) as pool:
        outcomes = set(pool.map(try_start_run, range(2)))

    run = ResyncRun.objects.get()
    assert outcomes == {run, f"Run {run.pk} (bootstrap) is running. Finish or cancel it first."}


def test_cancelling_keeps_the_decisions_and_frees_the_lock(report, administrator, operator_api):
    archiving.archive_entries(keys=["city:0"], acting_user=administrator)
    assert operator_api.post(RUNS, {"mode": "reconciliation"}).status_code == 409

    assert operator_api.post(f"{RUNS}/{report.pk}/cancel").json()["status"] == "cancelled"
    started = operator_api.post(RUNS, {"mode": "reconciliation", "types": ["city"], "quiet_seconds": 5})

    assert started.status_code == 201
    assert started.json()["initiator"] == "operator"
    assert report.candidates.get(entry="city:0").resolution == "archived"
    assert operator_api.post(f"{RUNS}/{report.pk}/close").json()["code"] == "run_ended"


@pytest.mark.django_db(transaction=True)
def test_the_commands_take_a_run_from_start_to_cancel(hundred_cities, operator, capsys):
    def run_resync_command(*arguments):
        call_command("resync", *arguments, "--json", "--user", "operator")
        return orjson.loads(capsys.readouterr().out)

    started = run_resync_command(
        "start", "--mode", "reconciliation", "--types", "City", "--quiet", "90s", "--timeout", "1h"
    )
    run_resync_command("reemission", "--counts", "city=99")
    deliver_messages(*make_cities(range(99)))
    closed = run_resync_command("close", "--wait")

    assert started.items() >= {"types": ["city"], "quiet_seconds": 90, "timeout_seconds": 3600}.items()
    assert closed["status"] == "awaiting_review"
    assert closed["progress"][0]["candidates"] == 1
    assert run_resync_command("cancel")["status"] == run_resync_command("status")["status"] == "cancelled"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["start", "--mode", "bootstrap", "--quiet", "soon"], "--quiet must be a duration"),
        (["start", "--mode", "bootstrap", "--types", "towns"], "'towns' is not one of these lists"),
        (["start", "--mode", "bootstrap", "--user", "viewer"], "needs the Operator role"),
        (["start", "--mode", "bootstrap", "--user", "nobody"], "no active user named 'nobody'"),
        (["status"], "no run yet"),
    ],
)
def test_a_command_names_the_cause_of_its_error(viewer, arguments, cause):
    with pytest.raises(CommandError, match=cause):
        call_command("resync", *arguments)


def test_each_stage_is_logged_under_the_correlation_id(
    hundred_cities, administrator, django_capture_on_commit_callbacks
):
    with capture_logs() as logs, django_capture_on_commit_callbacks(execute=True):
        run = start_run()
        runs.advance_runs()
        deliver_messages(make_country(), *make_cities(range(99)))
        advance_clock(run, 11)
        archiving.archive_entries(keys=["city:99"], acting_user=administrator)

    assert [line["event"] for line in logs if line.get("correlation_id") == str(run.correlation_id)] == [
        *("resync-started", "window-progress", "window-closed", "report-built"),
        *("candidate-resolved", "resync-completed"),
    ]


def test_alerts_open_with_their_causes_and_clear_with_them(hundred_cities, operator):
    run = run_reconciliation(
        make_country(), *make_cities(range(99)), make_city("99", latitude=999), make_city("x", country_id="0")
    )
    assert get_alert_kinds() == {"dead_letters_in_window", "dead_letters_open"}
    deliver_messages(make_city("99"))
    assert get_alert_kinds() == set()

    WaitingEvent.objects.update(since=F("since") - timedelta(minutes=6))
    Change.objects.update(occurred_at=F("occurred_at") - timedelta(minutes=3))
    ResyncRun.objects.update(finished_at=run.finished_at - timedelta(days=91))
    set_consumer_state(last_heard=timedelta(minutes=3))
    assert get_alert_kinds() == {"rows_waiting", "publisher_stalled", "reconciliation_overdue", "consumer_stalled"}

    deliver_messages(make_country("0", "Nowhere", "XX"))
    PublisherState.objects.update(published_id=get_last_change_id())
    run = run_reconciliation(make_country(), make_country("0", "Nowhere", "XX"), *make_cities(range(100)))
    ResyncRun.objects.filter(pk=run.pk).update(report_built_at=F("report_built_at") - timedelta(days=8))
    assert get_alert_kinds() == {"review_overdue", "reconciliation_overdue"}


def test_open_dead_letters_raise_an_alert_outside_any_run(germany):
    set_consumer_state()
    deliver_messages(*make_cities(range(30), latitude=999))

    assert get_alert_kinds() == {"dead_letters_open"}
    assert get_open_alerts().get().message == "The list city has 30 open dead letters."

    deliver_messages(*make_cities(range(30)))
    assert get_alert_kinds() == set()
