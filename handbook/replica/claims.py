"""For each unique value, the blocked events that claim it, oldest first."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from handbook.definitions.schema import ListSchema
from handbook.events.messages import Event
from handbook.replica.rows import Batch, Row


class Claim(NamedTuple):
    arrival: int
    number: int  # Unique, so that no comparison reaches `row`.
    row: Row
    event: Event

    @property
    def is_open(self) -> bool:
        return self.row.held_event is self.event


class ClaimQueues:
    """Thousands of rows may claim one placeholder, so freeing a value tries only as many as it takes to fill it."""

    def __init__(self, schema: ListSchema, batch: Batch) -> None:
        self._schema, self._batch, self._numbers = schema, batch, count()
        self._heap_by_tag: dict[str, list[Claim]] = defaultdict(list)

    def add_row(self, row: Row) -> None:
        """Call it once for each event that is blocked."""
        assert row.held_event
        claim = Claim(row.held_event.arrival, next(self._numbers), row, row.held_event)
        for tag in self._schema.get_unique_tags(claim.event.values):
            if self._batch.owners.get(tag) != row.key:
                heappush(self._heap_by_tag[tag], claim)

    def find_claimed_tags(self, row: Row) -> list[str]:
        """The tags of the values of the row's entry that another row's event claims."""
        tags = self._schema.get_unique_tags(row.values or {}) if self._heap_by_tag else ()
        return [tag for tag in tags if self._has_claims(tag)]

    def iter_claimants(self, tag: str) -> Iterator[Row]:
        """The rows that claim `tag`, for as long as it has no owner."""
        claims = []
        while tag not in self._batch.owners and self._has_claims(tag):
            claims.append(heappop(self._heap_by_tag[tag]))
            yield claims[-1].row
        for claim in claims:
            heappush(self._heap_by_tag[tag], claim)

    def _has_claims(self, tag: str) -> bool:
        heap = self._heap_by_tag.get(tag)
        while heap and not heap[0].is_open:
            heappop(heap)
        return bool(heap)
