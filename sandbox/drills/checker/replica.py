"""From the source's messages to the replica, and on to the published topics."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby, zip_longest
from typing import Any

from sandbox.drills.checker.observed_state import ENVELOPE_KEYS, ObservedState, State
from sandbox.drills.checker.versions import may_be_forgotten
from sandbox.drills.operation_log import OperationLog, SentEvent, is_audited


def group_events_by_key(log: OperationLog) -> dict[str, list[SentEvent]]:
    events = defaultdict(list)
    for event in log.events:
        events[event.key].append(event)
    return events


def check_no_event_is_lost(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    """Each entry went through every new version that was sent, in order, and through nothing else."""
    expected = {key: [content] for key, content in log.regions.items()}
    for key, events in group_events_by_key(log).items():
        expected[key], newest = [], 0
        for event in events:
            if event.version > newest:
                expected[key].append(event.content)
                newest = event.version

    for key in filter(is_audited, observed.entries.keys() - expected.keys()):
        yield f"{key} is in the replica, and was never sent."
    for key, contents in expected.items():
        fields = contents[0].keys()
        if (stored := _select_fields(fields, observed.entries.get(key, {}))) != contents[-1]:
            yield f"{key} was last sent as {contents[-1]}, and the replica has {stored}."
        # Archiving and restoring repeat the content.
        history = [
            content
            for content, _ in groupby(_select_fields(fields, item.state) for item in observed.history.get(key, []))
        ]
        if difference := next((pair for pair in zip_longest(contents, history) if pair[0] != pair[1]), None):
            yield f"Where {key} was sent as {difference[0]}, its history has {difference[1]}."


def check_each_message_counts_once(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    if observed.messages_counted != (sent := len(log.events) + len(log.poison)):
        yield f"{sent} messages were sent, and {observed.messages_counted} were counted."
    poison, dead_letters = Counter(log.poison), Counter(observed.dead_letters)
    for value in poison | dead_letters:
        if poison[value] != dead_letters[value]:
            yield f"{value!r} was sent as poison {poison[value]} times, and made {dead_letters[value]} dead letters."
    # The topic may repeat one after a crash.
    for value in poison.keys() ^ set(observed.published_dead_letters):
        yield f"{value!r} is in only one of the poison that was sent and the dead-letter topic."


def check_topics_equal_the_replica(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    for key in observed.entries.keys() | observed.published.keys():
        events = observed.published.get(key, [])
        if not events:
            yield f"{key} was never published."
        elif (last := _strip_envelope(events[-1])) != observed.entries.get(key):
            yield f"{key} was last published as {last}, and the replica has {observed.entries.get(key)}."
        history = {change.state["replica_version"]: change.state for change in observed.history.get(key, [])}
        for event in events:
            if _strip_envelope(event) != history.get(event["replica_version"]) and not may_be_forgotten(
                log, key, event
            ):
                yield f"{key} was published as {event}, which is not in its history."
        # A version of an aborted transaction is not sent again once the entry has a newer one.
        if is_audited(key) and (skipped := history.keys() - observed.sent_versions.get(key, [])):
            yield f"{key} was never published at version {min(skipped)}."


def check_the_feed_equals_the_history(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    """A reader that follows the cursor gets each change of a city once, and in order."""
    if log.feed_events is None:
        return
    states_by_key = defaultdict(list)
    for event in log.feed_events:
        states_by_key[f"city:{event['id']}"].append(_strip_envelope(event))
    for key in states_by_key.keys() | {key for key in observed.history if key.startswith("city:")}:
        pairs = zip_longest((change.state for change in observed.history.get(key, [])), states_by_key[key])
        if difference := next((pair for pair in pairs if pair[0] != pair[1]), None):
            yield f"Where the history of {key} has {difference[0]}, the feed had {difference[1]}."


def check_a_list_in_sync_equals_its_source(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    for sample in log.samples:
        for external_id in sorted(sample.source_rows.keys() | sample.replica_rows.keys()):
            expected, actual = sample.source_rows.get(external_id), sample.replica_rows.get(external_id)
            if expected is None or actual is None or _select_fields(expected, actual) != expected:
                key = f"{sample.list_name}:{external_id}"
                yield f"After {sample.fault}, the source has {key} as {expected}, and the replica has {actual}."


def check_lists_report_the_right_problems(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    for sample in log.samples:
        for problem in sorted(sample.unexpected_problems):
            yield f"After {sample.fault}, {sample.list_name} reported {problem!r}, without cause or despite its remedy."
        for problem in sorted(sample.missing_problems):
            yield f"After {sample.fault}, {sample.list_name} did not report {problem!r}."


def _select_fields(fields: Any, state: State) -> State:
    return {name: state.get(name) for name in fields}


def _strip_envelope(event: State) -> State:
    return {name: value for name, value in event.items() if name not in ENVELOPE_KEYS}
