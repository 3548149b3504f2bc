"""The publisher's loop: one at a time in the cluster, sending changes in the order of their ids."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import orjson
import structlog
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, OffsetSpec
from django.conf import settings
from django.db import DatabaseError, transaction

from core import alerts
from core.db.sql import Statements
from core.kafka.clients import TIMEOUT_SECONDS, OrderedProducer, get_target_cluster_config, open_admin_client
from core.kafka.topics import TopicMetadata, describe_topics, ensure_topics, fetch_offsets, get_cleanup_policies
from handbook.definitions.catalog import get_catalog
from handbook.models import DeadLetter, PublishedTopic, PublisherState
from handbook.publishing.lease import Lease, LeaseLost
from handbook.publishing.messages import build_dead_letter_message, build_event, get_dead_letter_topic, get_topic_name
from handbook.publishing.recovery import has_changed, recover_topics
from handbook.replica.history import get_last_change_id

log = structlog.get_logger(__name__)
sql = Statements("handbook.publishing")

CHANGES_PER_TRANSACTION = 10_000
DEAD_LETTERS_PER_TRANSACTION = 100
POLL_SECONDS = 0.02
CHECK_INTERVAL_SECONDS = 1
COMPACTION_CHECK_INTERVAL_SECONDS = 300


class TopicsChanged(Exception):
    """A list was added, or one of our topics was deleted or truncated. A new publisher recovers from each."""


class Publisher:
    """Create one only while holding the lease: it fences the last publisher, even one that is merely paused."""

    def __init__(self, admin: AdminClient, lease: Lease) -> None:
        self._admin, self._lease = admin, lease
        self._topic_by_list = {name: get_topic_name(name) for name in get_catalog()}
        self._metadata = self._create_topics()
        self._producer = OrderedProducer(
            transactional_id=f"{settings.TOPIC_PREFIX}.publisher", allow_auto_create_topics=False, retry_backoff_ms=10
        )
        self._producer.producer.init_transactions(TIMEOUT_SECONDS)
        lease.renew()
        list_by_topic = {topic: name for name, topic in self._topic_by_list.items()}
        self._min_versions = recover_topics(admin, lease, self._metadata, list_by_topic)
        self._published_id = PublisherState.objects.get().published_id
        # Until the changes up to here are sent, a publisher that takes over must repeat the recovery.
        self._recovery_end_id = get_last_change_id() if self._min_versions else 0
        self._stored_topics: dict[str, PublishedTopic] = {}
        self._save_position(self._published_id, self._metadata)

    def send_changes(self) -> int:
        changes = sql.fetch_all("select_changes", after=self._published_id, limit=CHANGES_PER_TRANSACTION)
        if not changes:
            return 0
        if not (list_names := {change[1] for change in changes}) <= self._topic_by_list.keys():
            raise TopicsChanged
        self._lease.renew()
        with self._open_transaction():
            for change_id, list_name, external_id, microseconds, state in changes:
                if not (self._min_versions and self._would_go_backwards(f"{list_name}:{external_id}", state)):
                    event = build_event(list_name, change_id, microseconds, state)
                    self._producer.send(self._topic_by_list[list_name], external_id, event)
        self._save_position(changes[-1][0], [self._topic_by_list[name] for name in list_names])
        return len(changes)

    def send_dead_letters(self) -> int:
        unsent = DeadLetter.objects.filter(is_published=False).order_by("id")
        if dead_letters := list(unsent[:DEAD_LETTERS_PER_TRANSACTION]):
            with self._open_transaction():
                for dead_letter in dead_letters:
                    self._producer.send(get_dead_letter_topic(), *build_dead_letter_message(dead_letter))
            self._lease.renew()
            unsent.filter(pk__in=[dead_letter.pk for dead_letter in dead_letters]).update(is_published=True)
        return len(dead_letters)

    def check_topics(self) -> None:
        """Raises TopicsChanged, or LeaseLost."""
        self._lease.renew()
        metadata, _ = describe_topics(self._admin, [*self._metadata, get_dead_letter_topic()])
        has_dead_letter_topic = metadata.pop(get_dead_letter_topic(), None) is not None
        if (
            metadata != self._metadata
            or not has_dead_letter_topic
            or get_catalog().keys() != self._topic_by_list.keys()
        ):
            raise TopicsChanged
        ends = fetch_offsets(self._admin, metadata, OffsetSpec.latest())
        if any(has_changed(stored, metadata[name], ends[name]) for name, stored in self._stored_topics.items()):
            raise TopicsChanged

    def check_compaction(self) -> None:
        try:
            policies = get_cleanup_policies(self._metadata)
        except KafkaException as error:
            log.warning("topic-settings-unreadable", error=str(error))
            return
        advice = "so it will drop entries that stay unchanged. Set it to compact, then run `handbook verify --repair`"
        messages = {
            name: f"The topic {name} has cleanup.policy={policy}, {advice}."
            for name, policy in policies.items()
            if policy != "compact"
        }
        alerts.set_alerts("topic_not_compacted", messages)

    def _create_topics(self) -> dict[str, TopicMetadata]:
        names = list(self._topic_by_list.values())
        ensure_topics(names, {"cleanup.policy": "compact"})
        ensure_topics([get_dead_letter_topic()])
        metadata, _ = describe_topics(self._admin, names)
        if len(metadata) < len(names):
            raise TopicsChanged  # The broker that answered does not know a new topic yet.
        return metadata

    def _would_go_backwards(self, key: str, state: str) -> bool:
        return key in self._min_versions and orjson.loads(state)["replica_version"] < self._min_versions[key]

    def _save_position(self, published_id: int, topic_names: Iterable[str]) -> None:
        """Store how far the change log is published, and where these topics now end."""
        if self._min_versions and published_id >= self._recovery_end_id:
            self._min_versions, topic_names = {}, self._metadata
        metadata = {} if self._min_versions else {name: self._metadata[name] for name in topic_names}
        topics = {
            name: PublishedTopic(name=name, topic_id=metadata[name].topic_id, end_offsets=ends)
            for name, ends in fetch_offsets(self._admin, metadata, OffsetSpec.latest()).items()
        }
        for name, topic in topics.items():
            if name in self._stored_topics and has_changed(
                self._stored_topics[name], metadata[name], topic.end_offsets
            ):
                raise TopicsChanged
        with transaction.atomic():
            self._lease.renew(published_id=published_id)
            PublishedTopic.objects.bulk_create(
                topics.values(),
                update_conflicts=True,
                unique_fields=["name"],
                update_fields=["topic_id", "end_offsets"],
            )
        self._published_id = published_id
        self._stored_topics |= topics

    @contextmanager
    def _open_transaction(self) -> Iterator[None]:
        """After a failure the next publisher, by starting, aborts what was left open."""
        self._producer.producer.begin_transaction()
        yield
        self._producer.flush()
        self._producer.producer.commit_transaction(TIMEOUT_SECONDS)


def run_publisher(stopping: threading.Event) -> None:
    lease = Lease()
    while not lease.try_acquire():
        if stopping.wait(1):
            return
    try:
        with open_admin_client(get_target_cluster_config()) as admin:
            _publish_until_stopped(Publisher(admin, lease), stopping)
    except LeaseLost:
        log.warning("publisher-superseded")
    except TopicsChanged:
        stopping.wait(POLL_SECONDS)
    finally:
        with suppress(DatabaseError):  # The lease then expires by itself.
            lease.release()


def _publish_until_stopped(publisher: Publisher, stopping: threading.Event) -> None:
    check_at = compaction_check_at = 0.0
    while not stopping.is_set():
        sent_count = publisher.send_changes()
        if time.monotonic() > check_at:
            publisher.check_topics()
            has_more_dead_letters = publisher.send_dead_letters() == DEAD_LETTERS_PER_TRANSACTION
            check_at = 0 if has_more_dead_letters else time.monotonic() + CHECK_INTERVAL_SECONDS
        if sent_count or not check_at:
            continue
        if time.monotonic() > compaction_check_at:
            publisher.check_compaction()
            compaction_check_at = time.monotonic() + COMPACTION_CHECK_INTERVAL_SECONDS
        stopping.wait(POLL_SECONDS)
