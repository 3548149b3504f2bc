"""Compares what Refdesk stored and published with the operation log. It imports nothing of the product."""

from collections.abc import Callable, Iterator

from sandbox.drills.checker import api, jobs, replica, review, versions
from sandbox.drills.checker.observed_state import ObservedState
from sandbox.drills.operation_log import OperationLog

type Rule = Callable[[OperationLog, ObservedState], Iterator[str]]

# These hold in every state.
INVARIANTS: list[Rule] = [
    api.check_the_api_succeeds_or_returns_503,
    replica.check_a_list_in_sync_equals_its_source,
    replica.check_lists_report_the_right_problems,
    review.check_protected_entries_are_archived_only_on_approval,
    versions.check_each_change_raises_the_version,
    versions.check_no_state_is_published_under_two_versions,
    versions.check_topics_never_go_backwards,
]
# These hold once all work has finished.
FINAL_RULES: list[Rule] = [
    replica.check_no_event_is_lost,
    replica.check_each_message_counts_once,
    replica.check_topics_equal_the_replica,
    replica.check_the_feed_equals_the_history,
    review.check_every_run_is_stored_and_completed,
    review.check_no_candidate_is_false,
    review.check_no_candidate_is_missed,
    review.check_decisions_match_requests,
    review.check_archives_and_restores_are_correct,
    jobs.check_loads_are_exact,
    jobs.check_sweeps_are_exact,
    jobs.check_snapshots_are_complete,
]


def find_violations(log: OperationLog, observed: ObservedState, *, is_complete: bool = True) -> list[tuple[str, str]]:
    """Return the rule name and the message of each violation. An aborted round is checked only for INVARIANTS."""
    rules = INVARIANTS + FINAL_RULES if is_complete else INVARIANTS
    return [(rule.__name__, message) for rule in rules for message in rule(log, observed)]
