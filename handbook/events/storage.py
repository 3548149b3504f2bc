"""An event as stored text, for those that wait for a parent, for a unique value or for a decision."""

import msgspec
from confluent_kafka import Message as KafkaMessage
from msgspec.structs import replace

from handbook.events.messages import Event, LogPosition, Message

_decode_json = msgspec.json.Decoder(Event).decode


def get_log_position(message: Message) -> LogPosition:
    """Where in Kafka the message was. The topic is "" for one that came from elsewhere."""
    origin = message.origin
    if isinstance(origin, KafkaMessage):
        return LogPosition(origin.topic() or "", origin.partition() or 0, origin.offset() or 0)
    return origin if isinstance(origin, LogPosition) else LogPosition()


def encode_event(event: Event) -> str:
    stored = replace(event, origin=get_log_position(event), row_digest=None, dead_letter_id=None, outcome=None)
    return msgspec.json.encode(stored).decode()


def decode_event(text: str) -> Event:
    event = _decode_json(text)
    event.origin = LogPosition(*event.origin or ())
    return event
