"""Loading a table file into a list: as a job, or as a preview that runs the same code and is rolled back."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import orjson
import polars as pl
from django.db import transaction
from django.db.models import F

from core.jobs.models import Job, Upload
from core.jobs.uploads.loading import build_preview, run_load
from core.jobs.uploads.preview import MAX_SAMPLES_PER_OUTCOME, Preview
from core.jobs.uploads.storage import open_upload
from core.jobs.work import Postponed, Work
from core.tables.constants import ERROR_COLUMN, OUTCOME, PROBLEM, ROW, STORED
from core.tables.constants import Outcome as RowOutcome
from core.tables.options import ReadOptions
from handbook.definitions.catalog import get_catalog
from handbook.definitions.schema import ListSchema, Values
from handbook.events.messages import Event, Outcome, RejectionReason
from handbook.events.reader import build_flat_row
from handbook.files.applying import BatchApplier, Result
from handbook.files.reading import BATCH_ROW_COUNT, FileRow, ListFileReader, open_list_file
from handbook.keys import get_external_id, get_list_name
from handbook.models import RunProgress
from handbook.models.states import Cause
from handbook.replica import lookup
from handbook.replica.locks import DEFAULT_LOCK_TIMEOUT_SECONDS
from handbook.services.loads import get_mapping_scope, has_entries

_FILE_ROW = "#file_row"
_ROW_OUTCOMES = {
    Outcome.CREATED: RowOutcome.CREATED.value,
    Outcome.CHANGED: RowOutcome.UPDATED.value,
    Outcome.UNCHANGED: RowOutcome.UNCHANGED.value,
}


def load_file(work: Work, *, entry_type: str, options: dict[str, Any], run_id: int | None, dry_run: bool) -> None:
    """The step of a `handbook_load` job. `entry_type` is the list's name."""
    schema = get_catalog().get_list(entry_type)
    lanes = [get_mapping_scope(name) for name in schema.references.values()]
    if earlier := Job.objects.active().filter(lane__in=lanes, pk__lt=work.job.pk).first():
        raise Postponed(f"Waiting for job {earlier.pk}, which loads a list that this one refers to.", seconds=1)
    with _open_reader(work.job.upload, schema, ReadOptions(**options)) as reader:
        if dry_run:
            reader.check_dry_run_size()
        run_load(work, ListLoader(reader, run_id=run_id, dry_run=dry_run, job=work.job))


def preview_file(upload: Upload, schema: ListSchema, options: ReadOptions, run_id: int | None = None) -> Preview:
    with _open_reader(upload, schema, options) as reader:
        reader.table.count_rows()
        return build_preview(ListLoader(reader, run_id=run_id, dry_run=True, job=None))


@contextmanager
def _open_reader(upload: Upload | None, schema: ListSchema, options: ReadOptions) -> Iterator[ListFileReader]:
    with (
        open_upload(upload) as file,
        open_list_file(file, schema, options, allows_partial_rows=has_entries(schema.name)) as reader,
    ):
        yield reader


