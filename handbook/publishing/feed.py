"""The change feed: the events of one list's topic, read from the change log instead of from Kafka."""

from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet

from core.cursors import decode_cursor, encode_cursor
from core.db.sql import Statements
from core.errors import InvalidInput, Refused
from handbook.keys import get_key_range
from handbook.models import Change
from handbook.publishing.messages import build_event
from handbook.replica.history import get_list_changes
from handbook.timestamps import to_microseconds

sql = Statements("handbook.publishing")


class CursorExpired(Refused):
    status = 410
    code = "cursor_expired"


class FeedPosition(NamedTuple):
    """Just after one change, or at the start if `change_id` is 0.

    After PostgreSQL is restored from a backup, ids are used again. The change's time tells the two apart.
    """

    list_name: str
    change_id: int = 0
    microseconds: int = 0

    @property
    def cursor(self) -> str:
        return encode_cursor([*self])


class FeedPage(NamedTuple):
    # Each is JSON text, with the bytes that the topic has.
    events: list[str]
    position: FeedPosition
    has_more: bool


def read_feed(list_name: str, cursor: str | None, limit: int) -> FeedPage:
    """Up to `limit` events after `cursor`. Raises InvalidInput, or CursorExpired if the log lacks its change."""
    start = _parse_cursor(list_name, cursor) if cursor else FeedPosition(list_name)
    # Ids rise in the order of commits, so no change up to this one can still appear.
    end = _get_last_position(list_name, Change.objects.all())
    rows = sql.fetch_all(
        "select_feed_page", after=start.change_id, until=end.change_id, limit=limit + 1, **get_key_range(list_name)
    )
    has_more = len(rows) > limit
    position = FeedPosition(list_name, *rows[limit - 1][:2]) if has_more else end
    return FeedPage([build_event(list_name, *row) for row in rows[:limit]], position, has_more)


def get_list_position(list_name: str, as_of: datetime | None = None) -> FeedPosition:
    """The position after the list's last change, now or at `as_of`."""
    return _get_last_position(list_name, get_list_changes(list_name, as_of))


def _get_last_position(list_name: str, changes: QuerySet[Change]) -> FeedPosition:
    last = changes.order_by("-id").values_list("id", "occurred_at").first()
    return FeedPosition(list_name, last[0], to_microseconds(last[1])) if last else FeedPosition(list_name)


def _parse_cursor(list_name: str, cursor: str) -> FeedPosition:
    position = FeedPosition(*decode_cursor(cursor, (str, int, int)))
    if position.list_name != list_name:
        raise InvalidInput(f"cursor belongs to the list {position.list_name[:100]!r}, not to {list_name}.")
    if position != _get_last_position(list_name, Change.objects.filter(id=position.change_id)):
        raise CursorExpired(
            "cursor names a change that the log does not have, as happens after PostgreSQL is restored from a backup. "
            "Discard your copy, and start again from an export."
        )
    return position
