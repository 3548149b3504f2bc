"""A conflict's two sides, for people to compare."""

from collections.abc import Sequence
from dataclasses import dataclass

from handbook.definitions.schema import Values
from handbook.models import Conflict, Entry


@dataclass(frozen=True)
class Comparison:
    conflict: Conflict
    # None while the key's first event waits.
    entry: Entry | None

    @property
    def stored(self) -> Values | None:
        return {name: self.entry.published_state.get(name) for name in self.source} if self.entry else None

    @property
    def stored_version(self) -> int | None:
        return self.entry.sync_state.source_version if self.entry else None

    @property
    def source(self) -> Values:
        return self.conflict.source_event.values

    @property
    def source_version(self) -> int | None:
        return self.conflict.source_event.version

    @property
    def differing_fields(self) -> list[str]:
        stored = self.stored or {}
        return [name for name, value in self.source.items() if stored.get(name) != value]


def compare_conflicts(conflicts: Sequence[Conflict]) -> list[Comparison]:
    entries = Entry.objects.select_related("sync_state").in_bulk([conflict.key for conflict in conflicts])
    return [Comparison(conflict, entries.get(conflict.key)) for conflict in conflicts]