class ListLoader:
    """The `Loader` of list files. `job` is None for a preview."""

    batch_rows = BATCH_ROW_COUNT

    def __init__(self, reader: ListFileReader, *, run_id: int | None, dry_run: bool, job: Job | None) -> None:
        self.reader, self.dry_run = reader, dry_run
        self._schema, self._run_id, self._job = reader.list_schema, run_id, job
        self._applier = BatchApplier(self._schema, run_id, None if job else DEFAULT_LOCK_TIMEOUT_SECONDS)
        # A resumed job does not know the results of the rows before this one.
        self._first_number: int | None = None
        self._reason_by_number: dict[int, RejectionReason] = {}
        self._changed_embedded_keys: set[str] = set()

    def prepare_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        rows = self.reader.read_rows(batch)
        cause = (Cause.FILE if self._run_id is None else Cause.REEMISSION_FILE).value
        for row in rows:
            if message := row.message:
                message.cause, message.actor_id = cause, self._job.submitted_by_id if self._job else None
                if type(message) is Event and self._job:
                    message.event_id = message.event_id or f"Job {self._job.pk}, row {row.number}"
        return pl.Series(_FILE_ROW, rows, dtype=pl.Object).to_frame()

    def apply_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        file_rows: list[FileRow] = rows[_FILE_ROW].to_list()
        with transaction.atomic():
            results = self._apply_file_rows(file_rows)
            transaction.set_rollback(self.dry_run)
        frame = self._build_result_frame(file_rows, results)
        return self._add_values(frame, _select_samples(file_rows, results)) if self.dry_run else frame

    def _apply_file_rows(self, rows: list[FileRow]) -> dict[int, Result]:
        """By row number, the result of each row that is not skipped."""
        first_number = self._first_number = self._first_number or rows[0].number
        repeats = {row.number: row.repeated_number for row in rows if (row.repeated_number or 0) >= first_number}
        messages = {row.number: row.message for row in rows if row.message and row.number not in repeats}
        events = {number: item for number, item in messages.items() if type(item) is Event}
        embedded_keys = {row.key for event in events.values() for row in event.embedded} - self._changed_embedded_keys
        old_states = _get_states(embedded_keys)
        results = dict(zip(messages, self._applier.apply_messages(list(messages.values())), strict=True))
        changed_keys = {key for key, state in _get_states(embedded_keys).items() if state != old_states.get(key)}
        self._changed_embedded_keys |= changed_keys
        for number, event in events.items():
            if isinstance(result := results[number], RejectionReason):
                self._reason_by_number[number] = result
            elif changed_keys and (own_keys := changed_keys.intersection(row.key for row in event.embedded)):
                # The first row that embeds a changed entry is the one that changed it.
                changed_keys -= own_keys
                results[number] = Outcome.CHANGED if result is Outcome.UNCHANGED else result
        results |= {
            number: self._reason_by_number.get(first or 0, Outcome.UNCHANGED) for number, first in repeats.items()
        }
        rejected_count = sum(isinstance(result, RejectionReason) for result in results.values())
        progress = RunProgress.objects.filter(run=self._run_id, type=self._schema.name)
        progress.update(rejected_rows=F("rejected_rows") + rejected_count)
        return results

    def _build_result_frame(self, rows: list[FileRow], results: dict[int, Result]) -> pl.DataFrame:
        def describe_result(result: Result | None) -> tuple[str, str | None, str]:
            if result is None:
                return RowOutcome.SKIPPED.value, "The row is marked as archived.", ""
            if isinstance(result, RejectionReason):
                return RowOutcome.REJECTED.value, result.text, self.reader.get_title(result.field)
            return _ROW_OUTCOMES[result], None, ""

        # Polars converts columns several times faster than rows.
        columns = zip(*[(row.number, *describe_result(results.get(row.number))) for row in rows], strict=True)
        schema = {ROW: pl.Int64, OUTCOME: pl.String, PROBLEM: pl.String, ERROR_COLUMN: pl.String}
        return pl.DataFrame(list(columns), schema=schema, orient="col")

    def _read_stored_values(self, events: dict[int, Event]) -> dict[int, Values]:
        """By row number, the stored values of the event's entry and of those that it embeds, by input."""
        keys = {key for event in events.values() for key in (event.key, *(row.key for row in event.embedded))}
        states = {key: orjson.loads(state) for key, state in _get_states(keys).items()}
        values_by_number = {}
        for number, event in events.items():
            values = values_by_number[number] = self._schema.get_values(states.get(event.key, {}))
            for embedding in self._schema.embeddings:
                for row in (row for row in event.embedded if row.type == embedding.list_name):
                    values |= {
                        name: states.get(row.key, {}).get(target)
                        for target, name in embedding.input_by_field.items()
                        if name in embedding.own_inputs
                    }
        return values_by_number

    def _add_values(self, frame: pl.DataFrame, samples: dict[int, Event]) -> pl.DataFrame:
        """Add the values of `samples` as they would be stored, and as they are now that the batch is rolled back."""
        old_values, names = self._read_stored_values(samples), self.reader.schema.field_names
        rows = []
        for number, event in samples.items():
            given = build_flat_row(self._schema, event) | {"event_id": None}
            new, old = old_values[number] | given, given | old_values[number]
            rows.append([number, *(_format_cell(values.get(name)) for values in (new, old) for name in names)])
        columns = dict.fromkeys([*names, *(name + STORED for name in names)], pl.String)
        return frame.join(pl.DataFrame(rows, schema={ROW: pl.Int64, **columns}, orient="row"), ROW, "left")


def _select_samples(rows: list[FileRow], results: dict[int, Result]) -> dict[int, Event]:
    """By row number, the first events of each outcome, which are all that a preview shows."""
    samples, counts = {}, Counter[Outcome]()
    for row in rows:
        if isinstance(outcome := results.get(row.number), Outcome) and type(row.message) is Event:
            counts[outcome] += 1
            if counts[outcome] <= MAX_SAMPLES_PER_OUTCOME:
                samples[row.number] = row.message
    return samples


def _get_states(keys: Iterable[str]) -> dict[str, str]:
    ids_by_list = defaultdict[str, list[str]](list)
    for key in keys:
        ids_by_list[get_list_name(key)].append(get_external_id(key))
    return {
        f"{name}:{external_id}": state
        for name, ids in ids_by_list.items()
        for external_id, state in lookup.get_states(name, ids).items()
    }


def _format_cell(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()
