"""Decides whether an event is newer than what the replica holds. These functions change nothing."""

from enum import Enum, auto

from handbook.definitions.schema import Values
from handbook.events.messages import Event, Message
from handbook.models.states import Cause
from handbook.replica.rows import Row

# Only these show that the source still has an entry.
SOURCE_CAUSES = frozenset((Cause.SOURCE.value, Cause.REEMISSION_FILE.value))
FILE_CAUSES = frozenset((Cause.FILE.value, Cause.REEMISSION_FILE.value))
# How many of an entry's latest changes are searched for a state that an event repeats.
MAX_HISTORY_LENGTH = 50


class Verdict(Enum):
    WINS = auto()
    # The replica holds something newer. The event still shows that the source has the entry.
    STALE = auto()
    # The event is from before a delete or a version reset, and shows nothing.
    OBSOLETE = auto()
    LOWER_VERSION = auto()
    # It repeats a state from before a delete, an archive or a version reset, and may or may not be a redelivery.
    REPEATED_STATE = auto()


class Repeat(Enum):
    NONE = auto()
    # The values and the version are those of a past state. The event's id is absent, new, or that state's.
    WITHOUT_EVENT_ID = auto()
    WITH_NEW_EVENT_ID = auto()
    REDELIVERY = auto()


def is_later(message: Message, other: Message | Row) -> bool:
    """Within a stream, arrival order is offset order. The producers' clocks order only what it cannot."""
    if (
        (message.stream is not None and message.stream == other.stream)
        or message.message_time is None
        or other.message_time is None
        or message.message_time == other.message_time
    ):
        return message.arrival > other.arrival
    return message.message_time > other.message_time


def rank_event(event: Event, row: Row, *, is_reemission: bool) -> Verdict:
    """Compare `event` with the newest thing known about its key: the held event if there is one, else the entry."""
    if row.follows_delete and (verdict := _rank_after_delete(event, row, is_reemission)):
        return verdict
    newest: Event | Row = row.held_event or row
    newest_version = row.held_event.version if row.held_event else row.source_version
    if newest_version is None or event.version is None or event.version == newest_version:
        if event.version is None and newest_version is not None and event.cause in FILE_CAUSES:
            return Verdict.STALE
        return Verdict.WINS if is_later(event, newest) else Verdict.STALE
    if event.version > newest_version:
        return _rank_after_reset(event, row) if row.version_was_reset else Verdict.WINS
    if event.arrival < newest.arrival or event.cause == Cause.FILE:
        return Verdict.STALE
    if row.is_archived and not row.held_event:
        return _rank_after_archive(event, row, is_reemission)
    if event.values == newest.values or (not is_reemission and _find_repeat(event, row) is not Repeat.NONE):
        return Verdict.STALE
    return Verdict.LOWER_VERSION


def supersedes(event: Event, row: Row, arrival: int, version: int | None, *, is_reemission: bool) -> bool:
    """Whether a winning `event` makes the dead letter with this `arrival` and `version` irrelevant."""
    if event.arrival < arrival:
        return False
    if event.version is None or row.follows_delete:
        return True
    if version is not None:
        return event.version >= version
    # The dead letter's version is unknown, so a duplicate of the stored event may be older than it.
    return is_reemission or row.source_version is None or event.version > row.source_version


def _rank_after_delete(event: Event, row: Row, is_reemission: bool) -> Verdict | None:
    """The id was created again, so its version starts afresh, unless the event is from before the delete."""
    repeat = _find_repeat(event, row)
    if not is_later(event, row):
        return Verdict.OBSOLETE
    if repeat is Repeat.REDELIVERY:
        return Verdict.REPEATED_STATE if is_reemission else Verdict.OBSOLETE
    if repeat is Repeat.WITHOUT_EVENT_ID and event.version is not None and event.cause in SOURCE_CAUSES:
        predates_delete = event.message_time and row.message_time and event.message_time < row.message_time
        return Verdict.OBSOLETE if predates_delete else Verdict.REPEATED_STATE
    return None if row.held_event else Verdict.WINS


def _rank_after_reset(event: Event, row: Row) -> Verdict:
    """A higher version may belong to the sequence of versions that the reset ended."""
    if event.arrival < row.arrival:
        return Verdict.OBSOLETE
    repeat = Repeat.NONE if event.values == row.values else _find_repeat(event, row)
    if repeat is Repeat.REDELIVERY:
        return Verdict.OBSOLETE
    return Verdict.REPEATED_STATE if repeat is Repeat.WITHOUT_EVENT_ID else Verdict.WINS


def _rank_after_archive(event: Event, row: Row, is_reemission: bool) -> Verdict:
    """A lower version for an archived entry: the source dropped the row without a message, and created the id again."""
    if is_reemission or event.values == row.values:
        return Verdict.WINS
    repeat = _find_repeat(event, row)
    if repeat is Repeat.REDELIVERY:
        return Verdict.OBSOLETE
    return Verdict.REPEATED_STATE if repeat is Repeat.WITHOUT_EVENT_ID else Verdict.WINS


def _find_repeat(event: Event, row: Row) -> Repeat:
    """Whether the entry has already had the event's values under the event's version."""
    if event.event_id is not None and event.event_id == row.last_event_id and event.values == row.values:
        return Repeat.REDELIVERY
    repeat, last_version = Repeat.NONE, row.source_version
    for state in reversed((row.history or [])[-MAX_HISTORY_LENGTH:]):
        if _has_values(state.values, event.values) and _is_between(event.version, state.version, last_version):
            if event.event_id is not None and event.event_id == state.event_id:
                return Repeat.REDELIVERY
            repeat = Repeat.WITHOUT_EVENT_ID if event.event_id is None else Repeat.WITH_NEW_EVENT_ID
        last_version = state.previous_version
    return repeat


def _has_values(state: Values, values: Values) -> bool:
    return all(state.get(name) == value for name, value in values.items())


def _is_between(version: int | None, first: int | None, last: int | None) -> bool:
    """An unknown bound excludes nothing."""
    if version is None or first is None or last is None:
        return version is None or first is None or version >= first
    return min(first, last) <= version <= max(first, last)
