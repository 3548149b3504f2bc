"""The replica as it was at any time, read from the change log."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import orjson
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from core.db.sql import Statements
from core.errors import InvalidInput
from handbook.keys import build_key, get_key_range
from handbook.models import Change
from handbook.replica.locks import lock_change_log

PAGE_SIZE = 5_000

sql = Statements("handbook.replica")


@dataclass(frozen=True)
class Revision:
    change: Change
    replica_version: int
    # Field, old value and new value.
    differences: list[tuple[str, Any, Any]]


@transaction.atomic
def get_commit_watermark() -> datetime:
    """A time before which history is final: earlier writers have committed, and later ones record a later time."""
    return lock_change_log()


def get_first_change_time(list_name: str | None = None) -> datetime | None:
    """Of the list `list_name`, or of any list."""
    changes = Change.objects.all()
    if list_name:
        key_range = get_key_range(list_name)
        changes = changes.filter(entry__gt=key_range["start"], entry__lt=key_range["end"])
    return changes.order_by("id").values_list("occurred_at", flat=True).first()


def get_last_change_id() -> int:
    return Change.objects.order_by("-id").values_list("id", flat=True).first() or 0


def get_state_as_of(list_name: str, external_id: str, as_of: datetime) -> str | None:
    changes = _get_changes_until(as_of).filter(entry=build_key(list_name, external_id))
    return changes.order_by("-id").values_list("state", flat=True).first()


def iter_states(list_name: str, as_of: datetime | None = None) -> Iterator[str]:
    """Each entry's published state as JSON text, archived ones included, in the byte order of their ids.

    Changes at `as_of` itself count. Changes after the call never show, so the pages add up to one consistent list.
    """
    return split_pages(iter_pages_until(list_name, get_last_change_id(), as_of and _convert_to_utc(as_of)))


def iter_pages_until(list_name: str, change_id: int, as_of: datetime | None = None) -> Iterator[str]:
    """The states of `iter_states` just after the change `change_id`, as pages with a newline between their states."""
    parameters = {**get_key_range(list_name), "change_id": change_id, "as_of": as_of, "limit": PAGE_SIZE}
    while True:
        [(parameters["start"], page)] = sql.fetch_all("select_state_page", **parameters)
        if page is None:
            return
        yield page


def split_pages(pages: Iterable[str]) -> Iterator[str]:
    return (state for page in pages for state in page.split("\n"))


def get_list_changes(list_name: str, as_of: datetime | None = None) -> QuerySet[Change]:
    key_range = get_key_range(list_name)
    changes = _get_changes_until(as_of) if as_of else Change.objects.all()
    return changes.filter(entry__gt=key_range["start"], entry__lt=key_range["end"])


def has_successors(list_name: str, change_id: int) -> bool:
    """Whether any entry of the list had a `replaced_by` just after the change `change_id`."""
    changes = get_list_changes(list_name).filter(id__lte=change_id)
    is_outdated = Exists(changes.filter(entry=OuterRef("entry"), id__gt=OuterRef("id")))
    return changes.filter(~is_outdated, state__contains=',"replaced_by":"').exists()


def get_revisions(key: str, *, limit: int) -> list[Revision]:
    """An entry's latest changes, newest first."""
    changes = list(Change.objects.filter(entry=key).select_related("actor").order_by("-id")[: limit + 1])
    states = [*(orjson.loads(change.state) for change in changes), {"is_archived": False}]
    return [
        Revision(change, new["replica_version"], _find_differences(old, new))
        for change, new, old in zip(changes[:limit], states, states[1:], strict=False)
    ]


def _get_changes_until(as_of: datetime) -> QuerySet[Change]:
    return Change.objects.filter(occurred_at__lte=_convert_to_utc(as_of))


def _convert_to_utc(as_of: datetime) -> datetime:
    """RFC 3339 allows offsets that PostgreSQL does not."""
    try:
        return as_of.astimezone(UTC)
    except OverflowError:
        raise InvalidInput(f"as_of must be in the years 1 to 9999, in UTC; got {as_of.isoformat()}.") from None


def _find_differences(old: dict[str, Any], new: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    names = (name for name in new | old if name not in ("id", "replica_version"))
    return [(name, old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)]
