"""What the source said and the replica has not applied."""

from functools import cached_property

import msgspec
from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q

from handbook.events.messages import Event
from handbook.events.storage import decode_event
from handbook.keys import get_external_id


class WaitingEvent(models.Model):
    """A valid event that refers to an entry which has not arrived. A key has at most one."""

    type = models.TextField("list")
    key = models.TextField(db_collation="C")
    external_id = models.TextField("id")
    name = models.TextField()
    parent_key = models.TextField("waits for")
    since = models.DateTimeField()
    event = models.TextField()

    class Meta:
        verbose_name = "waiting row"
        indexes = [models.Index(name="waiting_by_parent", fields=["parent_key", "id"])]
        constraints = [models.UniqueConstraint(fields=["key"], include=["type"], name="one_waiting_event_per_key")]

    def __str__(self) -> str:
        return f"{self.name} ({self.type} {self.external_id})"


class Conflict(models.Model):
    """A valid event that contradicts the replica, and which the merge rules can neither apply nor ignore."""

    class Status(models.TextChoices):
        OPEN = "open"
        ACCEPTED = "accepted"
        DISMISSED = "dismissed"
        SETTLED = "settled", "Settled by a later event"

    class Kind(models.TextChoices):
        LOWER_VERSION = "lower_version", "The source sent other values under a lower version."
        REPEATED_STATE = "repeated_state", "The source repeated a state from before a delete, archive or version reset."

    type = models.TextField("list")
    key = models.TextField(db_collation="C")
    name = models.TextField()
    kind = models.TextField(choices=Kind)
    event = models.TextField()
    # The digests of the events that `event` replaced, so that a duplicate of one does not replace it in turn.
    replaced_digests = ArrayField(models.BigIntegerField(), default=list)
    opened_at = models.DateTimeField()

    status = models.TextField(choices=Status, default=Status.OPEN)
    batch_id = models.UUIDField(null=True)  # The bulk acceptance that has selected it and not yet reached it.
    closed_at = models.DateTimeField(null=True)
    closed_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+", db_index=False)
    reason = models.TextField(blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["key"], include=["type"], condition=Q(status="open"), name="one_open_conflict"
            )
        ]

    def __str__(self) -> str:
        return f"{self.name} ({self.type} {self.external_id})"

    @property
    def external_id(self) -> str:
        return get_external_id(self.key)

    @cached_property
    def source_event(self) -> Event:
        return decode_event(self.event)


# True of every row. An index with this condition serves only a query that states it. Without it, statistics that
# know of no open dead letter make a lookup by key read the whole index of open ones.
IS_PAGED_BY_ID = Q(id__gt=0)


class DeadLetter(models.Model):
    class Status(models.TextChoices):
        OPEN = "open"
        REPLAYED = "replayed"
        DISCARDED = "discarded"
        SETTLED = "settled", "Settled by a later event"

    type = models.TextField("list")
    entry_key = models.TextField(null=True, db_collation="C")  # Null if no id could be read.
    version = models.BigIntegerField(null=True)
    reason_code = models.TextField()
    reason = models.TextField()
    # For a valid event that claims unique values: their owners, and the event, to apply once the values are free.
    owner_keys = ArrayField(models.TextField(), default=list)
    event = models.TextField(null=True)

    topic = models.TextField()
    partition = models.IntegerField()
    offset = models.BigIntegerField()
    key = models.BinaryField(null=True)
    value = models.BinaryField(null=True)
    # `value` is not the source's message, but JSON with each input under its own name.
    is_flat_row = models.BooleanField(db_default=False)
    headers = models.BinaryField()  # MessagePack: a list of names and raw values.
    stream = models.BigIntegerField(null=True)
    message_time = models.BigIntegerField(null=True)
    arrival = models.BigIntegerField()
    received_at = models.DateTimeField()
    is_published = models.BooleanField(db_default=False)

    status = models.TextField(choices=Status, default=Status.OPEN)
    replay_id = models.UUIDField(null=True)  # The replay that has selected it and not yet reached it.
    closed_at = models.DateTimeField(null=True)
    closed_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+", db_index=False)

    class Meta:
        indexes = [
            # A batch probes it thousands of times, and each probe would read a whole list of pending entries.
            GinIndex(
                name="blocked_by_owner", fields=["owner_keys"], condition=Q(event__isnull=False), fastupdate=False
            ),
            models.Index(name="open_dead_letter_in_order", fields=["id"], condition=Q(status="open") & IS_PAGED_BY_ID),
            models.Index(
                name="open_dead_letter_by_entry", fields=["entry_key"], include=["type"], condition=Q(status="open")
            ),
            models.Index(
                name="dead_letter_by_replay", fields=["replay_id", "id"], condition=Q(replay_id__isnull=False)
            ),
            models.Index(name="unpublished_dead_letter", fields=["id"], condition=Q(is_published=False)),
        ]

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]@{self.offset}" if self.topic else f"{self.type} {self.external_id}"

    @property
    def external_id(self) -> str | None:
        return self.entry_key and get_external_id(self.entry_key)

    @property
    def raw_message(self) -> tuple[bytes | None, bytes | None]:
        return None if self.key is None else bytes(self.key), None if self.value is None else bytes(self.value)

    @property
    def key_text(self) -> str | None:
        return decode_for_display(self.raw_message[0])

    @property
    def value_text(self) -> str | None:
        return decode_for_display(self.raw_message[1])

    @property
    def raw_headers(self) -> list[tuple[str, bytes | None]]:
        return [(name, value) for name, value in msgspec.msgpack.decode(self.headers)]

    @property
    def header_texts(self) -> list[tuple[str, str | None]]:
        return [(name, decode_for_display(value)) for name, value in self.raw_headers]


def decode_for_display(raw: bytes | None) -> str | None:
    """Any bytes as text that a page can show and PostgreSQL can store."""
    return None if raw is None else raw.decode(errors="backslashreplace").replace("\0", "\\x00")
