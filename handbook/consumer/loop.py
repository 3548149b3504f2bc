"""The consumer's loop. Whatever fails, it starts again from the offsets in PostgreSQL."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from django.db import connections

from core.kafka.clients import create_consumer, get_source_cluster_config, open_admin_client
from core.kafka.topics import fetch_offsets
from handbook.consumer.batch import DecodedBatch, LogRewritten, StaleBatch, decode_batch, process_batch
from handbook.consumer.gaps import repair_positions, rewind_partition
from handbook.consumer.pausing import PartitionPauser
from handbook.consumer.watermarks import Subscription, refresh_watermarks
from handbook.definitions.catalog import Catalog, get_catalog
from handbook.models import SourceTopic
from handbook.replica.writer import BATCH_SIZE

FILL_BATCH_SECONDS = 0.03
REFRESH_INTERVAL_SECONDS = 1
# How soon another consumer takes over from one that died. Brokers allow no less than 6 seconds.
SESSION_TIMEOUT_MS = 8_000
# All lists share one queue, so what is prefetched of one list's backlog delays every other list's next edit.
PREFETCH_SETTINGS = {"queued.min.messages": BATCH_SIZE, "max.partition.fetch.bytes": 128 * 1024}


def run_consumer(stopping: threading.Event) -> None:
    """Return on being stopped, or when a definition, one of the source's topics or a broker connection changes."""
    catalog = get_catalog()
    names = list(catalog.list_by_topic)
    with open_admin_client(get_source_cluster_config()) as admin:
        repair_positions(admin, catalog, refresh_watermarks(admin, names, is_starting=True).topics)
        subscription = refresh_watermarks(admin, names, is_starting=True)
        try:
            for topic, partition in subscription.truncated_partitions:
                raise LogRewritten(topic, partition)
            _consume_topics(admin, catalog, subscription, stopping)
        except LogRewritten as error:
            rewind_partition(admin, catalog, error.topic, error.partition)
        except StaleBatch:
            stopping.wait(FILL_BATCH_SECONDS)


def _consume_topics(
    admin: AdminClient, catalog: Catalog, subscription: Subscription, stopping: threading.Event
) -> None:
    disconnected = threading.Event()

    def record_error(error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            disconnected.set()

    consumer = create_consumer(
        PREFETCH_SETTINGS | get_source_cluster_config() | {"error_cb": record_error},
        catalog.consumer_group,
        enable_partition_eof=True,
        auto_offset_reset="error",
        session_timeout_ms=SESSION_TIMEOUT_MS,
        heartbeat_interval_ms=1_000,
    )
    with closing(consumer), _open_writer_thread() as thread:
        if subscription.topics:
            consumer.subscribe(list(subscription.topics), on_assign=partial(_seek_to_checkpoints, admin, subscription))
        processing, refresh_at = None, time.monotonic() + REFRESH_INTERVAL_SECONDS
        pauser = PartitionPauser(consumer)
        while not stopping.is_set():
            kafka_messages = consumer.consume(BATCH_SIZE, FILL_BATCH_SECONDS)
            if disconnected.is_set():
                return  # The cluster may come back with another log, which only the checkpoints reveal.
            batch = decode_batch(catalog, kafka_messages)
            pauser.update_partitions(batch.spans)
            if processing:
                _commit_group_offsets(consumer, processing.result())
            if time.monotonic() > refresh_at:
                if (
                    refresh_watermarks(admin, list(catalog.list_by_topic)) != subscription
                    or get_catalog() is not catalog
                ):
                    return
                refresh_at = time.monotonic() + REFRESH_INTERVAL_SECONDS
            processing = _submit_batch(thread, batch, subscription) if kafka_messages else None


def _submit_batch(
    thread: ThreadPoolExecutor, batch: DecodedBatch, subscription: Subscription
) -> Future[list[SourceTopic]]:
    """Return once PostgreSQL is at work, so that decoding the next batch fills that wait and delays no rule."""
    is_waiting = threading.Event()
    processing = thread.submit(process_batch, batch, subscription.epochs, is_waiting.set)
    processing.add_done_callback(lambda _: is_waiting.set())
    is_waiting.wait()
    return processing


@contextmanager
def _open_writer_thread() -> Iterator[ThreadPoolExecutor]:
    with ThreadPoolExecutor(1, "writer") as thread:
        try:
            yield thread
        finally:
            thread.submit(connections.close_all)


def _seek_to_checkpoints(
    admin: AdminClient, subscription: Subscription, consumer: Consumer, partitions: list[TopicPartition]
) -> None:
    """Start at the last message consumed, where the log still has it, so that `process_batch` can compare it."""
    topics = SourceTopic.objects.in_bulk()
    start_offsets = fetch_offsets(admin, subscription.topics, OffsetSpec.earliest())
    for assigned in partitions:
        topic, partition = topics[assigned.topic], str(assigned.partition)
        checkpoint_offset = topic.checkpoints.get(partition, {}).get("offset", -1)
        is_retained = checkpoint_offset >= start_offsets[topic.name].get(partition, 0)
        assigned.offset = checkpoint_offset if is_retained else topic.next_offsets.get(partition, OFFSET_BEGINNING)
    consumer.assign(partitions)


def _commit_group_offsets(consumer: Consumer, topics: list[SourceTopic]) -> None:
    """For lag monitors. The group's offsets are never read back, so nothing waits for this commit."""
    stored = {topic.name: topic.next_offsets for topic in topics}
    offsets = [
        TopicPartition(assigned.topic, assigned.partition, offset)
        for assigned in consumer.assignment()
        if (offset := stored.get(assigned.topic, {}).get(str(assigned.partition)))
    ]
    if offsets:
        consumer.commit(offsets=offsets, asynchronous=True)
