"""The definitions of lists, and their running totals."""

import uuid

from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Now


class ReferenceList(models.Model):
    name = models.TextField(primary_key=True)
    position = models.IntegerField()
    # JSON, as text because `jsonb` would reorder the fields.
    definition = models.TextField()
    updated_at = models.DateTimeField(db_default=Now())
    # The administrator who set `on_delete = "archive"`, in whose name deletes are archived.
    automatic_archiver = models.ForeignKey(User, models.PROTECT, null=True, related_name="+", db_index=False)

    class Meta:
        verbose_name = "list"
        ordering = ["position"]

    def __str__(self) -> str:
        return self.name


class CatalogRevision(models.Model):
    """One row, whose `revision` changes with any definition."""

    revision = models.UUIDField(default=uuid.uuid4)

    def __str__(self) -> str:
        return str(self.revision)


class Counters(models.Model):
    applied = models.BigIntegerField(db_default=0)
    stale = models.BigIntegerField(db_default=0)
    dead_lettered = models.BigIntegerField(db_default=0)
    drift = models.BigIntegerField(db_default=0)  # The content differed although the version did not.
    version_regressions = models.BigIntegerField(db_default=0)  # The content differed and the version was lower.
    restored = models.BigIntegerField(db_default=0)  # An event restored an archived entry.

    class Meta:
        abstract = True


class ListState(Counters):
    """Running totals of one list, kept by the writer so that no page or scrape has to count the replica."""

    type = models.TextField(primary_key=True)
    live = models.BigIntegerField(db_default=0)
    archived = models.BigIntegerField(db_default=0)
    last_event_at = models.DateTimeField(null=True)
    # By field, how often events have lately set it to null: see `replica.clearing`.
    cleared_fields = models.JSONField(default=dict, db_default={})
    # Keys whose parent changed, and which may therefore be on a cycle.
    cycle_suspects = models.JSONField(default=list, db_default=[])
    # The queue of deletes has new candidates, or the list new entries that may be their twins.
    has_unassessed_deletes = models.BooleanField(db_default=False)
    # When the usage of the list's pending candidates was last counted.
    usage_counted_at = models.DateTimeField(null=True)
    # The position of the last truncation of the source's table: see `replica.truncation`.
    truncation_stream = models.BigIntegerField(null=True)
    truncation_time = models.BigIntegerField(null=True)

    def __str__(self) -> str:
        return self.type


class Activity(Counters):
    """One minute of events, for the home page's chart."""

    minute = models.DateTimeField(primary_key=True)

    def __str__(self) -> str:
        return str(self.minute)
