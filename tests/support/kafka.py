"""Plain Kafka clients, as another service would use them."""

import uuid

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tests.support.environment import KAFKA


def make_unique_name(prefix="test"):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def send_messages(topic, messages, **client_settings):
    """Send `(key, value)` pairs in order. A dict becomes JSON; bytes, text and None go as they are."""
    failures = []
    producer = Producer({"bootstrap.servers": KAFKA.address, "enable.idempotence": True, **client_settings})
    for key, value in messages:
        body = orjson.dumps(value) if isinstance(value, dict) else value
        producer.produce(topic, body, key, on_delivery=lambda error, _: error and failures.append(error))
    assert producer.flush(60) == 0
    assert failures == []


def read_topic(topic, **client_settings):
    """Every committed message, from offset 0. A topic that does not exist yet has none."""
    settings = {"bootstrap.servers": KAFKA.address, "group.id": "tests", "enable.partition.eof": True}
    consumer = Consumer({**settings, "enable.auto.commit": False, "fetch.wait.max.ms": 10, **client_settings})
    try:
        unfinished = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unfinished])
        messages = []
        while unfinished:
            message = consumer.poll(30)
            assert message is not None, f"Kafka stopped answering for {topic}"
            if message.error():
                assert message.error().name() == "_PARTITION_EOF", message.error()
                unfinished.discard(message.partition())
            else:
                messages.append(message)
        return messages
    finally:
        consumer.close()
