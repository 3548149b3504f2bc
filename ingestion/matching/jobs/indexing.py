"""Builds, stores and loads a type's index."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import polars as pl
from django.conf import settings
from scipy import sparse

from core.db.sql import Statements
from core.jobs.work import Postponed, Work
from ingestion.entities.kinds import get_active_loads
from ingestion.entities.models import Attribute, EntityType, get_entity_type
from ingestion.matching.engine.fields import MAX_VALUE_LENGTH, ComparisonType, Field
from ingestion.matching.engine.index import ID, KEY, SOURCE, Index, Pairs, build_index
from ingestion.matching.engine.tokens import FieldTokens
from ingestion.matching.jobs.artifacts import ArtifactStore
from ingestion.matching.models import Matcher

IDENTITY_SCHEMA = {ID: pl.Int64, SOURCE: pl.String, KEY: pl.String}

sql = Statements("ingestion.matching")


def plan_index(work: Work, entity_type: str | None) -> None:
    for name in get_type_names(entity_type):
        work.then(start_index, [{"entity_type": name}])


def get_type_names(entity_type: str | None) -> list[str]:
    """Return the types that a job covers: `entity_type`, or all types if it is None."""
    return [entity_type] if entity_type else list(EntityType.objects.values_list("name", flat=True))


def start_index(work: Work, entity_type: str) -> None:
    matcher = get_idle_matcher(entity_type)
    if matcher.has_current_index:
        work.count(ok=len(ArtifactStore(matcher.pk).load("index/pairs", Pairs).ids))
    elif index := index_records(work, matcher):
        save_index(matcher, index)
        work.count(ok=len(index.pairs.ids))
    else:
        work.then(start_index, [{"entity_type": entity_type}])


def skip_retired_step(work: Work, **arguments: Any) -> None:
    """Stored jobs can have `read_key_range` and `assemble_index` chunks. The chunk after them builds the index."""


def get_idle_matcher(entity_type: str) -> Matcher:
    """Raise `Postponed` while a load of the type is active, since value frequencies are too low until it ends."""
    if load := get_active_loads(entity_type).first():
        raise Postponed(f"Waiting for job {load.pk}, which changes the records of {entity_type}", seconds=1)
    return Matcher.objects.get_or_create(entity_type=get_entity_type(entity_type))[0]


def index_records(work: Work, matcher: Matcher) -> Index | None:
    """Return the index at `matcher.entity_type.revision`, or None if the type has changed since that was read."""
    definition, types = matcher.entity_type, _get_comparison_types(matcher.pk)
    work.progress(0, note=f"Indexing {definition}")
    index = build_index(_read_records(definition.pk, types), types, unique_sources=definition.unique_sources)
    if not EntityType.objects.filter(pk=definition.pk, revision=definition.revision).exists():
        return None
    work.count(indexed=len(index.pairs.ids))
    return index


def delete_index(matcher: Matcher) -> None:
    ArtifactStore(matcher.pk).delete_prefix("index/")
    Matcher.objects.filter(pk=matcher.pk).update(indexed_revision=None)


def save_index(matcher: Matcher, index: Index) -> None:
    delete_index(matcher)
    artifacts = ArtifactStore(matcher.pk)
    artifacts.save("index/pairs", index.pairs)
    artifacts.save("index/tokens", index.tokens)
    for field in index.fields:
        artifacts.save(f"index/field/{field.name}", field)
        artifacts.save(f"index/field_tokens/{field.name}", index.field_tokens[field.name])
    Matcher.objects.filter(pk=matcher.pk).update(indexed_revision=matcher.entity_type.revision)


def load_index(artifacts: ArtifactStore, field_names: Sequence[str] | None = None) -> Index:
    """Load the stored index with the fields `field_names`, or with all of them."""
    pairs = artifacts.load("index/pairs", Pairs)
    names = field_names or pairs.field_names.to_list()
    return Index(
        fields=[artifacts.load(f"index/field/{name}", Field) for name in names],
        field_tokens={name: artifacts.load(f"index/field_tokens/{name}", FieldTokens) for name in names},
        tokens=artifacts.load("index/tokens", sparse.csr_array),
        pairs=pairs,
    )


def _read_records(entity_type_id: int, attribute_names: Collection[str]) -> pl.DataFrame:
    """Read with one statement, and so from one snapshot. A thread decodes each batch while the next one arrives."""
    decode = partial(_decode_records, attribute_names=attribute_names)
    row_batches = sql.iter_batches("type_records", settings.REFDESK_CHUNK_ROWS, entity_type=entity_type_id)
    with closing(row_batches), ThreadPoolExecutor(1) as executor:
        batches = list(executor.map(decode, row_batches, buffersize=2))
    return pl.concat([decode([]), *batches], rechunk=True)


def _decode_records(rows: Sequence[tuple[Any, ...]], attribute_names: Collection[str]) -> pl.DataFrame:
    schema = IDENTITY_SCHEMA | {"_json": pl.String}
    # Polars converts columns several times faster than rows.
    records = pl.DataFrame({name: [row[index] for row in rows] for index, name in enumerate(schema)}, schema)
    documents = records.drop_in_place("_json")
    if not attribute_names:
        return records
    values = documents.str.json_decode(pl.Struct(dict.fromkeys(attribute_names, pl.String))).struct.unnest()
    return records.hstack(values.select(pl.all().str.slice(0, MAX_VALUE_LENGTH)))


def _get_comparison_types(entity_type_id: int) -> dict[str, ComparisonType]:
    attributes = Attribute.objects.filter(entity_type=entity_type_id, match=True)
    return {attribute.name: ComparisonType.from_attribute_kind(attribute.kind) for attribute in attributes}
