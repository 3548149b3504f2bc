"""The errors file: a job's rejected rows as CSV, to fix and load again."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import orjson
from django.http import StreamingHttpResponse

from core.errors import InvalidInput
from core.jobs.models import Job
from core.tables.constants import ERRORS_FILE_COLUMNS, EXTRA_CELLS, NOT_GIVEN
from core.tables.csv_export import build_csv_response, iter_csv_chunks
from core.tables.export import write_atomically


def build_error_table(job: Job) -> tuple[list[str], Iterator[list[object]], str]:
    """Return the header, the rows and the delimiter.

    A row has the file's cells, then the three error columns, then any cells that it had beyond the header. Those make
    it too long again, so it is rejected until it is corrected.
    """
    errors = job.row_errors.order_by("row_number", "id")
    all_values = map(orjson.loads, errors.values_list("values_json", flat=True).iterator())
    titles = [title for title in dict.fromkeys(chain.from_iterable(all_values)) if not title.startswith(EXTRA_CELLS)]
    default = NOT_GIVEN if job.upload_id else None

    def iter_rows() -> Iterator[list[object]]:
        for error in errors.values_list("values_json", "row_number", "column", "reason", named=True).iterator():
            values = orjson.loads(error.values_json)
            cells = [values.pop(title, default) for title in titles]
            yield [*cells, error.row_number or None, error.column, error.reason, *values.values()]

    # A spreadsheet that uses decimal commas expects semicolons.
    uses_semicolons = job.result.get("delimiter") == ";" or job.result.get("decimal_mark") == "comma"
    return [*titles, *ERRORS_FILE_COLUMNS], iter_rows(), ";" if uses_semicolons else ","


def build_errors_response(job: Job) -> StreamingHttpResponse:
    return build_csv_response(f"job-{job.pk}-errors.csv", *build_error_table(job))


def write_errors(job: Job, path: Path) -> None:
    try:
        write_atomically(path, map(str.encode, chain("\ufeff", iter_csv_chunks(*build_error_table(job)))))
    except InvalidInput as error:
        raise InvalidInput(f"{error} The errors are on the page of job {job.pk}.") from error
