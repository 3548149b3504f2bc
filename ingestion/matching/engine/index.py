"""The index of a type's records: value frequencies, tokens and the pairs to compare."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from ingestion.matching.engine.arrays import (
    FloatArray,
    IntArray,
    map_in_threads,
    pack_unordered_pairs,
    sort_unique,
    unpack_pairs,
)
from ingestion.matching.engine.blocking import find_candidates
from ingestion.matching.engine.fields import ComparisonType, Field
from ingestion.matching.engine.tokens import FieldTokens, tokenize_fields

CONTROL_PAIR_COUNT = 30_000
# Column names that cannot collide with an attribute's, which starts with a letter.
ID, SOURCE, KEY = "_id", "_source", "_key"


@dataclass
class Pairs:
    """The pairs to compare: `candidate_count` candidates, then controls, a random sample of all other pairs."""

    left: IntArray
    right: IntArray
    candidate_count: int
    unique_sources: bool
    # For each record:
    ids: IntArray
    sources: IntArray
    # A hash of the source and key. A sample that is drawn by hash changes little when records are added.
    hashes: IntArray
    # For each field:
    field_names: pl.Series
    field_types: pl.Series
    entropies: FloatArray


@dataclass
class Index:
    fields: list[Field]
    field_tokens: dict[str, FieldTokens]
    tokens: sparse.csr_array
    pairs: Pairs


def build_index(records: pl.DataFrame, types: Mapping[str, ComparisonType], *, unique_sources: bool) -> Index:
    """`records` has the columns ID, SOURCE and KEY, and a text column for each key of `types`, in any order."""
    records = records.sort(SOURCE, KEY)
    sources = records[SOURCE].rle_id().to_numpy().astype(np.int32)
    hashes = (records[SOURCE] + "\0" + records[KEY]).hash(0).to_numpy()
    fields = map_in_threads(
        lambda name: Field.from_column(records[name], types[name]).clear_inferred_placeholders(sources),
        sorted(types) if len(records) > 1 else [],
    )
    tokens, field_tokens = sparse.csr_array((len(records), 0)), dict[str, FieldTokens]()
    candidates: IntArray = np.zeros(0, np.int64)
    controls = candidates
    if fields:
        tokens, field_tokens = tokenize_fields(fields, sources if unique_sources else None)
        groups = sources if unique_sources else np.arange(len(records))
        candidates = find_candidates(fields, tokens, groups)
        controls = np.setdiff1d(_sample_random_pairs(hashes, groups), candidates, assume_unique=True)
    left, right = unpack_pairs(np.concatenate([candidates, controls]))
    pairs = Pairs(
        left=left,
        right=right,
        candidate_count=len(candidates),
        unique_sources=unique_sources,
        ids=records[ID].to_numpy(),
        sources=sources,
        hashes=hashes,
        field_names=pl.Series([field.name for field in fields], dtype=pl.String),
        field_types=pl.Series([field.type.value for field in fields], dtype=pl.String),
        entropies=np.array([field.entropy for field in fields]),
    )
    return Index(fields, field_tokens, tokens, pairs)


def _sample_random_pairs(hashes: IntArray, groups: IntArray) -> IntArray:
    shuffled = np.argsort(hashes, kind="stable")[:CONTROL_PAIR_COUNT]
    offsets = range(1, min(len(shuffled), CONTROL_PAIR_COUNT // len(shuffled) + 1))
    left = np.concatenate([shuffled[:-offset] for offset in offsets])
    right = np.concatenate([shuffled[offset:] for offset in offsets])
    return sort_unique(pack_unordered_pairs(left, right)[groups[left] != groups[right]])
