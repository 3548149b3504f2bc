"""Changes entries that are held in memory, and keeps their history, unique values and totals in step."""

from datetime import datetime

from handbook.definitions.schema import ListSchema, Values, encode_state
from handbook.events.messages import RejectionReason
from handbook.keys import get_external_id
from handbook.models.states import Cause
from handbook.replica import unique_values
from handbook.replica.counters import BatchCounters
from handbook.replica.rows import Batch, NewChange, PastState, Row


class EntryEditor:
    def __init__(self, schema: ListSchema, batch: Batch, counters: BatchCounters, now: datetime) -> None:
        self.schema = schema
        self.batch = batch
        self.counters = counters
        self.now = now

    def archive_entry(self, row: Row, *, actor_id: int, reason: str, replaced_by: str | None = None) -> None:
        assert row.values is not None
        row.archived_at, row.replaced_by = row.archived_at if row.is_archived else self.now, replaced_by
        self.write_entry(row, row.values, True, row.source_version, actor_id, Cause.ARCHIVED.value, reason or None)

    def restore_entry(self, row: Row, *, actor_id: int, reason: str) -> RejectionReason | None:
        """Return the reason instead, if another entry has taken one of its unique values."""
        assert row.values is not None
        if taken := unique_values.find_taken_values(self.schema, self.batch, row.key, row.values):
            return taken
        self.write_entry(row, row.values, False, row.source_version, actor_id, Cause.RESTORED.value, reason or None)
        return None

    def republish_entry(self, row: Row, *, above_version: int, actor_id: int | None) -> None:
        """Publish the entry again as it is, under a version above `above_version`, which the topic already has."""
        row.is_modified = True
        if row.values is None:
            row.replica_version = max(row.replica_version, above_version)
            return
        if row.replica_version <= above_version:
            row.replica_version, row.entry_is_modified = above_version + 1, True
        self._record_change(row, row.source_version, actor_id, Cause.REPUBLISHED.value, None)

    def write_entry(
        self,
        row: Row,
        values: Values,
        is_archived: bool,
        source_version: int | None,
        actor_id: int | None,
        cause: str,
        note: str | None,
    ) -> None:
        """Give the entry its next `replica_version`. The caller has checked its unique values."""
        self.counters.archived += is_archived - row.is_archived
        self.counters.live += (not is_archived) - row.is_live
        if self.schema.unique_fields:
            unique_values.release_values(self.schema, self.batch, row)
        row.values, row.is_archived = values, is_archived
        if not is_archived:
            row.replaced_by = None
            if self.schema.unique_fields:
                unique_values.claim_values(self.schema, self.batch, row)
        row.replica_version += 1
        row.digest = None
        row.is_modified = row.entry_is_modified = True
        previous_version, row.source_version = row.source_version, source_version
        self._record_change(row, previous_version, actor_id, cause, note)

    def _record_change(
        self, row: Row, previous_version: int | None, actor_id: int | None, cause: str, note: str | None
    ) -> None:
        assert row.values is not None
        state = encode_state(
            get_external_id(row.key), row.replica_version, row.is_archived, row.values, row.replaced_by
        )
        self.batch.changes.append(
            NewChange(row.key, actor_id, cause, note, state, row.source_version, previous_version)
        )
        if row.history is not None:
            row.history.append(PastState(row.values, row.source_version, previous_version, note))
