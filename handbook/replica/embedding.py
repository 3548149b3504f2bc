"""Turns the entries that arrive inside other entries into messages for their own lists."""

from collections.abc import Iterable

from handbook.events.messages import EmbeddedRow, Event, Mention, Message


def build_embedded_messages(hosts: Iterable[tuple[Message, bool]]) -> list[Message]:
    """`hosts` are messages in order, each with whether its values apply. Otherwise it only mentions what it embeds."""
    items: list[tuple[EmbeddedRow, Message, bool]] = []
    index_by_key: dict[str, int] = {}
    for host, applies in hosts:
        for row in host.embedded:
            if (index := index_by_key.get(row.key)) is not None:
                previous_row, previous, previous_applies = items[index]
                # Many hosts in succession embed the same entry, and the last of them has the effect of them all.
                if (
                    previous_row is row
                    and previous_applies is applies
                    and previous.stream == host.stream
                    and previous.arrival <= host.arrival
                    and (previous.message_time or 0) <= (host.message_time or 0)
                ):
                    items[index] = (row, host, applies)
                    continue
            index_by_key[row.key] = len(items)
            items.append((row, host, applies))
    return [_build_message(*item) for item in items]


def _build_message(row: EmbeddedRow, host: Message, applies: bool) -> Message:
    if not (applies and row.values and isinstance(host, Event)):
        return Mention(row.type, row.key, cause=host.cause, arrival=host.arrival)
    return Event(
        row.type,
        row.key,
        row.values,
        event_id=host.event_id,
        digest=row.digest,
        allows_clearing=host.allows_clearing,
        cause=host.cause,
        actor_id=host.actor_id,
        stream=host.stream,
        message_time=host.message_time,
        arrival=host.arrival,
        origin=host.origin,
    )
