"""Proposes a list's definition from a sample of its rows. A person checks the proposal before it is saved."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from anyascii import anyascii
from msgspec.structs import replace

from core.errors import InvalidInput
from core.fields.kinds import FieldKind
from core.fields.paths import parse_path
from handbook.definitions.format import FieldDefinition, ListDefinition
from handbook.definitions.kind_inference import infer_field
from handbook.definitions.validation import (
    KEY_KINDS,
    MAX_FIELD_COUNT,
    MAX_NAME_LENGTH,
    NUMERIC_KINDS,
    RESERVED_FIELD_NAMES,
    RESERVED_LIST_NAMES,
    TEXT_KINDS,
)
from handbook.keys import join_id_parts

# Published files have a few repeated keys and dangling references, which must not hide either.
MIN_KEY_SHARE = 0.98
MIN_REFERENCE_SHARE = 0.95
MAX_KEY_CANDIDATE_COUNT = 8

_PARENT_NAME = re.compile(r"parent|manager|superior|reports_to|belongs_to")
_DISPLAY_NAME = re.compile(r"(^|_)(name|title|label)(_|$)")
_VERSION_NAME = re.compile(r"(row_|meta_)?(version|revision|rev)")
_COORDINATE_NAMES = re.compile(r"(^|_)(lat|latitude)(_|$)"), re.compile(r"(^|_)(lon|lng|long|longitude)(_|$)")

# Takes ids, and returns how many of them each list has.
type IdCounter = Callable[[Collection[str]], Mapping[str, int]]


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Rows of a source, one for each entry. A column is a file's title, or a path into a JSON object."""

    rows: list[dict[str, Any]]
    # A suggestion for the list's name, such as the file's or the topic's.
    name: str = ""
    # The columns are paths, and the rows are events, which may have a version and an event id.
    has_events: bool = False
    # What the source itself states, by column, and the columns of its key.
    fields: dict[str, FieldDefinition] = field(default_factory=dict)
    key: tuple[str, ...] = ()
    # The definition's `[source]`, without the columns of the fields.
    source: Any = None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for shape in dict.fromkeys(map(tuple, self.rows)) for column in shape))


@dataclass(frozen=True)
class Proposal:
    definition: ListDefinition
    # The column of each field, and of `id` and `version` where the source has them.
    column_by_field: dict[str, str]


@dataclass(eq=False)
class _Column:
    title: str
    name: str
    values: list[Any]
    field: FieldDefinition

    @property
    def distinct_texts(self) -> set[str]:
        return {str(value) for value in self.values if value is not None}


def infer_definition(sample: Sample, *, list_names: Collection[str], count_ids: IdCounter) -> Proposal:
    """`list_names` are the existing lists. The result has no `source`. Raises InvalidInput for an empty sample."""
    columns = _read_columns(sample)
    metadata = _take_metadata(columns) if sample.has_events else {}
    columns = columns[:MAX_FIELD_COUNT]
    key = [column for title in sample.key for column in columns if column.title == title] or _find_key(columns)
    if not key:
        raise InvalidInput("The sample has no rows with a value that could identify an entry.")
    _make_names_valid(columns, key)
    name = _make_list_name(sample.name, list_names)
    for column in key:
        if column.field.kind not in KEY_KINDS or (column.name == "id" and column.field.kind == FieldKind.INTEGER):
            column.field = FieldDefinition(kind=FieldKind.IDENTIFIER)
    _mark_references(columns, key, name, count_ids)
    display = _find_display(columns)
    for column in (*key, *filter(None, [display])):
        is_filled = column in key or None not in column.values
        column.field = replace(column.field, required=is_filled and column.name != "id")
    definition = ListDefinition(
        name=name,
        title=name.replace("_", " ").capitalize(),
        key=tuple(column.name for column in key),
        display=display.name if display else "id",
        group_by=next((column.name for column in columns if column.field.to not in (None, name)), None),
        coordinates=_find_coordinates(columns),
        fields=omit_default_id({column.name: column.field for column in columns}),
    )
    return Proposal(definition, {column.name: column.title for column in columns} | metadata)


def omit_default_id(fields: dict[str, FieldDefinition]) -> dict[str, FieldDefinition]:
    """The key `id` needs no entry under [fields] if it is a plain identifier."""
    default = FieldDefinition(kind=FieldKind.IDENTIFIER)
    return {name: item for name, item in fields.items() if (name, item) != ("id", default)}


def make_identifier(text: str) -> str:
    """`ISO3166-1 Alpha-2` gives `iso3166_1_alpha_2`, and `postalCode` gives `postal_code`. It may be empty."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", anyascii(text)).lower()
    return re.sub(r"[^a-z0-9]+", "_", words).strip("_")[: MAX_NAME_LENGTH - 10].rstrip("_")


def _read_columns(sample: Sample) -> list[_Column]:
    titles = sample.columns
    short_names = [make_identifier(parse_path(title)[-1] if sample.has_events else title) for title in titles]
    name_counts, columns = Counter(short_names), []
    for title, name in zip(titles, short_names, strict=True):
        if sample.has_events and name_counts[name] > 1:
            # `region.id` beside `id`. The least nested of them keeps the short name.
            depths = [len(parse_path(other)) for other, short in zip(titles, short_names, strict=True) if short == name]
            path = parse_path(title)
            if len(path) > min(depths) or depths.count(len(path)) > 1:
                name = make_identifier("_".join(path[-2:]))
        values = [None if (value := row.get(title)) == "" else value for row in sample.rows]
        if definition := sample.fields.get(title) or infer_field(name, [item for item in values if item is not None]):
            columns.append(_Column(title, name, values, definition))
    return columns


def _take_metadata(columns: list[_Column]) -> dict[str, str]:
    """Remove the columns of an event's version and id from `columns`, and return them by input."""
    metadata: dict[str, str] = {}
    for column in list(columns):
        is_version = _VERSION_NAME.fullmatch(column.name) and column.field.kind in ("integer", "timestamp")
        name = "version" if is_version else "event_id" if column.name == "event_id" else None
        if name and name not in metadata:
            metadata[name] = column.title
            columns.remove(column)
    return metadata


