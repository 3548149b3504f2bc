"""Pseudorandom integers that are identical on every machine.

NumPy's distributions can change between versions, and floating-point results differ between processors. This module
therefore applies SplitMix64 to a counter, and the simulator uses only integer arithmetic.
"""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

IntegerArray = NDArray[np.int64]


class RandomStreams:
    """Each method returns `count` samples of the named stream. Streams are independent of each other.

    `key` and the stream name are hashed into the seed, so renaming a stream changes the published snapshots.
    """

    def __init__(self, key: str, count: int) -> None:
        self._key, self._count = key, count

    def sample_integers(self, stream: str, limit: int | IntegerArray) -> IntegerArray:
        start = int.from_bytes(hashlib.sha256(f"{self._key}/{stream}".encode()).digest()[:8], "big")
        bits = np.arange(self._count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(multiplier)
        bits ^= bits >> np.uint64(31)
        return (bits >> np.uint64(1)).astype(np.int64) % limit

    def sample_indexes(self, stream: str, weights: Sequence[int]) -> IntegerArray:
        """Sample indexes into `weights`, with probability proportional to the weight."""
        bounds = np.cumsum(weights, dtype=np.int64)
        return np.searchsorted(bounds, self.sample_integers(stream, int(bounds[-1])), side="right")

    def sample_keys(self, stream: str, weights: Mapping[int, int]) -> IntegerArray:
        return np.array(list(weights), dtype=np.int64)[self.sample_indexes(stream, list(weights.values()))]

    def sample_from_ranges(self, stream: str, weights: Mapping[tuple[int, int], int]) -> IntegerArray:
        """Sample a half-open range by weight, then an integer in that range."""
        low, high = np.array(list(weights), dtype=np.int64).T
        range_indexes = self.sample_indexes(f"{stream}/range", list(weights.values()))
        return np.asarray(low[range_indexes] + self.sample_integers(stream, (high - low)[range_indexes]))
