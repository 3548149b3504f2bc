"""Requests that wait for a second administrator, for lists with an `approval_threshold`."""

from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.db import models

from handbook.models.runs import ResyncRun


class Approval(models.Model):
    class Kind(models.TextChoices):
        ENTRIES = "entries", "Archive entries"
        CANDIDATES = "candidates", "Archive candidates"
        DEFINITION = "definition", "Raise or remove a threshold"

    class Status(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        REJECTED = "rejected"
        # By its requester, or because its run ended.
        WITHDRAWN = "withdrawn"

    kind = models.TextField(choices=Kind)
    summary = models.TextField()
    cause = models.TextField("why it needs approval")
    requested_by = models.ForeignKey(User, models.PROTECT, related_name="+", db_index=False)
    requested_at = models.DateTimeField()
    reason = models.TextField(blank=True)

    # For `Kind.ENTRIES`.
    entry_keys = ArrayField(models.TextField(), default=list)
    replaced_by = models.TextField(null=True)
    # For `Kind.CANDIDATES`. `run` is null for the queue of deletes.
    run = models.ForeignKey(ResyncRun, models.CASCADE, null=True, related_name="approvals")
    candidate_ids = ArrayField(models.BigIntegerField(), default=list)
    replaces_with_twin = models.BooleanField(default=False)
    # For `Kind.DEFINITION`: JSON, as in `ReferenceList.definition`.
    old_definition = models.TextField(blank=True)
    new_definition = models.TextField(blank=True)

    status = models.TextField(choices=Status, default=Status.PENDING)
    closed_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+", db_index=False)
    closed_at = models.DateTimeField(null=True)
    closing_reason = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"Approval {self.pk}"


class UnapprovedArchive(models.Model):
    """Entries of one list that were archived below its threshold, and count towards it for later decisions."""

    type = models.TextField()
    entry_count = models.IntegerField()
    archived_at = models.DateTimeField()

    class Meta:
        indexes = [models.Index(name="unapproved_archive_by_time", fields=["type", "archived_at"])]

    def __str__(self) -> str:
        return f"{self.entry_count} of {self.type} at {self.archived_at}"
