"""The first merge rule: an event that repeats the last winning event of its key changes nothing.

It is decided by digest, in one statement, so that a re-emission neither reads nor rewrites entries.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime

from core.db.bulk import format_array
from core.db.sql import Statements
from handbook.events.messages import Event, Message, Outcome
from handbook.replica.counters import BatchCounters
from handbook.replica.ordering import SOURCE_CAUSES

# A batch whose first events all differ from the replica, as in a bootstrap, is left to the other rules.
SAMPLE_SIZE = 100

sql = Statements("handbook.replica")


def merge_unchanged_events(
    messages: Sequence[Message],
    counters: BatchCounters,
    now: datetime,
    window_started_at: datetime | None,
    on_database_wait: Callable[[], object],
) -> None:
    """Record the unchanged events among `messages`, which have just arrived with one cause, and set their `outcome`."""
    events = [message for message in messages if type(message) is Event]
    keys = [message.key for message in messages]
    if len(set(keys)) < len(keys):
        message_counts = Counter(keys)
        events = [event for event in events if message_counts[event.key] == 1]
    sample, rest = events[:SAMPLE_SIZE], events[SAMPLE_SIZE:]
    if sample and _update_sync_states(sample, counters, now, window_started_at) and rest:
        on_database_wait()
        _update_sync_states(rest, counters, now, window_started_at)


def _update_sync_states(
    events: Sequence[Event], counters: BatchCounters, now: datetime, window_started_at: datetime | None
) -> int:
    is_from_source = events[0].cause in SOURCE_CAUSES
    [(numbers, first_received_count)] = sql.fetch_all(
        "update_unchanged",
        keys=format_array([event.key for event in events]),
        digests=format_array([event.digest for event in events]),
        streams=format_array([event.stream for event in events]),
        message_times=format_array([event.message_time for event in events]),
        arrivals=format_array([event.arrival for event in events]),
        event_ids=format_array([event.event_id for event in events]),
        row_digests=format_array([event.row_digest for event in events]),
        received_at=now if is_from_source else None,
        window_started_at=window_started_at,
    )
    outcome = Outcome.UNCHANGED
    for number in numbers:
        events[number - 1].outcome = outcome
    counters.stale += len(numbers)
    if is_from_source:
        counters.received += len(numbers)
        counters.first_received += first_received_count
        counters.seen += first_received_count
    return len(numbers)
