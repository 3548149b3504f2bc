"""Applies a batch of a file's messages, so that each is either applied in full or rejected with its reason."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from django.db import transaction
from msgspec.structs import replace

from core.errors import Refused
from core.fields.kinds import FieldKind
from handbook.definitions.schema import ListSchema
from handbook.events.messages import Event, Outcome, Poison, RejectionReason
from handbook.keys import get_external_id, split_id_parts
from handbook.models import SyncState
from handbook.replica import lookup
from handbook.replica.rows import Rejection
from handbook.replica.writer import open_writer
from handbook.services.loads import check_run_accepts_rows

# How some tools save the number 82.
_FLOAT_FORMATTED_ID = re.compile(r"[0-9]+[.,]0+")

# The outcome of a message that was applied, or why it was not.
type Result = Outcome | RejectionReason


@dataclass(frozen=True)
class BatchApplier:
    schema: ListSchema
    # The open run whose re-emission the file is.
    run_id: int | None
    lock_timeout_seconds: float | None

    def apply_messages(self, messages: Sequence[Event | Poison]) -> list[Result]:
        """Return a result for each message. Call it inside a transaction, which then holds the list's lock.

        The writer would let a row wait for a missing entry, with nobody to tell if that never arrives. Such rows are
        only known afterwards, so the batch is then rolled back and applied again without them.
        """
        reasons = self._find_float_formatted_ids(messages)
        while True:
            attempt = [_copy_message(item, index, reasons.get(index)) for index, item in enumerate(messages)]
            with transaction.atomic():
                rejections = self._write_messages(attempt)
                if not (incomplete := self._find_incomplete_events(attempt, rejections)):
                    return self._get_results(attempt, rejections)
                transaction.set_rollback(True)
            reasons |= incomplete

    def _write_messages(self, messages: list[Event | Poison]) -> list[Rejection]:
        name, is_reemission = self.schema.name, self.run_id is not None
        with open_writer([name], counts_for_window=is_reemission, timeout_seconds=self.lock_timeout_seconds) as writer:
            if writer.catalog[name].definition != self.schema.definition:
                raise Refused(f"The definition of {name} changed during the load. Retry the job to load the rest.")
            if self.run_id is not None:
                check_run_accepts_rows(self.run_id, self.schema)
            # An invalid row matters only to a run, as evidence that the source has the entry.
            rejections = writer.apply_messages([item for item in messages if is_reemission or type(item) is Event])
        return [item for item in rejections if item.message and type(item.message.origin) is int]

    def _find_incomplete_events(
        self, messages: list[Event | Poison], rejections: list[Rejection]
    ) -> dict[int, RejectionReason]:
        """By index, the events that wait for an entry, or whose embedded entry was rejected."""
        reasons = {
            item.message.origin: item.reason
            for item in rejections
            if item.message and item.message.type != self.schema.name and type(messages[item.message.origin]) is Event
        }
        waiting = [item for item in messages if type(item) is Event and item.outcome is Outcome.WAITING]
        keys = {item.key for item in messages} if waiting else set()
        for field_name, target in self.schema.references.items() if waiting else ():
            existing = lookup.get_states(target, {event.values[field_name] for event in waiting} - {None})
            for event in waiting:
                value = event.values[field_name]
                key = f"{target}:{value}"
                is_embedded = any(row.key == key and row.values for row in event.embedded)
                if value is not None and value not in existing and key != event.key and not is_embedded:
                    cause = "whose own row is rejected" if key in keys else f"which is the id of no {target}"
                    text = f"`{field_name}` is {value!r}, {cause}."
                    reasons.setdefault(event.origin, RejectionReason("unknown_reference", text, field_name))
        return reasons

    def _get_results(self, messages: list[Event | Poison], rejections: list[Rejection]) -> list[Result]:
        reasons = {item.message.origin: item.reason for item in rejections if item.message}
        outdated_keys = [item.key for item in messages if item.outcome in (Outcome.OUTDATED, Outcome.CONFLICT)]
        versions = dict(SyncState.objects.filter(pk__in=outdated_keys).values_list("pk", "source_version"))
        results: list[Result] = []
        for message in messages:
            if type(message) is Poison:
                results.append(message.reason)
            elif message.outcome in (Outcome.CREATED, Outcome.CHANGED, Outcome.UNCHANGED):
                results.append(message.outcome)
            else:
                results.append(reasons.get(message.origin) or _explain_outdated(message, versions.get(message.key)))
        return results

    def _find_float_formatted_ids(self, messages: Sequence[Event | Poison]) -> dict[int, RejectionReason]:
        """By index, the events that would create an entry `82.0`, most likely as a second one beside `82`."""
        suspects = [
            (index, field_name, key)
            for index, message in enumerate(messages)
            if type(message) is Event
            for field_name, key in self._get_float_formatted_keys(message)
        ]
        existing = set(SyncState.objects.filter(pk__in={key for *_, key in suspects}, has_entry=True).values_list("pk"))
        return {
            index: RejectionReason(
                "retyped_id",
                f"`{field_name}` in the id {get_external_id(key)} looks like a whole number saved with a decimal mark. "
                "Save ids as text, or give the field the kind `text` if its values do look so.",
                field_name,
            )
            for index, field_name, key in suspects
            if (key,) not in existing
        }

    def _get_float_formatted_keys(self, event: Event) -> list[tuple[str, str]]:
        """Each field of `event` that forms an id and has such a value, with the key of that entry."""
        keys = "".join([event.key, *[row.key for row in event.embedded]])
        if ".0" not in keys and ",0" not in keys:
            return []
        key_fields, external_id = self.schema.definition.key, get_external_id(event.key)
        parts = split_id_parts(external_id) if len(key_fields) > 1 else [external_id]
        candidates = [
            (name, event.key, part)
            for name, part in zip(key_fields, parts, strict=True)
            if self.schema.inputs[name].kind == FieldKind.IDENTIFIER
        ]
        candidates += [
            (embedding.field_name, row.key, get_external_id(row.key))
            for row in event.embedded
            for embedding in self.schema.embeddings
            if embedding.list_name == row.type
        ]
        return [(name, key) for name, key, part in candidates if _FLOAT_FORMATTED_ID.fullmatch(part)]


def _copy_message(message: Event | Poison, index: int, reason: RejectionReason | None) -> Event | Poison:
    """The writer changes the messages that it is given. With `reason`, the copy is a rejection."""
    duplicate = replace(message)
    if reason:
        duplicate = Poison(message.type, message.key, reason, message.version, embedded=message.embedded)
        duplicate.cause, duplicate.actor_id = message.cause, message.actor_id
    duplicate.origin = index
    return duplicate


def _explain_outdated(event: Event, stored_version: int | None) -> RejectionReason:
    if event.outcome is Outcome.CONFLICT:
        return RejectionReason(
            "conflict", "The row contradicts the stored entry. Accept or dismiss it under Conflicts."
        )
    if stored_version is None or (event.version is not None and event.version >= stored_version):
        return RejectionReason("outdated", "The source has sent a later message for this entry.")
    own = "has no version" if event.version is None else f"has the lower version {event.version}"
    text = f"The stored entry has version {stored_version}, and the row {own}. Give it that version or a higher one."
    return RejectionReason("outdated", text, "version")
