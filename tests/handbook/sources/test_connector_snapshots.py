"""The orders of rows and notifications that a real connector produces only under faults."""

from datetime import timedelta

import pytest
from django.db.models import F

from handbook.connector_snapshots.signals import SourceTable, find_table_scan, identify_table
from handbook.consumer.loop import run_consumer
from handbook.models import ResyncRun
from handbook.resync.summary import get_next_step
from tests.handbook.sources.snapshot_support import ScriptedConnector, advance_jobs
from tests.handbook.support import get_recommendations, get_totals, start_run
from tests.support.waiting import wait_until


@pytest.fixture
def connector(own_topics, run_loop, settings):
    """The replica has parts 0 to 29, and the connector has received the signal of `connector.run`."""
    settings.CELERY_TASK_ALWAYS_EAGER = False
    connector = ScriptedConnector()
    connector.send_changes("c", range(30))
    run_loop(run_consumer)
    wait_until(lambda: get_totals("part", "live")["live"] == 30)
    connector.run = start_run(types=["part"])
    connector.wait_for_signal()
    return connector


def wait_for_end_of_window(run):
    wait_until(lambda: advance_jobs(run) != "running", interval=0.2)


def end_quiet_period(run):
    assert advance_jobs(run) == "running"
    ResyncRun.objects.update(quiet_seconds=0)
    wait_for_end_of_window(run)


def test_new_rows_cannot_stand_in_for_rows_that_the_notification_overtook(connector):
    run = connector.run
    assert connector.signal["data"]["data-collections"] == ["public.parts"]
    connector.send_completion(30, signal_id="an earlier signal")
    connector.send_changes("r", range(1, 27))
    connector.send_changes("u", [27])
    connector.send_changes("c", [100, 101, 102])
    connector.send_completion(29)
    connector.send_changes("c", [104])

    assert advance_jobs(run) == "running"
    assert "Waiting for the last of them" in get_next_step(run)

    connector.delay_next_changes()
    connector.send_changes("r", [28, 29])
    wait_for_end_of_window(run)
    assert get_recommendations(run) == {"part:0": "archive"}


def test_a_row_deleted_during_the_scan_is_explained_once_every_partition_has_moved_on(connector):
    connector.send_changes("r", range(2, 30))
    connector.send_changes("d", [1])
    connector.send_completion(29)
    assert advance_jobs(connector.run) == "running"

    connector.send_changes("u", [2, 3])

    wait_for_end_of_window(connector.run)
    assert get_recommendations(connector.run) == {"part:0": "archive", "part:1": "archive"}


def test_a_doubt_that_outlasts_the_quiet_period_recommends_no_archiving(connector):
    connector.send_changes("r", range(1, 30))
    connector.send_changes("c", [100])
    connector.send_completion(30)

    end_quiet_period(connector.run)

    assert get_recommendations(connector.run) == {"part:0": "check"}
    assert "uncertain" in connector.run.end_warnings[0]


@pytest.mark.parametrize(
    ("status", "cause"),
    [("SUCCEEDED", "only 29 reached"), ("SQL_EXCEPTION", "status SQL_EXCEPTION"), (None, "acknowledge the signal")],
)
def test_a_snapshot_that_is_short_fails_or_is_unanswered_fails_the_run(connector, status, cause):
    run = connector.run
    connector.send_changes("r", range(29))
    if status:
        connector.send_completion(30, status)
    advance_jobs(run)

    if status:
        ResyncRun.objects.update(quiet_seconds=0)
    else:
        ResyncRun.objects.update(window_started_at=F("window_started_at") - timedelta(hours=2))

    assert advance_jobs(run) == "failed"
    assert cause in run.failure
    assert not run.candidates.exists()


def test_a_scan_that_began_before_the_signal_does_not_answer_it():
    def make_notification(timestamp, id, kind, count=0):
        data = {"connector_name": "db", "scanned_collection": "a.b", "status": "SUCCEEDED", "total_rows_scanned": count}
        header = {"id": id, "type": kind, "timestamp": timestamp}
        return header | {"aggregate_type": "Incremental Snapshot", "additional_data": data}

    table = identify_table("db.a.b", None)
    earlier = [make_notification(1, "theirs", "STARTED"), make_notification(2, "ours", "TABLE_SCAN_COMPLETED", 5)]
    later = [make_notification(3, "next", "TABLE_SCAN_COMPLETED", 6), make_notification(3, "next", "COMPLETED")]

    assert table == SourceTable("db", "a.b")
    assert "to finish its snapshot" in find_table_scan(earlier, "ours", table)
    assert find_table_scan([*later, None, *earlier], "ours", table).row_count == 6
