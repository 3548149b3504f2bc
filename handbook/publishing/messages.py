"""The messages of our topics."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import orjson
from django.conf import settings

from handbook.models import DeadLetter
from handbook.timestamps import from_microseconds

# Under the megabyte that brokers and clients accept by default.
MAX_DEAD_LETTER_BYTES = 900_000
# Leaves room in `replica_version`, whatever another producer has written to the topic.
MAX_VALID_VERSION = 2**30
ENVELOPE_KEYS = ("event_type", "event_id", "occurred_at")

type Headers = list[tuple[str, bytes | str | None]]


def get_topic_name(list_name: str) -> str:
    return f"{settings.TOPIC_PREFIX}.{list_name}.v1"


def get_dead_letter_topic() -> str:
    return get_topic_name("dlq")


def build_event(list_name: str, change_id: int, microseconds: int, state: str) -> str:
    """The change's stored state behind its envelope. A change that is sent twice has the same `event_id`."""
    return _build_envelope(list_name, microseconds) % change_id + state[1:]


@lru_cache(maxsize=16)
def _build_envelope(list_name: str, microseconds: int) -> str:
    """A batch's changes share all of it but the end of their id, which is a version 7 UUID."""
    milliseconds, rest = divmod(microseconds, 1000)
    event_id = f"{milliseconds >> 16:08x}-{milliseconds & 0xFFFF:04x}-7{rest:03x}-8000-%012x"
    time = f"{from_microseconds(microseconds):%Y-%m-%dT%H:%M:%S.%f}Z"
    return f'{{"event_type":"{list_name}-upserted","event_id":"{event_id}","occurred_at":"{time}",'


def decode_event(value: bytes | None) -> dict[str, Any] | None:
    """The state in a message of one of our topics, or None if it is not a JSON object."""
    try:
        event = orjson.loads(value or b"")
    except orjson.JSONDecodeError:
        return None
    return {name: item for name, item in event.items() if name not in ENVELOPE_KEYS} if type(event) is dict else None


def get_valid_version(published: Mapping[str, Any]) -> int:
    version = published.get("replica_version")
    return version if type(version) is int and 0 < version < MAX_VALID_VERSION else 0


def find_differing_fields(state: Mapping[str, Any], published: Mapping[str, Any]) -> list[str]:
    """A field that was added to the list after an event was published is absent from it, which equals null."""
    return [name for name in {**state, **published} if state.get(name) != published.get(name)]


def build_dead_letter_message(dead_letter: DeadLetter) -> tuple[bytes | None, bytes | None, Headers]:
    """The original key, value and headers, with the headers that Kafka Connect gives its dead letters."""
    key, value = dead_letter.raw_message
    headers: Headers = [*dead_letter.raw_headers]
    if len(key or b"") + len(value or b"") + len(dead_letter.headers) > MAX_DEAD_LETTER_BYTES:
        # The broker would reject it on every attempt, and block all the others. The row keeps the whole message.
        key, value, headers = key and key[:1_000], value and value[:500_000], [("refdesk.truncated", "true")]
    context = {
        "topic": dead_letter.topic,
        "partition": str(dead_letter.partition),
        "offset": str(dead_letter.offset),
        "connector.name": "refdesk",
        "stage": "TASK_PUT" if dead_letter.owner_keys else "VALUE_CONVERTER",
        "exception.class.name": dead_letter.reason_code,
        "exception.message": dead_letter.reason,
    }
    return key, value, headers + [(f"__connect.errors.{name}", text) for name, text in context.items()]