def _find_key(columns: list[_Column]) -> list[_Column]:
    filled = [
        column
        for column in columns
        if column.field.kind in KEY_KINDS and not column.field.max_length and _get_distinct_share([column]) > 0
    ]
    if named_id := [column for column in filled if column.name == "id" and _get_distinct_share([column]) > 0.5]:
        return named_id[:1]
    candidates = [column for column in filled if not _PARENT_NAME.search(column.name)]
    codes = [column for column in candidates if column.field.kind == FieldKind.IDENTIFIER]
    parts = [column for column in candidates if column.field.kind != FieldKind.TEXT and None not in column.values]
    for keys in (
        [[column] for column in codes],
        [list(pair) for pair in combinations([item for item in parts if item in codes][:MAX_KEY_CANDIDATE_COUNT], 2)],
        [[column] for column in parts],
        [list(pair) for pair in combinations(parts[:MAX_KEY_CANDIDATE_COUNT], 2)],
        [[column] for column in candidates],
    ):
        if keys and _get_distinct_share(best := max(keys, key=_get_distinct_share)) >= MIN_KEY_SHARE:
            return best
    return max(([column] for column in codes or filled), key=_get_distinct_share, default=[])


def _get_distinct_share(columns: list[_Column]) -> float:
    """The share of the rows that these columns tell apart."""
    keys = {key for key in zip(*(column.values for column in columns), strict=True) if None not in key}
    return len(keys) / len(columns[0].values)


def _make_names_valid(columns: list[_Column], key: list[_Column]) -> None:
    taken: set[str] = set()
    for column in columns:
        is_id = column.name == "id" and len(key) == 1 and key[0] is column
        base = column.name or "field"
        if not is_id and (base in RESERVED_FIELD_NAMES or not base[0].isalpha()):
            base = f"source_{base}"
        column.name = _make_distinct(base, taken)
        taken.add(column.name)


def _make_list_name(suggestion: str, list_names: Collection[str]) -> str:
    name = make_identifier(suggestion) or "new"
    if name in RESERVED_LIST_NAMES or not name[0].isalpha():
        name = f"list_{name}"
    return _make_distinct(name, list_names)


def _make_distinct(name: str, taken: Collection[str]) -> str:
    candidates = (f"{name}_{number}" if number > 1 else name for number in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)


def _mark_references(columns: list[_Column], key: list[_Column], list_name: str, count_ids: IdCounter) -> None:
    key_rows = zip(*(column.values for column in key), strict=True)
    own_ids = {join_id_parts(parts) if len(parts) > 1 else str(parts[0]) for parts in key_rows}
    for column in columns:
        is_whole_key = len(key) == 1 and key[0] is column
        if is_whole_key or column.field.kind not in (*TEXT_KINDS, FieldKind.INTEGER) or column.field.max_length:
            continue
        if not (ids := column.distinct_texts):
            continue
        if column not in key and _is_parent(column, ids, own_ids):
            column.field = FieldDefinition(kind=FieldKind.REFERENCE, to=list_name)
        elif target := _find_referenced_list(column, ids, count_ids):
            column.field = FieldDefinition(kind=FieldKind.REFERENCE, to=target)


def _is_parent(column: _Column, ids: set[str], own_ids: set[str]) -> bool:
    share = len(ids & own_ids) / len(ids)
    if _PARENT_NAME.search(column.name):
        return share >= 0.5
    # Any small number is some row's id, and a copy of the key repeats no value.
    repeats = len(ids) < len(column.values) - column.values.count(None)
    return share == 1 and repeats and None in column.values and not all(map(str.isdecimal, ids))


def _find_referenced_list(column: _Column, ids: set[str], count_ids: IdCounter) -> str | None:
    """Short codes and numbers are ids of many lists by chance, so the column must also be named after the list."""
    matches = (name for name, count in count_ids(ids).items() if count >= MIN_REFERENCE_SHARE * len(ids))
    return next((name for name in matches if re.search(rf"(^|_){name.removesuffix('s')}s?(_|$)", column.name)), None)


def _find_display(columns: Iterable[_Column]) -> _Column | None:
    texts = [column for column in columns if column.field.kind in TEXT_KINDS and column.name != "id"]
    candidates = [
        column for column in texts if column.field.kind == FieldKind.TEXT or _DISPLAY_NAME.search(column.name)
    ]

    def rank_column(column: _Column) -> tuple[bool, bool, float]:
        share = _get_distinct_share([column])
        return (
            column.name in ("name", "title"),
            bool(_DISPLAY_NAME.search(column.name)) and share > 0.5,
            round(share, 1),
        )

    return max((column for column in candidates if column.distinct_texts), key=rank_column, default=None)


def _find_coordinates(columns: list[_Column]) -> tuple[str, str] | None:
    numeric = [column for column in columns if column.field.kind in NUMERIC_KINDS]
    latitude, longitude = (
        next((column for column in numeric if pattern.search(column.name)), None) for pattern in _COORDINATE_NAMES
    )
    if not (latitude and longitude):
        return None
    latitude.field = FieldDefinition(kind=FieldKind.FLOAT, min=-90, max=90)
    longitude.field = FieldDefinition(kind=FieldKind.FLOAT, min=-180, max=180)
    return latitude.name, longitude.name
