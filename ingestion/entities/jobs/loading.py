"""Loading a file in one pass and one transaction, so that a load that stops part-way leaves nothing behind."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.db.models import F
from django.db.models.functions import Now

from core.jobs.models import Upload
from core.jobs.uploads.loading import build_preview, record_counts, report_table, run_load
from core.jobs.uploads.preview import Preview
from core.jobs.uploads.storage import open_upload
from core.jobs.work import Work
from core.tables.constants import Outcome
from core.tables.options import ReadOptions
from ingestion.entities.engine.assertion_loader import AssertionLoader
from ingestion.entities.engine.files import RecordFile, RelationshipFile, open_file
from ingestion.entities.engine.record_loader import RecordLoader
from ingestion.entities.engine.row_cache import count_rows_if_unchanged
from ingestion.entities.models import EntityType, RecordSource, get_entity_type
from ingestion.entities.services.loads import decode_read_options


def ingest_file(work: Work, **params: Any) -> None:
    _load_file(work, update=False, **params)


def update_from_file(work: Work, **params: Any) -> None:
    _load_file(work, update=True, **params)


def preview_load(
    upload: Upload, entity_type: EntityType, source: str, options: ReadOptions, *, update: bool
) -> Preview:
    with open_upload(upload) as opened:
        file = open_file(opened, entity_type, source, options, update=update)
        with _open_loader(file, entity_type, source, dry_run=True) as loader:
            return build_preview(loader)


def _load_file(work: Work, *, entity_type: str, source: str, update: bool, dry_run: bool, **params: Any) -> None:
    definition = get_entity_type(entity_type)
    definition.lock_source(source)
    definition.lock_attribute_names()
    definition.refresh_from_db()
    with open_upload(work.job.upload) as opened:
        file = open_file(opened, definition, source, decode_read_options(params), update=update)
        if dry_run:
            with _open_loader(file, definition, source, dry_run=True) as loader:
                run_load(work, loader)
        else:
            stored_source, _ = RecordSource.objects.get_or_create(entity_type=definition, name=source)
            _store_rows(work, file, definition, stored_source)
            stored_source.loaded_at = Now()
            stored_source.save()


def _store_rows(work: Work, file: RecordFile | RelationshipFile, entity_type: EntityType, source: RecordSource) -> None:
    upload = work.job.upload
    assert upload
    if isinstance(file, RecordFile) and (row_count := count_rows_if_unchanged(file, source, upload)):
        record_counts(work, Counter({Outcome.UNCHANGED: row_count}))
        report_table(work, file.table)
        return
    with _open_loader(file, entity_type, source.name, dry_run=False) as loader:
        counts = run_load(work, loader)
        changed_count = counts[Outcome.CREATED] + counts[Outcome.UPDATED]
        if isinstance(loader, AssertionLoader):
            work.count(new_assertions=changed_count)
            return
        loader.cache.save(source, upload, counts)
    source.record_count = F("record_count") + counts[Outcome.CREATED]
    if changed_count:
        entity_type.mark_changed()


@contextmanager
def _open_loader(
    file: RecordFile | RelationshipFile, entity_type: EntityType, source: str, *, dry_run: bool
) -> Iterator[RecordLoader | AssertionLoader]:
    with TemporaryDirectory() as directory:
        if isinstance(file, RecordFile):
            yield RecordLoader(file, entity_type, source, Path(directory), dry_run=dry_run)
        else:
            yield AssertionLoader(file, entity_type, source, Path(directory), dry_run=dry_run)
