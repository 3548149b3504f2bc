"""Dumping and restoring Kafka topics. Bytes are kept in JSON as Latin-1 text."""

import time

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

TIMEOUT_SECONDS = 60


def dump_topics(address):
    admin = AdminClient({"bootstrap.servers": address})
    topics = {}
    for name, metadata in sorted(admin.list_topics(timeout=TIMEOUT_SECONDS).topics.items()):
        if not name.startswith("__"):
            (configuration,) = admin.describe_configs([ConfigResource("topic", name)]).values()
            topics[name] = {
                "partition_count": len(metadata.partitions),
                "cleanup_policy": configuration.result()["cleanup.policy"].value,
                "messages": [_serialize_message(message) for message in read_messages(address, name)],
            }
    return topics


def restore_topics(address, topics):
    """Recreate `topics`. The messages of a topic that was written without transactions get their original offsets."""
    delete_topics(address, topics)
    admin = AdminClient({"bootstrap.servers": address})
    # The messages keep their timestamps, so retention and compaction must not act on their age.
    retention = {"retention.ms": "-1", "segment.ms": str(2**60)}
    requests = [
        NewTopic(name, topic["partition_count"], config={"cleanup.policy": topic["cleanup_policy"], **retention})
        for name, topic in topics.items()
    ]
    for future in admin.create_topics(requests).values():
        future.result()
    _wait_for_topics(admin, lambda existing: existing >= topics.keys())
    errors = []
    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True})
    for name, topic in topics.items():
        for message in topic["messages"]:
            producer.produce(
                name,
                key=_encode_text(message["key"]),
                value=_encode_text(message["value"]),
                headers=[(header, _encode_text(value)) for header, value in message["headers"]],
                partition=message["partition"],
                timestamp=message["timestamp"],
                on_delivery=lambda error, _: error and errors.append(error),
            )
    assert (producer.flush(TIMEOUT_SECONDS), errors) == (0, [])


def delete_topics(address, names):
    admin = AdminClient({"bootstrap.servers": address})
    for future in admin.delete_topics(list(names)).values():
        try:
            future.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise
    _wait_for_topics(admin, lambda existing: existing.isdisjoint(names))


def get_topic_ids(address, names):
    admin = AdminClient({"bootstrap.servers": address})
    futures = admin.describe_topics(TopicCollection(list(names)))
    return {name: str(future.result().topic_id) for name, future in futures.items()}


def read_messages(address, topic):
    """Return every committed message of `topic`, by partition and offset."""
    settings = {"group.id": "upgrade-test", "enable.partition.eof": True, "enable.auto.commit": False}
    with Consumer({"bootstrap.servers": address, "fetch.wait.max.ms": 10, **settings}) as consumer:
        unfinished = set(consumer.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unfinished])
        messages = []
        while unfinished:
            message = consumer.poll(TIMEOUT_SECONDS)
            assert message is not None, f"Timed out reading the topic {topic}."
            if message.error():
                assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                unfinished.discard(message.partition())
            else:
                messages.append(message)
    return sorted(messages, key=lambda message: (message.partition(), message.offset()))


def decode_bytes(data):
    return None if data is None else data.decode("latin-1")


def _encode_text(text):
    return None if text is None else text.encode("latin-1")


def _serialize_message(message):
    return {
        "partition": message.partition(),
        "timestamp": message.timestamp()[1],
        "key": decode_bytes(message.key()),
        "value": decode_bytes(message.value()),
        "headers": [(name, decode_bytes(value)) for name, value in message.headers() or []],
    }


def _wait_for_topics(admin, condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition(existing := set(admin.list_topics(timeout=TIMEOUT_SECONDS).topics)):
        assert time.monotonic() < deadline, f"Timed out waiting for the broker's metadata. It lists {existing}."
        time.sleep(0.1)
