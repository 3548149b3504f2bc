"""Repairs our position in a source topic that was recreated, truncated or overtaken by retention, with an alert."""

from collections.abc import Mapping

from confluent_kafka.admin import AdminClient, OffsetSpec
from django.urls import reverse

from core import alerts
from core.kafka.clients import get_source_cluster_config
from core.kafka.topics import TopicMetadata, describe_topics, fetch_offsets, read_offset_ranges
from handbook.definitions.catalog import Catalog
from handbook.models import SourceTopic
from handbook.monitoring.status import GAP_ALERT
from handbook.replica.writer import open_writer


def repair_positions(admin: AdminClient, catalog: Catalog, metadata: Mapping[str, TopicMetadata]) -> None:
    """Make every stored offset one that its partition has."""
    start_offsets = fetch_offsets(admin, metadata, OffsetSpec.earliest())
    for name, topic in SourceTopic.objects.in_bulk(list(metadata)).items():
        starts = start_offsets[name]
        is_behind = any(topic.next_offsets.get(partition, -1) < start for partition, start in starts.items())
        if is_behind or topic.topic_id != metadata[name].topic_id:
            with open_writer([catalog.list_by_topic[name].name], timeout_seconds=None):
                _move_to_start(SourceTopic.objects.get(name=name), metadata[name].topic_id, starts)


def rewind_partition(admin: AdminClient, catalog: Catalog, name: str, partition: str) -> None:
    """After a truncation, read again from where the messages become newer than those that were consumed."""
    metadata, _ = describe_topics(admin, [name])
    with open_writer([catalog.list_by_topic[name].name], timeout_seconds=None):
        topic = SourceTopic.objects.get(name=name)
        end = fetch_offsets(admin, metadata, OffsetSpec.latest())[name][partition]
        offset = min(topic.next_offsets[partition], end)
        if checkpoint := topic.checkpoints.pop(partition, None):
            timestamp = checkpoint["timestamp"]
            first_newer = fetch_offsets(admin, metadata, OffsetSpec.for_timestamp(timestamp + 1))[name][partition]
            # The broker answers -1 if it has no newer message.
            if 0 <= first_newer < offset:
                offset = _skip_consumed_messages(catalog, (name, int(partition)), range(first_newer, offset), timestamp)
        topic.next_offsets[partition] = offset
        topic.epoch += 1
        topic.save(update_fields=["next_offsets", "checkpoints", "epoch"])
        _raise_gap_alert(
            name,
            f"lost the end of partition {partition}, which is being read from offset {topic.next_offsets[partition]}",
        )


def _skip_consumed_messages(catalog: Catalog, partition: tuple[str, int], offsets: range, timestamp: int) -> int:
    """Return the offset after the last message in `offsets` that is not newer than `timestamp`.

    An old message that was stamped ahead looks new. Reading on from it would apply superseded events and deletes again.
    """
    messages = read_offset_ranges(get_source_cluster_config(), {partition: offsets}, group=catalog.consumer_group)
    old_offsets = (message.offset() or 0 for message in messages if message.timestamp()[1] <= timestamp)
    return max(old_offsets, default=offsets.start - 1) + 1


def _move_to_start(topic: SourceTopic, topic_id: str, starts: Mapping[str, int]) -> None:
    if topic.topic_id and topic.topic_id != topic_id:
        topic.next_offsets, topic.checkpoints, topic.epoch = {}, {}, topic.epoch + 1
        _raise_gap_alert(topic.name, "was deleted and created again, and is being read from its start")
    elif any(topic.next_offsets.get(partition, start) < start for partition, start in starts.items()):
        _raise_gap_alert(topic.name, "dropped messages before they were read")
    topic.topic_id = topic_id
    topic.next_offsets = {key: max(topic.next_offsets.get(key, 0), start) for key, start in starts.items()}
    topic.save(update_fields=["topic_id", "next_offsets", "checkpoints", "epoch"])


def _raise_gap_alert(name: str, cause: str) -> None:
    """A new alert each time, since only a run that starts after the latest gap may clear it."""
    alerts.clear_alert(GAP_ALERT, subject=name)
    message = f"The source's topic {name} {cause}. Run a reconciliation."
    alerts.raise_alert(GAP_ALERT, message, subject=name, link=reverse("admin:handbook_resyncrun_changelist"))
