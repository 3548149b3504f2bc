"""Blocking: selects the candidate pairs to compare, in time that is linear in the number of records."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import polars as pl
from scipy import sparse

from ingestion.matching.engine.arrays import (
    BoolArray,
    IntArray,
    binarize_matrix,
    count_column_entries,
    get_entry_rows,
    iter_slices,
    map_in_threads,
    mask_group_heads,
    pack_pairs,
    pack_unordered_pairs,
    scramble_integers,
    sort_unique,
    unpack_pairs,
)
from ingestion.matching.engine.fields import ComparisonType, Field, build_token_matrix

# A key is dropped if more than MAX_BLOCKING_PAIRS / record_count records share it, clipped to this range.
MAX_BLOCK_SIZE_RANGE = 50, 250
MAX_BLOCKING_PAIRS = 500_000
# The number of a record's rarest tokens that are combined, two at a time, into keys.
CONJUNCTION_TOKEN_COUNT = 7
CANDIDATES_PER_RECORD = 10
# The limit for candidates that share at least half of a record's key weight.
CLOSE_CANDIDATES_PER_RECORD = 30
# A candidate is weak if it is not among a record's best few, and shares less than this fraction of its key weight.
STRONG_CANDIDATES_PER_RECORD = 3
MIN_STRONG_WEIGHT_FRACTION = 0.2
# Above this number of weak candidates, one is kept only if this fraction of the fields are equal.
MAX_UNFILTERED_WEAK_PAIRS = 500_000
MIN_EQUAL_FIELD_FRACTION = 0.4


def find_candidates(fields: list[Field], tokens: sparse.csr_array, groups: IntArray) -> IntArray:
    """Pair each record with those that share most of its rare keys. Return the pairs packed and sorted.

    Two records with equal `groups` values are never paired.
    """
    with ThreadPoolExecutor(1) as executor:
        # This is the slowest step, and the others fit beside it.
        conjunction_blocks = executor.submit(_build_conjunction_blocks, tokens)
        token_blocks = _select_usable_blocks(tokens.T.tocsr())
        fragment_blocks = [_build_fragment_blocks(field) for field in fields if field.type is ComparisonType.TEXT]
        neighbors = _find_sorted_neighbors(fields, groups)
    blocks = sparse.vstack([conjunction_blocks.result(), token_blocks, *fragment_blocks], format="csr").astype(np.int32)
    keys = blocks.T.tocsr()
    # Integer weights, so that sums are exact and ties do not depend on the order of addition.
    blocks.data = np.rint(256 / np.log2(np.diff(blocks.indptr))).astype(np.int32)[get_entry_rows(blocks)]
    batches = map_in_threads(
        lambda batch: _select_top_candidates(keys[batch] @ blocks, batch.start, groups), iter_slices(len(groups), 4096)
    )
    strong, weak = map(np.concatenate, zip(*batches, strict=True))
    if len(weak) > MAX_UNFILTERED_WEAK_PAIRS:
        weak = weak[_mask_agreeing_pairs(fields, *unpack_pairs(weak))]
    return sort_unique(np.concatenate([strong, weak, neighbors]))


def _mask_usable_sizes(block_sizes: IntArray, record_count: int) -> BoolArray:
    max_block_size = np.clip(MAX_BLOCKING_PAIRS // record_count, *MAX_BLOCK_SIZE_RANGE)
    return np.asarray((block_sizes > 1) & (block_sizes <= max_block_size))


def _select_usable_blocks(blocks: sparse.csr_array) -> sparse.csr_array:
    """`blocks` is an incidence matrix of keys by records."""
    return blocks[np.flatnonzero(_mask_usable_sizes(np.diff(blocks.indptr), blocks.shape[1]))]


def _build_fragment_blocks(field: Field) -> sparse.csr_array:
    """Keys from the letter runs and digit runs of alphanumeric words, which sources join and split inconsistently."""
    words, value_words = field.words
    codes = pl.select(pl.when(words.str.contains("[0-9]")).then(words).otherwise(pl.lit(""))).to_series()
    _, word_fragments = build_token_matrix(codes.str.extract_all("[a-z]{2,}|[0-9]{2,}"))
    return _select_usable_blocks(binarize_matrix(value_words @ word_fragments)[field.codes].T.tocsr())


def _build_conjunction_blocks(tokens: sparse.csr_array) -> sparse.csr_array:
    """Keys from two of a record's rarest tokens: a common surname and a common town are rare in combination."""
    record_count, frequencies = tokens.shape[0], count_column_entries(tokens)
    token_ranks = np.empty(len(frequencies), np.int32)
    token_ranks[np.argsort(frequencies, kind="stable")] = np.arange(len(frequencies))
    is_shared = frequencies[tokens.indices] > 1
    entries = pack_pairs(get_entry_rows(tokens)[is_shared], token_ranks[tokens.indices[is_shared]])
    records, ranks = unpack_pairs(np.sort(entries))
    offsets = np.arange(len(records)) - np.searchsorted(records, np.arange(record_count))[records]
    is_kept = offsets < CONJUNCTION_TOKEN_COUNT
    rarest = np.full((CONJUNCTION_TOKEN_COUNT, record_count), -1, np.int32)
    rarest[offsets[is_kept], records[is_kept]] = ranks[is_kept]
    # A key's hash goes in the high bits and its record in the low bits, so a plain sort groups records by key. That
    # is several times faster than `argsort`. A hash collision only adds candidates.
    record_mask, parts = np.uint64((1 << record_count.bit_length()) - 1), []
    for first, second in combinations(rarest, 2):
        present = np.flatnonzero(second >= 0)
        hashes = scramble_integers(pack_pairs(first[present], second[present]))
        parts.append(hashes & ~record_mask | present.astype(np.uint64))
    entries = np.sort(np.concatenate(parts))
    block_sizes = np.diff(np.flatnonzero(mask_group_heads(entries & ~record_mask, 1)), append=len(entries))
    is_usable = _mask_usable_sizes(block_sizes, record_count)
    members = (entries[np.repeat(is_usable, block_sizes)] & record_mask).astype(np.int32)
    starts = np.append(0, np.cumsum(block_sizes[is_usable])).astype(np.int32)
    return sparse.csr_array((np.ones(len(members), np.float32), members, starts), (len(starts) - 1, record_count))


