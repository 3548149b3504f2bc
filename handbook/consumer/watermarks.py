"""Asks the source's brokers where its topics end. Only a recent answer tells a quiet source from an outage."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from confluent_kafka.admin import AdminClient, OffsetSpec

from core.db.sql import get_database_time
from core.kafka.topics import TopicMetadata, describe_topics, fetch_offsets
from handbook.models import SourceTopic
from handbook.models.topics import WATERMARK_MAX_AGE

DESCRIBE_DENIED = "The ACLs do not allow Describe, or the topic does not exist."
# With several consumers, the previous watermarks may be only milliseconds old, and their messages still in flight.
MIN_CATCH_UP_TIME = timedelta(seconds=0.8)


class Subscription(NamedTuple):
    """What a consumer reads. It starts again when any of this changes."""

    topics: dict[str, TopicMetadata]
    epochs: dict[str, int]
    # Partitions that end before our offset.
    truncated_partitions: list[tuple[str, str]]


def refresh_watermarks(admin: AdminClient, names: list[str], *, is_starting: bool = False) -> Subscription:
    """Record how far behind the consumers are. `is_starting`: this consumer has just come up."""
    # Before the brokers are asked, so that an offset beyond their answer cannot be due to a later commit.
    stored = SourceTopic.objects.in_bulk(names)
    requested_at = get_database_time()
    metadata, denied_names = describe_topics(admin, names)
    # An open transaction counts as lag: the source has not finished sending it.
    end_offsets = fetch_offsets(admin, metadata, OffsetSpec.latest())
    topics = [stored.get(name) or SourceTopic(name=name, epoch=0, error="", advanced_at=requested_at) for name in names]
    for topic in topics:
        _update_error(topic, is_denied=topic.name in denied_names)
        _update_lag(topic, end_offsets.get(topic.name, {}), requested_at, is_starting)
    SourceTopic.objects.bulk_create(
        sorted(topics, key=str),
        update_conflicts=True,
        unique_fields=["name"],
        update_fields=["end_offsets", "watermarks_fetched_at", "caught_up_since"],
    )
    truncated = [
        (topic.name, partition)
        for topic in topics
        for partition, end in end_offsets.get(topic.name, {}).items()
        if end < topic.next_offsets.get(partition, 0)
    ]
    return Subscription(metadata, {topic.name: topic.epoch for topic in topics}, truncated)


def _update_error(topic: SourceTopic, *, is_denied: bool) -> None:
    if is_denied != (topic.error == DESCRIBE_DENIED):
        topic.error = DESCRIBE_DENIED if is_denied else ""
        SourceTopic.objects.filter(name=topic.name).update(error=topic.error)


def _update_lag(topic: SourceTopic, end_offsets: Mapping[str, int], requested_at: datetime, is_starting: bool) -> None:
    # Steady edits always leave a message or two in flight, so it is enough to have reached the previous watermarks.
    age = requested_at - (topic.watermarks_fetched_at or requested_at)
    if topic.lag and topic.caught_up_since and age < MIN_CATCH_UP_TIME and not (is_starting or topic.error):
        return
    is_recent = age < WATERMARK_MAX_AGE
    kept_up = topic.lag == 0 and is_recent and not is_starting and bool(topic.end_offsets) == bool(end_offsets)
    topic.end_offsets, topic.watermarks_fetched_at = end_offsets, requested_at
    if topic.error:
        topic.caught_up_since = None
    elif not (kept_up and topic.caught_up_since):
        topic.caught_up_since = requested_at if kept_up or topic.lag == 0 else None
