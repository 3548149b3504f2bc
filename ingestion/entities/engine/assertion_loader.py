"""Loading a file of relationships as assertions."""

from pathlib import Path

import polars as pl

from core.tables.constants import DIGEST, KEY, OUTCOME, ROW, Outcome
from core.tables.duplicate_keys import DuplicateKeyIndex, is_repeat
from core.tables.rows import is_accepted
from ingestion.entities.engine.files import RelationshipFile
from ingestion.entities.engine.records import sql
from ingestion.entities.models import EntityType

_ASSERTION = {"from_key": "from", "kind": "kind", "to_type": "to_type", "to_key": "to", "to_source": "to_source"}


class AssertionLoader:
    """A `Loader`. A derived assertion that the file repeats is updated: it then stays if its attribute changes."""

    batch_rows = 20_000

    def __init__(
        self, file: RelationshipFile, entity_type: EntityType, source: str, directory: Path, *, dry_run: bool
    ) -> None:
        self.reader, self.dry_run = file, dry_run
        self._duplicates = DuplicateKeyIndex(directory)
        self._scope = {"entity_type": entity_type.pk, "source": source}
        self._source_has_assertions = entity_type.assertions.filter(source=source).exists()
        type_by_kind = dict(entity_type.attributes.exclude(to="").values_list("name", "to"))
        self._default_type = pl.col("kind").replace_strict(
            type_by_kind, default=entity_type.name, return_dtype=pl.String
        )

    def prepare_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        rows = self.reader.parse_batch(batch).with_columns(
            pl.col("to_type").replace("", None).fill_null(self._default_type), pl.col("to_source").fill_null("")
        )
        # The whole assertion is its key, so a repeat never conflicts.
        key = pl.concat_str(_ASSERTION.values(), separator="\0").alias(KEY)
        return self._duplicates.reject_conflicts(rows.with_columns(key, pl.lit(0, pl.Int64).alias(DIGEST)), "")

    def apply_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        stored = []
        if self._source_has_assertions:
            given = rows.filter(is_accepted, ~is_repeat).select(row=ROW, **_ASSERTION)
            stored = sql.fetch_all("stored_assertions", rows=given.write_json(), **self._scope)
        is_derived = pl.col("is_derived")
        outcome = (
            pl.when(is_repeat | ~is_derived)
            .then(pl.lit(Outcome.UNCHANGED.value))
            .when(is_derived)
            .then(pl.lit(Outcome.UPDATED.value))
            .otherwise(pl.lit(Outcome.CREATED.value))
        )
        flags = pl.DataFrame(stored, schema={ROW: pl.Int64, "is_derived": pl.Boolean}, orient="row")
        rows = rows.join(flags, ROW, "left", maintain_order="left").with_columns(outcome.alias(OUTCOME))
        if not self.dry_run:
            changes = rows.filter(is_accepted, pl.col(OUTCOME) != Outcome.UNCHANGED.value).select(**_ASSERTION)
            sql.execute("insert_assertions", rows=changes.sort("from_key").write_json(), **self._scope)
        return rows
