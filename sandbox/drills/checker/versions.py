"""A `replica_version` identifies one state of an entry, and orders its states."""

from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise

from sandbox.drills.checker.observed_state import ENVELOPE_KEYS, ObservedState, State
from sandbox.drills.operation_log import OperationLog, is_audited


def check_each_change_raises_the_version(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    """Otherwise a consumer that ignores versions it has seen would miss the change."""
    stored = {key: [change.state for change in changes] for key, changes in observed.history.items()}
    for location, states_by_key in {"history": stored, "topic": observed.published}.items():
        for key, states in states_by_key.items():
            for old, new in pairwise(states):
                if _get_content(old) != _get_content(new) and new["replica_version"] <= old["replica_version"]:
                    yield f"{key} changed in its {location}, going {_describe_step(old, new)}."


def check_no_state_is_published_under_two_versions(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    """A repeat keeps its version, so that a consumer can drop it. A restored database has to rise above the topic."""
    for key, events in observed.published.items():
        for old, new in pairwise(events):
            is_repeat = _get_content(old) == _get_content(new) and new["replica_version"] != old["replica_version"]
            # An entry may have changed and changed back, with the first change left in an aborted transaction.
            between = range(old["replica_version"] + 1, new["replica_version"])
            if (
                is_repeat
                and set(between).isdisjoint(observed.sent_versions[key])
                and not may_be_forgotten(log, key, new)
            ):
                yield f"{key} was published twice with the same content, {_describe_step(old, new)}."


def check_topics_never_go_backwards(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    for key, versions in observed.sent_versions.items():
        if step := next((pair for pair in pairwise(versions) if pair[1] < pair[0]), None):
            yield f"{key} was published at version {step[0]}, and then at {step[1]}."


def may_be_forgotten(log: OperationLog, key: str, event: State) -> bool:
    """Whether the published `event` is newer than a backup to which PostgreSQL was restored."""
    if log.database_backup_at is None or is_audited(key):
        return False
    return datetime.fromisoformat(event["occurred_at"]).timestamp() > log.database_backup_at


def _get_content(state: State) -> State:
    return {name: value for name, value in state.items() if name not in (*ENVELOPE_KEYS, "replica_version")}


def _describe_step(old: State, new: State) -> str:
    return f"from version {old['replica_version']} to {new['replica_version']}"
