"""Validating values that link to handbook entries. Only this module and `list_usage` import the handbook."""

import polars as pl

from handbook.definitions.catalog import get_catalog
from handbook.models import Entry
from ingestion.entities.models import LINKED_BY_CODE

cell, value = pl.col("cell"), pl.col("value")
_quoted = "“" + cell.str.head(40) + "”"


def load_list(list_name: str) -> pl.DataFrame:
    """Return each `alias` of each entry, with the `value` that is stored for it: NAM and 516 are both NA."""
    columns = get_catalog()[list_name].unique_fields if list_name in LINKED_BY_CODE else ["id"]
    states = pl.Series(list(Entry.objects.filter(type=list_name).values_list("state", flat=True)), dtype=pl.String)
    schema = {"is_archived": pl.Boolean, **dict.fromkeys(columns, pl.String)}
    return (
        states.str.json_decode(pl.Struct(schema))
        .struct.unnest()
        .with_columns(value=columns[0])
        .unpivot(columns, index=["value", "is_archived"], value_name="alias")
        .select("value", "is_archived", _normalize_alias(pl.col("alias"), list_name))
        # A code may have passed from an archived entry to a live one.
        .sort("is_archived", "value")
        .unique("alias", keep="first")
    )


def _normalize_alias(text: pl.Expr, list_name: str) -> pl.Expr:
    return text.str.to_uppercase() if list_name in LINKED_BY_CODE else text


def read_links(cells: pl.Series, list_name: str, entries: pl.DataFrame) -> pl.DataFrame:
    unknown = f" is not a {list_name} {'code' if list_name in LINKED_BY_CODE else 'id'} in the handbook"
    if entries.is_empty():
        unknown += f", which holds no {list_name} yet"
    return (
        pl.DataFrame({"cell": cells})
        .with_columns(alias=_normalize_alias(cell, list_name))
        .join(entries, "alias", "left", maintain_order="left")
        .select(
            value,
            problem=pl.when(value.is_null())
            .then(_quoted + f"{unknown}.")
            .when("is_archived")
            .then(_quoted + f" is a {list_name} that the handbook has archived."),
        )
    )
