"""The parts of the drills that decide whether a round means anything. `.ci/run` runs a whole round."""

import errno
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from django.core.files.base import ContentFile

from sandbox.drills import faults, mutations
from sandbox.drills.__main__ import get_exit_status
from sandbox.drills.checker import find_violations
from sandbox.drills.checker.observed_state import Candidate, Change, ObservedState, Run
from sandbox.drills.cluster import Cluster, get_role
from sandbox.drills.operation_log import DecisionRequest, OperationLog, SentEvent, SyncSample
from sandbox.drills.runner import RoundResult
from sandbox.drills.storage import FillableStorage


def build_event(name, sent_at):
    return SentEvent("city:1", f"event-{sent_at}", sent_at, {"name": name}, sent_at=sent_at, stored_at=sent_at)


def build_state(name, version, *, is_archived=False):
    return {"name": name, "replica_version": version, "is_archived": is_archived}


def build_observed_state(*states, key="city:1", **fields):
    """One entry that went through `states`, at the times 1, 2, and so on, and whose topic has them all."""
    history = [Change(key, time, None, None, state) for time, state in enumerate(states, 1)]
    published = [
        change.state | {"occurred_at": datetime.fromtimestamp(change.at, UTC).isoformat()} for change in history
    ]
    sent_versions = [state["replica_version"] for state in states]
    return ObservedState({key: states[-1]}, {key: history}, {key: published}, {key: sent_versions}, **fields)


def find_violated_rules(log, observed, **options):
    observed.messages_counted = len(log.events)
    return {rule.removeprefix("check_") for rule, _ in find_violations(log, observed, **options)}


@pytest.fixture
def log():
    return OperationLog(events=[build_event(name, time) for time, name in enumerate("ABC", 1)])


@pytest.fixture
def states():
    return [build_state(name, version) for version, name in enumerate("ABC", 1)]


def test_a_round_has_every_kind_of_fault_in_an_order_that_the_seed_fixes():
    plan = faults.plan_faults(seed=3, count=40)

    assert {(fault.action, get_role(fault.target)) for fault in plan} == set(faults.FAULT_WEIGHTS)
    assert plan == faults.plan_faults(seed=3, count=40) != faults.plan_faults(seed=4, count=40)


def test_a_round_can_be_limited_to_some_actions():
    assert [fault.action for fault in faults.plan_faults(seed=1, count=5, actions=["restore"])] == ["restore"] * 5


def test_the_processes_of_a_mutated_round_run_the_mutated_copy(tmp_path):
    code_directory = mutations.create_mutated_copy(list(mutations.MUTATIONS), tmp_path / "code")
    script = "from core.jobs.execution import worker; print(open(worker.__file__).read())"

    running = Cluster(tmp_path, code_directory).run_module("config", "shell", "--no-imports", "--command", script)

    assert mutations.MUTATIONS["job-totals"].replacement in running


def test_the_checker_imports_nothing_of_the_product():
    script = "import sys, sandbox.drills.checker; print(*{name.partition('.')[0] for name in sys.modules})"
    modules = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()

    assert {"django", *mutations.PACKAGE_NAMES}.intersection(modules) == {"sandbox"}


def test_a_full_store_fails_a_write_partway(tmp_path):
    storage = FillableStorage(tmp_path / "marker", location=tmp_path)
    storage.save("whole", ContentFile(bytes(5000)))
    (tmp_path / "marker").touch()

    with pytest.raises(OSError, match=rf"Errno {errno.ENOSPC}"):
        storage.save("partial", ContentFile(bytes(5000)))

    assert 0 < storage.size("partial") < storage.size("whole") == 5000


def test_a_correct_round_has_no_violation_even_if_the_topic_repeats_an_event(log, states):
    observed = build_observed_state(*states)
    observed.published["city:1"].append(observed.published["city:1"][-1])

    assert find_violated_rules(log, observed) == set()


def test_the_checker_detects_a_lost_event(log):
    assert find_violated_rules(log, build_observed_state(build_state("A", 1), build_state("C", 2))) == {
        "no_event_is_lost"
    }


@pytest.mark.parametrize(
    ("sent_versions", "expected"),
    [([1, 3], {"topics_equal_the_replica"}), ([1, 2, 3], set())],
    ids=["never sent", "aborted"],
)
def test_the_checker_detects_a_change_that_was_not_published(log, states, sent_versions, expected):
    observed = build_observed_state(*states)
    del observed.published["city:1"][1]
    observed.sent_versions["city:1"] = sent_versions

    assert find_violated_rules(log, observed) == expected


def test_an_aborted_change_excuses_a_repeat_around_it_but_not_an_outdated_topic():
    states = [build_state(name, version) for version, name in enumerate("ABA", 1)]
    repeated, outdated = (build_observed_state(*states, key="currency:1") for _ in range(2))
    del repeated.published["currency:1"][1], outdated.published["currency:1"][2]

    assert find_violated_rules(OperationLog(), repeated) == set()
    assert find_violated_rules(OperationLog(), outdated) == {"topics_equal_the_replica"}


def test_the_checker_detects_a_version_that_never_rises(log):
    observed = build_observed_state(*(build_state(name, 1) for name in "ABC"))

    assert "each_change_raises_the_version" in find_violated_rules(log, observed)


