"""Finding the header row, and the column that fills each field."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from core.errors import InvalidInput
from core.tables.options import MAX_COLUMNS, ReadOptions
from core.tables.schema import FileSchema


def normalize_title(title: str) -> str:
    """Make `Region ID`, `region_id` and `regionId` equal."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", title).casefold()) or title.strip()


def format_names(names: Iterable[str], limit: int = 12) -> str:
    """Quote names from a file for a one-line message."""
    quoted = ["“" + "".join(filter(str.isprintable, name[:40])) + "”" for name in names if name]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if len(quoted) > limit else "")


@dataclass(frozen=True)
class Header:
    row: int
    titles: list[str]
    # A row further up that would also do as the header, so that skipping what is above `row` would lose a table.
    upper_header_row: int | None = None

    @cached_property
    def title_count(self) -> int:
        return sum(map(bool, self.titles))

    @cached_property
    def labels(self) -> list[str]:
        """A distinct name for each column up to the last titled one: `note`, `note (2)`, or `column 3` if untitled."""
        width = max((number for number, title in enumerate(self.titles, 1) if title), default=0)
        labels: dict[str, None] = {}
        counts: Counter[str] = Counter()
        for number, title in enumerate(self.titles[:width], 1):
            label = base = title or f"column {number}"
            while label in labels:
                counts[base] += 1
                label = f"{base} ({counts[base] + 1})"
            labels[label] = None
        return list(labels)


class ColumnSpec:
    """The titles to look for. Raises `InvalidInput` if `options` maps a field that `schema` does not have."""

    def __init__(self, schema: FileSchema, options: ReadOptions) -> None:
        if unknown := [name for name in options.columns if name not in schema.field_names]:
            raise InvalidInput(
                f"The mapping has the unknown field {format_names(unknown)}. "
                f"The fields are {format_names(schema.field_names, limit=100)}."
            )
        self._mapped = {name: [title] if title else [] for name, title in options.columns.items()}
        if options.key_columns:
            if schema.single_key_field is None:
                raise InvalidInput("--key does not apply to this file. Map each field with --column FIELD=HEADER.")
            self._mapped[schema.single_key_field] = options.key_columns
        self.titles_by_field = {name: [name] for name in schema.field_names} | self._mapped
        self.titles = list(dict.fromkeys(title for titles in self.titles_by_field.values() for title in titles))
        needs_columns = options.clear_missing or not schema.allows_partial_rows
        required = [field.name for field in schema.fields if field.required and needs_columns]
        mapped = [name for name, titles in self._mapped.items() if titles]
        self._required_fields = list(dict.fromkeys([*schema.key_fields, *required, *mapped]))

    def count_matches(self, header: Header) -> int:
        return len(set(map(normalize_title, header.titles)) & set(map(normalize_title, self.titles)))

    def is_satisfied_by(self, header: Header) -> bool:
        return self.count_matches(header) > 0 and not self._find_missing_titles(header)

    def score_header(self, header: Header) -> tuple[int, int]:
        """Rank a row as the header: by required titles, then by all expected ones."""
        return -len(self._find_missing_titles(header)), self.count_matches(header)

    def choose_header(self, rows: Iterable[Sequence[str]]) -> Header:
        """Choose among a file's first rows: the one with the most expected titles, or else the first wide one."""
        headers = [
            Header(number, [cell.strip() for cell in cells[: MAX_COLUMNS + 1]]) for number, cells in enumerate(rows, 1)
        ]
        if not headers:
            return Header(1, [])
        best = max(headers, key=lambda header: (self.score_header(header), header.title_count))
        max_title_count = max(header.title_count for header in headers)
        first_wide = next((header for header in headers if 2 * header.title_count > max_title_count), headers[0])
        match_count = self.count_matches(best)
        # One match below a row of at least the same width is a value, such as the language code `id`.
        is_data_row = match_count == 1 and first_wide.row < best.row and first_wide.title_count >= best.title_count > 1
        if is_data_row or not match_count:
            return first_wide
        # Two adjacent rows may be one header. With rows between them, the upper one begins a table too.
        upper_rows = (header.row for header in headers[: max(best.row - 2, 0)] if self._is_complete_header(header))
        return replace(best, upper_header_row=next(upper_rows, None))

    def _is_complete_header(self, header: Header) -> bool:
        return self.count_matches(header) > 1 and self.is_satisfied_by(header)

    def locate_fields(self, header: Header) -> dict[str, list[int]]:
        """Return the column indexes of each field that `header` has. Raises `InvalidInput` if it cannot be loaded."""
        check_header(header)
        indexes_by_field, missing = {}, []
        for name, titles in self.titles_by_field.items():
            indexes = [self._find_column(title, header, is_mapped=name in self._mapped) for title in titles]
            if indexes and None not in indexes:
                indexes_by_field[name] = [index for index in indexes if index is not None]
            elif name in self._required_fields:
                missing += [title for title, index in zip(titles, indexes, strict=True) if index is None] or [name]
        found = f"It has {format_names(header.titles)}. Map a column with --column FIELD=HEADER, or on the upload page."
        if missing := list(dict.fromkeys(missing)):
            noun = "columns" if len(missing) > 1 else "column"
            raise InvalidInput(f"The file lacks the required {noun} {format_names(missing)}. {found}")
        if not indexes_by_field:
            raise InvalidInput(f"The file has none of the columns {format_names(self.titles)}. {found}")
        return indexes_by_field

    def _find_missing_titles(self, header: Header) -> set[str]:
        required = {normalize_title(title) for name in self._required_fields for title in self.titles_by_field[name]}
        return required - set(map(normalize_title, header.labels))

    def _find_column(self, title: str, header: Header, *, is_mapped: bool) -> int | None:
        if is_mapped and title in header.labels and header.titles.count(title) <= 1:
            return header.labels.index(title)
        # A column that is exactly another field's name belongs to that field.
        reserved = set() if is_mapped else set(self.titles_by_field) - {title}
        normalized = normalize_title(title)
        indexes = [
            index
            for index, candidate in enumerate(header.titles)
            if candidate not in reserved and normalize_title(candidate) == normalized
        ]
        if len(indexes) > 1:
            # `Price` beside `Price %` is no conflict.
            indexes = [index for index in indexes if header.titles[index].casefold() == title.casefold()] or indexes
        if len(indexes) > 1 and not is_mapped:
            raise InvalidInput(
                f"Columns {indexes[0] + 1} and {indexes[1] + 1} are both named “{title}”. "
                f"Rename one, or choose from {format_names(header.labels[index] for index in indexes)} with --column."
            )
        return indexes[0] if indexes else None


def build_second_header_error(first_row: int, second_row: int) -> InvalidInput:
    return InvalidInput(
        f"Rows {first_row} and {second_row} are both headers, with other columns or in another order. "
        "Give each part of the file the same columns, or load the parts separately."
    )


def check_header(header: Header) -> None:
    if header.upper_header_row:
        raise build_second_header_error(header.upper_header_row, header.row)
    if not header.title_count:
        raise InvalidInput("The file is empty.")
    if len(header.titles) > MAX_COLUMNS:
        raise InvalidInput(f"The file has more than {MAX_COLUMNS:,} columns. Remove those that are not needed.")
