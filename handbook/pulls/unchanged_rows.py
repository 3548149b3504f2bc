"""Skips the rows that are byte for byte what their entries were last set from, so that a pull costs what has changed.

A sync state that has a `row_digest` is *listed*: it counts as received by the list's last complete pull, which
therefore need not write it. The SQL function `handbook_received_at` states that rule.
"""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import Raw
from xxhash import xxh3_64_intdigest

from core.db.bulk import format_array
from core.db.sql import Statements, load_statement, open_raw_cursor
from core.tables.duplicate_keys import hash_keys
from core.tables.hash_index import HASH, MAX_ENTRIES_IN_MEMORY, HashIndex
from handbook.events.messages import Event
from handbook.keys import get_key_range
from handbook.pulls.base import BATCH_SIZE, Batches, EncodedRowReader, PulledMessage
from handbook.pulls.duplicates import DuplicateFilter

# Rows are looked up about this many bytes at a time. A lookup has a fixed cost, and any of the rows may need parsing.
LOOKUP_BYTES = 3 * 2**20
# The values of a listed row, whose HASH is its row digest: its key's two hashes, its event's digest, and its number.
KEY_HASHES, DIGEST, NUMBER = slice(2, 4), 4, 5

sql = Statements("handbook.pulls")


class UnchangedRowFilter:
    def __init__(self, list_name: str, duplicates: DuplicateFilter, directory: Path) -> None:
        """A skipped row claims its key in `duplicates`. Temporary files go into `directory`."""
        self._list_name, self._duplicates = list_name, duplicates
        self._listed = HashIndex(directory, "rows", value_count=4)
        # For each run of `_listed`, the keys that it covers: after `start`, up to and including `last`.
        self._key_ranges: list[dict[str, str]] = []
        self._was_skipped = np.zeros(0, np.bool_)
        self._is_loaded = False
        self.skipped_count = 0

    def read_changed_rows(self, batches: Iterator[list[Raw]], read_rows: EncodedRowReader, seed: int) -> Batches:
        """`seed` must change with whatever else decides the event of a row. Only the first batch uses the database."""
        if (rows := next(batches, None)) is None:
            return
        self._load_listed_rows()
        size, min_size = sum(map(len, rows)), LOOKUP_BYTES if self._key_ranges else 0
        for batch in batches:
            if size >= min_size:
                yield self._read_batch(rows, read_rows, seed)
                rows, size = [], 0
            rows += batch
            size += sum(map(len, batch))
        yield self._read_batch(rows, read_rows, seed)

    def record_receipts(self, started_at: datetime, now: datetime) -> int:
        """Leave listed only what this pull has read, and return the number of keys that it read in no message.

        Call it under the list's lock, in the transaction that completes the pull.
        """
        self._load_listed_rows()
        for key_range, run in zip(self._key_ranges, self._listed.iter_runs(), strict=True):
            if row_digests := run[HASH][~self._was_skipped[run[NUMBER]]].tolist():
                parameters = {"row_digests": format_array(row_digests), "started_at": started_at, **key_range}
                sql.execute("unlist_rows", type=self._list_name, **parameters)
        if not self.skipped_count:
            return 0
        count, key_range = 0, get_key_range(self._list_name)
        for rows in sql.iter_batches("select_unreceived_keys", BATCH_SIZE, started_at=started_at, **key_range):
            count += sum(listed_count for _, listed_count in rows)
            # Those that the pull did read were changed by somebody else after their rows had been recognized.
            keys = pl.Series([key for key, _ in rows if key], dtype=pl.String)
            edited_keys = keys.filter(self._duplicates.has_keys(keys)).to_list()
            count += sql.execute("mark_received", keys=format_array(edited_keys), now=now)
        return count

    def _load_listed_rows(self) -> None:
        parameters = {**get_key_range(self._list_name), "limit": MAX_ENTRIES_IN_MEMORY}
        while not self._is_loaded:
            with open_raw_cursor() as cursor:
                statement = load_statement(sql.package, "select_listed_page")
                [(last_key, joined_keys, packed)] = cursor.execute(statement, parameters, binary=True)
            self._is_loaded = last_key is None
            if not self._is_loaded:
                self._add_listed_rows(pl.Series([joined_keys.decode()]).str.split("\0").explode(), packed)
                self._key_ranges.append({"start": str(parameters["start"]), "last": last_key})
                parameters["start"] = last_key

    def _add_listed_rows(self, keys: pl.Series, packed_digests: bytes) -> None:
        row_digests, digests = np.frombuffer(packed_digests, ">i8").astype(np.int64).reshape(-1, 2).T
        numbers = len(self._was_skipped) + np.arange(len(keys))
        entries = np.stack([row_digests, np.zeros_like(numbers), *hash_keys(keys), digests, numbers])
        self._listed.add_run(entries[:, row_digests.argsort()])
        self._was_skipped = np.zeros(len(self._was_skipped) + len(keys), np.bool_)

    def _read_batch(self, rows: list[Raw], read_rows: EncodedRowReader, seed: int) -> list[PulledMessage]:
        entries = np.zeros((NUMBER + 1, len(rows)), np.int64)
        entries[HASH] = np.array([xxh3_64_intdigest(row, seed) for row in rows], np.uint64).view(np.int64)
        is_known = self._listed.look_up_entries(entries) & (entries[DIGEST] != 0)

        def read_selected_rows(indexes: list[int]) -> dict[int, PulledMessage]:
            messages = read_rows([rows[index] for index in indexes])
            for message, row_digest in zip(messages, entries[HASH, indexes].tolist(), strict=True):
                if type(message) is Event:
                    message.row_digest = row_digest
            return dict(zip(indexes, messages, strict=True))

        messages = read_selected_rows(np.flatnonzero(~is_known).tolist())
        # A known row whose key another row has too is read after all, so that the first of them applies.
        changed_keys = pl.Series([message.key for message in messages.values()], dtype=pl.String)
        is_skipped = is_known & ~np.isin(entries[KEY_HASHES][0], hash_keys(changed_keys)[0])
        claims = entries[:, is_skipped]
        is_skipped[is_skipped], _ = self._duplicates.claim_keys(claims[KEY_HASHES], claims[DIGEST])
        messages |= read_selected_rows(np.flatnonzero(is_known & ~is_skipped).tolist())
        self._was_skipped[entries[NUMBER, is_skipped]] = True
        self.skipped_count += int(is_skipped.sum())
        return [messages[index] for index in sorted(messages)]
