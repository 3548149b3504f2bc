"""Brings a list's stored entries and pending events into line with its changed definition."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

from django.db.models import QuerySet
from msgspec.structs import replace

from core.errors import Refused
from core.fields.kinds import FieldKind
from core.pluralization import format_count
from handbook.definitions.schema import ListSchema, Values
from handbook.events.messages import Event, Poison
from handbook.events.reader import RowReader, build_flat_row
from handbook.events.storage import decode_event, encode_event
from handbook.keys import get_external_id, get_key_range
from handbook.models import Conflict, DeadLetter, Entry, SyncState, UniqueValue, WaitingEvent
from handbook.models.states import Cause
from handbook.replica import lookup
from handbook.replica.editor import EntryEditor
from handbook.replica.rows import Row
from handbook.replica.unique_values import claim_values
from handbook.replica.writer import BATCH_SIZE, Writer

MAX_EXAMPLE_COUNT = 5


@dataclass
class Violations:
    keys: set[str] = field(default_factory=set)
    examples: list[str] = field(default_factory=list)

    def add(self, key: str, cause: str) -> None:
        if key not in self.keys and len(self.examples) < MAX_EXAMPLE_COUNT:
            self.examples.append(f"{get_external_id(key)}: {cause}")
        self.keys.add(key)


def redefine_entries(writer: Writer, list_name: str, actor_id: int) -> int:
    """Return how many entries got other values. Raises Refused, with a count and examples, if any is now invalid."""
    schema = writer.catalog[list_name]
    reader = RowReader.for_flat_rows(schema)
    violations = Violations()
    _check_entries(schema, reader, violations)
    _rewrite_pending_events(schema, reader, violations)
    if violations.keys:
        subject = format_count(len(violations.keys), "stored entry", "stored entries")
        raise Refused(
            f"{subject} would violate the definition. {' '.join(violations.examples)}", code="entries_violate"
        )

    UniqueValue.objects.filter(tag__startswith=f"{list_name}.").delete()
    changed_count = 0
    for entries in _iter_entry_batches(list_name):
        with writer.edit_entries(list_name, [entry.key for entry in entries]) as editor:
            changed_count += sum(
                _rewrite_entry(editor, reader, editor.batch.rows[item.key], actor_id) for item in entries
            )
    key_range = get_key_range(list_name)
    SyncState.objects.filter(entry__gt=key_range["start"], entry__lt=key_range["end"]).exclude(digest=None).update(
        digest=None
    )
    # A removed reference no longer holds up the rows that wait for it.
    writer.retry_waiting_events(list_name)
    return changed_count


def _check_entries(schema: ListSchema, reader: RowReader, violations: Violations) -> None:
    owner_by_tag: dict[str, str] = {}
    for entries in _iter_entry_batches(schema.name):
        values_by_key = {}
        for entry in entries:
            if event := _read_or_record(reader, entry.key, entry.published_state, violations):
                values_by_key[entry.key] = event.values
                for tag in () if entry.is_archived else schema.get_unique_tags(event.values):
                    if (owner := owner_by_tag.setdefault(tag, entry.external_id)) != entry.external_id:
                        violations.add(entry.key, f"`{tag.partition('.')[2]}` is not unique: {owner} has it too.")
        for name, target in schema.references.items():
            existing = lookup.get_states(target, {values[name] for values in values_by_key.values()} - {None})
            for key, values in values_by_key.items():
                if values[name] is not None and values[name] not in existing:
                    violations.add(key, f"`{name}` is {values[name]!r}, which is the id of no {target}.")


def _rewrite_pending_events(schema: ListSchema, reader: RowReader, violations: Violations) -> None:
    # These keep their messages, so a replay reads them under the new definition.
    DeadLetter.objects.filter(type=schema.name).exclude(event=None).update(event=None)
    pending_rows: list[QuerySet[Any]] = [
        WaitingEvent.objects.filter(type=schema.name),
        Conflict.objects.filter(type=schema.name, status=Conflict.Status.OPEN),
    ]
    for rows in pending_rows:
        for batch in batched(rows.order_by("pk").iterator(), BATCH_SIZE, strict=False):
            for row in batch:
                old = decode_event(row.event)
                if new := _read_or_record(reader, row.key, build_flat_row(schema, old), violations):
                    row.event = encode_event(replace(old, values=new.values, embedded=new.embedded, digest=new.digest))
            rows.model.objects.bulk_create(batch, update_conflicts=True, unique_fields=["id"], update_fields=["event"])


def _rewrite_entry(editor: EntryEditor, reader: RowReader, row: Row, actor_id: int) -> bool:
    """Adding or dropping a field that is null is no change, and publishes nothing."""
    old_values = row.values or {}
    event = _read_values(reader, row.key, old_values)
    assert isinstance(event, Event)
    if is_changed := _drop_nulls(event.values) != _drop_nulls(old_values):
        editor.write_entry(
            row, event.values, row.is_archived, row.source_version, actor_id, Cause.REDEFINED.value, None
        )
    row.values, row.is_modified, row.entry_is_modified = event.values, True, True
    if not row.is_archived:
        claim_values(editor.schema, editor.batch, row)
    return is_changed


def _read_or_record(reader: RowReader, key: str, values: Values, violations: Violations) -> Event | None:
    message = _read_values(reader, key, values)
    if isinstance(message, Poison):
        violations.add(key, message.reason.text)
    elif message.key != key:
        violations.add(key, f"its id would become {get_external_id(message.key)!r}.")
    else:
        return message
    return None


def _read_values(reader: RowReader, key: str, values: Values) -> Event | Poison:
    row = values | {"id": get_external_id(key)}
    for name, definition in reader.schema.fields.items():
        if definition.kind == FieldKind.TEXT and type(row.get(name)) in (int, float):
            row[name] = str(row[name])
    return reader.read_row(row)


def _iter_entry_batches(list_name: str) -> Iterator[list[Entry]]:
    key_range = get_key_range(list_name)
    entries = Entry.objects.filter(key__lt=key_range["end"]).order_by("key").only("external_id", "is_archived", "state")
    last_key = key_range["start"]
    while batch := list(entries.filter(key__gt=last_key)[:BATCH_SIZE]):
        yield batch
        last_key = batch[-1].key


def _drop_nulls(values: Values) -> Values:
    return {name: value for name, value in values.items() if value is not None}
