"""Row serialization. Any change here changes published hashes: see `config.GENERATOR_VERSIONS`.

A row occurs in many snapshots and differs only in its last value, `snapshot_date`. A row is therefore serialized up to
that value's opening quote, and `join_lines` completes it.
"""

import datetime as dt
from typing import TypedDict

import orjson

_ROW_SUFFIX = b'"}'


class LineItem(TypedDict):
    sku: str
    qty: int
    price: str


def serialize_order(
    order_id: str,
    user_id: int,
    status: str,
    created_at: str,
    updated_at: str,
    items_total: str,
    discount: str,
    delivery: str,
    total: str,
    items: list[LineItem],
) -> bytes:
    row = {
        "order_id": order_id,
        "user_id": user_id,
        "status": status,
        "created_at": created_at,
        "updated_at": updated_at,
        "items_total": items_total,
        "discount": discount,
        "delivery": delivery,
        "total": total,
        "items": items,
        "snapshot_date": "",
    }
    return orjson.dumps(row).removesuffix(_ROW_SUFFIX)


def serialize_entry(entry_type: str, state: str) -> bytes:
    """`state` is the published JSON object. It is not re-encoded, so its float formatting cannot change."""
    return f'{{"type":"{entry_type}",{state[1:-1]},"snapshot_date":"'.encode()


def join_lines(rows: list[bytes], date: dt.date) -> bytes:
    return (date.isoformat().encode() + _ROW_SUFFIX + b"\n").join([*rows, b""])
