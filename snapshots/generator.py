"""Maps runs to snapshot days, and generates a day's bytes and hash."""

import datetime as dt
import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Protocol

from django.utils.module_loading import import_string

from core.errors import InvalidInput, Refused
from snapshots import serialize
from snapshots.config import GENERATOR_VERSIONS, MAX_DATE, Dataset, SnapshotConfig
from snapshots.datasets.handbook import rows as handbook_rows

MAX_RUNS = 3_660
# Cached days are read faster than they are hashed and written. This bounds the bytes queued for the writer thread.
MAX_PENDING_BYTES = 200 * 2**20

# Dotted paths, so that NumPy is imported only when orders are generated.
_ROW_READER_PATHS = {
    Dataset.ORDERS: "snapshots.datasets.orders.rows.OrderRowReader",
    Dataset.HANDBOOK: "snapshots.datasets.handbook.rows.HandbookRowReader",
}


class RowReader(Protocol):
    def read_batches(self, day: int) -> Iterator[list[bytes]]: ...

    def close(self) -> None: ...


class HashMismatch(Refused):
    code = "snapshot_mismatch"


@dataclass(frozen=True)
class SnapshotSummary:
    """The field names are the keys of `refdesk snapshot --json`."""

    dataset: str  # `SnapshotConfig.name`
    day: int
    date: dt.date
    sha256: str
    rows: int
    size: int

    def describe_mismatch(self, expected_sha256: str) -> str:
        """Return an error message if `sha256` differs from `expected_sha256`, or else an empty string."""
        if self.sha256 == expected_sha256:
            return ""
        return (
            f"The {self.dataset} snapshot of {self.date} hashes to {self.sha256}, but the inventory says "
            f"{expected_sha256}. Its data, the inventory or the code has changed: restore whichever it is."
        )

    def require_hash(self, expected_sha256: str) -> None:
        if problem := self.describe_mismatch(expected_sha256):
            raise HashMismatch(f"{problem} It was not sent.")


def get_snapshot_days(runs: range) -> range:
    """Like a nightly export, the run of day D sends the snapshot of day D-1, and the run of day 0 sends nothing."""
    return range(max(runs.start - 1, 0), max(runs.stop - 1, 0))


def resolve_run_days(config: SnapshotConfig, first_run: int, run_count: int = 1) -> range:
    """Return the snapshot days of `run_count` runs from `first_run`. Raises InvalidInput if either is out of range."""
    if first_run < 0:
        raise InvalidInput(f"Day {first_run} is negative: days are counted from day 0, which is {config.start_date}.")
    if not 1 <= run_count <= MAX_RUNS:
        raise InvalidInput(f"The number of days must be from 1 to {MAX_RUNS:,}; got {run_count}.")
    if first_run + run_count > config.get_day(MAX_DATE):
        raise InvalidInput(f"Day {first_run} is too far ahead: days end before {MAX_DATE}.")
    return get_snapshot_days(range(first_run, first_run + run_count))


def require_available_days(config: SnapshotConfig, days: Sequence[int]) -> None:
    """Raise Refused if the data set lacks any of the ascending `days`. The orders data set has every day."""
    if config.dataset == Dataset.HANDBOOK and days:
        for day in (days[-1], days[0]):
            handbook_rows.require_available_day(config, day)


class SnapshotGenerator:
    """Generates the snapshots of one run. `close` releases its cached days."""

    def __init__(self, config: SnapshotConfig) -> None:
        if config.generator != GENERATOR_VERSIONS[config.dataset]:
            raise Refused(
                f"These snapshots come from generator {config.generator}, but this Refdesk has generator "
                f"{GENERATOR_VERSIONS[config.dataset]}, whose bytes differ. Use the release that generated them."
            )
        self.config = config
        self._reader: RowReader = import_string(_ROW_READER_PATHS[config.dataset])(config)

    def generate_snapshot(
        self, day: int, file: IO[bytes] | None = None, on_progress: Callable[[int], None] | None = None
    ) -> SnapshotSummary:
        """Hash the rows of `day` and write them to `file`, if given. `on_progress` receives the row count so far."""
        date, digest, rows, size = self.config.get_date(day), hashlib.sha256(), 0, 0

        def hash_and_write(lines: bytes) -> None:
            digest.update(lines)
            if file is not None:
                file.write(lines)

        # Hashing and writing release the GIL, so they overlap with generating the next batch.
        with ThreadPoolExecutor(1) as executor:
            pending: deque[tuple[int, Future[None]]] = deque()
            for batch in self._reader.read_batches(day):
                lines = serialize.join_lines(batch, date)
                pending.append((size, executor.submit(hash_and_write, lines)))
                while size - pending[0][0] > MAX_PENDING_BYTES:
                    pending.popleft()[1].result()
                rows, size = rows + len(batch), size + len(lines)
                if on_progress is not None:
                    on_progress(rows)
            for _, future in pending:
                future.result()
        return SnapshotSummary(self.config.name, day, date, digest.hexdigest(), rows, size)

    def close(self) -> None:
        self._reader.close()
