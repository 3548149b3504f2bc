"""Parsing dates in any common notation."""

import polars as pl

from core.tables.options import DateOrder

AMBIGUOUS_DATE_HINT = "The file's other dates do not settle it. Write YYYY-MM-DD, or give --date-order dmy or mdy."

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, len(name))}

_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_TIME = r"(?:t|,? )[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[+-][0-9:]{2,5})?$"
_PARTS = r"^(?<a>[0-9]+|[a-z]+)[-/., ]+(?<b>[0-9]+|[a-z]+)[-/., ]+(?<c>[0-9]+)\.?$"


def _split_date_parts(cells: pl.Series) -> pl.DataFrame:
    """Each distinct cell with the three parts of its date, and their values as numbers."""
    text = (
        pl.col("cell")
        .str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace(_WEEKDAY, "")
        .str.replace(_TIME, "")
        .str.replace(r"([0-9])(?:st|nd|rd|th)(?: of)?\b", "${1}")
        .str.replace(r"^([0-9]{4})([0-9]{2})([0-9]{2})$", "${1}-${2}-${3}")
    )
    numbers = {
        f"{part}_number": pl.coalesce(
            pl.col(part).cast(pl.Int32, strict=False), pl.col(part).replace_strict(_MONTHS, default=None)
        )
        for part in "abc"
    }
    distinct = pl.DataFrame({"cell": cells.cast(pl.String).drop_nulls().unique()}).filter(pl.col("cell") != "")
    return distinct.with_columns(text.str.extract_groups(_PARTS).struct.unnest()).with_columns(**numbers)


def _build_date(year: str, month: str, day: str) -> pl.Expr:
    """The date that the parts make in this order, if they make one."""
    parts = (pl.col(f"{part}_number").cast(pl.String) for part in (year, month, day))
    is_date = pl.col(year).str.contains("^[1-9][0-9]{3}$") & pl.col(day).str.contains("^[0-9]{1,2}$")
    return pl.when(is_date).then(pl.concat_str(parts, separator="-").str.to_date("%Y-%m-%d", strict=False))


_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST = (
    _build_date("a", "b", "c"),
    _build_date("c", "b", "a"),
    _build_date("c", "a", "b"),
)


def detect_date_orders(cells: pl.Series) -> set[DateOrder]:
    """Return each order that is the only valid one for some all-digit date."""
    evidence = (
        _split_date_parts(cells)
        .filter(~(pl.col("a") + pl.col("b")).str.contains("[a-z]"))
        .select(
            dmy=(_DAY_FIRST.is_not_null() & _MONTH_FIRST.is_null()).any(),
            mdy=(_MONTH_FIRST.is_not_null() & _DAY_FIRST.is_null()).any(),
        )
    )
    orders: tuple[DateOrder, ...] = ("dmy", "mdy")
    return {order for order in orders if evidence[order].item()}


def read_dates(cells: pl.Series, order: DateOrder | None = None) -> pl.DataFrame:
    """Return `value`, a Date, and `problem`. An empty cell has neither, and a time of day is dropped.

    `order` decides cells that read both ways, such as `01/02/2024`. Without it they are rejected.
    """
    cell, day_first, month_first = pl.col("cell"), pl.col("day_first"), pl.col("month_first")
    readings = (month_first, day_first) if order == "mdy" else (day_first, month_first)
    quoted = "“" + cell.str.head(40) + "”"
    problem = (
        pl.when((day_first != month_first) & (order is None))
        .then(quoted + f" is ambiguous: the day or the month may come first. {AMBIGUOUS_DATE_HINT}")
        .when(pl.col("value").is_not_null())
        .then(None)
        .when(pl.col("c").str.len_chars() == 2, pl.col("a").str.len_chars() != 4)
        .then(quoted + " is ambiguous: its year has no century. Write YYYY-MM-DD.")
        .when(cell.str.contains(r"^[0-9]{5}([.,][0-9]+)?$"))
        .then(quoted + " looks like a spreadsheet's day number. Format the column as dates and save it again.")
        .otherwise(quoted + " is not a date. Write YYYY-MM-DD.")
    )
    read = (
        _split_date_parts(cells)
        .with_columns(day_first=_DAY_FIRST, month_first=_MONTH_FIRST)
        .with_columns(value=pl.coalesce(_YEAR_FIRST, *readings))
        .with_columns(problem=problem)
        .select("cell", pl.when(pl.col("problem").is_null()).then("value"), "problem")
    )
    return pl.DataFrame({"cell": cells.cast(pl.String)}).join(read, "cell", "left", maintain_order="left").drop("cell")
