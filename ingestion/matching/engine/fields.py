"""One attribute across all records: its normalized values and their frequencies."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np
import polars as pl
from anyascii import anyascii
from scipy import sparse

from ingestion.matching.engine.arrays import (
    IntArray,
    build_incidence_matrix,
    mask_group_heads,
    pack_pairs,
    unpack_pairs,
)
from ingestion.matching.engine.placeholders import IDENTIFIER_PLACEHOLDER_PATTERN, PLACEHOLDER_PATTERN

# Frequencies assume this many additional, unique records. Otherwise no value would be rare in a set of three.
SMOOTHING_COUNT = 10
MAX_VALUE_LENGTH = 1000
# An identifier field is numbered if this fraction of its distinct values have a digit.
NUMBERED_VALUE_FRACTION = 0.75


class ComparisonType(StrEnum):
    """Selects the normalization and the comparison function of an attribute. Artifacts store the values."""

    TEXT = "words"
    CODE = "code"
    NUMBER = "number"
    CATEGORY = "choice"

    @classmethod
    def from_attribute_kind(cls, kind: str) -> ComparisonType:
        types = {"text": cls.TEXT, "name": cls.TEXT, "identifier": cls.CODE, "date": cls.CODE, "number": cls.NUMBER}
        return types.get(kind, cls.CATEGORY)


@dataclass
class Field:
    """A dictionary-encoded column."""

    name: str
    type: ComparisonType
    # The distinct values, sorted. The first is the empty string, which represents a missing value.
    values: pl.Series
    # For each record, an index into `values`.
    codes: IntArray

    @classmethod
    def from_column(cls, column: pl.Series, comparison_type: ComparisonType) -> Field:
        """Normalize each distinct value of `column` once."""
        raw_values, raw_codes = factorize_strings(column.fill_null(""))
        values, codes = factorize_strings(pl.concat([pl.Series([""]), normalize_values(raw_values, comparison_type)]))
        order = values.arg_sort().to_numpy()
        ranks = np.argsort(order).astype(np.int32)
        return cls(column.name, comparison_type, values.gather(order), ranks[codes[1:]][raw_codes])

    def clear_inferred_placeholders(self, sources: IntArray) -> Field:
        """Return the field without the placeholders, in any language, that the patterns do not list.

        In a numbered identifier field, a value without a digit that occurs twice in one source is a placeholder.
        """
        if self.type is not ComparisonType.CODE:
            return self
        has_digit = self.values.str.contains("[0-9]").to_numpy()
        if has_digit.sum() < NUMBERED_VALUE_FRACTION * (len(self.values) - 1):
            return self
        records = np.flatnonzero(~has_digit[self.codes])
        occurrences, counts = np.unique(pack_pairs(self.codes[records], sources[records]), return_counts=True)
        placeholder_codes, _ = unpack_pairs(occurrences[counts > 1])
        return replace(self, codes=np.where(np.isin(self.codes, placeholder_codes), 0, self.codes))

    @cached_property
    def counts(self) -> IntArray:
        """The number of records that have each value."""
        return np.bincount(self.codes, minlength=len(self.values))

    @cached_property
    def words(self) -> tuple[pl.Series, sparse.csr_array]:
        """The distinct words, and the incidence matrix of values by words."""
        return build_token_matrix(self.values.replace("", None).str.split(" "))

    @property
    def entropy(self) -> float:
        """The smoothed entropy of the non-missing values, in nats."""
        counts = self.counts[1:]
        return float(np.log((counts.sum() + SMOOTHING_COUNT) / counts.clip(1)) @ counts / max(counts.sum(), 1))


def normalize_values(texts: pl.Series, comparison_type: ComparisonType) -> pl.Series:
    """Remove the formatting differences between equal values. A placeholder such as "N/A" becomes the empty string."""
    texts = texts.str.slice(0, MAX_VALUE_LENGTH)
    if comparison_type is ComparisonType.NUMBER:
        return texts
    pattern = IDENTIFIER_PLACEHOLDER_PATTERN if comparison_type is ComparisonType.CODE else PLACEHOLDER_PATTERN
    texts = texts.set(texts.str.contains(pattern), "")
    if comparison_type is ComparisonType.CATEGORY:
        # Punctuation is kept, since "A+" differs from "A-".
        return texts.str.to_lowercase().str.replace(r"^[\p{Pd}?.\s]+$", "")
    non_ascii = texts.filter(texts.str.contains(r"[^\x00-\x7f]")).unique()
    texts = texts.replace(non_ascii, pl.Series(map(anyascii, non_ascii), dtype=pl.String)).str.to_lowercase()
    if comparison_type is ComparisonType.CODE:
        return texts.str.replace_all(r"[^a-z0-9]", "")
    # Punctuation inside a word is removed, so that KX-TS108 equals KXTS108, but 1.5 must not become 15.
    texts = texts.str.replace_all("_", " ").str.replace_all(r"([0-9])[.,]([0-9])", "${1}_${2}")
    texts = texts.str.replace_all(r"[^a-z0-9_,;:()|\s]", "")
    return texts.str.replace_all(r"[,;:()|\s]+", " ").str.strip_chars()


def build_token_matrix(token_lists: pl.Series) -> tuple[pl.Series, sparse.csr_array]:
    """Return the distinct strings in a column of lists, and the incidence matrix of lists by strings."""
    entries = pl.DataFrame({"token": token_lists}).with_row_index().explode("token").drop_nulls()
    tokens, columns = factorize_strings(entries["token"])
    return tokens, build_incidence_matrix(entries["index"].to_numpy(), columns, (len(token_lists), len(tokens)))


def factorize_strings(texts: pl.Series) -> tuple[pl.Series, IntArray]:
    """Return the distinct strings, in order of their 64-bit hashes, and the index of each of `texts` among them."""
    hashes = texts.hash(0).to_numpy()
    order = np.argsort(hashes)
    is_first = mask_group_heads(hashes[order], 1)
    codes = np.empty(len(texts), np.int32)
    codes[order] = np.cumsum(is_first, dtype=np.int32) - 1
    return texts.gather(order[is_first]), codes
