"""The lag of the consumer groups that read our topics. A periodic task measures it, and pages read what it stored."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AclOperation, AdminClient, OffsetSpec
from django.conf import settings

from core.db.sql import get_database_time
from core.kafka.clients import TIMEOUT_SECONDS, get_target_cluster_config, open_admin_client
from core.kafka.topics import describe_topics, fetch_offsets
from core.pluralization import format_count
from handbook.models import DownstreamLag

MAX_MEASUREMENT_AGE = timedelta(minutes=3)
MAX_NAMED_GROUP_COUNT = 5

# By topic and partition.
type Offsets = dict[str, dict[str, int]]


@dataclass(frozen=True)
class DownstreamStatus:
    # The group, the list and the lag, largest first.
    lags: list[tuple[str, str, int]]
    # Why groups are or may be missing from `lags`, or "".
    problem: str
    measured_at: datetime | None


def get_downstream_status() -> DownstreamStatus:
    """An outdated measurement is not reported, since its zeros would read as success."""
    stored = DownstreamLag.objects.first()
    if stored is None or get_database_time() - stored.measured_at > MAX_MEASUREMENT_AGE:
        return DownstreamStatus(
            [], "It has not been measured in the last 3 minutes. It needs a worker and the scheduler.", None
        )
    lags = [(group, name, lag) for group, by_list in stored.lag_by_group.items() for name, lag in by_list.items()]
    return DownstreamStatus(sorted(lags, key=lambda item: (-item[2], item)), stored.problem, stored.measured_at)


def measure_downstream_lag(list_by_topic: dict[str, str]) -> None:
    """Store the lag of every group that has committed an offset in one of these topics."""
    try:
        with open_admin_client(get_target_cluster_config()) as admin:
            lag_by_group, problems = _fetch_lags(admin, list_by_topic)
    except KafkaException as error:
        lag_by_group, problems = {}, [f"Kafka did not report it: {error.args[0].str()}."]
    defaults = {"lag_by_group": lag_by_group, "problem": " ".join(problems), "measured_at": get_database_time()}
    DownstreamLag.objects.update_or_create(pk=1, defaults=defaults)


def _fetch_lags(admin: AdminClient, list_by_topic: dict[str, str]) -> tuple[dict[str, dict[str, int]], list[str]]:
    topics, denied_topics = describe_topics(admin, list(list_by_topic))
    groups, problems = _list_groups(admin)
    if denied_topics:
        problems.append(f"Refdesk lacks the Describe ACL for the topic {min(denied_topics)}.")
    starts, ends = (fetch_offsets(admin, topics, spec) for spec in (OffsetSpec.earliest(), OffsetSpec.latest()))
    partitions = [TopicPartition(name, number) for name, topic in topics.items() for number in topic.partitions]
    replies = {
        group: admin.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group, partitions)], request_timeout=TIMEOUT_SECONDS
        )[group]
        for group in (groups if partitions else [])
    }
    lag_by_group: dict[str, Any] = {}
    denied_groups = []
    for group, reply in replies.items():
        try:
            lags = _compute_lags(reply.result().topic_partitions, starts, ends)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise
            denied_groups.append(group)
        else:
            lag_by_group |= {group: {list_by_topic[name]: lag for name, lag in lags.items()}} if lags else {}
    if denied_groups:
        names = ", ".join(denied_groups[:MAX_NAMED_GROUP_COUNT])
        problems.append(f"Refdesk lacks the Describe ACL for {format_count(len(denied_groups), 'group')}: {names}.")
    return lag_by_group, problems


def _list_groups(admin: AdminClient) -> tuple[list[str], list[str]]:
    """Without the cluster's Describe ACL, Kafka silently leaves out the groups that we may not describe."""
    cluster = admin.describe_cluster(include_authorized_operations=True, request_timeout=TIMEOUT_SECONDS).result()
    listing = admin.list_consumer_groups(request_timeout=TIMEOUT_SECONDS).result()
    problems = [f"A broker did not list its groups: {error}." for error in listing.errors[:1]]
    if AclOperation.DESCRIBE not in (cluster.authorized_operations or []):
        problems.append("Refdesk lacks the Describe ACL for the cluster, so groups may be missing.")
    return sorted({group.group_id for group in listing.valid} - {f"{settings.TOPIC_PREFIX}.verify"}), problems


def _compute_lags(committed: list[TopicPartition], starts: Offsets, ends: Offsets) -> dict[str, int]:
    """By topic, for the topics in which the group has committed any offset."""
    for partition in (partition for partition in committed if partition.error):
        raise KafkaException(partition.error)
    lags = {partition.topic: 0 for partition in committed if partition.offset >= 0}
    for partition in (partition for partition in committed if partition.topic in lags):
        start, end = (offsets[partition.topic][str(partition.partition)] for offsets in (starts, ends))
        # An offset past the end is from before the topic was recreated or restored.
        position = partition.offset if start <= partition.offset <= end else start
        # The last offset is a transaction's marker, which many clients never commit.
        lags[partition.topic] += max(end - 1 - position, 0)
    return lags
