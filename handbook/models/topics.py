"""Positions in the source's topics and in ours. Each offset map goes from a partition's number, as text, to a value."""

from datetime import timedelta

from django.db import models

# A consumer fetches the watermarks every second. After this long without them, it counts as down.
WATERMARK_MAX_AGE = timedelta(seconds=10)


class SourceTopic(models.Model):
    name = models.TextField(primary_key=True)
    topic_id = models.TextField(blank=True)  # Kafka gives a recreated topic a new one.
    # Rises whenever the offsets are moved back, which invalidates every batch that was read before.
    epoch = models.IntegerField(db_default=0)
    next_offsets = models.JSONField(default=dict)
    # The offset and digest of the last message consumed, by which a rewritten log is recognized, and the newest time.
    checkpoints = models.JSONField(default=dict, db_default={})
    end_offsets = models.JSONField(default=dict)  # Empty while the topic does not exist.
    error = models.TextField(blank=True, db_default="")  # Why the topic cannot be read.
    watermarks_fetched_at = models.DateTimeField(null=True)
    caught_up_since = models.DateTimeField(null=True)  # Null while the consumer lags.
    advanced_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.name

    @property
    def lag(self) -> int:
        return sum(max(end - self.next_offsets.get(partition, 0), 0) for partition, end in self.end_offsets.items())


class PublisherState(models.Model):
    """One row: which publisher holds the lease, and the last change that reached Kafka."""

    holder = models.UUIDField(null=True)
    held_until = models.DateTimeField(null=True)
    published_id = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return f"Published up to change {self.published_id}"


class PublishedTopic(models.Model):
    """One of our topics as the publisher last saw it. Nothing before `end_offsets` is newer than the replica."""

    name = models.TextField(primary_key=True)
    topic_id = models.TextField()
    end_offsets = models.JSONField(default=dict)

    def __str__(self) -> str:
        return self.name


class DownstreamLag(models.Model):
    """One row: the last measurement of the consumer groups that read our topics."""

    # By consumer group and then by list, the number of offsets that the group has yet to commit.
    lag_by_group = models.JSONField(default=dict)
    # Why groups are or may be missing from `lag_by_group`.
    problem = models.TextField(blank=True)
    measured_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Downstream lag at {self.measured_at}"
