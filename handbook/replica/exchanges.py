"""Finds the blocked events that are valid when applied together, as when entries swap or rotate their codes."""

from collections.abc import Callable

from handbook.definitions.schema import ListSchema
from handbook.replica.rows import Batch, Row


class ExchangeFinder:
    """A source that renumbers its rows makes a chain as long as the list, so no search repeats another's path."""

    def __init__(self, schema: ListSchema, batch: Batch, load_related_rows: Callable[[Row], None]) -> None:
        """After `load_related_rows(row)`, `batch` has the owners of the values that `row` claims."""
        self._schema, self._batch, self._load_related_rows = schema, batch, load_related_rows
        # The rows on the paths that searches followed to a row that is not blocked, each with the tags that it claimed.
        self._dead_ends: dict[str, list[str] | None] = {}

    def record_change(self, row: Row) -> None:
        """Call it whenever `row` has been blocked, or its entry's values have changed."""
        if row.key in self._dead_ends and (not row.blocked or self._dead_ends[row.key] != self._get_claims(row)):
            self._dead_ends.clear()

    def find_exchange(self, row: Row) -> list[Row]:
        """The rows of the exchange, starting with `row`, or none if there is no such exchange."""
        exchange, claimed_tags = [row], set[str]()
        # By member, the key of the row that claims one of its values.
        claimant_keys: dict[str, str | None] = {row.key: None}
        for member in exchange:
            if member.key in self._dead_ends or (tags := self._get_claims(member)) is None:
                self._record_dead_end(member.key, claimant_keys)
                return []
            if not claimed_tags.isdisjoint(tags):
                return []
            claimed_tags.update(tags)
            self._load_related_rows(member)
            for tag in tags:
                if (owner := self._batch.owners.get(tag)) and owner not in claimant_keys:
                    claimant_keys[owner] = member.key
                    exchange.append(self._batch.rows[owner])
        return exchange

    def _get_claims(self, row: Row) -> list[str] | None:
        return self._schema.get_unique_tags(row.held_event.values) if row.blocked and row.held_event else None

    def _record_dead_end(self, key: str | None, claimant_keys: dict[str, str | None]) -> None:
        while key is not None:
            self._dead_ends.setdefault(key, self._get_claims(self._batch.rows[key]))
            key = claimant_keys[key]
