"""Writing CSV that a spreadsheet opens without running anything, and that we read back unchanged."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

# Text that already looks escaped gets one more apostrophe, so that the reader can always take exactly one off.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
ROWS_PER_CHUNK = 2_000


def escape_formula(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def iter_csv_chunks(header: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str = ",") -> Iterator[str]:
    for batch in chain([[header]], batched(rows, ROWS_PER_CHUNK, strict=False)):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows(map(escape_formula, row) for row in batch)
        yield text.getvalue()


def build_csv_response(
    filename: str, header: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str = ","
) -> StreamingHttpResponse:
    def iter_content() -> Iterator[str]:
        # Without the byte-order mark, Excel reads the file in a legacy code page.
        yield "\ufeff"
        yield from iter_csv_chunks(header, rows, delimiter)

    disposition = content_disposition_header(as_attachment=True, filename=filename)
    return StreamingHttpResponse(
        iter_content(), content_type="text/csv; charset=utf-8", headers={"Content-Disposition": disposition}
    )
