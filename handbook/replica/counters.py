from collections.abc import Iterable
from dataclasses import dataclass, fields


@dataclass(slots=True)
class BatchCounters:
    """What one transaction did to one list. The first six are stored, as `models.lists.Counters`."""

    applied: int = 0
    stale: int = 0
    dead_lettered: int = 0
    drift: int = 0
    version_regressions: int = 0
    restored: int = 0
    received: int = 0
    deleted: int = 0
    # Keys received for the first time in the window.
    first_received: int = 0
    # By how much each total grew: see `RunProgress` and `ListState`.
    seen: int = 0
    new: int = 0
    live: int = 0
    archived: int = 0

    @property
    def has_source_activity(self) -> bool:
        return bool(self.received or self.deleted or self.dead_lettered)

    @property
    def may_change_evidence(self) -> bool:
        return bool(self.first_received or self.deleted or self.archived)


def sum_counters(counters: Iterable[BatchCounters]) -> BatchCounters:
    items = list(counters)
    return BatchCounters(
        **{field.name: sum(getattr(item, field.name) for item in items) for field in fields(BatchCounters)}
    )
