"""Writes a merged batch's entries, sync states and unique values."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from core.db.bulk import copy_rows
from core.db.sql import Statements
from handbook.definitions.schema import ListSchema, encode_state, normalize_search_text
from handbook.models import Entry, SyncState, UniqueValue
from handbook.replica.rows import Batch, Row

sql = Statements("handbook.replica")


class EntryColumns(Struct, gc=False):
    key: str
    type: str
    external_id: str
    is_archived: bool
    replica_version: int
    state: str
    name: str
    search_name: str
    search_aliases: str | None
    tags: list[str]


class SyncStateColumns(Struct, gc=False):
    key: str
    has_entry: bool
    digest: int | None
    row_digest: int | None
    source_version: int | None
    version_was_reset: bool
    stream: int | None
    message_time: int | None
    arrival: int
    last_event_id: str | None
    last_event_at: Any
    appeared_at: Any
    archived_at: Any
    follows_delete: bool
    deleted_at_source: Any
    published_version: int | None


def save_entries(schema: ListSchema, batch: Batch) -> None:
    modified = [row for row in batch.rows.values() if row.is_modified]
    entries = [row for row in modified if row.entry_is_modified]
    states = {change.entry_id: change.state for change in batch.changes}
    if created := [row for row in entries if row.stored_values is None]:
        entry_rows = map(astuple, _build_entry_columns(schema, created, states))
        copy_rows(Entry._meta.db_table, EntryColumns.__struct_fields__, entry_rows)
    if updated := [row for row in entries if row.stored_values is not None]:
        _update_rows("update_entries", _build_entry_columns(schema, updated, states))
    if created := [row for row in modified if not row.has_sync_state]:
        sync_rows = map(astuple, map(_build_sync_state_columns, created))
        copy_rows(SyncState._meta.db_table, SyncStateColumns.__struct_fields__, sync_rows)
    if updated := [row for row in modified if row.has_sync_state]:
        _update_rows("update_sync_states", map(_build_sync_state_columns, updated))
    if batch.owners != batch.stored_owners:
        _save_owners(batch)


def _build_entry_columns(schema: ListSchema, rows: Sequence[Row], states: dict[str, str]) -> Iterator[EntryColumns]:
    tag_prefixes = [(name, schema.build_tag(name, "")) for name in schema.tagged_fields]
    id_start = len(schema.name) + 1
    for row in rows:
        key, values = row.key, row.values or {}
        external_id = key[id_start:]
        name = schema.get_display_name(external_id, values)
        tags = [f"{prefix}{value}" for field_name, prefix in tag_prefixes if (value := values[field_name]) is not None]
        yield EntryColumns(
            key,
            schema.name,
            external_id,
            row.is_archived,
            row.replica_version,
            states.get(key) or encode_state(external_id, row.replica_version, row.is_archived, values, row.replaced_by),
            name,
            normalize_search_text(name),
            schema.get_search_aliases(values) if schema.translation_fields else None,
            tags,
        )


def _build_sync_state_columns(row: Row) -> SyncStateColumns:
    has_entry = row.values is not None
    is_settled = has_entry and not (row.is_archived or row.follows_delete or row.has_pending_messages)
    digest = row.digest if is_settled else None
    return SyncStateColumns(
        row.key,
        has_entry,
        digest,
        None if digest is None else row.row_digest,
        row.source_version,
        row.version_was_reset,
        row.stream,
        row.message_time,
        row.arrival,
        row.last_event_id,
        row.last_event_at,
        row.appeared_at,
        row.archived_at,
        row.follows_delete,
        row.deleted_at_source,
        None if has_entry else row.replica_version or None,
    )


def _update_rows(statement_name: str, rows: Iterator[EntryColumns] | Iterator[SyncStateColumns]) -> None:
    sql.execute(statement_name, rows=msgspec.json.encode(list(rows)).decode())


def _save_owners(batch: Batch) -> None:
    if released := [tag for tag, key in batch.stored_owners.items() if batch.owners.get(tag) != key]:
        UniqueValue.objects.filter(tag__in=released).delete()
    claimed = ((tag, key) for tag, key in batch.owners.items() if batch.stored_owners.get(tag) != key)
    copy_rows(UniqueValue._meta.db_table, ("tag", "entry_id"), claimed)