def test_the_checker_detects_an_event_published_twice_under_new_versions(log):
    observed = build_observed_state(*(build_state(name, version) for version, name in enumerate("ABBC", 1)))

    assert find_violated_rules(log, observed) == {"no_state_is_published_under_two_versions"}


@pytest.mark.parametrize(("backup_at", "expected"), [(1.5, set()), (2.5, {"no_state_is_published_under_two_versions"})])
def test_only_a_restore_from_an_earlier_backup_excuses_a_repeat_under_a_new_version(backup_at, expected):
    observed = build_observed_state(build_state("A", 1), build_state("A", 5), key="currency:1")

    assert find_violated_rules(OperationLog(database_backup_at=backup_at), observed) == expected


def test_the_checker_detects_a_topic_that_goes_backwards(log, states):
    observed = build_observed_state(*states)
    observed.sent_versions["city:1"] += [2, 3]

    assert "topics_never_go_backwards" in find_violated_rules(log, observed)


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [(["completed"], []), ([], ["Run 1 was started, and is not in the database."]), (["failed"], ["Run 1 is failed."])],
)
def test_the_checker_detects_a_run_that_is_missing_or_unfinished(statuses, expected):
    observed = ObservedState(runs=[Run(1, status, started_at=10, reported_at=20) for status in statuses])

    assert [message for _, message in find_violations(OperationLog(reemissions={1: []}), observed)] == expected


@pytest.mark.parametrize(("sent_at", "expected"), [(1, set()), (1.8, {"archives_and_restores_are_correct"})])
def test_the_checker_detects_an_archive_that_a_late_event_should_have_stopped(sent_at, expected):
    log = OperationLog(
        events=[build_event("A", sent_at)],
        reemissions={1: []},
        requests=[DecisionRequest(1, "someone", "archived", {"city:1"})],
    )
    observed = build_observed_state(
        build_state("A", 1),
        build_state("A", 2, is_archived=True),
        runs=[Run(1, "completed", started_at=1.2, reported_at=1.5)],
        candidates=[Candidate(1, "city:1", "archived", "someone", resolved_at=1.9, decision=1)],
    )
    observed.history["city:1"][1] = observed.history["city:1"][1]._replace(actor="someone")

    assert find_violated_rules(log, observed) == expected


@pytest.mark.parametrize(
    ("replica_rows", "problems", "expected"),
    [
        ({"1": build_state("A", 7)}, {}, set()),
        ({"1": build_state("B", 7)}, {}, {"a_list_in_sync_equals_its_source"}),
        ({}, {}, {"a_list_in_sync_equals_its_source"}),
        ({"1": build_state("A", 7), "2": build_state("Deleted", 1)}, {}, {"a_list_in_sync_equals_its_source"}),
        ({"1": build_state("A", 7)}, {"unexpected_problems": {"Dead letters"}}, {"lists_report_the_right_problems"}),
        ({"1": build_state("A", 7)}, {"missing_problems": {"Gap in the topic"}}, {"lists_report_the_right_problems"}),
    ],
)
def test_the_checker_compares_a_list_with_its_sources_rows(replica_rows, problems, expected):
    sample = SyncSample("currency", "a fault", {"1": {"name": "A"}}, replica_rows, **problems)

    assert find_violated_rules(OperationLog(samples=[sample]), ObservedState()) == expected


@pytest.mark.parametrize(("period", "is_violation"), [((1.9, 2.1), False), ((2.1, 2.2), True)])
def test_the_checker_detects_an_archive_that_preceded_its_approval(period, is_violation):
    observed = build_observed_state(build_state("A", 1), build_state("A", 2, is_archived=True), key="cost_centre:DE:1")

    rules = find_violated_rules(OperationLog(approval_periods=[period]), observed)

    assert rules == ({"protected_entries_are_archived_only_on_approval"} if is_violation else set())


@pytest.mark.parametrize("indexes", [[0, 1, 2], [0, 2], [0, 1, 1, 2], [1, 0, 2], []], ids=str)
def test_the_checker_detects_a_feed_that_skips_repeats_or_reorders_changes(log, states, indexes):
    states = [state | {"id": "1"} for state in states]
    log.feed_events = [states[index] for index in indexes]

    rules = find_violated_rules(log, build_observed_state(*states))

    assert rules == (set() if indexes == [0, 1, 2] else {"the_feed_equals_the_history"})


def test_unfinished_work_of_an_aborted_round_is_no_violation_but_a_broken_invariant_is(log):
    assert find_violated_rules(log, build_observed_state(build_state("A", 1)), is_complete=False) == set()

    observed = build_observed_state(build_state("A", 1), build_state("B", 1))
    assert find_violated_rules(log, observed, is_complete=False) == {"each_change_raises_the_version"}


def test_a_timeout_and_a_violation_each_fail_with_their_own_exit_status():
    timed_out, violated = RoundResult(timeouts=["a job"]), RoundResult(violations=[("rule", "message")])

    assert get_exit_status([RoundResult()]) == 0
    assert get_exit_status([RoundResult(), timed_out]) == 3
    assert get_exit_status([timed_out, violated]) == 1
