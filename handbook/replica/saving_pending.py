"""Writes a merged batch's waiting rows, dead letters and conflicts."""

from datetime import datetime
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
import orjson
from confluent_kafka import Message as KafkaMessage

from core.db.bulk import copy_rows
from core.db.sql import Statements
from handbook.definitions.schema import ListSchema
from handbook.events.messages import Event, Message
from handbook.events.reader import build_flat_row
from handbook.events.storage import encode_event, get_log_position
from handbook.keys import get_external_id
from handbook.models import Conflict, DeadLetter, WaitingEvent
from handbook.replica.rows import Batch, Rejection

sql = Statements("handbook.replica")


def save_waiting_events(schema: ListSchema, batch: Batch) -> None:
    rows = [row for row in batch.rows.values() if row.is_modified and (row.stored_waiting_event or row.parent_key)]
    if stored_keys := [row.key for row in rows if row.stored_waiting_event]:
        WaitingEvent.objects.filter(key__in=stored_keys).delete()
    waiting = [
        (
            schema.name,
            row.key,
            get_external_id(row.key),
            schema.get_display_name(get_external_id(row.key), row.held_event.values),
            row.parent_key,
            row.waiting_since,
            encode_event(row.held_event),
        )
        for row in rows
        if row.parent_key and row.held_event
    ]
    if waiting:
        columns = ("type", "key", "external_id", "name", "parent_key", "since", "event")
        copy_rows(WaitingEvent._meta.db_table, columns, waiting)


def save_dead_letters(schema: ListSchema, rejections: list[Rejection], now: datetime) -> int:
    """Insert or update the dead letters of `rejections`, and return how many are new."""
    updates, dead_letters = [], []
    for rejection in rejections:
        columns = _build_reason_columns(rejection, now)
        if rejection.dead_letter_id:
            updates.append({"id": rejection.dead_letter_id, **columns})
        elif rejection.message and rejection.status != DeadLetter.Status.REPLAYED:
            message_columns = _build_message_columns(schema, rejection.message)
            dead_letters.append({"type": schema.name, "received_at": now, **columns, **message_columns})
    if updates:
        sql.execute("update_dead_letters", rows=orjson.dumps(updates).decode())
    _insert_rows(DeadLetter, dead_letters)
    return len(dead_letters)


def save_conflicts(schema: ListSchema, batch: Batch, now: datetime) -> None:
    updates, conflicts = [], []
    for conflict in filter(attrgetter("is_modified"), batch.conflicts):
        event = conflict.event
        columns = {
            "name": schema.get_display_name(get_external_id(event.key), event.values),
            "kind": conflict.kind,
            "event": encode_event(event),
            "replaced_digests": conflict.replaced_digests,
            "status": Conflict.Status.SETTLED if conflict.is_settled else Conflict.Status.OPEN,
            "closed_at": now if conflict.is_settled else None,
        }
        if conflict.conflict_id:
            updates.append({"id": conflict.conflict_id, **columns})
        else:
            conflicts.append({"type": schema.name, "key": event.key, "opened_at": now, "reason": "", **columns})
    # In this order, so that a key's settled conflict makes room for its next one.
    if updates:
        sql.execute("update_conflicts", rows=orjson.dumps(updates).decode())
    _insert_rows(Conflict, conflicts)


def _insert_rows(model: type[Conflict | DeadLetter], rows: list[dict[str, Any]]) -> None:
    """All of `rows` have the same keys. COPY is faster than `bulk_create`."""
    if rows:
        copy_rows(model._meta.db_table, list(rows[0]), map(itemgetter(*rows[0]), rows))


def _build_reason_columns(rejection: Rejection, now: datetime) -> dict[str, Any]:
    message, reason = rejection.message, rejection.reason
    is_open = rejection.status == DeadLetter.Status.OPEN
    return {
        "entry_key": rejection.key,
        "version": rejection.version,
        "reason_code": reason.code,
        "reason": reason.text,
        "owner_keys": list(reason.owner_keys),
        "event": encode_event(message) if is_open and reason.owner_keys and isinstance(message, Event) else None,
        "status": rejection.status,
        "closed_at": None if is_open else now,
    }


def _build_message_columns(schema: ListSchema, message: Message) -> dict[str, Any]:
    columns = {
        **get_log_position(message)._asdict(),
        "stream": message.stream,
        "message_time": message.message_time,
        "arrival": message.arrival,
        "is_flat_row": False,
    }
    origin = message.origin
    if isinstance(origin, KafkaMessage) and origin.topic() == schema.topic:
        return columns | {"key": origin.key(), "value": origin.value(), "headers": _encode_headers(origin)}
    if isinstance(origin, bytes) and not isinstance(message, Event):
        # An invalid row of a pull, as JSON. Only the next pull can read it again.
        key = None if message.key is None else get_external_id(message.key).encode()
        return columns | {"key": key, "value": origin, "headers": msgspec.msgpack.encode([])}
    # A released, embedded or pulled event has no message of its own.
    assert isinstance(message, Event)
    key, value = get_external_id(message.key).encode(), orjson.dumps(build_flat_row(schema, message))
    return columns | {"key": key, "value": value, "headers": msgspec.msgpack.encode([]), "is_flat_row": True}


def _encode_headers(message: KafkaMessage) -> bytes:
    try:
        return msgspec.msgpack.encode(message.headers() or [])
    except UnicodeDecodeError, SystemError:
        return msgspec.msgpack.encode([])  # The client cannot return a header whose name is not UTF-8.
