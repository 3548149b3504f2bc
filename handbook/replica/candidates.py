"""Inserts candidates: those of a run's report, and those of the standing queue of deletes."""

from collections.abc import Sequence
from datetime import datetime

from core.db.bulk import format_array
from core.db.sql import Statements
from handbook.definitions.schema import ListSchema
from handbook.keys import get_key_range
from handbook.models import Candidate, ListState, ResyncRun
from handbook.models.states import Finding, Resolution, TwinReason
from handbook.replica.rows import Batch

sql = Statements("handbook.replica")


def insert_candidates(schema: ListSchema, now: datetime, run: ResyncRun | None, keys: Sequence[str] = ()) -> int:
    """Insert the list's candidates for `run`, or, without one, queue the deleted entries with these `keys`."""
    finding = Finding.NOT_RECEIVED if run else Finding.DELETED
    group_by = schema.definition.group_by
    return sql.execute(
        "insert_candidates",
        run_id=run and run.pk,
        type=schema.name,
        window_started_at=run and run.window_started_at,
        is_scheduled=bool(run and run.is_scheduled),
        proven_findings=[Finding.COUNTS_MET.value, Finding.DELETED.value],
        keys=format_array(keys),
        group_by=group_by,
        group_list=schema.references.get(group_by or ""),
        finding=finding.value,
        recommendation=finding.recommendation.value,
        now=now,
        **get_key_range(schema.name),
    )


def update_delete_queue(schema: ListSchema, batch: Batch, now: datetime) -> None:
    """Queue the entries that the batch deleted, and withdraw those that the source has sent again."""
    rows = batch.rows.values()
    if resent_keys := [row.key for row in rows if row.was_deleted_at_source and not row.deleted_at_source]:
        queued = Candidate.objects.filter(run=None, resolution=Resolution.PENDING, entry__in=resent_keys)
        queued.update(
            resolution=Resolution.WITHDRAWN, resolved_at=now, decision=None, reason="The source sent it again."
        )
    if deleted_keys := [row.key for row in rows if row.has_new_delete and row.deleted_at_source and row.is_live]:
        insert_candidates(schema, now, None, deleted_keys)
        ListState.objects.filter(type=schema.name).update(has_unassessed_deletes=True)
    if successors := {row.key: row.successor_key for row in rows if row.successor_key and row.deleted_at_source}:
        pending = list(Candidate.objects.filter(resolution=Resolution.PENDING, decision=None, entry__in=successors))
        for candidate in pending:
            candidate.twin_id, candidate.twin_reason = successors[candidate.entry_id], TwinReason.KEY_CHANGED
        Candidate.objects.bulk_update(pending, ["twin", "twin_reason"], batch_size=500)
