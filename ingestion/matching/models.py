from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Now
from django.db.models.signals import pre_delete
from django.dispatch import receiver
from django.urls import reverse

from core.db.sql import Statements
from ingestion.entities.models import EntityType, Record

# Scores below this probability are not stored, so no threshold can be lower.
MIN_THRESHOLD = 0.01


class Matcher(models.Model):
    """A type's thresholds and matching state. A transaction that changes its clusters or decisions locks this row."""

    entity_type = models.OneToOneField(EntityType, models.DO_NOTHING, primary_key=True, related_name="matcher")
    match_threshold = models.FloatField(default=0.6, help_text="A pair at least this likely is a match.")
    review_threshold = models.FloatField(
        default=0.2, help_text="A pair at least this likely, if no match, is reviewed."
    )
    indexed_revision = models.BigIntegerField(null=True)
    scored_revision = models.BigIntegerField(null=True)
    clustered_at = models.DateTimeField(null=True)
    record_count = models.BigIntegerField("records", default=0)
    cluster_count = models.BigIntegerField("clusters", default=0)
    review_count = models.BigIntegerField("to review", default=0)
    warning = models.TextField(blank=True, help_text="Why the last run had too little to train on.")

    class Meta:
        verbose_name = "matched type"

    def __str__(self) -> str:
        return str(self.entity_type)

    @classmethod
    def lock_for_type(cls, entity_type: EntityType) -> Matcher:
        return cls.objects.select_for_update().get_or_create(entity_type=entity_type)[0]

    @property
    def has_current_index(self) -> bool:
        return self.indexed_revision == self.entity_type.revision

    @property
    def is_current(self) -> bool:
        return self.scored_revision == self.entity_type.revision


class Artifact(models.Model):
    """Arrays that one step passes to another. They commit or roll back with the step that wrote them."""

    entity_type = models.ForeignKey(EntityType, models.DO_NOTHING, related_name="+", db_index=False)
    name = models.TextField(db_collation="C")
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["entity_type", "name"], name="one_artifact_per_name")]

    def __str__(self) -> str:
        return self.name


# The next three tables are derived and written in bulk, so they have no foreign key constraints.
class Cluster(models.Model):
    """The records that describe one entity. An id is never reused."""

    entity_type = models.ForeignKey(
        EntityType, models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False
    )
    size = models.IntegerField("records")

    class Meta:
        indexes = [models.Index(fields=["-size", "id"], name="largest_clusters_first")]

    def __str__(self) -> str:
        return f"Cluster {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("admin:matching_cluster_change", args=[self.pk])


class Member(models.Model):
    record = models.OneToOneField(Record, models.CASCADE, primary_key=True, related_name="member", db_constraint=False)
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="members", db_constraint=False)

    def __str__(self) -> str:
        return f"Record {self.record_id} of cluster {self.cluster_id}"


class Review(models.Model):
    """Two records, of different clusters, that may describe one entity."""

    entity_type = models.ForeignKey(
        EntityType, models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False
    )
    left = models.ForeignKey(Record, models.CASCADE, related_name="+", db_constraint=False, db_index=False)
    right = models.ForeignKey(Record, models.CASCADE, related_name="+", db_constraint=False)
    probability = models.FloatField()
    prior = models.FloatField(help_text="In bits, the odds of a match before any field is compared.")
    evidence = models.JSONField(help_text="For each field, how it agrees and its weight in bits.")

    class Meta:
        verbose_name = "pair to review"
        verbose_name_plural = "pairs to review"
        constraints = [models.UniqueConstraint(fields=["left", "right"], name="one_review_per_pair")]
        indexes = [models.Index(fields=["-probability", "id"], name="likeliest_reviews_first")]

    def __str__(self) -> str:
        return f"Pair {self.pk}"


class RecordKey(NamedTuple):
    source: str
    key: str

    def __str__(self) -> str:
        return f"{self.key} from {self.source}"

    @classmethod
    def from_record(cls, record: Record) -> RecordKey:
        return cls(record.source, record.key)


class Verdict(models.TextChoices):
    SAME = "same"
    DIFFERENT = "different"


class Decision(models.Model):
    """A user's verdict on two records. It refers to them by source and key, so it applies again after a reload."""

    entity_type = models.ForeignKey(EntityType, models.DO_NOTHING, related_name="+")
    left_source = models.TextField(db_collation="C")
    left_key = models.TextField(db_collation="C")
    right_source = models.TextField(db_collation="C")
    right_key = models.TextField(db_collation="C")
    verdict = models.CharField(max_length=10, choices=Verdict)
    reason = models.TextField(blank=True)
    decided_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    decided_at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return f"{self.left} and {self.right} are {'the same' if self.verdict == Verdict.SAME else 'different'}"

    @property
    def left(self) -> RecordKey:
        return RecordKey(self.left_source, self.left_key)

    @property
    def right(self) -> RecordKey:
        return RecordKey(self.right_source, self.right_key)


@receiver(pre_delete, sender=EntityType)
def delete_type_rows(instance: EntityType, **kwargs: Any) -> None:
    """Replaces `CASCADE`, with which the admin loads every cluster and demands a delete permission that no role has."""
    Statements("ingestion.matching").execute("delete_type_rows", entity_type=instance.pk)
