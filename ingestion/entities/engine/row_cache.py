"""Recognizing rows that the source's last load accepted, so that they need no parsing, validation or lookup.

Only loads write attributes, and a load that changes a record replaces the cache. So a row whose cells, definition,
linked lists and options are as they were is unchanged.
"""

import hashlib
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import numpy as np
import orjson
import polars as pl

from core.db.bulk import copy_rows
from core.jobs.models import Upload
from core.tables.constants import DIGEST, PROBLEM, Outcome
from core.tables.hash_index import Entries, HashIndex
from ingestion.entities.engine.files import RecordFile
from ingestion.entities.models import RecordSource, RowCacheRun

# The rows of an entry: a hash of the row's cells, a hash of its key, and DIGEST.
CELLS_HASH, KEY_HASH, IS_CACHED = "#cells_hash", "#key_hash", "#is_cached"
ENTRY_COLUMNS = (CELLS_HASH, KEY_HASH, DIGEST)


class RowCache:
    def __init__(self, file: RecordFile, source: RecordSource | None, directory: Path) -> None:
        """`source` is the one whose stored cache is read, if any. Temporary files go into `directory`."""
        self._file, self._fingerprint = file, _build_fingerprint(file)
        self._previous = HashIndex(directory, "previous", value_count=1)
        self._accepted = HashIndex(directory, "accepted", value_count=1)
        self._previous_count = self._accepted_count = self._cached_count = 0
        for run in source.row_cache_runs.defer("entries").order_by("pk") if source else ():
            self._previous_count += run.row_count
            if run.fingerprint == self._fingerprint and self._has_notation(run.notation):
                [entries] = RowCacheRun.objects.filter(pk=run.pk).values_list("entries", flat=True)
                self._previous.add_run(np.frombuffer(entries, "<i8").reshape(len(ENTRY_COLUMNS), -1))

    def look_up_rows(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Return ENTRY_COLUMNS and IS_CACHED for the rows of an unparsed batch. DIGEST is 0 unless IS_CACHED."""
        schema = self._file.schema
        hashes = [batch.select(schema.field_names).hash_rows(), batch[schema.key_fields[0]].hash()]
        entries = np.zeros((len(ENTRY_COLUMNS), batch.height), np.int64)
        entries[:2] = [column.reinterpret(signed=True).to_numpy() for column in hashes]
        is_cached = (
            self._previous.look_up_entries(entries) if self._previous_count else np.zeros(batch.height, np.bool_)
        )
        is_usable = pl.Series(is_cached) & batch[PROBLEM].is_null()
        return pl.DataFrame({**dict(zip(ENTRY_COLUMNS, entries, strict=True)), IS_CACHED: is_usable})

    def add_accepted_rows(self, rows: pl.DataFrame) -> None:
        """Add rows, with the columns of `look_up_rows` and their final DIGEST, that are now stored."""
        entries: Entries = np.stack([column.to_numpy() for column in rows.select(ENTRY_COLUMNS).sort(CELLS_HASH)])
        self._accepted.add_entries(entries)
        self._accepted_count += rows.height
        self._cached_count += int(rows[IS_CACHED].sum())

    def save(self, source: RecordSource, upload: Upload, counts: Counter[str]) -> None:
        """Replace the stored cache. If no record was updated it is still valid, and stays if it is the more useful."""
        has_updates = counts[Outcome.UPDATED] > 0
        is_subset = self._cached_count == self._accepted_count
        if not has_updates and (is_subset or 2 * self._accepted_count < self._previous_count):
            return
        source.row_cache_runs.all().delete()
        file_digest = "" if counts[Outcome.REJECTED] else _build_file_digest(self._file, upload)
        shared = (source.pk, self._fingerprint, self._file.table.detected, file_digest)
        # The ORM's queries are reference cycles, which would keep every run's bytes until the next collection.
        copy_rows(
            RowCacheRun._meta.db_table,
            ("source_id", "fingerprint", "notation", "file_digest", "row_count", "entries"),
            ((*shared, run.shape[1], run.astype("<i8").tobytes()) for run in self._accepted.iter_runs()),
        )

    def _has_notation(self, notation: dict[str, str | None]) -> bool:
        """`1.500` is the same value only if the rest of the file still proves the same decimal mark."""
        return all(self._file.table.detect_notation(option) == value for option, value in notation.items())


def count_rows_if_unchanged(file: RecordFile, source: RecordSource, upload: Upload) -> int:
    """Return the file's row count if the cache holds exactly its rows, so that it need not be read. Otherwise 0."""
    runs = source.row_cache_runs.filter(
        fingerprint=_build_fingerprint(file), file_digest=_build_file_digest(file, upload)
    )
    return sum(runs.values_list("row_count", flat=True))


def _build_file_digest(file: RecordFile, upload: Upload) -> str:
    context = [upload.sha256, file.options.get_specified(), file.is_update]
    return hashlib.sha256(orjson.dumps(context, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _build_fingerprint(file: RecordFile) -> str:
    options = file.options
    context = [version("refdesk"), pl.__version__, options.decimal_mark, options.date_order, options.clear_missing]
    return hashlib.sha256(orjson.dumps([context, file.rules.describe()])).hexdigest()
