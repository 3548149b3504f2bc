"""Decodes the values that Kafka Connect, Debezium and Protobuf encode as bytes, integers or structs.

A converter takes a value that is not None, and returns one that the field's parser accepts. The message of its
ValueError completes the sentence "`field` ...".
"""

import base64
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from core.fields.kinds import FieldKind
from handbook.formats.schema_nodes import SchemaNode

type Converter = Callable[[Any], Any]

TEXT_KINDS = (FieldKind.TEXT, FieldKind.IDENTIFIER, FieldKind.REFERENCE)
NUMERIC_KINDS = (FieldKind.INTEGER, FieldKind.FLOAT, FieldKind.NUMBER)
BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{4}|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)")
MAX_DECIMAL_BYTES = 500
MAX_SCALE = 1_000

_CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def decode_decimal(value: Any, scale: int) -> Any:
    """Big-endian two's complement, as bytes or base64. With `decimal.format=NUMERIC` it is a number already."""
    if type(value) is str:
        if not BASE64.fullmatch(value):
            raise ValueError(f"must be a decimal in base64, and is {value[:40]!r}")
        value = base64.b64decode(value)
    if type(value) is not bytes:
        return value
    if len(value) > MAX_DECIMAL_BYTES or abs(scale) > MAX_SCALE:
        raise ValueError("is a decimal with too many digits")
    return Decimal(f"{int.from_bytes(value, signed=True)}e{-scale}")


def decode_decimal_struct(value: Any) -> Any:
    if type(value) is not dict or type(value.get("scale")) is not int:
        return value
    return decode_decimal(value.get("value"), value["scale"])


def decode_days(value: Any) -> Any:
    return _add_to_epoch(days=value).date() if type(value) is int else value


