"""Resync runs and the review of candidates. They change only under the locks of their lists."""

import uuid

from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import SpGistIndex
from django.db import models
from django.db.models import Q

from handbook.keys import get_external_id
from handbook.models.entries import Entry
from handbook.models.lists import Counters
from handbook.models.states import (
    ACTIVE_STATUSES,
    ClosedBy,
    Finding,
    Mode,
    Recommendation,
    Resolution,
    RunStatus,
    TwinReason,
)


class RunQuerySet(models.QuerySet["ResyncRun"]):
    def active(self) -> RunQuerySet:
        return self.filter(status__in=ACTIVE_STATUSES)


class ResyncRun(models.Model):
    mode = models.TextField(choices=Mode)
    types = ArrayField(models.TextField())
    quiet_seconds = models.PositiveIntegerField()
    timeout_seconds = models.PositiveIntegerField()
    correlation_id = models.UUIDField(default=uuid.uuid4)
    initiator = models.ForeignKey(User, models.PROTECT, related_name="+")
    status = models.TextField(choices=RunStatus, default=RunStatus.RUNNING)
    start_warnings = ArrayField(models.TextField(), default=list)
    end_warnings = ArrayField(models.TextField(), default=list)
    failure = models.TextField(blank=True)
    # The pull or snapshot that closes the window. Jobs are pruned, so this is not a foreign key.
    job_id = models.BigIntegerField(null=True)
    is_scheduled = models.BooleanField(default=False, db_default=False)

    window_started_at = models.DateTimeField("started")
    reemission_recorded_at = models.DateTimeField(null=True)
    reemission_begun_at = models.DateTimeField(null=True)
    last_event_at = models.DateTimeField(null=True)
    last_new_key_at = models.DateTimeField(null=True)  # When a key was last received for the first time in the window.
    window_closed_at = models.DateTimeField(null=True)
    closed_by = models.TextField(choices=ClosedBy, blank=True)
    closed_during_ingestion = models.BooleanField(default=False)
    last_change_id = models.BigIntegerField(default=0)  # At closing: what a bootstrap waits to see published.
    report_built_at = models.DateTimeField(null=True)
    evidence_is_stale = models.BooleanField(default=False)
    finished_at = models.DateTimeField("finished", null=True)

    objects = RunQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(name="active_runs", fields=["id"], condition=Q(status__in=ACTIVE_STATUSES))]

    def __str__(self) -> str:
        return f"{self.get_mode_display()} {self.pk}"

    @property
    def window_is_open(self) -> bool:
        return self.window_closed_at is None

    def count_pending(self) -> int:
        return self.candidates.filter(resolution=Resolution.PENDING).count()


class RunProgress(Counters):
    """One list within one run. Closing the window fixes its counters."""

    run = models.ForeignKey(ResyncRun, models.CASCADE, related_name="progress")
    type = models.TextField()
    live_at_start = models.BigIntegerField()
    source_count = models.BigIntegerField(null=True)
    # Distinct ids that were received and not then deleted, including those that wait or were dead-lettered.
    seen = models.BigIntegerField(db_default=0)
    new = models.BigIntegerField(db_default=0)  # Those of `seen` that were not live entries.
    new_when_counted = models.BigIntegerField(db_default=0)  # `new` at the time that `source_count` was recorded.
    rejected_rows = models.BigIntegerField(db_default=0)  # Of files that were given to the run.
    candidates = models.BigIntegerField(db_default=0)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["run", "type"], name="one_progress_per_list")]

    def __str__(self) -> str:
        return f"{self.type} in run {self.run_id}"

    @property
    def expected(self) -> int:
        return self.live_at_start if self.source_count is None else self.source_count

    @property
    def seen_of_expected(self) -> int:
        """Measured against the replica, new entries would hide missing ones."""
        return self.seen - self.new if self.source_count is None and self.live_at_start else self.seen

    @property
    def is_short(self) -> bool:
        return self.source_count is not None and self.seen < self.source_count

    @property
    def count_is_met(self) -> bool:
        """An id that is new since the count was recorded may have been created after it, in place of an unsent row."""
        known_count = self.seen - self.new
        return self.source_count in (known_count, known_count + self.new_when_counted)

    @property
    def count_is_outdated(self) -> bool:
        return self.source_count is not None and not self.is_short and not self.count_is_met

    @property
    def exceeds_missing_threshold(self) -> bool:
        return self.candidates * 10 > self.live_at_start


