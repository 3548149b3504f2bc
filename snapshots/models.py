import uuid
from functools import cached_property

from django.db import models
from django.db.models.functions import Now
from django.urls import reverse

from core.jobs.models import Job
from snapshots.config import SnapshotConfig
from snapshots.generator import SnapshotSummary

# Open, with the snapshot's id as its subject, until the snapshot is next generated with the inventory's hash.
MISMATCH_ALERT = "snapshot_mismatched"


class Inventory(models.Model):
    """The snapshot hashes of one config."""

    dataset = models.TextField("data set")  # `SnapshotConfig.name`
    settings = models.JSONField(unique=True)

    class Meta:
        verbose_name_plural = "inventories"

    def __str__(self) -> str:
        return str(self.config)

    @cached_property
    def config(self) -> SnapshotConfig:
        return SnapshotConfig.from_json(self.settings)


def _storage_name(snapshot: Snapshot, filename: str) -> str:
    return f"snapshots/{uuid.uuid4().hex}"


class Snapshot(models.Model):
    """An entry of an inventory. Its hash is written once, before anything is sent, and never changes."""

    inventory = models.ForeignKey(Inventory, models.PROTECT, related_name="snapshots", db_index=False)
    day = models.IntegerField()
    date = models.DateField()
    sha256 = models.CharField("SHA-256", max_length=64)
    # A copy for downloading, which is pruned. Verifying the snapshot brings it back.
    file = models.FileField(upload_to=_storage_name, blank=True)
    file_stored_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["inventory", "day"], name="one_hash_per_day")]

    def __str__(self) -> str:
        return f"{self.inventory.dataset} snapshot of {self.date}"


class Outcome(models.TextChoices):
    SENT = "sent"
    VERIFIED = "verified"
    # The hash matched, and the stored file, which was damaged or missing, has been replaced.
    REPAIRED = "repaired"
    MISMATCHED = "mismatched"
    FAILED = "failed"


class Delivery(models.Model):
    """The result of one job for one snapshot. A retry overwrites the job's earlier failure."""

    snapshot = models.ForeignKey(Snapshot, models.PROTECT, related_name="deliveries", db_index=False)
    job = models.ForeignKey(Job, models.PROTECT, related_name="+")
    scheduled = models.BooleanField()
    topic = models.TextField(blank=True)
    outcome = models.TextField(choices=Outcome)
    error = models.TextField(blank=True)
    sha256 = models.CharField("SHA-256", max_length=64)
    rows = models.BigIntegerField()
    size = models.BigIntegerField()
    duration = models.DurationField()
    finished_at = models.DateTimeField(db_default=Now())

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "deliveries"
        constraints = [models.UniqueConstraint(fields=["snapshot", "job"], name="one_delivery_per_job")]

    def __str__(self) -> str:
        return f"{self.snapshot}: {self.outcome}"

    def get_absolute_url(self) -> str:
        return reverse("admin:snapshots_delivery_change", args=[self.pk])

    @property
    def summary(self) -> SnapshotSummary:
        snapshot = self.snapshot
        return SnapshotSummary(
            snapshot.inventory.dataset, snapshot.day, snapshot.date, self.sha256, self.rows, self.size
        )
