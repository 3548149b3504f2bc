"""Keyset pagination: a page costs the same at any depth, and new rows never shift it."""

from typing import Any

from django.db.models import F, Func, QuerySet, TextField, Value
from django.db.models.lookups import GreaterThan, LessThan
from ninja import Field, Schema

from core.cursors import decode_cursor, encode_cursor


class PageQuery(Schema):
    cursor: str | None = Field(None, description="`next` from the page before.")
    limit: int = Field(100, ge=1, le=1000)


class Page[Item](Schema):
    items: list[Item]
    next: str | None


class _Row(Func):
    """A row constructor. PostgreSQL compares two rows column by column, and can use an index to do so."""

    function = "ROW"
    # Django requires a type, and only uses it to choose the comparison operator.
    output_field = TextField()


def paginate(
    rows: QuerySet[Any, Any], page: PageQuery, *, by: tuple[str, ...] = ("id",), descending: bool = False
) -> dict[str, Any]:
    """One page of models or `.values()`. The fields `by` must be non-null and unique together."""
    if page.cursor:
        fields = [F(name).resolve_expression(rows.all().query).output_field for name in by]
        last_key = decode_cursor(page.cursor, [field.to_python for field in fields])
        comparison = LessThan if descending else GreaterThan
        rows = rows.filter(comparison(_Row(*by), _Row(*map(Value, last_key, fields, strict=True))))
    items = list(rows.order_by(*(f"-{name}" if descending else name for name in by))[: page.limit + 1])
    if len(items) <= page.limit:
        return {"items": items, "next": None}
    last = items[page.limit - 1]
    key = [last[name] if isinstance(last, dict) else getattr(last, name) for name in by]
    return {"items": items[:-1], "next": encode_cursor(key)}
