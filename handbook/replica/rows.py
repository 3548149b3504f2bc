"""A batch's part of the replica, in memory: what the merge rules read and change."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from handbook.definitions.schema import Values
from handbook.events.messages import Event, Message, RejectionReason


class PastState(NamedTuple):
    """One change in an entry's history, with the source's version after it and before it."""

    values: Values
    version: int | None
    previous_version: int | None
    event_id: str | None


class Rejection(Struct, kw_only=True):
    """An open dead letter, or a row of a file that cannot be applied."""

    key: str | None
    arrival: int
    version: int | None
    # None for a stored dead letter that cannot be applied without a replay.
    message: Message | None
    reason: RejectionReason
    dead_letter_id: int | None = None
    status: str = "open"  # A `DeadLetter.Status`.
    is_modified: bool = False


class OpenConflict(Struct, kw_only=True):
    event: Event
    kind: str  # A `Conflict.Kind`.
    replaced_digests: list[int] = []
    conflict_id: int | None = None
    is_settled: bool = False
    is_modified: bool = False


class Row(Struct, kw_only=True):
    """One key with its entry, its `SyncState` and whatever is pending for it. `values` is None if it has no entry."""

    key: str
    values: Values | None = None
    is_archived: bool = False
    replica_version: int = 0
    replaced_by: str | None = None

    digest: int | None = None
    row_digest: int | None = None
    source_version: int | None = None
    version_was_reset: bool = False
    stream: int | None = None
    message_time: int | None = None
    arrival: int = 0
    last_event_id: str | None = None
    last_event_at: datetime | None = None
    appeared_at: datetime | None = None
    archived_at: datetime | None = None
    follows_delete: bool = False
    deleted_at_source: datetime | None = None

    # The newest event, where it cannot be applied yet. It either waits for `parent_key`, or is `blocked`.
    held_event: Event | None = None
    parent_key: str | None = None
    waiting_since: datetime | None = None
    blocked: Rejection | None = None
    # By each one's `id()`. One key may have thousands, and most have none.
    dead_letters: dict[int, Rejection] | None = None
    conflict: OpenConflict | None = None
    # Oldest first. Loaded only for rows whose events may repeat an old state.
    history: list[PastState] | None = None

    # What PostgreSQL holds, and what has to be written.
    stored_values: Values | None = None
    stored_waiting_event: Event | None = None
    has_sync_state: bool = False
    was_deleted_at_source: bool = False
    has_new_delete: bool = False
    successor_key: str | None = None
    is_modified: bool = False
    entry_is_modified: bool = False

    @property
    def is_live(self) -> bool:
        return self.values is not None and not self.is_archived

    @property
    def is_created(self) -> bool:
        return self.values is not None and self.stored_values is None

    @property
    def has_pending_messages(self) -> bool:
        return bool(self.held_event or self.dead_letters or self.conflict)

    def add_dead_letter(self, rejection: Rejection) -> None:
        self.dead_letters = self.dead_letters or {}
        self.dead_letters[id(rejection)] = rejection

    def list_dead_letters(self) -> list[Rejection]:
        return list(self.dead_letters.values()) if self.dead_letters else []


class NewChange(Struct, gc=False):
    """A row of `Change`."""

    entry_id: str
    actor_id: int | None
    cause: str
    note: str | None
    state: str
    source_version: int | None
    previous_source_version: int | None


@dataclass
class Batch:
    """The rows of one list that a batch needs, and what the merge rules produce from them."""

    rows: dict[str, Row] = field(default_factory=dict)
    # By list, those of the referenced ids that have an entry.
    existing_ids: dict[str, set[str]] = field(default_factory=dict)
    # By tag, the key that owns a unique value: now, and as it was loaded.
    owners: dict[str, str] = field(default_factory=dict)
    stored_owners: dict[str, str] = field(default_factory=dict)
    # The rows at which a long chain of held events was cut off. Those that they depend on or hold up may be missing.
    boundary_keys: set[str] = field(default_factory=set)

    changes: list[NewChange] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    conflicts: list[OpenConflict] = field(default_factory=list)
    # Each message that embeds another entry, and whether its values apply.
    embedding_messages: list[tuple[Message, bool]] = field(default_factory=list)
