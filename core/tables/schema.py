"""The fields that a load expects of a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import polars as pl

type FieldKind = Literal[
    "text", "identifier", "reference", "integer", "float", "number", "boolean", "date", "timestamp", "translations"
]

NUMERIC_KINDS = ("integer", "float", "number")


@dataclass(frozen=True)
class FileField:
    name: str
    kind: FieldKind = "text"
    required: bool = False
    # A further rule. It gets the parsed values, with null for none, and returns the columns `value` and `problem`.
    # It runs on another thread, so it must not query the database.
    check: Callable[[pl.Series], pl.DataFrame] | None = None


@dataclass(frozen=True, kw_only=True)
class FileSchema:
    # What the file is loaded into, such as `entities/product`. Saved mappings belong to a scope.
    scope: str
    fields: Sequence[FileField]
    # The fields that identify a row. With exactly one, `ReadOptions.key_columns` may fill it from several columns.
    key_fields: Sequence[str] = ()
    # The file may change stored rows, so it needs no column for a required field. A row that would leave the field
    # without a value is rejected instead.
    allows_partial_rows: bool = False
    # A cell that holds `(unchanged)` keeps the stored value. That is always so in an errors file.
    allows_not_given: bool = False
    # A JSON or comma-separated file with all these titles is Refdesk's own export, whose decimal mark is a point.
    export_titles: Sequence[str] = ()

    @property
    def field_names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def single_key_field(self) -> str | None:
        return self.key_fields[0] if len(self.key_fields) == 1 else None

    def get_names_of_kind(self, *kinds: str) -> list[str]:
        return [field.name for field in self.fields if field.kind in kinds]
