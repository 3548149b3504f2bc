"""What a publisher does before it sends: it compares each of our topics with what PostgreSQL knows of it.

A topic that was deleted, or restored from a backup, has lost events, and its list is published again. After PostgreSQL
was restored, a topic is ahead of the replica, whose versions are raised above the topic's.
"""

from collections.abc import Iterable, Mapping
from itertools import batched
from typing import Any

import orjson
import structlog
from confluent_kafka.admin import AdminClient, OffsetSpec
from django.conf import settings

from core.accounts.roles import get_system_user
from core.fields.kinds import MAX_ID_LENGTH
from core.kafka.clients import get_target_cluster_config
from core.kafka.topics import TopicMetadata, fetch_offsets, read_offset_ranges
from handbook.keys import build_key, get_key_range
from handbook.models import Change, Entry, PublishedTopic, PublisherState
from handbook.models.pending import decode_for_display
from handbook.publishing.lease import Lease
from handbook.publishing.messages import decode_event, find_differing_fields, get_valid_version
from handbook.publishing.republishing import republish_entries
from handbook.replica import lookup
from handbook.replica.writer import BATCH_SIZE

log = structlog.get_logger(__name__)

type Offsets = Mapping[str, int]


def recover_topics(
    admin: AdminClient, lease: Lease, topics: Mapping[str, TopicMetadata], list_by_topic: Mapping[str, str]
) -> dict[str, int]:
    """Return, by key, the lowest `replica_version` that can be sent without going backwards.

    Call it after fencing the last publisher. Repeating it after a failure does no harm.
    """
    stored_topics = PublishedTopic.objects.in_bulk()
    start_offsets = fetch_offsets(admin, topics, OffsetSpec.earliest())
    min_versions: dict[str, int] = {}
    for name, ends in fetch_offsets(admin, topics, OffsetSpec.latest()).items():
        list_name, stored = list_by_topic[name], stored_topics.get(name)
        has_lost_events = _has_lost_events(list_name, stored, topics[name], ends)
        known = stored.end_offsets if stored and not has_lost_events else {}
        ranges = {
            (name, int(partition)): range(max(known.get(partition, 0), start_offsets[name][partition]), end)
            for partition, end in ends.items()
        }
        # An event is followed by its transaction's marker, so a single unknown offset is the marker of a known one.
        unknown = {partition: offsets for partition, offsets in ranges.items() if len(offsets) > 1}
        for states in batched(_read_newest_states(unknown, lease).items(), BATCH_SIZE, strict=False):
            min_versions |= _raise_versions(list_name, dict(states))
            lease.renew()
        if has_lost_events:
            log.warning("published-topic-lost-events", topic=name)
            _republish_list(list_name, f"The topic {name} was deleted, or lost its latest events.", lease)
    return min_versions


def has_changed(stored: PublishedTopic, topic: TopicMetadata, ends: Offsets) -> bool:
    return stored.topic_id != topic.topic_id or any(ends.get(key, 0) < end for key, end in stored.end_offsets.items())


def _has_lost_events(list_name: str, stored: PublishedTopic | None, topic: TopicMetadata, ends: Offsets) -> bool:
    if stored:
        return has_changed(stored, topic, ends)
    key_range = get_key_range(list_name)
    changes = Change.objects.filter(entry__gt=key_range["start"], entry__lt=key_range["end"])
    return not any(ends.values()) and changes.filter(id__lte=PublisherState.objects.get().published_id).exists()


def _read_newest_states(ranges: Mapping[tuple[str, int], range], lease: Lease) -> dict[str, bytes | None]:
    """Aborted messages count, since a consumer with Kafka's default isolation level has read them."""
    messages = read_offset_ranges(
        get_target_cluster_config(), ranges, group=f"{settings.TOPIC_PREFIX}.verify", isolation_level="read_uncommitted"
    )
    values = {}
    for number, message in enumerate(messages, 1):
        values[decode_for_display(message.key()) or ""] = message.value()
        if number % BATCH_SIZE == 0:
            lease.renew()
    return values


def _raise_versions(list_name: str, value_by_id: Mapping[str, bytes | None]) -> dict[str, int]:
    states = lookup.get_states(list_name, value_by_id)
    min_versions, overtaken = {}, {}
    for external_id, value in value_by_id.items():
        published = decode_event(value) or {}
        if not (version := get_valid_version(published)) or not 0 < len(external_id) <= MAX_ID_LENGTH:
            continue
        key = build_key(list_name, external_id)
        state: dict[str, Any] = orjson.loads(states.get(external_id, "{}"))
        is_current = not find_differing_fields(state, published)
        min_versions[key] = version if is_current else version + 1
        if not is_current and state.get("replica_version", 0) <= version:
            overtaken[key] = version
    if overtaken:
        log.warning("published-topic-is-ahead", list=list_name, entries=len(overtaken))
        republish_entries(list_name, overtaken, get_system_user(), "The topic was ahead of the replica.")
    return min_versions


def _republish_list(list_name: str, reason: str, lease: Lease) -> None:
    for keys in _iter_key_batches(list_name):
        republish_entries(list_name, dict.fromkeys(keys, 0), get_system_user(), reason)
        lease.renew()


def _iter_key_batches(list_name: str) -> Iterable[list[str]]:
    key_range = get_key_range(list_name)
    keys = Entry.objects.filter(key__lt=key_range["end"]).order_by("key").values_list("key", flat=True)
    last_key = key_range["start"]
    while batch := list(keys.filter(key__gt=last_key)[:BATCH_SIZE]):
        yield batch
        last_key = batch[-1]
