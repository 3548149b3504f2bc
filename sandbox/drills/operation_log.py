"""The log of every event and request that the drill sent. Times are Unix times."""

from collections.abc import Set
from dataclasses import dataclass, field
from typing import Any

QUIET_SECONDS = 3
# Each archiving in this list needs a second administrator.
PROTECTED_LIST_NAME = "cost_centre"
# Their source is well-behaved, so every message, change and decision is accounted for.
AUDITED_LIST_NAMES = ("country", "region", "city")

# By id, each row's values under the published event's field names.
type Rows = dict[str, dict[str, Any]]


@dataclass
class SentEvent:
    """A valid event from the source."""

    key: str  # `type:id`
    event_id: str
    version: int
    # What the entry should hold, in the published event's field names.
    content: dict[str, Any]
    sent_at: float
    # By the broker's clock. None until it has acknowledged the message.
    stored_at: float | None = None


@dataclass
class DecisionRequest:
    """An administrator's decision. If there was no response, it may or may not have been applied."""

    run: int
    administrator: str
    resolution: str
    keys: set[str]
    # From the response.
    decision: int | None = None
    done: int = 0


@dataclass
class SyncSample:
    """A list's unarchived entries, read after Refdesk had taken in all that its idle source had sent."""

    list_name: str
    fault: str
    source_rows: Rows
    replica_rows: Rows
    # Problems that the list reported although `fault` is no cause for them, or that outlasted their remedy.
    unexpected_problems: Set[str] = frozenset()
    # Problems that `fault` must raise, and that the list did not report.
    missing_problems: Set[str] = frozenset()


@dataclass
class Load:
    source: str
    records: dict[str, dict[str, str]]
    bad_rows: list[int]


@dataclass
class Sweep:
    """Each SKU's price and stock: at the supplier, and from the API once the sweep had ended."""

    supplied: dict[str, Any]
    offered: dict[str, Any]


@dataclass
class OperationLog:
    events: list[SentEvent] = field(default_factory=list)
    regions: dict[str, dict[str, Any]] = field(default_factory=dict)
    poison: list[bytes] = field(default_factory=list)
    reemissions: dict[int, list[SentEvent]] = field(default_factory=dict)  # By run.
    requests: list[DecisionRequest] = field(default_factory=list)
    samples: list[SyncSample] = field(default_factory=list)
    # From the first request to the response, for each approval by the second administrator.
    approval_periods: list[tuple[float, float]] = field(default_factory=list)
    # When the first backup of PostgreSQL that was later restored was taken.
    database_backup_at: float | None = None
    # The HTTP status of each write that was sent while its list's lock was held.
    locked_write_statuses: list[int] = field(default_factory=list)
    # Error responses other than 503 and a tolerated 409.
    unexpected_responses: list[str] = field(default_factory=list)
    # What a reader of the cities' change feed received, or None if the round had none.
    feed_events: list[dict[str, Any]] | None = None
    loads: list[Load] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    # By day, the file that `refdesk snapshot --out` writes without faults.
    snapshots: dict[int, bytes] = field(default_factory=dict)


def is_audited(key: str) -> bool:
    return key.partition(":")[0] in AUDITED_LIST_NAMES
