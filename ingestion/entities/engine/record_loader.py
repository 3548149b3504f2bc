"""Loading a file of records."""

import io
from pathlib import Path

import polars as pl

from core.db.sql import load_statement, open_raw_cursor
from core.tables.constants import BATCH_ROWS, DIGEST, ERROR_COLUMN, KEY, OUTCOME, PROBLEM, ROW, Outcome
from core.tables.duplicate_keys import DuplicateKeyIndex, is_repeat
from core.tables.rows import is_accepted, reject_rows
from ingestion.entities.engine.files import RecordFile
from ingestion.entities.engine.records import build_digest, build_json, build_label, build_record_frame, sql
from ingestion.entities.engine.row_cache import IS_CACHED, RowCache
from ingestion.entities.models import EntityType

JSON, RECORD_DIGEST, STORED_DIGEST = "#json", "#record_digest", "#stored_digest"
# PostgreSQL stores one such part of a batch while the next is being serialized.
COPY_ROWS = 5_000
UNKNOWN_KEY_REASON = "This source has no record with this key."

_unchanged = pl.lit(Outcome.UNCHANGED.value)


class RecordLoader:
    """A `Loader`. It compares each row as cheaply as it can: by the row cache, then by digest, then by value."""

    batch_rows = BATCH_ROWS

    def __init__(
        self, file: RecordFile, entity_type: EntityType, source: str, directory: Path, *, dry_run: bool
    ) -> None:
        self.reader, self.dry_run = file, dry_run
        # A dry run shows values, which a cached row does not have.
        self.cache = RowCache(file, None if dry_run else entity_type.sources.filter(name=source).first(), directory)
        self._duplicates = DuplicateKeyIndex(directory)
        self._names = file.attribute_names
        self._label = build_label(entity_type.label, source, self._names)
        self._scope = {"entity_type": entity_type.pk, "source": source}

    def prepare_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        lookups = self.cache.look_up_rows(batch)
        is_cached = lookups[IS_CACHED]
        cached = batch.select(ROW, PROBLEM, pl.col(self.reader.schema.key_fields[0]).alias(KEY)).hstack(lookups)
        parsed = self._add_json(self.reader.parse_batch(batch.filter(~is_cached)))
        rows = parsed.hstack(lookups.filter(~is_cached).drop(DIGEST))
        if is_cached.any():
            rows = pl.concat([rows, cached.filter(is_cached)], how="diagonal").sort(ROW)
        rows = self._duplicates.reject_conflicts(rows, self.reader.key_title)
        # A first load waits on PostgreSQL, so this thread has the time for the sorting that `_insert_records` needs.
        return rows if self.reader.source_has_records else rows.sort(KEY)

    def apply_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = self._add_stored_digests(rows)
        if self.reader.is_update:
            is_unknown = ~pl.col(IS_CACHED) & pl.col(STORED_DIGEST).is_null()
            rows = reject_rows(rows, is_unknown, UNKNOWN_KEY_REASON, self.reader.key_title)
        is_known_unchanged = pl.col(IS_CACHED) | pl.col(STORED_DIGEST).eq_missing(pl.col(RECORD_DIGEST))
        compared = self._compare_values(rows.filter(is_accepted, ~is_known_unchanged))
        if not self.dry_run:
            accepted = compared.filter(is_accepted)
            self._insert_records(accepted.filter(pl.col(OUTCOME) == Outcome.CREATED.value))
            self._replace_records(accepted.filter(pl.col(OUTCOME) == Outcome.UPDATED.value))
        others = rows.filter(~is_accepted | is_known_unchanged).with_columns(
            _unchanged.alias(OUTCOME), pl.col(self._names).replace("", None)
        )
        results = pl.concat([compared, others], how="diagonal")
        if self.dry_run:
            return results
        self.cache.add_accepted_rows(results.filter(is_accepted))
        return results.select(ROW, PROBLEM, ERROR_COLUMN, OUTCOME)

    def _add_json(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the JSON and digest of the record that each row would be if it had no stored values to keep."""
        json = rows.select(pl.col(self._names).replace("", None)).select(build_json(self._names).alias(JSON))
        return rows.with_columns(json).with_columns(build_digest(pl.col(JSON)).alias(RECORD_DIGEST))

    def _add_stored_digests(self, rows: pl.DataFrame) -> pl.DataFrame:
        keys = _join_keys(rows.filter(is_accepted, ~pl.col(IS_CACHED))) if self.reader.source_has_records else ""
        if not keys:
            return rows.with_columns(pl.lit(None, pl.Int64).alias(STORED_DIGEST))
        results = sql.fetch_all("stored_digests", keys=keys, **self._scope)
        lines = pl.DataFrame(results, schema={KEY: pl.String, STORED_DIGEST: pl.String}, orient="row")
        stored = lines.select(pl.all().str.split("\n")).explode(KEY, STORED_DIGEST).cast({STORED_DIGEST: pl.Int64})
        return rows.join(stored, KEY, "left", maintain_order="left")

    def _compare_values(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Complete `rows` from their stored records, and give each its OUTCOME."""
        keys = _join_keys(rows.filter(pl.col(STORED_DIGEST).is_not_null()))
        records = sql.fetch_all("stored_attributes", keys=keys, names=self._names, **self._scope) if keys else []
        rows = self.reader.merge_stored(rows, build_record_frame((record[:2] for record in records), self._names))
        keys_to_clear = [
            key for key, _, has_undefined in records if has_undefined and self.reader.options.clear_missing
        ]
        outcome = pl.when(is_repeat).then(_unchanged).when(pl.col(KEY).is_in(keys_to_clear))
        rows = rows.with_columns(outcome.then(pl.lit(Outcome.UPDATED.value)).otherwise(OUTCOME).alias(OUTCOME))
        return self._add_json(rows) if records else rows

    def _insert_records(self, rows: pl.DataFrame) -> None:
        scope = {name: pl.lit(value) for name, value in self._scope.items()}
        with open_raw_cursor() as cursor, cursor.copy(load_statement(sql.package, "copy_records")) as copy:
            # In index order, an insertion finds the pages of the previous one still in the processor's cache.
            for part in (
                rows.select(KEY, self._label.alias("#label"), JSON, RECORD_DIGEST).sort(KEY).iter_slices(COPY_ROWS)
            ):
                text = io.BytesIO()
                part.with_columns(**scope).write_csv(text, include_header=False)
                copy.write(text.getbuffer())

    def _replace_records(self, rows: pl.DataFrame) -> None:
        if rows.height:
            records = rows.select(key=KEY, label=self._label, attributes=pl.struct(self._names), digest=RECORD_DIGEST)
            parameters = {"names": self._names, "clear_missing": self.reader.options.clear_missing, **self._scope}
            sql.execute("replace_records", rows=records.write_json(), **parameters)


def _join_keys(rows: pl.DataFrame) -> str:
    keys: str = rows[KEY].sort().str.join("\n").item()
    return keys
