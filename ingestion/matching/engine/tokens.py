"""Represents each record as the set of its words and whole values, across all attributes."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from ingestion.matching.engine.arrays import (
    FloatArray,
    IntArray,
    binarize_matrix,
    build_incidence_matrix,
    get_entry_rows,
    map_in_threads,
)
from ingestion.matching.engine.fields import ComparisonType, Field, factorize_strings


@dataclass
class FieldTokens:
    """How one field relates to the token matrix."""

    # For each value, the token that is the whole value without its spaces.
    value_tokens: IntArray
    # For each record, the fraction of the field's words that no shorter field repeats. A full name beside a first
    # name and a surname is redundant, and must not count twice.
    novelty: FloatArray
    # For each word of a text field, its weight in the similarity of two values.
    word_weights: FloatArray


def tokenize_fields(
    fields: list[Field], unique_sources: IntArray | None
) -> tuple[sparse.csr_array, dict[str, FieldTokens]]:
    """Return the incidence matrix of records by tokens, and the `FieldTokens` for each field name.

    `unique_sources` has each record's source index if matches only join different sources, and is otherwise None.
    """
    text_fields = [field for field in fields if field.type is ComparisonType.TEXT]
    whole_values = dict(map_in_threads(lambda field: (field.name, _format_whole_values(field)), fields))
    words = dict(map_in_threads(lambda field: (field.name, field.words[0]), text_fields))
    columns = [*whole_values.values(), *words.values()]
    vocabulary, token_ids = factorize_strings(pl.concat(columns))
    column_ids = iter(np.split(token_ids, np.cumsum([len(column) for column in columns])))
    value_tokens, word_tokens = ({name: next(column_ids) for name in names} for names in (whole_values, words))
    shape = len(fields[0].codes), len(vocabulary)
    tokens = seen = sparse.csr_array(shape, dtype=np.float32)
    field_tokens = {}
    for field in sorted(fields, key=lambda field: (_compute_mean_word_count(field), field.name)):
        novelty, present = np.ones(shape[0], np.float32), np.flatnonzero(field.codes)
        own = whole = build_incidence_matrix(present, value_tokens[field.name][field.codes[present]], shape)
        word_weights: FloatArray = np.zeros(0, np.float32)
        if field.type is ComparisonType.TEXT:
            record_words = field.words[1][field.codes]
            word_weights = _compute_word_weights(record_words, unique_sources)
            word_ids = word_tokens[field.name][record_words.indices]
            own = build_incidence_matrix(get_entry_rows(record_words), word_ids, shape)
            novelty -= own.multiply(seen).sum(axis=1) / own.sum(axis=1).clip(1)
        field_tokens[field.name] = FieldTokens(value_tokens[field.name], novelty, word_weights)
        seen = binarize_matrix(seen + own)
        tokens = tokens + own + whole
    return binarize_matrix(tokens), field_tokens


def _compute_word_weights(record_words: sparse.csr_array, unique_sources: IntArray | None) -> FloatArray:
    """Weight each word by the ratio of its count in the other sources to its count in the source that has it most.

    A word that only one source uses, such as its own stock number or boilerplate, is absent from true matches too.
    """
    record_count, word_count = record_words.shape
    if unique_sources is None:
        return np.ones(word_count, np.float32)
    shape = unique_sources.max() + 1, record_count
    counts = build_incidence_matrix(unique_sources, np.arange(record_count), shape) @ record_words
    max_counts = counts.max(axis=0).toarray()
    ratios = (counts.sum(axis=0) - max_counts + 0.5) / (max_counts + 0.5)
    return np.asarray(np.sqrt(ratios.clip(max=1)), np.float32)


def _format_whole_values(field: Field) -> pl.Series:
    if field.type in (ComparisonType.TEXT, ComparisonType.CODE):
        return field.values.str.replace_all(" ", "", literal=True)
    # The prefix keeps a price of 16 distinct from the 16 in a title.
    return f"{field.name}=" + field.values


def _compute_mean_word_count(field: Field) -> float:
    if field.type is not ComparisonType.TEXT:
        return 0
    return float(np.diff(field.words[1].indptr) @ field.counts / max(field.counts[1:].sum(), 1))
