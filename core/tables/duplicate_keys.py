"""Finding keys that a file repeats."""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from core.tables.constants import DIGEST, KEY, ROW
from core.tables.hash_index import CHECK_HASH, HASH, Entries, HashIndex
from core.tables.rows import is_accepted, reject_rows

FIRST_ROW = "#first_row"
FIRST_DIGEST = "#first_digest"

# Two hashes of each key, with a column for each key.
type KeyHashes = NDArray[np.int64]

# True of an accepted row that is identical to an earlier one. It must not be written again.
is_repeat = pl.col(ROW) != pl.col(FIRST_ROW)


class DuplicateKeyIndex:
    """Maps each key to its first row number and that row's digest. Temporary files go into `directory`."""

    def __init__(self, directory: Path) -> None:
        self._index = HashIndex(directory, "keys", value_count=2)

    def reject_conflicts(self, rows: pl.DataFrame, key_title: str) -> pl.DataFrame:
        """Add FIRST_ROW to parsed `rows`, and reject each whose key an earlier row has with other values.

        Call it for every batch of the file, in order.
        """
        # A rejected row claims no key.
        keys = rows.select(pl.when(is_accepted).then(KEY)).to_series()
        rows = rows.with_columns(self.find_first_rows(rows[ROW], keys, rows[DIGEST]))
        reason = pl.format("Row {} has this key, with other values.", FIRST_ROW)
        return reject_rows(rows, pl.col(FIRST_DIGEST) != pl.col(DIGEST), reason, key_title).drop(FIRST_DIGEST)

    def find_first_rows(self, row_numbers: pl.Series, keys: pl.Series, digests: pl.Series) -> pl.DataFrame:
        """Return FIRST_ROW and FIRST_DIGEST of each row, which are its own if its key is new."""
        firsts = self.add_rows(row_numbers.to_numpy(), hash_keys(keys), digests.to_numpy())
        return pl.DataFrame({FIRST_ROW: firsts[0], FIRST_DIGEST: firsts[1]})

    def add_rows(self, row_numbers: NDArray[np.int64], hashes: KeyHashes, digests: NDArray[np.int64]) -> Entries:
        """`find_first_rows` for keys that are already hashed. The result has the row numbers, and then the digests."""
        entries = np.stack([*hashes, row_numbers, digests])
        _, first_indexes, inverse = np.unique(entries[HASH], return_index=True, return_inverse=True)
        distinct = entries[:, first_indexes]
        is_known = self._index.fill_values(distinct)
        self._index.add_entries(distinct[:, ~is_known])
        return np.where(distinct[CHECK_HASH, inverse] == entries[CHECK_HASH], distinct[2:, inverse], entries[2:])

    def has_keys(self, hashes: KeyHashes) -> NDArray[np.bool_]:
        return self._index.look_up_entries(np.concatenate([hashes, np.zeros_like(hashes)]))


def hash_keys(keys: pl.Series) -> KeyHashes:
    return np.stack([keys.hash(seed).reinterpret(signed=True).to_numpy() for seed in (1, 2)])
