"""Replaying and discarding what could not be applied."""

import uuid
from functools import partial
from typing import Any

import orjson
from django.contrib.auth.models import User
from django.db.models import Count, QuerySet

from core import audit
from core.accounts.roles import Permission, require_permission
from core.alerts import clear_alert
from handbook import kinds
from handbook.consumer.decoding import get_decoder
from handbook.definitions.catalog import Catalog
from handbook.events.messages import Event, LogPosition, Message, Poison, RejectionReason
from handbook.events.reader import RowReader
from handbook.models import DeadLetter, ListState, WaitingEvent
from handbook.models.states import Cause
from handbook.monitoring.status import get_open_dead_letters
from handbook.replica.clearing import FIELD_CLEARED
from handbook.replica.writer import Writer, open_writer
from handbook.services import bulk
from handbook.services.bulk import BulkOperation, BulkResult, SkippedRow


def replay_dead_letters(
    *,
    selection: QuerySet[DeadLetter],
    acting_user: User,
    reason: str = "",
    expected_count: int | None = None,
    acknowledge_clearing: bool = False,
) -> BulkResult:
    """Read the open ones again under today's definition. Those that fail again stay open, with today's reason.

    `acknowledge_clearing` confirms that the source means to clear a field on many entries.
    """
    require_permission(acting_user, Permission.OPERATE)
    replay_id, list_names = str(uuid.uuid4()), bulk.get_list_names(filter_open(selection))
    with open_writer(list_names) as writer:
        selected = filter_open(selection).filter(type__in=list_names)
        details = _summarize_selection(selected, "reason_code")
        if acknowledge_clearing:
            _reset_clearing_guards(bulk.get_list_names(selected.filter(reason_code=FIELD_CLEARED)))
        bulk.check_expected_count(count := selected.update(replay_id=replay_id), expected_count)
        params: dict[str, Any] = {"acknowledge_clearing": True} if acknowledge_clearing else {}
        if count:
            audit.record_event(
                "dead_letters.replayed", actor=acting_user, reason=reason, selected=count, **details, **params
            )
        operation = build_replay_operation(replay_id, acting_user, acknowledge_clearing)
        title = f"Replay {count:,} dead letters"
        return operation.run_or_submit(writer, kinds.REPLAY, acting_user, title, replay_id=replay_id, **params)


def discard_dead_letters(
    *, selection: QuerySet[DeadLetter], acting_user: User, reason: str = "", expected_count: int | None = None
) -> BulkResult:
    """Close the open ones without applying them. Their rows stay."""
    require_permission(acting_user, Permission.OPERATE)
    list_names = bulk.get_list_names(filter_open(selection))
    with open_writer(list_names) as writer:
        selected = filter_open(selection).filter(type__in=list_names)
        details = _summarize_selection(selected, "reason_code")
        count = _close_dead_letters(writer, selected, DeadLetter.Status.DISCARDED, acting_user)
        bulk.check_expected_count(count, expected_count)
        if count:
            audit.record_event("dead_letters.discarded", actor=acting_user, reason=reason, count=count, **details)
    return BulkResult(done=count)


def discard_waiting_events(
    *, selection: QuerySet[WaitingEvent], acting_user: User, reason: str = "", expected_count: int | None = None
) -> BulkResult:
    require_permission(acting_user, Permission.OPERATE)
    list_names = bulk.get_list_names(selection)
    with open_writer(list_names):
        selected = WaitingEvent.objects.filter(pk__in=selection.values("pk"), type__in=list_names)
        details = _summarize_selection(selected, "parent_key")
        count, _ = selected.delete()
        bulk.check_expected_count(count, expected_count)
        if count:
            audit.record_event("waiting_rows.discarded", actor=acting_user, reason=reason, count=count, **details)
    return BulkResult(done=count)


def build_replay_operation(replay_id: str, actor: User, allows_clearing: bool) -> BulkOperation:
    return BulkOperation(DeadLetter.objects.filter(replay_id=replay_id), partial(_replay_batch, actor, allows_clearing))


def filter_open(selection: QuerySet[DeadLetter]) -> QuerySet[DeadLetter]:
    return get_open_dead_letters().filter(pk__in=selection.values("pk"))


def _replay_batch(actor: User, allows_clearing: bool, writer: Writer, selected: QuerySet[DeadLetter]) -> BulkResult:
    messages, labels = [], {}
    for dead_letter in filter_open(selected).defer("headers", "event").order_by("pk").iterator(chunk_size=100):
        message = _read_dead_letter(writer.catalog, dead_letter)
        message.cause, message.actor_id = Cause.REPLAY.value, actor.pk
        if isinstance(message, Event):
            message.allows_clearing = allows_clearing
        messages.append(message)
        labels[dead_letter.pk] = str(dead_letter)
    # The writer opens again those that it rejects.
    _close_dead_letters(writer, filter_open(selected), DeadLetter.Status.REPLAYED, actor)
    selected.update(replay_id=None)
    rejections = [item for item in writer.apply_messages(messages) if item.dead_letter_id in labels]
    skipped = [SkippedRow(labels[item.dead_letter_id or 0], item.reason.text) for item in rejections]
    return BulkResult(len(messages) - len(skipped), skipped)


def _read_dead_letter(catalog: Catalog, dead_letter: DeadLetter) -> Message:
    schema, (key, value) = catalog[dead_letter.type], dead_letter.raw_message
    message: Message
    if dead_letter.is_flat_row:
        row = orjson.loads(value or b"{}")
        message = RowReader.for_flat_rows(schema, row).read_row(row)
    elif not dead_letter.topic:
        # An invalid row of a pull, which only the next pull can read again.
        reason = RejectionReason(dead_letter.reason_code, dead_letter.reason)
        message = Poison(schema.name, dead_letter.entry_key, reason)
    elif schema.topic:
        message = get_decoder(catalog, schema.name).decode_message(key, value, lambda: dead_letter.raw_headers)
    else:
        reason = RejectionReason("no_source", f"The list {schema.name} no longer has a Kafka source to read it as.")
        message = Poison(schema.name, dead_letter.entry_key, reason)
    # Its original position keeps it from overwriting anything newer.
    message.stream, message.message_time, message.arrival = (
        dead_letter.stream,
        dead_letter.message_time,
        dead_letter.arrival,
    )
    message.origin = LogPosition(dead_letter.topic, dead_letter.partition, dead_letter.offset)
    message.dead_letter_id = dead_letter.pk
    return message


def _close_dead_letters(
    writer: Writer, dead_letters: QuerySet[DeadLetter], status: DeadLetter.Status, actor: User
) -> int:
    writer.evidence_changed = True
    return dead_letters.update(status=status, closed_at=writer.now, closed_by=actor, event=None)


def _reset_clearing_guards(list_names: list[str]) -> None:
    ListState.objects.filter(type__in=list_names).update(cleared_fields={})
    for name in list_names:
        clear_alert(FIELD_CLEARED, subject=name)


def _summarize_selection(rows: QuerySet[Any], field_name: str) -> dict[str, Any]:
    """For the audit trail: the first keys, and counts of the most frequent lists and values of `field_name`."""
    key_field = "entry_key" if rows.model is DeadLetter else "key"
    first_keys = rows.exclude(**{key_field: None}).order_by("pk").values_list(key_field, flat=True)[:20]
    return {"first_selected": list(first_keys)} | {
        label: dict(rows.values_list(name).annotate(count=Count("pk")).order_by("-count", name)[:10])
        for label, name in (("lists", "type"), (f"{field_name}s", field_name))
    }
