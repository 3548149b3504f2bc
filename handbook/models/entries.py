"""The replica and its history. Only `handbook.replica` writes these tables."""

from functools import cached_property
from typing import Any

import orjson
from django.contrib.admin.utils import quote
from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.urls import reverse

from handbook.models.states import Cause


class Entry(models.Model):
    """One row of any list. It is never deleted, so a reference that was checked once stays valid."""

    # The C collation sorts the same on every server, compares quickly, and lets a plain index find prefixes.
    key = models.TextField(primary_key=True, db_collation="C")  # `<type>:<external_id>`
    type = models.TextField("list", db_collation="C")
    external_id = models.TextField("id", db_collation="C")
    is_archived = models.BooleanField("archived")
    replica_version = models.IntegerField()
    # The published JSON, as text so that lookups return it without parsing. The columns below are derived from it.
    state = models.TextField()
    name = models.TextField()
    search_name = models.TextField(db_collation="C")
    search_aliases = models.TextField(null=True, db_collation="C")
    # `<list>.<field>=<value>` for each reference, indexed code and unique value.
    tags = ArrayField(models.TextField(db_collation="C"))

    class Meta:
        verbose_name_plural = "entries"
        indexes = [
            models.Index(name="entry_by_name", fields=["type", "search_name", "external_id"]),
            GinIndex(name="entry_by_part_of_name", fields=["search_name"], opclasses=["gin_trgm_ops"]),
            GinIndex(
                name="entry_by_part_of_alias",
                fields=["search_aliases"],
                opclasses=["gin_trgm_ops"],
                condition=Q(search_aliases__isnull=False),
            ),
            GinIndex(name="entry_by_tag", fields=["tags"]),
            models.Index(name="entry_archived", fields=["type"], condition=Q(is_archived=True)),
        ]

    def __str__(self) -> str:
        return f"{self.name} ({self.type} {self.external_id})"

    def get_absolute_url(self) -> str:
        return reverse("lists:entry", args=[self.type, quote(self.external_id)])

    @cached_property
    def published_state(self) -> dict[str, Any]:
        return dict(orjson.loads(self.state))


class SyncState(models.Model):
    """What the source last said about one key, which may have no entry yet.

    A re-emission rewrites every row. The columns that it sets are unindexed and the pages half empty (fillfactor 50),
    so each such update is heap-only.
    """

    entry = models.OneToOneField(
        Entry, models.DO_NOTHING, primary_key=True, db_column="key", db_constraint=False, related_name="sync_state"
    )
    has_entry = models.BooleanField()
    # The digest of the last event that won. Null whenever repeating that event could have an effect.
    digest = models.BigIntegerField(null=True)
    # Of the pulled row that was that event. While it is set, the key also counts as received by the last complete pull.
    row_digest = models.BigIntegerField(null=True)
    source_version = models.BigIntegerField(null=True)
    version_was_reset = models.BooleanField(db_default=False)
    # The position of the message that won: see `events.messages.BaseMessage`.
    stream = models.BigIntegerField(null=True)
    message_time = models.BigIntegerField(null=True)
    arrival = models.BigIntegerField(db_default=0)
    last_event_id = models.TextField(null=True)
    # Read it through the SQL function `handbook_received_at`, which applies `row_digest`.
    last_event_at = models.DateTimeField("last received", null=True)
    # Lets an UPDATE return the value that `last_event_at` had, which PostgreSQL before 18 cannot do otherwise.
    previous_event_at = models.DateTimeField(null=True)
    # When the key was last received while it was not a live entry.
    appeared_at = models.DateTimeField(null=True)
    archived_at = models.DateTimeField(null=True)
    # The message that won was a delete. `deleted_at_source` is cleared sooner: by any later message, valid or not.
    follows_delete = models.BooleanField(db_default=False)
    deleted_at_source = models.DateTimeField(null=True)
    # For a key with no entry: the version that our topic already has, after PostgreSQL was restored from a backup.
    published_version = models.IntegerField(null=True)

    class Meta:
        indexes = [
            models.Index(name="sync_without_entry", fields=["entry"], condition=Q(has_entry=False)),
            models.Index(name="sync_deleted", fields=["entry"], condition=Q(deleted_at_source__isnull=False)),
        ]

    def __str__(self) -> str:
        return self.entry_id


class UniqueValue(models.Model):
    """The unarchived entry that owns one value of a unique field."""

    tag = models.TextField(primary_key=True, db_collation="C")
    entry = models.ForeignKey(Entry, models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False)

    def __str__(self) -> str:
        return self.tag


class Change(models.Model):
    """An entry's whole state after one change: what is published, and what history is read from. Never pruned.

    A trigger makes every insert hold the change log's lock, so the order of ids is also the order of commits.
    """

    # Neither entries nor users are ever deleted, so the two foreign keys are not checked.
    entry = models.ForeignKey(Entry, models.DO_NOTHING, related_name="changes", db_constraint=False, db_index=False)
    actor = models.ForeignKey(User, models.PROTECT, null=True, related_name="+", db_constraint=False, db_index=False)
    occurred_at = models.DateTimeField()
    cause = models.TextField(choices=Cause)
    note = models.TextField(null=True)  # The source's event id, or the person's reason.
    state = models.TextField()  # JSON, as text so that its bytes never change.
    # The source's version after this change and before it, by which a repeat of an old event is recognized.
    source_version = models.BigIntegerField(null=True)
    previous_source_version = models.BigIntegerField(null=True)

    class Meta:
        indexes = [models.Index(name="change_by_entry", fields=["entry", "-id"])]

    def __str__(self) -> str:
        return f"Change {self.pk} of {self.entry_id}"
