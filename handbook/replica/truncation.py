"""A truncation of the source's table is a delete of every key that the source sent before it."""

from collections.abc import Callable, Iterator
from itertools import batched

from core.db.sql import Statements
from handbook.events.messages import BaseMessage, Deletion, Event, Message, Truncation
from handbook.keys import get_key_range
from handbook.models import ListState

DELETE_BATCH_SIZE = 5_000

sql = Statements("handbook.replica")


def expand_truncations(list_name: str, messages: list[Message], merge: Callable[[list[Message]], None]) -> None:
    """Call `merge` with `messages` in order, and with deletes in place of each truncation."""
    list_state = ListState.objects.filter(type=list_name)
    stream, message_time = list_state.values_list("truncation_stream", "truncation_time").get()
    last, segment = BaseMessage(stream=stream, message_time=message_time), list[Message]()
    for message in messages:
        if type(message) is not Truncation:
            segment += _add_late_delete(message, last)
            continue
        if segment:
            merge(segment)
        for keys in _iter_key_batches(list_name):
            merge([_build_deletion(list_name, key, message, message.arrival, message) for key in keys])
        segment = []
        if (message.message_time or 0) > (last.message_time or 0):
            last = message
            list_state.update(truncation_stream=last.stream, truncation_time=last.message_time)
    if segment:
        merge(segment)


def _add_late_delete(message: Message, truncation: BaseMessage) -> list[Message]:
    """Another partition may deliver a row after the truncation that removed it."""
    times = (message.message_time, truncation.message_time)
    if type(message) is Event and message.stream != truncation.stream and all(times) and times[0] < times[1]:  # type: ignore[operator]
        return [message, _build_deletion(message.type, message.key, truncation, message.arrival + 1, message)]
    return [message]


def _iter_key_batches(list_name: str) -> Iterator[tuple[str, ...]]:
    keys = (key for (key,) in sql.fetch_all("select_undeleted_keys", **get_key_range(list_name)))
    return batched(keys, DELETE_BATCH_SIZE, strict=False)


def _build_deletion(list_name: str, key: str, truncation: BaseMessage, arrival: int, trigger: BaseMessage) -> Deletion:
    # A row that another partition has from the same millisecond may be from after the truncation, so it stays.
    message_time = truncation.message_time and truncation.message_time - 1
    return Deletion(
        list_name,
        key,
        cause=trigger.cause,
        actor_id=trigger.actor_id,
        stream=truncation.stream,
        message_time=message_time,
        arrival=arrival,
    )
