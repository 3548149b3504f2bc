"""Exports of a type's records with their cluster ids, and of its golden records."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import orjson
from django.db.models import F, QuerySet, TextField, Window
from django.db.models.functions import Cast, Coalesce, FirstValue

from core.tables.export import Column, ExportFormat, Rows
from ingestion.entities.models import EntityType, Record
from ingestion.matching.services.golden import RecordLike, merge_records

FETCH_SIZE = 5_000
LEADING_COLUMNS = [
    Column("source"),
    Column("key"),
    Column("cluster_id", "integer"),
    Column("label"),
    Column("quality", "float"),
]
GOLDEN_COLUMNS = [Column("provenance", "json"), Column("records", "json")]


class Export(NamedTuple):
    file_stem: str
    columns: list[Column]
    # Lazy: the query runs when the first row is read.
    rows: Rows


def prepare_export(entity_type: EntityType, file_format: ExportFormat, *, golden: bool) -> Export:
    """Return the rows in order of source and key: one for each record or, if `golden`, for each cluster.

    JSON Lines nests the values under `attributes`. CSV and Parquet have a column for each defined attribute.
    """
    kinds = dict(entity_type.attributes.values_list("name", "kind"))
    names = list(kinds)
    is_nested = file_format == ExportFormat.JSONL
    rows = _iter_golden_rows(entity_type, kinds) if golden else _iter_record_rows(entity_type, raw_json=is_nested)
    attribute_columns = [Column("attributes", "json")] if is_nested else _build_attribute_columns(names)
    return Export(
        f"{entity_type.name}-{'golden' if golden else 'records'}",
        [*LEADING_COLUMNS, *attribute_columns, *(GOLDEN_COLUMNS if golden else [])],
        rows if is_nested else _flatten_attributes(rows, names),
    )


def add_cluster_ids(records: QuerySet[Record]) -> QuerySet[Any]:
    """`cluster_id` is null for a record that has not been matched yet."""
    return records.annotate(cluster_id=F("member__cluster_id"))


def _build_attribute_columns(names: Sequence[str]) -> list[Column]:
    reserved_names = {column.name for column in (*LEADING_COLUMNS, *GOLDEN_COLUMNS)}
    return [Column(f"attributes.{name}" if name in reserved_names else name) for name in names]


def _flatten_attributes(rows: Rows, names: Sequence[str]) -> Rows:
    index = len(LEADING_COLUMNS)
    return ((*row[:index], *map(row[index].get, names), *row[index + 1 :]) for row in rows)


def _iter_record_rows(entity_type: EntityType, *, raw_json: bool) -> Iterator[Sequence[Any]]:
    """With `raw_json`, the attributes are an `orjson.Fragment`, which avoids decoding and encoding them."""
    records = add_cluster_ids(entity_type.records.order_by("source", "key"))
    rows = records.values_list(*(column.name for column in LEADING_COLUMNS), Cast("attributes", TextField()))
    convert = orjson.Fragment if raw_json else orjson.loads
    return ((*values, convert(attributes)) for *values, attributes in rows.iterator(FETCH_SIZE))


def _iter_golden_rows(entity_type: EntityType, kinds: Mapping[str, str]) -> Iterator[Sequence[Any]]:
    """Yield a row for each cluster, under the source and key of its first record, and for each unmatched record."""
    first_key = {
        f"first_{name}": Window(FirstValue(name), Coalesce("member__cluster_id", -F("id")), ("source", "key"))
        for name in ("source", "key")
    }
    records = add_cluster_ids(entity_type.records.all()).annotate(**first_key).order_by(*first_key, "source", "key")
    rows = records.values_list(*(column.name for column in LEADING_COLUMNS), "attributes", *first_key, named=True)
    for _, group in groupby(rows.iterator(FETCH_SIZE), key=lambda row: (row.first_source, row.first_key)):
        members = list(group)
        golden = merge_records(members, kinds)
        yield (
            members[0].source,
            members[0].key,
            members[0].cluster_id,
            golden.primary_record.label,
            golden.primary_record.quality,
            dict.fromkeys(kinds) | golden.attributes,
            {name: _format_record_key(record) for name, record in golden.provenance.items()},
            [_format_record_key(member) for member in members],
        )


def _format_record_key(record: RecordLike) -> dict[str, str]:
    return {"source": record.source, "key": record.key}
