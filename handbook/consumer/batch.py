"""Applies one batch of the source's messages: the changes, the dead letters and the offsets commit together."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka import Message as KafkaMessage
from xxhash import xxh3_64_hexdigest

from handbook.consumer.decoding import MessageDecoder, get_decoder
from handbook.definitions.catalog import Catalog
from handbook.events.messages import Message, compute_stream_id
from handbook.formats.registry import RegistryUnavailable
from handbook.models import SourceTopic
from handbook.replica.writer import Writer, open_writer
from handbook.timestamps import to_microseconds

READ_DENIED = "The ACLs do not allow Read."


class StaleBatch(Exception):
    """The batch was read under a definition, or from a position in a log, that no longer holds."""


class LogRewritten(Exception):
    """A partition has another message at the offset of the last one consumed."""

    def __init__(self, topic: str, partition: str) -> None:
        super().__init__(topic, partition)
        self.topic, self.partition = topic, partition


@dataclass(slots=True)
class PartitionSpan:
    """What a batch holds of one partition."""

    topic: str
    partition: str
    decoder: MessageDecoder
    stream: int
    next_offset: int = 0
    messages: list[Message] = field(default_factory=list)
    # The offset of a message that cannot be decoded yet, and why. The span ends before it.
    retry_offset: int | None = None
    error: str = ""


@dataclass
class DecodedBatch:
    catalog: Catalog
    spans: list[PartitionSpan]
    denied_topics: set[str]


def decode_batch(catalog: Catalog, kafka_messages: Iterable[KafkaMessage]) -> DecodedBatch:
    """Raises StaleBatch if the consumer's position is not in the log, and KafkaException for another error."""
    spans: dict[tuple[str | None, int | None], PartitionSpan] = {}
    denied_topics = set()
    for kafka_message in kafka_messages:
        if (error := kafka_message.error()) and error.code() != KafkaError._PARTITION_EOF:
            denied_topics.add(_get_denied_topic(kafka_message, error))
            continue
        position = (kafka_message.topic(), kafka_message.partition())
        if (span := spans.get(position)) is None:
            span = spans[position] = _create_span(catalog, position[0] or "", position[1] or 0)
        offset = kafka_message.offset() or 0
        if span.error:
            continue
        if error:
            # The end of a partition may be beyond its last message, since transaction markers take up offsets.
            span.next_offset = max(span.next_offset, offset)
        elif offset >= span.next_offset:
            try:
                message = span.decoder.decode_message(kafka_message.key(), kafka_message.value(), kafka_message.headers)
            except RegistryUnavailable as outage:
                span.retry_offset, span.error = offset, str(outage)
                continue
            span.next_offset = offset + 1
            timestamp = kafka_message.timestamp()[1]
            message.origin, message.stream = kafka_message, span.stream
            message.message_time = timestamp if timestamp > 0 else None
            span.messages.append(message)
    return DecodedBatch(catalog, list(spans.values()), denied_topics)


def process_batch(
    batch: DecodedBatch, epochs: Mapping[str, int], on_database_wait: Callable[[], object] = lambda: None
) -> list[SourceTopic]:
    """Return the batch's topics with their new offsets. A message that was processed before changes nothing.

    `epochs` has the `SourceTopic.epoch` under which each topic was read. Raises StaleBatch or LogRewritten.
    """
    if batch.denied_topics:
        SourceTopic.objects.filter(name__in=batch.denied_topics).update(error=READ_DENIED)
    if not (names := sorted({span.topic for span in batch.spans})):
        return []
    list_names = [batch.catalog.list_by_topic[name].name for name in names]
    with open_writer(list_names, counts_for_window=True, timeout_seconds=None) as writer:
        topics = SourceTopic.objects.in_bulk(names)
        if writer.catalog is not batch.catalog or any(topics[name].epoch != epochs[name] for name in names):
            raise StaleBatch
        writer.on_database_wait = on_database_wait
        writer.apply_messages(
            [item for span in batch.spans for item in _advance_offsets(topics[span.topic], span, writer)]
        )
        errors = {span.topic: span.error for span in batch.spans if span.error}
        for name in names:
            topics[name].error = READ_DENIED if name in batch.denied_topics else errors.get(name, "")
            topics[name].save(update_fields=["next_offsets", "checkpoints", "advanced_at", "error"])
    return list(topics.values())


def _create_span(catalog: Catalog, topic: str, partition: int) -> PartitionSpan:
    decoder = get_decoder(catalog, catalog.list_by_topic[topic].name)
    return PartitionSpan(topic, str(partition), decoder, compute_stream_id(topic, partition))


def _get_denied_topic(kafka_message: KafkaMessage, error: KafkaError) -> str:
    if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION, KafkaError.OFFSET_OUT_OF_RANGE):
        raise StaleBatch
    if error.code() != KafkaError.TOPIC_AUTHORIZATION_FAILED or not (topic := kafka_message.topic()):
        raise KafkaException(error)
    return topic


def _advance_offsets(topic: SourceTopic, span: PartitionSpan, writer: Writer) -> list[Message]:
    """Move `topic` past `span`, and return the span's messages that are new."""
    stored_offset, messages = topic.next_offsets.get(span.partition, 0), span.messages
    if messages and messages[0].origin.offset() < stored_offset:
        checkpoint = topic.checkpoints.get(span.partition, {})
        for message in messages:
            if message.origin.offset() == checkpoint.get("offset") and _compute_digest(message) != checkpoint["digest"]:
                raise LogRewritten(span.topic, span.partition)
        messages = [message for message in messages if message.origin.offset() >= stored_offset]
    if span.next_offset > stored_offset:
        topic.next_offsets[span.partition], topic.advanced_at = span.next_offset, writer.now
    if messages:
        last, now = messages[-1], to_microseconds(writer.now) // 1000
        previous_timestamp = topic.checkpoints.get(span.partition, {}).get("timestamp", 0)
        newest_timestamp = max(message.message_time or now for message in messages)
        topic.checkpoints[span.partition] = {
            "offset": last.origin.offset(),
            "digest": _compute_digest(last),
            # It never falls, or one message from a slow clock would make all those before it look new.
            "timestamp": max(previous_timestamp, min(newest_timestamp, now)),
        }
    return messages


def _compute_digest(message: Message) -> str:
    origin = message.origin
    return xxh3_64_hexdigest(repr((origin.timestamp()[1], origin.key(), origin.value())).encode())
