"""Decides whether every row that the connector scanned has reached the list's topic.

The notification is on another topic, and can overtake the rows. Its count alone proves nothing either: a row that
changes while its chunk is read is counted but not sent again, and a row that is inserted behind the scan is sent but
not counted, so it could stand in for one that is still on its way.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from core.fields.paths import resolve_path
from handbook.connector_snapshots.signals import TableScan
from handbook.formats import debezium

_READ, _UPDATED, _OTHER = 1, 2, 4
_FLAG_BY_OPERATION = {debezium.SNAPSHOT_READ: _READ, debezium.UPDATE: _UPDATED}


@dataclass
class ScanEvidence:
    """What the topic holds from the time of the signal."""

    scan: TableScan
    partitions: Collection[int]
    # By partition, the offset after the last message.
    next_offsets: dict[int, int] = field(default_factory=dict)
    _flags_by_key: dict[int, int] = field(default_factory=dict)
    _finished_partitions: set[int] = field(default_factory=set)

    def add_message(self, partition: int, offset: int, key: bytes | None, change_event: Any) -> None:
        """`change_event` is None for a tombstone, or a message that cannot be read."""
        self.next_offsets[partition] = offset + 1
        if key is not None:
            flag = _FLAG_BY_OPERATION.get(str(resolve_path(change_event, ("op",))), _OTHER)
            self._flags_by_key[hash(key)] = self._flags_by_key.get(hash(key), 0) | flag
        if type(created_at := resolve_path(change_event, ("ts_ms",))) is int and created_at > self.scan.completed_at:
            self._finished_partitions.add(partition)

    @property
    def key_count(self) -> int:
        return len(self._flags_by_key)

    @property
    def is_short(self) -> bool:
        """Each scanned row has at least one message: itself, or the change that replaced it."""
        return self.key_count < self.scan.row_count

    @property
    def is_complete(self) -> bool:
        # The connector writes each partition in order, so nothing of the scan can follow a later event.
        if self._finished_partitions.issuperset(self.partitions):
            return not self.is_short
        # A key that was only updated existed throughout, so it was scanned. A restarted connector counts too few.
        flags = self._flags_by_key.values()
        read_count = sum(flag & _READ for flag in flags)
        return read_count <= self.scan.row_count <= read_count + sum(flag == _UPDATED for flag in flags)
