"""The messages that the replica applies, whatever their source."""

from enum import StrEnum
from typing import Any, NamedTuple, final

import orjson
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from handbook.definitions.schema import Values


class Outcome(StrEnum):
    CREATED = "created"
    CHANGED = "changed"
    UNCHANGED = "unchanged"
    # The replica holds something newer.
    OUTDATED = "outdated"
    WAITING = "waiting"
    CONFLICT = "conflict"
    REJECTED = "rejected"
    DELETED = "deleted"


class RejectionReason(Struct, gc=False):
    code: str
    text: str
    field: str = ""
    # The keys of the entries that own a unique value which the event claims.
    owner_keys: tuple[str, ...] = ()


class LogPosition(NamedTuple):
    topic: str = ""
    partition: int = 0
    offset: int = 0


class EmbeddedRow(Struct, frozen=True, gc=False):
    """A referenced entry inside an event. `values` is None if the event only names it."""

    type: str
    key: str
    values: Values | None = None
    digest: int = 0


class BaseMessage(Struct, kw_only=True, gc=False):
    embedded: tuple[EmbeddedRow, ...] = ()
    cause: str = "source"  # A `Cause`.
    actor_id: int | None = None
    # Messages with one `stream`, such as a Kafka partition, arrive in their true order.
    stream: int | None = None
    # The producer's clock, in milliseconds. None if it is unknown or was in the future on arrival.
    message_time: int | None = None
    # The database's clock on arrival, in microseconds, and unique within a list. The writer sets it where it is 0.
    arrival: int = 0
    # The Kafka message, or once stored its LogPosition. For a file, whatever identifies the row to the caller.
    origin: Any = None
    # Set on a replay.
    dead_letter_id: int | None = None
    outcome: Outcome | None = None


@final
class Event(BaseMessage):
    """A valid statement of one entry. A field that `values` lacks keeps its stored value."""

    type: str
    key: str
    values: Values
    version: int | None = None
    event_id: str | None = None
    digest: int = 0
    # Of the pulled row's own bytes, if a later pull may skip an equal row.
    row_digest: int | None = None
    # The sender has confirmed that fields are cleared on purpose.
    allows_clearing: bool = False
    # The inputs that the source says are unchanged, without giving their values.
    unavailable_fields: tuple[str, ...] = ()


@final
class Poison(BaseMessage):
    """An invalid message. It still shows that the source has whichever entries it names."""

    type: str
    key: str | None
    reason: RejectionReason
    version: int | None = None


@final
class Deletion(BaseMessage):
    type: str
    key: str
    # The key that the source gave the same row instead.
    successor_key: str | None = None


@final
class Truncation(BaseMessage):
    """The source has deleted every entry of the list."""

    type: str
    key: None = None


@final
class Mention(BaseMessage):
    """Shows that the source has the entry, and says nothing about its values."""

    type: str
    key: str


type Message = Event | Poison | Deletion | Truncation | Mention


def compute_digest(values: Values, version: int | None) -> int:
    """A signed 64-bit hash that is equal for events with the same values and version."""
    return xxh3_64_intdigest(orjson.dumps((values, version))) - 2**63


def compute_stream_id(name: str, partition: int = 0) -> int:
    return xxh3_64_intdigest(f"{name}:{partition}".encode()) - 2**63
