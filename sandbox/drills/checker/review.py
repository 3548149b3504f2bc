"""Candidates, decisions, archives and restores."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from itertools import chain, pairwise

from sandbox.drills.checker.observed_state import Candidate, Change, ObservedState
from sandbox.drills.checker.replica import group_events_by_key
from sandbox.drills.operation_log import PROTECTED_LIST_NAME, QUIET_SECONDS, OperationLog, is_audited

MAX_TRANSACTION_SECONDS = 120


def check_every_run_is_stored_and_completed(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    """The other rules go through the stored runs, so they would pass over one that is missing."""
    statuses = {run.id: run.status for run in observed.runs}
    for run in sorted(statuses.keys() | log.reemissions.keys()):
        if run not in statuses:
            yield f"Run {run} was started, and is not in the database."
        elif run not in log.reemissions:
            yield f"Run {run} is in the database, and was never started."
        elif statuses[run] != "completed":
            yield f"Run {run} is {statuses[run]}."


def check_no_candidate_is_false(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    """Nothing is a candidate that Kafka held before the quiet period could have ended.

    That period starts when half the entries have been seen, which takes over a third of the re-emission. What an
    outage kept out of Kafka for longer is a late re-emission, which the review has to protect instead.
    """
    events = group_events_by_key(log)
    for run in observed.runs:
        if not (stored := sorted(event.stored_at for event in log.reemissions.get(run.id, []) if event.stored_at)):
            continue
        in_time = stored[len(stored) // 3] + QUIET_SECONDS
        for key in (candidate.key for candidate in observed.candidates if candidate.run == run.id):
            if any(run.started_at < item.sent_at and (item.stored_at or in_time) < in_time for item in events[key]):
                yield f"{key} is a candidate of run {run.id}, although it was sent before the quiet period could end."


def check_no_candidate_is_missed(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    """A live city is a candidate if the last message before the report had been applied before the window opened."""
    candidates = {(candidate.run, candidate.key) for candidate in observed.candidates}
    cities = {key: events for key, events in group_events_by_key(log).items() if key.startswith("city:")}
    for run in observed.runs:
        if run.reported_at is None:
            continue
        for key, events in cities.items():
            sent = [event for event in events if event.sent_at < run.reported_at]
            before = [change for change in observed.history.get(key, []) if change.at < run.started_at]
            is_silent = sent and before and before[-1].note == sent[-1].event_id
            if is_silent and (run.id, key) not in candidates:
                yield f"{key} was not sent during run {run.id}, and is not among its candidates."


def check_decisions_match_requests(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    requested = {(item.run, key, item.resolution, item.administrator) for item in log.requests for key in item.keys}
    for run, key, resolution, administrator, *_ in observed.candidates:
        if (run, key, resolution, administrator) not in requested:
            yield f"{key} of run {run} is {resolution} by {administrator}, who did not request that."
    resolved = Counter(candidate.decision for candidate in observed.candidates)
    for request in log.requests:
        if request.decision and request.done != resolved[request.decision]:
            yield f"Decision {request.decision} answered {request.done} done, and has {resolved[request.decision]}."


def check_archives_and_restores_are_correct(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    """Only a decision archives, and only the first message since that run's window opened restores.

    A key's messages are read in order. So if a later one restored the entry, or none did, the first had either
    been read before the archive, which should then have been skipped, or was read after it and restored nothing.
    """
    events, started_at = group_events_by_key(log), {run.id: run.started_at for run in observed.runs}
    decided: dict[str, deque[Candidate]] = defaultdict(deque)
    for candidate in sorted(observed.candidates, key=lambda item: item.run):
        if candidate.resolution == "archived":
            decided[candidate.key].append(candidate)
    for key in filter(is_audited, observed.history):
        for change, following in pairwise([*observed.history[key], None]):
            if not (change and change.state["is_archived"]):
                continue
            if not (decided[key] and _is_result_of(change, decided[key][0])):
                yield f"{key} is archived at version {change.state['replica_version']}, by no decision."
                continue
            if (run := decided[key].popleft().run) not in started_at:
                continue  # `check_every_run_is_stored_and_completed` reports it.
            first = next((event.event_id for event in events[key] if event.sent_at > started_at[run]), None)
            restorer = (following.note or "nobody") if following and not following.state["is_archived"] else None
            if first and restorer != first:
                yield f"{key} was archived in run {run} despite event {first}, sent since its window opened."
            elif restorer != first:
                yield f"{key} was restored after run {run} by {restorer}, although the source has not sent it since."
    for candidate in chain.from_iterable(decided.values()):
        yield f"{candidate.key} is marked archived in run {candidate.run}, and was not archived."


def check_protected_entries_are_archived_only_on_approval(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    for key in (key for key in observed.history if key.startswith(f"{PROTECTED_LIST_NAME}:")):
        for old, new in pairwise(observed.history[key]):
            is_archiving = new.state["is_archived"] and not old.state["is_archived"]
            if is_archiving and not any(start <= new.at <= end for start, end in log.approval_periods):
                yield f"{key} was archived at version {new.state['replica_version']} without an approval."


def _is_result_of(change: Change, candidate: Candidate) -> bool:
    """A change is timestamped at the end of the transaction that resolves its candidate."""
    delay = change.at - (candidate.resolved_at or 0)
    return change.actor == candidate.resolved_by and 0 <= delay < MAX_TRANSACTION_SECONDS
