"""The rules for each kind of attribute, beyond those of `core.tables.values`."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from core.tables.dates import read_dates
from core.tables.number_columns import read_numbers
from core.tables.schema import FieldKind, FileField
from core.tables.values import accept_cells
from ingestion.entities.list_links import load_list, read_links
from ingestion.entities.models import MAX_KEY_BYTES, Attribute, AttributeKind

# Every other kind is read as text.
FIELD_KINDS: dict[str, FieldKind] = {
    AttributeKind.IDENTIFIER: "identifier",
    AttributeKind.NUMBER: "number",
    AttributeKind.DATE: "date",
    AttributeKind.REFERENCE: "reference",
}


def check_keys(keys: pl.Series) -> pl.DataFrame:
    """Return the columns `value` and `problem`."""
    value = pl.col("value")
    return keys.to_frame("value").with_columns(
        problem=pl.when(value.str.len_bytes() > MAX_KEY_BYTES)
        .then(pl.lit(f"A key has at most {MAX_KEY_BYTES} bytes."))
        .when(value.str.contains(r"[\x00-\x1f]"))
        .then(pl.lit("A key cannot hold a line break, a tab or another control character."))
    )


class AttributeRules:
    """Reads the linked lists when it is created, and does not query the database after that."""

    def __init__(self, attributes: Sequence[Attribute]) -> None:
        self.attributes = attributes
        linked = sorted({attribute.linked_list for attribute in attributes} - {""})
        self._lists = {name: load_list(name) for name in linked}

    def build_field(self, attribute: Attribute) -> FileField:
        field = partial(FileField, attribute.name, FIELD_KINDS.get(attribute.kind, "text"), attribute.required)
        if list_name := attribute.linked_list:
            return field(check=lambda cells: read_links(cells, list_name, self._lists[list_name]))
        return field(check=check_keys if attribute.kind == AttributeKind.REFERENCE else None)

    def validate_stored(self, attribute: Attribute, values: pl.Series) -> pl.Series:
        """Return the problem of each stored value under the present definition, or null."""
        match attribute.kind:
            case AttributeKind.NUMBER:
                return read_numbers(values, "point")["problem"]
            case AttributeKind.DATE:
                return read_dates(values)["problem"]
        return (self.build_field(attribute).check or accept_cells)(values)["problem"]

    def describe(self) -> list[object]:
        """Return a value that changes whenever a rule does: with an attribute, or with an entry of a linked list."""
        definitions = [
            (attribute.name, attribute.kind, attribute.required, attribute.list_name) for attribute in self.attributes
        ]
        list_hashes = [(entries.height, entries.hash_rows().bitwise_xor()) for entries in self._lists.values()]
        return [definitions, list_hashes]
