"""Which column or path of a definition's `[source]` fills each field."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from core.fields.paths import parse_path
from handbook.definitions.format import KafkaSource


def get_source_columns(source: Any) -> dict[str, str]:
    """By input, the columns that `source` names. Any other input is read under its own name."""
    columns = dict(getattr(source, _get_option(source), {}))
    if isinstance(source, KafkaSource) and source.version is not None:
        columns["version"] = source.version
    return columns


def set_source_columns(source: Any, column_by_field: Mapping[str, str]) -> Any:
    """Return `source` with these columns. "" for `version` means that the source has none."""
    if not hasattr(source, option := _get_option(source)):
        return source
    # A path that is given does not start at `root`, so with one even a field's own name says something.
    has_root = bool(parse_path(getattr(source, "root", "")))
    columns = {name: column for name, column in column_by_field.items() if has_root or column != name}
    if isinstance(source, KafkaSource):
        source = replace(source, version=columns.pop("version", None))
    return replace(source, **{option: columns})


def _get_option(source: Any) -> str:
    return "paths" if hasattr(source, "paths") else "columns"
