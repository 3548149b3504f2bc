"""Rows of the handbook data set: the replica's state at the end of a day."""

from collections.abc import Iterator
from itertools import batched

from django.utils import timezone

from core.errors import Refused, ServiceUnavailable
from handbook.definitions.catalog import get_catalog
from handbook.replica import history
from snapshots import serialize
from snapshots.config import SnapshotConfig

BATCH_ROWS = 2_000


def get_list_names() -> list[str]:
    """Disabled lists count too, or disabling one would change the bytes of past days."""
    return sorted(get_catalog())


def get_ended_days(config: SnapshotConfig) -> range:
    """Return the days from the data set's first change through yesterday."""
    today = config.get_day_at(timezone.now())
    first_change = history.get_first_change_time(config.list_name)
    return range(max(config.get_day_at(first_change), 0) if first_change else today + 1, today)


def require_available_day(config: SnapshotConfig, day: int) -> None:
    """Raise Refused unless `day` is one of `get_ended_days`, and NotFound for an unknown list."""
    subject = f"The list {get_catalog().get_list(config.list_name).name}" if config.list_name else "The handbook"
    days, date = get_ended_days(config), config.get_date(day)
    if day >= days.stop:
        raise Refused(
            f"{subject}'s day {date} has not ended: it can be generated after midnight ({config.time_zone}), "
            f"by the run of {config.get_date(day + 1)}.",
            code="day_not_ended",
        )
    if days.start > days.stop:
        raise Refused(f"{subject} has no days yet: they start when it is first bootstrapped.")
    if day < days.start:
        raise Refused(
            f"{subject} has no day {date}: its days start on {config.get_date(days.start)}, "
            f"which the run of {config.get_date(days.start + 1)} sends."
        )


class HandbookRowReader:
    def __init__(self, config: SnapshotConfig) -> None:
        self._config = config

    def read_batches(self, day: int) -> Iterator[list[bytes]]:
        day_end = self._config.get_day_end(day)
        # This waits for writers whose changes are timestamped before midnight and not yet committed.
        if history.get_commit_watermark() <= day_end:
            raise ServiceUnavailable(
                f"By PostgreSQL's clock, {self._config.get_date(day)} has not ended yet. Try again soon."
            )
        for list_name in [self._config.list_name] if self._config.list_name else get_list_names():
            for batch in batched(history.iter_states(list_name, day_end), BATCH_ROWS, strict=False):
                yield [serialize.serialize_entry(list_name, state) for state in batch]

    def close(self) -> None:
        """This reader holds no resources."""
