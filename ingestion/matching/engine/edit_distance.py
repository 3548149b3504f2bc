"""Bounded edit distances for millions of pairs. A lower bound excludes most pairs before their text is compared."""

import numpy as np
import polars as pl
from rapidfuzz.distance import OSA
from rapidfuzz.process import cpdist

from ingestion.matching.engine.arrays import IntArray

MAX_TYPO_EDITS = 2
OVER_LIMIT = 100


def count_edits(
    values: pl.Series, left: IntArray, right: IntArray, *, max_insertions: int = MAX_TYPO_EDITS
) -> tuple[IntArray, IntArray, IntArray]:
    """Return the edit distance, shorter length and longer length of each pair of indices into the ASCII `values`.

    A distance above MAX_TYPO_EDITS becomes OVER_LIMIT, unless it consists of at most `max_insertions` insertions.
    """
    lengths = values.str.len_bytes().to_numpy().astype(np.int32)
    shorter, longer = np.minimum(lengths[left], lengths[right]), np.maximum(lengths[left], lengths[right])
    limits = (longer - shorter).clip(MAX_TYPO_EDITS, max_insertions)
    sketches = _compute_parity_sketches(values, lengths)
    # An edit flips at most two bits of a sketch, or flips one bit and changes the length by one.
    lower_bounds = (np.bitwise_count(sketches[left] ^ sketches[right]) + longer - shorter + 1) // 2
    near = np.flatnonzero((lower_bounds <= limits) & (longer - shorter <= limits))
    texts, edits = values.to_numpy(), np.full(len(left), OVER_LIMIT)
    edits[near] = cpdist(texts[left[near]], texts[right[near]], scorer=OSA.distance, score_cutoff=max_insertions)
    return np.where(edits <= limits, edits, OVER_LIMIT), shorter, longer


def _compute_parity_sketches(values: pl.Series, lengths: IntArray) -> IntArray:
    """Set a bit for each character that occurs an odd number of times in a value. Some characters share a bit."""
    characters = np.frombuffer(values.str.join("").item().encode(), np.uint8)
    bits = np.uint64(1) << (characters % 64 ^ characters // 64 << 5)
    prefix_xors = np.append(np.uint64(0), np.bitwise_xor.accumulate(bits))
    ends = np.cumsum(lengths)
    return np.asarray(prefix_xors[ends] ^ prefix_xors[ends - lengths])