def decode_timestamp(value: Any, scale: int) -> Any:
    """`value` counts units of 10 ** -`scale` seconds since 1970, in UTC. Protobuf's JSON has a 64-bit one as text."""
    if type(value) is str and re.fullmatch(r"-?[0-9]{1,19}", value):
        value = int(value)
    return _add_to_epoch(microseconds=value * 10**6 // 10**scale) if type(value) is int else value


def decode_time(value: Any, scale: int) -> Any:
    timestamp = decode_timestamp(value, scale)
    if type(timestamp) is not datetime:
        return value
    return "24:00:00" if timestamp == _EPOCH + timedelta(days=1) else timestamp.time().isoformat()


def format_date_struct(value: Any) -> Any:
    return "{year:04}-{month:02}-{day:02}".format_map(value)


_LOGICAL_TYPES: dict[str, tuple[FieldKind, Converter | None]] = {
    _CONNECT_DECIMAL: (FieldKind.NUMBER, None),
    "org.apache.kafka.connect.data.Date": (FieldKind.DATE, decode_days),
    "org.apache.kafka.connect.data.Time": (FieldKind.TEXT, partial(decode_time, scale=3)),
    "org.apache.kafka.connect.data.Timestamp": (FieldKind.TIMESTAMP, partial(decode_timestamp, scale=3)),
    "io.debezium.data.VariableScaleDecimal": (FieldKind.NUMBER, decode_decimal_struct),
    "io.debezium.data.Uuid": (FieldKind.IDENTIFIER, None),
    "io.debezium.time.Date": (FieldKind.DATE, decode_days),
    "io.debezium.time.Time": (FieldKind.TEXT, partial(decode_time, scale=3)),
    "io.debezium.time.MicroTime": (FieldKind.TEXT, partial(decode_time, scale=6)),
    "io.debezium.time.NanoTime": (FieldKind.TEXT, partial(decode_time, scale=9)),
    "io.debezium.time.Timestamp": (FieldKind.TIMESTAMP, partial(decode_timestamp, scale=3)),
    "io.debezium.time.MicroTimestamp": (FieldKind.TIMESTAMP, partial(decode_timestamp, scale=6)),
    "io.debezium.time.NanoTimestamp": (FieldKind.TIMESTAMP, partial(decode_timestamp, scale=9)),
    "io.debezium.time.ZonedTimestamp": (FieldKind.TIMESTAMP, None),
    "confluent.type.Decimal": (FieldKind.NUMBER, decode_decimal_struct),
    "google.protobuf.Timestamp": (FieldKind.TIMESTAMP, None),
    "google.type.Date": (FieldKind.DATE, format_date_struct),
}


def build_logical_node(logical_type: Any, scale: Any = 0) -> SchemaNode | None:
    """Return None unless `logical_type` is a name that this module decodes."""
    if type(logical_type) is not str or logical_type not in _LOGICAL_TYPES:
        return None
    return SchemaNode(_LOGICAL_TYPES[logical_type][0], logical_type, int(scale))


def get_schema_converter(node: SchemaNode, kind: FieldKind) -> Converter | None:
    """The converter from a value of `node` to a field of `kind`, or None if the value needs none."""
    convert = _LOGICAL_TYPES[node.logical_type][1] if node.logical_type else None
    if node.logical_type == _CONNECT_DECIMAL:
        convert = partial(decode_decimal, scale=node.scale)
    is_accepted = node.kind == FieldKind.TEXT or (node.kind == FieldKind.INTEGER and kind != FieldKind.TEXT)
    return _chain_format_text(convert) if kind in TEXT_KINDS and not is_accepted else convert


def get_schemaless_converter(kind: FieldKind, scale: int | None, *, decimals_are_text: bool) -> Converter | None:
    """The converter for a Debezium column without a schema. It rejects whatever has two possible readings."""
    if kind == FieldKind.DATE:
        return decode_days
    if kind == FieldKind.TIMESTAMP:
        return _reject_integer_timestamp if scale is None else partial(decode_timestamp, scale=scale)
    if kind not in NUMERIC_KINDS and scale is None:
        return None

    def convert_number(value: Any) -> Any:
        if type(value) is not str or decimals_are_text:
            return decode_decimal_struct(value)
        if scale is not None:
            return decode_decimal(value, scale)
        if BASE64.fullmatch(value):
            raise ValueError(
                f"is {value[:40]!r}, which may be a decimal in base64, and the message has no schema with its scale. "
                "Give the field the column's `scale`, or set `value.converter.decimal.format=NUMERIC` or "
                "`value.converter.schemas.enable=true` on the connector. If the source sends numbers as text, set "
                '`source.decimal_handling_mode = "string"`'
            )
        return value

    return _chain_format_text(convert_number) if kind in TEXT_KINDS else convert_number


def looks_like_base64(values: list[Any]) -> bool:
    texts = list(map(str, values))
    return all(map(BASE64.fullmatch, texts)) and any(text.endswith("=") for text in texts)


def format_text(value: Any) -> Any:
    """The text of a scalar. Any other value is left for the parser to reject."""
    match value:
        case bool():
            return str(value).lower()
        case Decimal() if value.is_finite() and abs(value.adjusted()) <= MAX_SCALE:
            return f"{value:f}"
        case date():
            return value.isoformat().replace("+00:00", "Z")
        case dict() | list() | bytes() | Decimal():
            return value
    return str(value)


def _chain_format_text(convert: Converter | None) -> Converter:
    return (lambda value: format_text(convert(value))) if convert else format_text


def _add_to_epoch(**duration: int) -> datetime:
    try:
        return _EPOCH + timedelta(**duration)
    except OverflowError:
        raise ValueError("is infinite, or outside the years 1 to 9999") from None


def _reject_integer_timestamp(value: Any) -> Any:
    if type(value) is int:
        raise ValueError(
            f"is {value}, and the message has no schema with its unit. Give the field a `scale` of 3 for milliseconds, "
            "6 for microseconds or 9 for nanoseconds, or set `value.converter.schemas.enable=true` on the connector"
        )
    return value