class Decision(models.Model):
    """One act of archiving or keeping, over one candidate or many. It is what an undo reverts."""

    # Null for a decision in the queue of deletes.
    run = models.ForeignKey(ResyncRun, models.CASCADE, null=True, related_name="decisions")
    resolution = models.TextField(choices=Resolution)
    actor = models.ForeignKey(User, models.PROTECT, related_name="+")
    reason = models.TextField(blank=True)
    acknowledged_suspect = models.BooleanField()
    # The lists, groups and first names of what was decided.
    summary = models.TextField(blank=True, db_default="", default="")
    replaces_with_twin = models.BooleanField(db_default=False, default=False)
    approved_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+", db_index=False)
    made_at = models.DateTimeField()
    resolved = models.IntegerField("candidates", default=0)
    undone_at = models.DateTimeField(null=True)
    undone_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Decision {self.pk}"


class Candidate(models.Model):
    """An entry that the source did not send during a window, or has deleted, with its name as it was then."""

    # Null in the standing queue of deletes.
    run = models.ForeignKey(ResyncRun, models.CASCADE, null=True, related_name="candidates", db_index=False)
    entry = models.ForeignKey(Entry, models.PROTECT, related_name="candidacies", db_index=False)
    type = models.TextField("list")
    external_id = models.TextField("id")
    name = models.TextField()
    search_name = models.TextField(db_collation="C")
    # The value of the list's `group_by` field, and the name of the entry that it refers to, or the value again.
    group_value = models.TextField(null=True)
    group_name = models.TextField(null=True)
    last_event_at = models.DateTimeField("last received", null=True)
    created_at = models.DateTimeField(null=True)

    group_exceeds_missing_threshold = models.BooleanField()
    # The proposed successor. It has no entry while its event is a dead letter or has not arrived.
    twin = models.ForeignKey(Entry, models.DO_NOTHING, null=True, related_name="+", db_index=False, db_constraint=False)
    twin_reason = models.TextField(choices=TwinReason, null=True)
    # The live entries and records that refer to the entry, as last counted. Null before the first count.
    usage_count = models.BigIntegerField(null=True)
    finding = models.TextField("evidence", choices=Finding)
    recommendation = models.TextField(choices=Recommendation)

    resolution = models.TextField(choices=Resolution, default=Resolution.PENDING)
    # Set as soon as a decision selects the row, so that a long one covers exactly what was confirmed.
    decision = models.ForeignKey(Decision, models.PROTECT, null=True, related_name="candidates")
    resolved_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+", db_index=False)
    resolved_at = models.DateTimeField(null=True)
    reason = models.TextField(blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["entry", "run"], name="one_candidate_per_entry"),
            models.UniqueConstraint(
                fields=["entry"],
                condition=Q(run=None, resolution="pending"),
                include=["type"],
                name="one_queued_delete_per_entry",
            ),
        ]
        indexes = [
            models.Index(name="candidate_by_run", fields=["run", "resolution", "id"]),
            models.Index(name="candidate_in_run_order", fields=["run", "id"]),
            # A B-tree would reject a long value.
            SpGistIndex(name="candidate_by_group", fields=["group_value"]),
        ]

    def __str__(self) -> str:
        return f"{self.name} ({self.type} {self.external_id})"

    @property
    def twin_external_id(self) -> str | None:
        return self.twin_id and get_external_id(self.twin_id)
