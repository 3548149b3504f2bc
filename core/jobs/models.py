import uuid
from functools import cached_property
from typing import Any

import orjson
from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now
from django.urls import reverse

from core.tables.options import ReadOptions

MAX_MAPPING_NAME_LENGTH = 100


class Status(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    COMPLETED_WITH_ERRORS = "completed_with_errors", "Completed with errors"
    FAILED = "failed"
    DEAD_LETTERED = "dead_lettered", "Dead-lettered"
    CANCELLED = "cancelled"


ACTIVE = (Status.QUEUED, Status.RUNNING)
RETRYABLE = (Status.FAILED, Status.DEAD_LETTERED, Status.CANCELLED)
# Cancelling a dead-lettered job is how an operator gives it up and clears its alert.
CANCELLABLE = (*ACTIVE, Status.DEAD_LETTERED)


# A released migration imports this name.
def _storage_name(upload: Upload, filename: str) -> str:
    return f"uploads/{uuid.uuid4().hex}"


class Upload(models.Model):
    file = models.FileField(upload_to=_storage_name, help_text="Empty once the file has been pruned.")
    name = models.TextField()
    size = models.BigIntegerField()
    sha256 = models.CharField(max_length=64)
    uploaded_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return self.name


class SavedMapping(models.Model):
    """The options that one kind of file is read with, kept under a name."""

    scope = models.TextField(help_text="What the files are loaded into, such as entities/product.")
    name = models.CharField(max_length=MAX_MAPPING_NAME_LENGTH)
    options = models.JSONField()
    saved_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["-saved_at"]
        constraints = [models.UniqueConstraint(fields=["scope", "name"], name="unique_mapping_name")]

    def __str__(self) -> str:
        return f"{self.name} of {self.scope}"

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(**self.options)


class JobQuerySet(models.QuerySet["Job"]):
    def active(self) -> JobQuerySet:
        return self.filter(status__in=ACTIVE)


class Job(models.Model):
    """Finite background work. Its status and totals follow from its chunks: see `update_job_status`."""

    kind = models.CharField(max_length=50)
    title = models.TextField()
    params = models.JSONField(default=dict, encoder=DjangoJSONEncoder)
    upload = models.ForeignKey(Upload, models.PROTECT, null=True, blank=True, related_name="jobs")
    submitted_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    idempotency_key = models.TextField(blank=True)
    correlation_id = models.TextField(blank=True)
    lane = models.TextField(blank=True, help_text="Jobs of one lane run one at a time, in the order of `queued_at`.")
    status = models.CharField(max_length=30, choices=Status, default=Status.QUEUED)
    error = models.TextField(blank=True)
    rows_ok = models.BigIntegerField(default=0)
    rows_failed = models.BigIntegerField(default=0)
    result = models.JSONField(default=dict, encoder=DjangoJSONEncoder)
    created_at = models.DateTimeField(db_default=Now())
    queued_at = models.DateTimeField(db_default=Now())
    started_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True, db_index=True)

    objects = JobQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["status", "lane"])]
        constraints = [
            models.UniqueConstraint(
                fields=["submitted_by", "idempotency_key"], condition=~Q(idempotency_key=""), name="one_job_per_key"
            )
        ]

    def __str__(self) -> str:
        return f"Job {self.pk}: {self.title}"

    def get_absolute_url(self) -> str:
        return reverse("admin:jobs_job_change", args=[self.pk])

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE

    @property
    def is_dry_run(self) -> bool:
        return bool(self.params.get("dry_run"))


class ChunkQuerySet(models.QuerySet["Chunk"]):
    def ready(self) -> ChunkQuerySet:
        """Queued chunks that are due, and wait for no earlier phase and no earlier job of their lane."""
        earlier_phase = Chunk.objects.filter(job=OuterRef("job"), phase__lt=OuterRef("phase"), status__in=ACTIVE)
        earlier_job = Job.objects.active().filter(
            ~Q(lane=""), lane=OuterRef("job__lane"), queued_at__lt=OuterRef("job__queued_at")
        )
        return self.filter(~Exists(earlier_phase), ~Exists(earlier_job), status=Status.QUEUED, not_before__lte=Now())

    def filter_by_claim(self, claim: Chunk) -> ChunkQuerySet:
        """The fencing check: select the claimed chunk only if its token is still that of `claim`."""
        return self.filter(pk=claim.pk, token=claim.token, status=Status.RUNNING)


class Chunk(models.Model):
    """One call of a step: what a worker claims, and all that is redone if the worker is lost."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="chunks")
    # A path, so that the phases which a step adds sort after it and before whatever was to follow it.
    phase = ArrayField(models.IntegerField())
    step = models.TextField()
    arguments = models.JSONField(default=dict, encoder=DjangoJSONEncoder)
    status = models.CharField(max_length=30, choices=Status, default=Status.QUEUED)
    not_before = models.DateTimeField(db_default=Now())
    attempts = models.IntegerField(default=0)
    token = models.UUIDField(default=uuid.uuid4, help_text="Changes whenever the chunk changes hands.")
    lease_expires_at = models.DateTimeField(null=True, blank=True)
    fraction_done = models.FloatField(default=0)
    note = models.TextField(blank=True)
    checkpoint = models.JSONField(null=True, blank=True, encoder=DjangoJSONEncoder)
    counts = models.JSONField(default=dict)
    report = models.JSONField(default=dict, encoder=DjangoJSONEncoder)

    objects = ChunkQuerySet.as_manager()

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["job", "phase"], condition=Q(status__in=ACTIVE), name="unfinished_chunks")]

    def __str__(self) -> str:
        return f"Chunk {self.pk} of job {self.job_id}"


class RowError(models.Model):
    job = models.ForeignKey(Job, models.CASCADE, related_name="row_errors", db_index=False)
    chunk = models.ForeignKey(Chunk, models.CASCADE, related_name="row_errors")
    row_number = models.BigIntegerField(help_text="In the file; 0 where the job has none.")
    column = models.TextField(blank=True)
    reason = models.TextField()
    # Not jsonb, which would lose the order of the columns and cannot hold NUL.
    values_json = models.TextField()

    class Meta:
        indexes = [models.Index(fields=["job", "row_number", "id"])]

    def __str__(self) -> str:
        return f"Row {self.row_number}: {self.reason}"

    @cached_property
    def values(self) -> dict[str, Any]:
        return dict(orjson.loads(self.values_json))

    @property
    def excerpt(self) -> str:
        return " · ".join(str(value) for value in self.values.values() if value is not None)
