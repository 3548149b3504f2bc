"""What a load will do, or would have done: counts by outcome, and sample rows with their changes."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypedDict

from core.tables.constants import OUTCOME, PROBLEM, ROW, STORED, Outcome

if TYPE_CHECKING:
    import polars as pl

    from core.tables.reader import Table

MAX_SAMPLES_PER_OUTCOME = 10
MAX_SAMPLE_CHARACTERS = 200


class SampleCell(TypedDict):
    field: str
    value: str | None
    is_changed: bool
    # The stored value, if `is_changed`.
    previous: str | None


class SampleRow(TypedDict):
    row: int
    outcome: str
    reason: str | None
    # The values as they will be stored. For a row that is rejected or skipped, the file's cells.
    cells: list[SampleCell]


@dataclass
class Preview:
    # Each field, with its title in the file, or None if the file lacks it.
    mapping: dict[str, str | None]
    ignored: list[str]
    rows: list[SampleRow] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    # The counts cover only the first rows of the file.
    is_partial: bool = False

    # Templates use these: `counts.items` would be looked up as a key.
    @property
    def outcome_counts(self) -> list[tuple[str, int]]:
        return list(self.counts.items())

    @property
    def mapping_items(self) -> list[tuple[str, str | None]]:
        return list(self.mapping.items())

    @property
    def row_count(self) -> int:
        return self.counts.total()

    @classmethod
    def of(cls, table: Table, rows: pl.DataFrame) -> Preview:
        """Show `rows`, shaped like `table.preview()`, without outcomes or counts. `build_preview` gives those."""
        mapping = {name: table.mapping.get(name) for name in rows.columns if name not in (ROW, PROBLEM)}
        preview = cls(mapping, table.ignored)
        preview.rows = [preview._build_sample(row, "") for row in rows.iter_rows(named=True)]
        return preview

    def add_batch(self, batch: pl.DataFrame, results: pl.DataFrame) -> None:
        """Count `results`, which `load_rows` gave for `batch`, and keep the first rows of each outcome."""
        for outcome in Outcome:
            rows = results.filter(results[OUTCOME] == outcome.value)
            samples = rows.sort(ROW).head(max(MAX_SAMPLES_PER_OUTCOME - self.counts[outcome], 0))
            if outcome in (Outcome.REJECTED, Outcome.SKIPPED):
                samples = samples.select(ROW, PROBLEM).join(batch.select(ROW, *self.mapping), ROW)
            self.rows += [self._build_sample(row, outcome.value) for row in samples.iter_rows(named=True)]
            self.counts[outcome.value] += rows.height
        self.rows.sort(key=lambda sample: sample["row"])

    def _build_sample(self, row: dict[str, Any], outcome: str) -> SampleRow:
        cells = []
        for name in self.mapping:
            value, previous = row.get(name) or None, row.get(name + STORED)
            is_changed = outcome == Outcome.UPDATED and name + STORED in row and value != previous
            previous = _truncate_sample(previous) if is_changed else None
            cells.append(
                SampleCell(field=name, value=_truncate_sample(value), is_changed=is_changed, previous=previous)
            )
        return SampleRow(row=row[ROW], outcome=outcome, reason=row[PROBLEM], cells=cells)


def _truncate_sample(text: str | None) -> str | None:
    return text[:MAX_SAMPLE_CHARACTERS] + "…" if text and len(text) > MAX_SAMPLE_CHARACTERS else text
