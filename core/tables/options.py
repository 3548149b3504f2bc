"""What a user may specify about a file, and the limits on it."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

MAX_FILE_BYTES = 4 * 2**30
# A workbook is parsed whole, so these bound memory. The other formats are streamed.
MAX_WORKBOOK_UNPACKED_BYTES = 512 * 2**20
MAX_WORKBOOK_CELLS = 12_000_000
MAX_WORKBOOK_SHARED_TEXT_BYTES = 200 * 2**20
MAX_PARQUET_CELLS = 2_000_000_000
MAX_ROW_CHARACTERS = 2**20
MAX_COLUMNS = 2_000
HEADER_WITHIN_ROWS = 100

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. An empty value means that the user did not specify it. Jobs store these field names."""

    encoding: str | None = None
    sheet: str | None = None
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    # The title of the column that fills each field, where it is not the field's name. "" leaves the field out.
    columns: dict[str, str] = field(default_factory=dict)
    # The titles of the columns that together form the key.
    key_columns: list[str] = field(default_factory=list)
    # Cell texts that mean "no value".
    null_values: list[str] = field(default_factory=list)
    # A field that the file lacks is read as empty, so the load clears its stored value.
    clear_missing: bool = False

    def get_specified(self) -> dict[str, Any]:
        """Return the options that have a value, as JSON. `ReadOptions(**specified)` restores them."""
        return {name: value for name, value in asdict(self).items() if value}

    def override(self, other: ReadOptions) -> ReadOptions:
        """Return these options with the values that `other` specifies. `columns` is merged by field."""
        return replace(replace(self, **other.get_specified()), columns=self.columns | other.columns)
