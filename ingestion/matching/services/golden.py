"""Merges a cluster's records into one golden record, with the provenance of each value."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ingestion.entities.models import AttributeKind
from ingestion.matching.engine.placeholders import is_placeholder


class RecordLike(Protocol):
    """A `Record`, or a row with the same fields."""

    source: str
    key: str
    label: str
    quality: float | None
    attributes: Any


@dataclass
class GoldenRecord:
    # The record that supplied the most values. Its label is the cluster's.
    primary_record: RecordLike
    # For each attribute that any record has, the record whose value was selected.
    provenance: dict[str, RecordLike]

    @property
    def attributes(self) -> dict[str, str]:
        return {name: record.attributes[name] for name, record in self.provenance.items()}


def merge_records(records: Sequence[RecordLike], kinds: Mapping[str, str]) -> GoldenRecord:
    """`kinds` has each attribute's kind by name. `records` are sorted by source and key, the last tie-breaker."""
    provenance = {name: record for name, kind in kinds.items() if (record := _select_best_record(name, kind, records))}
    value_counts = Counter(map(id, provenance.values()))
    return GoldenRecord(max(records, key=lambda record: value_counts[id(record)]), provenance)


def _select_best_record(attribute_name: str, kind: str, records: Sequence[RecordLike]) -> RecordLike | None:
    candidates = [record for record in records if record.attributes.get(attribute_name) is not None]
    if len(candidates) < 2:
        return next(iter(candidates), None)
    exact_counts = Counter(record.attributes[attribute_name] for record in candidates)
    caseless_counts = Counter(record.attributes[attribute_name].casefold() for record in candidates)

    def get_sort_key(record: RecordLike) -> tuple[bool, int, int, float, int]:
        value = record.attributes[attribute_name]
        has_content = not is_placeholder(value, is_identifier=kind == AttributeKind.IDENTIFIER)
        return has_content, caseless_counts[value.casefold()], exact_counts[value], record.quality or 0, len(value)

    return max(candidates, key=get_sort_key)
