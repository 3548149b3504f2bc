"""Running a load. A job and a preview send the same rows through the same `Loader`. This module imports Polars."""

from collections import Counter
from collections.abc import Generator
from contextlib import closing
from typing import Protocol

import polars as pl

from core.jobs.uploads.preview import Preview
from core.jobs.work import RejectedRow, Work
from core.prefetching import prefetch_items
from core.tables.constants import ERROR_COLUMN, OUTCOME, PROBLEM, ROW, Outcome
from core.tables.reader import NOTATION_DETECTORS, Table
from core.tables.rejected_cells import iter_rejected_cells
from core.tables.rows import RowReader

# A preview runs in a web request. A dry run counts the rest.
MAX_PREVIEW_ROWS = 100_000
OK_OUTCOMES = (Outcome.CREATED, Outcome.UPDATED, Outcome.UNCHANGED)


class Loader(Protocol):
    # `apply_rows` then reports the same outcomes, and stores nothing.
    dry_run: bool
    batch_rows: int

    @property
    def reader(self) -> RowReader: ...

    def prepare_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Parse a batch of `reader`. It runs on another thread, one batch ahead, so it must not query the database."""

    def apply_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Store prepared rows, and return ROW, PROBLEM, ERROR_COLUMN and OUTCOME for each, in any order.

        A row with a PROBLEM is rejected, unless its OUTCOME is `skipped`: PROBLEM is then the reason for skipping it.
        A dry run also returns each field as it would be stored, and `<field>#stored` for updated rows.
        """


def run_load(work: Work, loader: Loader) -> Counter[str]:
    """Load the file, record its rejected rows, and return the counts by outcome of this attempt.

    In a kind with `atomic=False`, each batch commits with a checkpoint, and the next attempt resumes after it.
    """
    table, preview = loader.reader.table, _start_preview(loader)
    total, counts = table.count_rows(), Counter[str]()
    with closing(_iter_prepared_batches(loader, after_row=work.checkpoint.get("row", 0))) as batches:
        for batch, prepared in batches:
            with work.transaction():
                results = _apply_rows(loader, prepared)
                batch_counts = Counter(dict(results[OUTCOME].value_counts().iter_rows()))
                _record_batch(work, loader.reader, batch, results, batch_counts)
                if loader.dry_run:
                    preview.add_batch(batch, results)
                else:
                    work.save_checkpoint({"row": batch[ROW][-1]})
            counts += batch_counts
            work.progress(batch[ROW][-1], total, note=f"{counts.total():,} rows read")
    report_table(work, table)
    if loader.dry_run:
        work.report(preview={"mapping": preview.mapping_items, "rows": preview.rows})
    return counts


def build_preview(loader: Loader) -> Preview:
    """Return what `loader`, which must be a dry run, would do with the file's first `MAX_PREVIEW_ROWS` rows."""
    if not loader.dry_run:
        raise ValueError("build_preview needs a loader with dry_run=True.")
    preview = _start_preview(loader)
    for batch in loader.reader.iter_batches(loader.batch_rows):
        remaining_count = MAX_PREVIEW_ROWS - preview.counts.total()
        if remaining_count:
            rows = batch.head(remaining_count)
            preview.add_batch(rows, _apply_rows(loader, loader.prepare_batch(rows)))
        if batch.height > remaining_count:
            preview.is_partial = True
            break
    return preview


def record_counts(work: Work, counts: Counter[str]) -> None:
    """Add `counts`, by outcome, to the job's totals. `record_row_errors` counts the rejected rows."""
    ok_counts = {outcome.value: counts[outcome] for outcome in OK_OUTCOMES}
    work.count(ok=sum(ok_counts.values()), **ok_counts)
    if counts[Outcome.SKIPPED]:
        work.count(skipped=counts[Outcome.SKIPPED])


def report_table(work: Work, table: Table) -> None:
    """Put how the file was read into the job's result."""
    notation = {option: value for option in NOTATION_DETECTORS if (value := table.get_notation(option))}
    work.report(delimiter=table.delimiter, ignored_columns=table.ignored, **notation)


def _start_preview(loader: Loader) -> Preview:
    table = loader.reader.table
    return Preview({name: table.mapping.get(name) for name in loader.reader.schema.field_names}, table.ignored)


def _apply_rows(loader: Loader, rows: pl.DataFrame) -> pl.DataFrame:
    is_rejected = pl.col(PROBLEM).is_not_null() & pl.col(OUTCOME).ne_missing(Outcome.SKIPPED.value)
    outcome = pl.when(is_rejected).then(pl.lit(Outcome.REJECTED.value)).otherwise(OUTCOME)
    return loader.apply_rows(rows).with_columns(outcome.alias(OUTCOME))


def _record_batch(
    work: Work, reader: RowReader, batch: pl.DataFrame, results: pl.DataFrame, counts: Counter[str]
) -> None:
    record_counts(work, counts)
    if counts[Outcome.REJECTED]:
        rejected = (
            results.filter(pl.col(OUTCOME) == Outcome.REJECTED.value).select(ROW, ERROR_COLUMN, PROBLEM).sort(ROW)
        )
        cells = iter_rejected_cells(reader, batch.join(rejected, ROW, "semi", maintain_order="left"))
        work.record_row_errors(
            RejectedRow(row_number, column, reason, values)
            for (row_number, column, reason), values in zip(rejected.iter_rows(), cells, strict=True)
        )


def _iter_prepared_batches(loader: Loader, after_row: int) -> Generator[tuple[pl.DataFrame, pl.DataFrame]]:
    """While the caller, and so PostgreSQL, is busy with a batch, one thread prepares the next and another reads on."""
    with (
        prefetch_items(loader.reader.iter_batches(loader.batch_rows)) as batches,
        # Batches before the checkpoint are prepared too, so that a key that they have is still a duplicate.
        prefetch_items((batch, loader.prepare_batch(batch)) for batch in batches) as prepared_batches,
    ):
        yield from ((batch, prepared) for batch, prepared in prepared_batches if batch[ROW][-1] > after_row)
