"""An entry's values on a page."""

from typing import Any


def format_value(value: Any) -> str | None:
    """A stored value as text, with no localization: a year or a code gets no thousands separator."""
    if isinstance(value, dict):
        return "; ".join(f"{language}: {name}" for language, name in value.items())
    if isinstance(value, bool):
        return "true" if value else "false"
    return None if value is None else str(value)
