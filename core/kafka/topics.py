"""Creating, describing and reading topics."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, Message, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec, ResourceType
from django.conf import settings

from core.kafka.clients import TIMEOUT_SECONDS, create_consumer, get_target_cluster_config, open_admin_client

_LEADER_ERRORS = (KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.LEADER_NOT_AVAILABLE)


class TopicMetadata(NamedTuple):
    topic_id: str
    partitions: tuple[int, ...]


def ensure_topics(names: Iterable[str], config: Mapping[str, str] | None = None) -> None:
    """Create those of our topics that do not exist. An existing topic keeps its settings."""
    with open_admin_client(get_target_cluster_config()) as admin:
        existing = admin.list_topics(timeout=TIMEOUT_SECONDS).topics
        missing = [
            NewTopic(name, settings.TOPIC_PARTITIONS, settings.TOPIC_REPLICATION_FACTOR, config=dict(config or {}))
            for name in names
            if name not in existing
        ]
        if not missing:
            return
        for creation in admin.create_topics(missing, request_timeout=TIMEOUT_SECONDS).values():
            try:
                creation.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise


def get_cleanup_policies(names: Iterable[str]) -> dict[str, str]:
    with open_admin_client(get_target_cluster_config()) as admin:
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        replies = admin.describe_configs(resources, request_timeout=TIMEOUT_SECONDS)
        return {resource.name: reply.result()["cleanup.policy"].value for resource, reply in replies.items()}


def describe_topics(admin: AdminClient, names: Collection[str]) -> tuple[dict[str, TopicMetadata], set[str]]:
    """Return the topics that exist, and the names of those that the ACLs do not let us describe."""
    topics, denied_names = {}, set()
    replies = admin.describe_topics(TopicCollection(list(names)), request_timeout=TIMEOUT_SECONDS) if names else {}
    for name, reply in replies.items():
        try:
            topic = reply.result()
        except KafkaException as error:
            if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                denied_names.add(name)
            elif error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise
        else:
            topics[name] = TopicMetadata(str(topic.topic_id), tuple(sorted(item.id for item in topic.partitions)))
    return topics, denied_names


def fetch_offsets(admin: AdminClient, topics: Mapping[str, TopicMetadata], spec: Any) -> dict[str, dict[str, int]]:
    """By topic and partition, the offset that the OffsetSpec `spec` selects. The latest includes open transactions."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            return _list_offsets(admin, topics, spec)
        except KafkaException as error:
            # A partition has no leader just after it is created, or while its leader moves.
            if error.args[0].code() not in _LEADER_ERRORS or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _list_offsets(admin: AdminClient, topics: Mapping[str, TopicMetadata], spec: Any) -> dict[str, dict[str, int]]:
    offsets: dict[str, dict[str, int]] = {name: {} for name in topics}
    if specs := {TopicPartition(name, number): spec for name, topic in topics.items() for number in topic.partitions}:
        replies = admin.list_offsets(
            specs, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=TIMEOUT_SECONDS
        )
        for partition, reply in replies.items():
            offsets[partition.topic][str(partition.partition)] = reply.result().offset
    return offsets


def read_topic(cluster: Mapping[str, Any], topic: str, *, group: str, last: int | None = None) -> Iterator[Message]:
    """The committed messages that a topic holds now, or the `last` few of each partition. Commits nothing."""
    with open_admin_client(cluster) as admin:
        topics, denied_names = describe_topics(admin, [topic])
        if denied_names:
            raise KafkaException(KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED, f"no Describe ACL for {topic}"))
        starts = fetch_offsets(admin, topics, OffsetSpec.earliest()).get(topic, {})
        ends = fetch_offsets(admin, topics, OffsetSpec.latest()).get(topic, {})
    # Twice as far back, since transaction markers take up offsets too.
    ranges = {
        (topic, int(partition)): range(max(starts[partition], end - 2 * last if last else 0), end)
        for partition, end in ends.items()
    }
    return read_offset_ranges(cluster, ranges, group=group)


def read_offset_ranges(
    cluster: Mapping[str, Any], ranges: Mapping[tuple[str, int], range], *, group: str, **overrides: Any
) -> Iterator[Message]:
    """The messages at these offsets, by topic and partition. `overrides` are as for `create_consumer`."""
    ends = {partition: offsets.stop for partition, offsets in ranges.items() if offsets}
    if not ends:
        return
    with closing(create_consumer(cluster, group, enable_partition_eof=True, **overrides)) as consumer:
        consumer.assign([TopicPartition(*partition, ranges[partition].start) for partition in ends])
        while ends:
            if (message := consumer.poll(3 * TIMEOUT_SECONDS)) is None:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"no response while reading {min(ends)[0]}"))
            partition = (message.topic() or "", message.partition() or 0)
            if is_end_of_partition(message) or (message.offset() or 0) >= ends.get(partition, 0):
                ends.pop(partition, None)
            else:
                yield message


def is_end_of_partition(message: Message) -> bool:
    """Whether `message` is the event that `enable.partition.eof` requests. Any other error is raised."""
    error = message.error()
    if error and error.code() != KafkaError._PARTITION_EOF:
        raise KafkaException(error)
    return error is not None
