"""Compares the two values of one field, for many pairs of records at once."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from ingestion.matching.engine.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    binarize_matrix,
    build_incidence_matrix,
    compute_row_products,
    count_column_entries,
    get_entry_rows,
    has_entries,
    map_in_threads,
    pack_unordered_pairs,
    unpack_pairs,
)
from ingestion.matching.engine.edit_distance import count_edits
from ingestion.matching.engine.fields import ComparisonType, Field, build_token_matrix, factorize_strings
from ingestion.matching.engine.index import Index
from ingestion.matching.engine.levels import (
    CLOSE_CODE_LEVEL,
    GRADES_PER_LEVEL,
    IS_NEAR_MISS,
    MISSING_GRADE,
    SIMILARITY_BIN_COUNT,
    Level,
)
from ingestion.matching.engine.tokens import FieldTokens

# The quantization steps of `Comparison.log_frequency` and `Comparison.novelty`.
LOG_FREQUENCY_UNIT = np.float32(1 / 12)
NOVELTY_UNIT = np.float32(1 / 255)


@dataclass
class Comparison:
    """The comparison of one field over many pairs, in three bytes for each pair."""

    # The agreement level, quantized: see `levels`.
    grade: IntArray
    # If the pair shares a value, the logarithm of the number of other records that have it. Otherwise 0.
    log_frequency: IntArray
    # The fraction of the evidence that no other field repeats.
    novelty: IntArray

    def __getitem__(self, selection: IntArray | slice) -> Comparison:
        return Comparison(self.grade[selection], self.log_frequency[selection], self.novelty[selection])

    @classmethod
    def concatenate(cls, parts: list[Comparison]) -> Comparison:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def compare_fields(index: Index, pair_range: slice | None = None) -> list[Comparison]:
    """Compare `pair_range` of `index.pairs`, or all of them, in each of `index.fields`."""
    left, right = (records[pair_range or slice(None)] for records in (index.pairs.left, index.pairs.right))
    return map_in_threads(
        lambda field: compare_field(field, index.field_tokens[field.name], index.tokens, left, right), index.fields
    )


def compare_field(
    field: Field, field_tokens: FieldTokens, tokens: sparse.csr_array, left: IntArray, right: IntArray
) -> Comparison:
    """Compare records `left[i]` and `right[i]`. A pair's result does not depend on the other pairs in the call."""
    left_codes, right_codes = field.codes[left], field.codes[right]
    grade = _grade_values(field, field_tokens, left_codes, right_codes)
    frequencies = np.maximum(field.counts[left_codes], field.counts[right_codes])

    if field.type in (ComparisonType.TEXT, ComparisonType.CODE):
        token_frequencies = count_column_entries(tokens)[field_tokens.value_tokens]
        occurs_elsewhere = token_frequencies > field.counts
        # Finds a first name given as the surname, and an article number that the other source has only in its title.
        for codes, other_records in (left_codes, right), (right_codes, left):
            is_weak = (grade < (SIMILARITY_BIN_COUNT - 1) * GRADES_PER_LEVEL) | (grade == MISSING_GRADE)
            weak = np.flatnonzero(occurs_elsewhere[codes] & is_weak)
            contained = weak[has_entries(tokens, other_records[weak], field_tokens.value_tokens[codes[weak]])]
            grade[contained] = Level.CONTAINED * GRADES_PER_LEVEL
            frequencies[contained] = token_frequencies[codes[contained]]

    is_shared = (grade >= Level.CONTAINED * GRADES_PER_LEVEL) & (grade != MISSING_GRADE)
    log_frequency = np.log(np.maximum(frequencies - 1, 1), dtype=np.float32) * is_shared / LOG_FREQUENCY_UNIT
    novelty = np.minimum(field_tokens.novelty[left], field_tokens.novelty[right]) / NOVELTY_UNIT
    return Comparison(grade, np.rint(log_frequency).astype(np.uint8), np.rint(novelty).astype(np.uint8))


def mask_near_misses(types: list[ComparisonType], grades: Iterable[IntArray]) -> BoolArray:
    """Return a mask of the pairs that are a near miss in any field. `grades` has an array for each of `types`."""
    masks = [IS_NEAR_MISS[field_type].take(grade) for field_type, grade in zip(types, grades, strict=True)]
    return np.any(masks, axis=0) if masks else np.zeros(0, bool)


def _grade_values(field: Field, field_tokens: FieldTokens, left: IntArray, right: IntArray) -> IntArray:
    """`left` and `right` index `field.values`. Each distinct pair of values is compared once."""
    grade = np.full(len(left), MISSING_GRADE, np.uint8)
    is_present = (left > 0) & (right > 0)
    grade[is_present] = Level.EQUAL * GRADES_PER_LEVEL
    unequal = np.flatnonzero(is_present & (left != right))
    value_pairs, inverse = np.unique(pack_unordered_pairs(left[unequal], right[unequal]), return_inverse=True)
    levels = _compare_values(field, field_tokens, *unpack_pairs(value_pairs))
    grade[unequal] = np.rint(levels * GRADES_PER_LEVEL)[inverse]
    return grade


def _compare_values(field: Field, field_tokens: FieldTokens, left: IntArray, right: IntArray) -> FloatArray:
    """Return the level of each pair of unequal values."""
    match field.type:
        case ComparisonType.TEXT:
            return _compare_texts(field, field_tokens.word_weights, left, right)
        case ComparisonType.CODE:
            return _compare_codes(field, left, right)
        case ComparisonType.NUMBER:
            return _compare_numbers(field, left, right)
        case ComparisonType.CATEGORY:
            return np.zeros(len(left))


