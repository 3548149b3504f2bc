from typing import Any

import msgspec
from django import template
from django.utils.text import Truncator

register = template.Library()
_ENCODER = msgspec.json.Encoder(decimal_format="number")


@register.filter
def format_value(value: Any) -> str:
    """Return text unchanged, and any other value as JSON without ASCII escapes."""
    return value if isinstance(value, str) else _ENCODER.encode(value).decode()


@register.filter
def format_pairs(values: dict[str, Any] | None) -> str:
    """A template loop would not do, because a supplier's warehouse named `items` shadows `dict.items`."""
    return " · ".join(f"{name}: {Truncator(format_value(value)).chars(60)}" for name, value in (values or {}).items())
