"""Shows how the source's latest messages are read, and changes nothing."""

from collections.abc import Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka import Message as KafkaMessage

from core.kafka.clients import get_source_cluster_config, open_admin_client
from core.kafka.topics import describe_topics, read_topic
from handbook.consumer.batch import READ_DENIED
from handbook.consumer.decoding import get_decoder
from handbook.consumer.risks import find_risks
from handbook.consumer.watermarks import DESCRIBE_DENIED
from handbook.definitions.catalog import Catalog
from handbook.definitions.schema import ListSchema
from handbook.events.messages import Event, Message, Poison, Truncation
from handbook.events.reader import build_flat_row
from handbook.formats.registry import RegistryUnavailable
from handbook.keys import get_external_id

# More messages are searched for risks than are shown.
MIN_SAMPLE_SIZE = 200


def preview_topics(catalog: Catalog, *, message_count: int) -> list[dict[str, Any]]:
    """For each source topic: whether it exists, why it cannot be read, and what its latest messages say."""
    with open_admin_client(get_source_cluster_config()) as admin:
        existing, denied_names = describe_topics(admin, list(catalog.list_by_topic))
    previews = []
    for topic, schema in catalog.list_by_topic.items():
        preview: dict[str, Any] = {"type": schema.name, "topic": topic, "exists": topic in existing}
        preview |= {"error": DESCRIBE_DENIED if topic in denied_names else "", "messages": [], "warnings": []}
        if topic in existing:
            try:
                sample = read_latest_messages(topic, catalog.consumer_group, max(message_count, MIN_SAMPLE_SIZE))
                preview["messages"] = describe_messages(catalog, schema.name, sample[-message_count:])
                preview["warnings"] = find_risks(catalog, schema.name, sample)
            except RegistryUnavailable as error:
                preview["error"] = str(error)
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise
                preview["error"] = READ_DENIED
        previews.append(preview)
    return previews


def preview_messages(catalog: Catalog, list_name: str, message_count: int) -> list[dict[str, Any]]:
    messages = read_latest_messages(str(catalog[list_name].topic), catalog.consumer_group, message_count)
    return describe_messages(catalog, list_name, messages)


def read_latest_messages(topic: str, group: str, message_count: int) -> list[KafkaMessage]:
    recent = read_topic(get_source_cluster_config(), topic, group=group, last=message_count)
    return sorted(recent, key=lambda message: (message.timestamp()[1], message.offset()))[-message_count:]


def describe_messages(catalog: Catalog, list_name: str, messages: Sequence[KafkaMessage]) -> list[dict[str, Any]]:
    schema, decoder = catalog[list_name], get_decoder(catalog, list_name)
    return [
        {
            "partition": message.partition(),
            "offset": message.offset(),
            **describe_message(schema, decoder.decode_message(message.key(), message.value())),
        }
        for message in messages
    ]


def describe_message(schema: ListSchema, message: Message) -> dict[str, Any]:
    external_id = message.key and get_external_id(message.key)
    if isinstance(message, Poison):
        return {"outcome": "dead_letter", "id": external_id, "reason": message.reason.text}
    if not isinstance(message, Event):
        return {"outcome": "truncate" if isinstance(message, Truncation) else "delete", "id": external_id}
    row = {name: value for name, value in build_flat_row(schema, message).items() if name != "event_id"}
    return {**row, "outcome": "event"}