def _compare_numbers(field: Field, left: IntArray, right: IntArray) -> FloatArray:
    numbers = field.values.cast(pl.Float64, strict=False).to_numpy()
    magnitudes = np.maximum(np.abs(numbers[left]), np.abs(numbers[right]))
    with np.errstate(all="ignore"):
        relative_differences = np.nan_to_num(np.abs(numbers[left] - numbers[right]) / magnitudes, nan=1)
    return np.asarray(np.interp(relative_differences, [0, 0.01, 0.1, 0.3, 0.6], [4, 3, 2, 1, 0]))


def _compare_codes(field: Field, left: IntArray, right: IntArray) -> FloatArray:
    edits, shorter, longer = count_edits(field.values, left, right, max_insertions=4)
    is_extension = (edits == longer - shorter) & (edits <= 4) & (shorter >= 2 * edits)
    is_close = is_extension | (edits == 2) & (longer > 5)
    return np.select([(edits == 1) & (longer > 2), is_close], [Level.TYPO, CLOSE_CODE_LEVEL], 0.0)


def _compare_texts(field: Field, word_weights: FloatArray, left: IntArray, right: IntArray) -> FloatArray:
    words, value_words = field.words
    edits, _, longer = count_edits(field.values.str.replace_all(" ", "", literal=True), left, right)
    # 4 and 4.0 are one number.
    number_lists = words.str.replace_all(r"_0+\b", "").str.extract_all("[0-9]+(?:_[0-9]+)?")
    numbers = binarize_matrix(value_words @ build_token_matrix(number_lists)[1])
    is_conflict = _mask_mutual_differences(numbers, left, right)
    # B16 and C16 are different products, not a typo.
    near = np.flatnonzero(edits <= 2)
    codes = binarize_matrix(value_words[:, np.flatnonzero(words.str.contains("[0-9]"))])
    is_conflict[near] |= _mask_mutual_differences(codes, left[near], right[near])
    similarities = _compute_similarities(_build_trigram_vectors(field, word_weights), left, right)
    is_typo = ((edits == 1) & (longer > 2) | (edits == 2) & (longer > 6)) & ~is_conflict
    letters, letter_codes = factorize_strings(field.values.str.replace_all("[^a-z]+", ""))
    is_variant = is_conflict & (letter_codes[left] == letter_codes[right])
    is_variant &= (letters != "").to_numpy()[letter_codes[left]]
    return np.select(
        [edits == 0, is_typo, is_variant],
        [Level.EQUAL, Level.TYPO, Level.VARIANT],
        similarities * SIMILARITY_BIN_COUNT + Level.CONFLICTING * is_conflict,
    )


def _mask_mutual_differences(value_tokens: sparse.csr_array, left: IntArray, right: IntArray) -> BoolArray:
    """Return a mask of the pairs in which each value has a token that the other lacks."""
    token_counts = np.diff(value_tokens.indptr)
    shared_counts = compute_row_products(value_tokens, left, right)
    return np.asarray(np.minimum(token_counts[left], token_counts[right]) > shared_counts)


def _compute_similarities(vectors: sparse.csr_array, left: IntArray, right: IntArray) -> FloatArray:
    """Return the geometric mean of the cosine and of the overlap relative to the shorter vector.

    The cosine alone is low for a title that another source extends with its own words.
    """
    norms = np.sqrt(vectors.power(2).sum(axis=1))
    shorter, longer = np.minimum(norms[left], norms[right]), np.maximum(norms[left], norms[right])
    denominators = (shorter * np.sqrt(shorter * longer)).clip(1e-9)
    return np.asarray((compute_row_products(vectors, left, right) / denominators).clip(0, 1))


def _build_trigram_vectors(field: Field, word_weights: FloatArray) -> sparse.csr_array:
    """Return each value as a vector over the trigrams of its words, weighted by inverse document frequency."""
    words, value_words = field.words
    word_trigrams, has_digit = _build_trigram_matrix(words)
    word_trigrams.data = word_weights[get_entry_rows(word_trigrams)]
    vectors = value_words @ word_trigrams
    vectors.sort_indices()
    frequencies = np.bincount(vectors.indices, field.counts[get_entry_rows(vectors)], len(has_digit))
    idf = np.log((len(field.codes) + 1) / frequencies.clip(1))
    # Sources reword the common part of a title, and keep the rare part and the digits.
    weights = idf * np.where(has_digit, 1.5, 1)
    vectors.data = vectors.data.clip(max=1) * weights.astype(np.float32)[vectors.indices]
    return vectors


def _build_trigram_matrix(words: pl.Series) -> tuple[sparse.csr_array, BoolArray]:
    """Return the incidence matrix of the space-padded ASCII `words` by trigrams, and which trigrams have a digit."""
    characters = np.frombuffer(f" {words.str.join(' ').item()} ".encode(), np.uint8).astype(np.int32)
    is_space, is_digit = characters == ord(" "), (characters >= ord("0")) & (characters <= ord("9"))
    centers = np.flatnonzero(~is_space)
    trigrams = characters[centers - 1] << 14 | characters[centers] << 7 | characters[centers + 1]
    distinct_trigrams, columns = np.unique(trigrams, return_inverse=True)
    has_digit = np.zeros(len(distinct_trigrams), bool)
    has_digit[columns] = is_digit[centers - 1] | is_digit[centers] | is_digit[centers + 1]
    rows = np.cumsum(is_space)[centers] - 1
    return build_incidence_matrix(rows, columns, (len(words), len(distinct_trigrams))), has_digit
