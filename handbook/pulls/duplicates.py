"""Keeps only the first row of each key."""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from core.tables.duplicate_keys import DuplicateKeyIndex, KeyHashes, hash_keys
from handbook.definitions.catalog import Catalog
from handbook.events.messages import Event, Poison, RejectionReason
from handbook.events.reader import build_flat_row
from handbook.pulls.base import PulledMessage, attach_row


class DuplicateFilter:
    """Without it, two different rows of one key would replace each other in every pull."""

    def __init__(self, catalog: Catalog, directory: Path) -> None:
        """Temporary files go into `directory`."""
        self._catalog, self._index = catalog, DuplicateKeyIndex(directory)
        self.key_count = self.repeat_count = self._next_number = 0

    def filter_messages(self, messages: list[PulledMessage]) -> list[PulledMessage]:
        """Drop each repeat of an earlier row, and reject each row that contradicts one."""
        keyed = [message for message in messages if message.key]
        if not keyed:
            return messages
        digests = np.array([message.digest if type(message) is Event else 0 for message in keyed], np.int64)
        is_first, first_digests = self.claim_keys(hash_keys(pl.Series([message.key for message in keyed])), digests)
        repeat_indexes = np.flatnonzero(~is_first).tolist()
        self.repeat_count += len(repeat_indexes)
        if not repeat_indexes:
            return messages
        replacements = {
            id(keyed[index]): None if first_digests[index] == digests[index] else self._reject_row(keyed[index])
            for index in repeat_indexes
        }
        return [result for message in messages if (result := replacements.get(id(message), message))]

    def claim_keys(self, hashes: KeyHashes, digests: NDArray[np.int64]) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        """Return whether each row is the first of its key, and the digest of the row that is."""
        numbers = np.arange(self._next_number, self._next_number + len(digests))
        self._next_number += len(digests)
        first_numbers, first_digests = self._index.add_rows(numbers, hashes, digests)
        is_first = first_numbers == numbers
        self.key_count += int(is_first.sum())
        return is_first, first_digests

    def has_keys(self, keys: pl.Series) -> NDArray[np.bool_]:
        return self._index.has_keys(hash_keys(keys))

    def _reject_row(self, message: PulledMessage) -> PulledMessage:
        if not isinstance(message, Event):
            return message
        reason = RejectionReason("duplicate_key", "An earlier row has this key, with other values.")
        row = build_flat_row(self._catalog[message.type], message)
        return attach_row(Poison(message.type, message.key, reason, embedded=message.embedded), row)
