"""A lookup table of 64-bit integers, in memory that does not grow with its size."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MAX_ENTRIES_IN_MEMORY = 250_000

# An array with a column for each entry. Its first two rows are hashes that identify the entry, and the rest its values.
type Entries = NDArray[np.int64]
HASH, CHECK_HASH = 0, 1


class HashIndex:
    """Entries are kept in runs, each sorted by HASH. A full run is written to a file in `directory`."""

    def __init__(self, directory: Path, name: str, value_count: int) -> None:
        self._path_prefix = directory / name
        self._run_paths: list[Path] = []
        self._latest_run: Entries = np.empty((2 + value_count, 0), np.int64)

    def fill_values(self, entries: Entries) -> NDArray[np.bool_]:
        """Overwrite the values of the `entries` that are in the index, and return their mask."""
        is_found = np.zeros(entries.shape[1], np.bool_)
        for run in self.iter_runs():
            indexes = run[HASH].searchsorted(entries[HASH]).clip(max=run.shape[1] - 1)
            is_match = run[HASH, indexes] == entries[HASH]
            is_match[is_match] = run[CHECK_HASH, indexes[is_match]] == entries[CHECK_HASH, is_match]
            entries[:, is_match] = run[:, indexes[is_match]]
            is_found |= is_match
            if is_found.all():
                break
        return is_found

    def look_up_entries(self, entries: Entries) -> NDArray[np.bool_]:
        """`fill_values` for `entries` in any order. Sorting them first takes less time than it saves."""
        order = entries[HASH].argsort()
        sorted_entries, is_found = entries[:, order], np.empty(len(order), np.bool_)
        is_found[order] = self.fill_values(sorted_entries)
        entries[:, order] = sorted_entries
        return is_found

    def add_entries(self, entries: Entries) -> None:
        """Add `entries`, which must be sorted by HASH."""
        run = self._latest_run
        self._latest_run = (
            np.insert(run, run[HASH].searchsorted(entries[HASH]), entries, axis=1) if run.size else entries
        )
        if self._latest_run.shape[1] >= MAX_ENTRIES_IN_MEMORY:
            self.add_run(self._latest_run)
            self._latest_run = run[:, :0].copy()

    def add_run(self, run: Entries) -> None:
        """Add a sorted run that is not empty, such as one from `iter_runs` of another index."""
        self._run_paths.append(Path(f"{self._path_prefix}-{len(self._run_paths)}.npy"))
        np.save(self._run_paths[-1], np.ascontiguousarray(run))

    def iter_runs(self) -> Iterator[Entries]:
        for path in self._run_paths:
            yield np.load(path, mmap_mode="r")
        if self._latest_run.size:
            yield self._latest_run