def _select_top_candidates(
    shared_weights: sparse.csr_array, first_record: int, groups: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the strong and the weak pairs.

    `shared_weights[i, j]` is the total weight of the keys that records `first_record + i` and `j` share.
    """
    rows = get_entry_rows(shared_weights)
    is_allowed = groups[rows + first_record] != groups[shared_weights.indices]
    max_weight = (1 << 18) - 1
    # A single integer sort orders by record, then by descending weight, then by candidate.
    sort_keys = pack_pairs(rows << 18 | max_weight - shared_weights.data.clip(max=max_weight), shared_weights.indices)
    prefixes, candidates = unpack_pairs(np.sort(sort_keys[is_allowed]))
    rows, weights = prefixes >> 18, max_weight - (prefixes & max_weight)
    own_weights = shared_weights.diagonal(first_record)[rows]
    is_top = mask_group_heads(rows, CANDIDATES_PER_RECORD)
    is_top |= (2 * weights >= own_weights) & mask_group_heads(rows, CLOSE_CANDIDATES_PER_RECORD)
    is_strong = mask_group_heads(rows, STRONG_CANDIDATES_PER_RECORD)
    is_strong |= weights >= MIN_STRONG_WEIGHT_FRACTION * own_weights
    pairs = pack_unordered_pairs(rows[is_top] + first_record, candidates[is_top])
    return pairs[is_strong[is_top]], pairs[~is_strong[is_top]]


def _mask_agreeing_pairs(fields: list[Field], left: IntArray, right: IntArray) -> BoolArray:
    """Return a mask of the pairs that are equal in MIN_EQUAL_FIELD_FRACTION of the fields that both records have."""
    equal_counts, present_counts = np.zeros((2, len(left)), np.uint8)
    for field in fields:
        left_codes, right_codes = field.codes[left], field.codes[right]
        is_present = (left_codes > 0) & (right_codes > 0)
        present_counts += is_present
        equal_counts += is_present & (left_codes == right_codes)
    return np.asarray(equal_counts >= MIN_EQUAL_FIELD_FRACTION * present_counts)


def _find_sorted_neighbors(fields: list[Field], groups: IntArray) -> IntArray:
    """Pair the records that are adjacent in sorted order. This finds duplicates that share no rare key."""
    by_cardinality = sorted(fields, key=lambda field: (len(field.values), field.name))
    order = np.lexsort([field.codes for field in by_cardinality])
    return np.extract(groups[order[:-1]] != groups[order[1:]], pack_unordered_pairs(order[:-1], order[1:]))
