"""The source of one small list. It holds the true rows, and breaks what a consumer might assume about their events."""

import itertools
import random
import string
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import orjson

from sandbox.drills.operation_log import PROTECTED_LIST_NAME, Rows
from sandbox.drills.topics import create_producer

ROW_COUNT = 60
CHANGED_ROW_COUNT = 4
INITIAL_VERSION = 500
# The year 2207, as microseconds since 1970.
FUTURE_VERSION = 7_480_000_000_000_000
SKEW_SECONDS = 55 * 60

# The built-in list has event ids. The user-defined one has none, a key of two fields, parents, and approvals.
BUILT_IN_LIST, USER_DEFINED_LIST = "currency", PROTECTED_LIST_NAME
TOPIC_BY_LIST = {BUILT_IN_LIST: "handbooks.after-currency", USER_DEFINED_LIST: "finance.cost-centres"}
USER_DEFINITION = {
    "name": USER_DEFINED_LIST,
    "key": ["company", "number"],
    "approval_threshold": 1,
    "fields": {
        "company": {"kind": "identifier", "required": True},
        "number": {"kind": "integer", "required": True},
        "name": {"kind": "text", "required": True},
        "code": {"kind": "identifier", "unique": True},
        "parent_id": {"kind": "reference", "to": USER_DEFINED_LIST},
    },
    "source": {"type": "kafka", "topic": TOPIC_BY_LIST[USER_DEFINED_LIST]},
}


@dataclass(frozen=True)
class Row:
    id: str
    values: dict[str, Any]
    version: int


class MisbehavingSource:
    """Not thread-safe: a fault holds the lock that is named after the list."""

    def __init__(self, list_name: str, address: str, rng: random.Random) -> None:
        self.list_name, self.topic = list_name, TOPIC_BY_LIST[list_name]
        self._address, self._rng = address, rng
        self._producer = create_producer(address)
        self._numbers, self._revisions = itertools.count(1), itertools.count(1)
        self._codes = map("".join, itertools.product(string.ascii_uppercase, repeat=3))
        self._clock_offset_seconds = 0
        self._rows: dict[str, Row] = {}
        for _ in range(ROW_COUNT):
            self._create_row()

    def get_rows(self) -> Rows:
        return {row.id: row.values for row in self._rows.values()}

    def is_flushed(self) -> bool:
        return not self._producer.flush(0.1)

    def reconnect(self) -> None:
        """A producer's sequence numbers are invalid in a log that was restored or created again."""
        self._producer = create_producer(self._address)

    def send_all_rows(self) -> None:
        """Newest first, so that children precede their parents."""
        for row in reversed(list(self._rows.values())):
            self._send_row(row)

    def edit_rows(self) -> None:
        """Rename some rows, and add one."""
        self._rename_rows(self._choose_rows())
        self._send_row(self._create_row())

    def delete_rows(self) -> list[Row]:
        """Delete some rows that have no children, and add as many."""
        parent_ids = {row.values.get("parent_id") for row in self._rows.values()}
        rows = self._rng.sample([row for row in self._rows.values() if row.id not in parent_ids], 2)
        for row in rows:
            self._produce(self._rows.pop(row.id).id, None)
        for _ in rows:
            self._send_row(self._create_row())
        return rows

    def recreate_rows(self, rows: list[Row]) -> None:
        """Give the ids of deleted `rows` to new rows, at version 1."""
        for row in rows:
            self._update_row(row, 1, code=next(self._codes))

    def skew_clock(self) -> None:
        """Write rows under a clock that is ahead, then correct, then behind, without raising their versions."""
        rows = self._choose_rows()
        for seconds in (SKEW_SECONDS, 0, -SKEW_SECONDS):
            with self._shift_clock(seconds):
                rows = [self._update_row(row, row.version) for row in rows]

    def reset_versions(self) -> None:
        """Move some rows to version 2, one of them by way of a version in the far future, and go on editing them."""
        first, *others = self._choose_rows()
        rows = [self._update_row(first, FUTURE_VERSION), *others]
        self._rename_rows([self._update_row(row, 2) for row in rows][::2])

    def rotate_codes(self) -> None:
        """Two to four rows pass their unique codes on, in one batch or across several."""
        rows = self._choose_rows()[: self._rng.randint(2, CHANGED_ROW_COUNT)]
        for row, previous in zip(rows, [rows[-1], *rows], strict=False):
            self._update_row(row, row.version + 1, code=previous.values["code"])
            time.sleep(self._rng.choice([0, 0.2]))

    def _choose_rows(self) -> list[Row]:
        return self._rng.sample(list(self._rows.values()), CHANGED_ROW_COUNT)

    def _rename_rows(self, rows: list[Row]) -> None:
        for row in rows:
            self._update_row(row, row.version + 1)

    def _create_row(self) -> Row:
        number = next(self._numbers)
        row = Row(str(number), {"name": f"Row {number}", "code": next(self._codes)}, INITIAL_VERSION)
        if self.list_name == USER_DEFINED_LIST:
            parent_id = self._rng.choice([None, *list(self._rows)[:10]])
            values = {"company": "DE", "number": number, "parent_id": parent_id}
            row = replace(row, id=f"DE:{number}", values=row.values | values)
        self._rows[row.id] = row
        return row

    def _update_row(self, row: Row, version: int, **values: Any) -> Row:
        """Each update has a new name, so that none can be mistaken for a redelivery."""
        name = f"Row {row.id}, revision {next(self._revisions)}"
        row = self._rows[row.id] = Row(row.id, row.values | values | {"name": name}, version)
        self._send_row(row)
        return row

    def _send_row(self, row: Row) -> None:
        envelope = {"id": row.id, "event_id": str(uuid.uuid4())} if self.list_name == BUILT_IN_LIST else {}
        self._produce(row.id, orjson.dumps({**envelope, "version": row.version, **row.values}))

    def _produce(self, key: str, value: bytes | None) -> None:
        timestamp = int(1000 * (time.time() + self._clock_offset_seconds))
        self._producer.produce(self.topic, value, key, timestamp=timestamp)

    @contextmanager
    def _shift_clock(self, seconds: int) -> Iterator[None]:
        self._clock_offset_seconds = seconds
        yield
        self._clock_offset_seconds = 0
