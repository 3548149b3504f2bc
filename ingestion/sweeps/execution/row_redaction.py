from collections.abc import Iterator
from itertools import batched

from ingestion.sweeps.connectors.base import Observation, Page, UnreadableRow
from ingestion.sweeps.fetching.redaction import SecretRedactor

SLICE_ROW_COUNT = 1000


def iter_redacted_rows(page: Page, redactor: SecretRedactor) -> Iterator[tuple[list[Observation], list[UnreadableRow]]]:
    """Yield the valid and the unreadable rows of each slice of `page`. A row that contains a secret is unreadable."""
    for batch in batched(page.rows, SLICE_ROW_COUNT, strict=False):
        rows = list(batch)
        if redactor.contains_secret(rows):
            rows = [_reject_row_with_secret(row) if redactor.contains_secret(row) else row for row in rows]
        unreadable_rows = [
            UnreadableRow(redactor.redact_text(row.reason), row.field, _get_safe_sku(row, redactor))
            for row in rows
            if isinstance(row, UnreadableRow)
        ]
        yield [row for row in rows if isinstance(row, Observation)], unreadable_rows


def _reject_row_with_secret(row: Observation | UnreadableRow) -> UnreadableRow:
    return UnreadableRow("The row contains a secret of this source, so it is not stored.", sku=row.sku)


def _get_safe_sku(row: UnreadableRow, redactor: SecretRedactor) -> str | None:
    return None if redactor.contains_secret(row.sku) else row.sku
