"""Reads a list's inputs from a deserialized message, whose values may be encoded, absent or unavailable."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from core.fields.paths import JsonPath, resolve_path
from handbook.definitions.format import KafkaSource
from handbook.definitions.schema import ListSchema
from handbook.events.messages import Event, Poison, RejectionReason
from handbook.events.reader import RowReader
from handbook.formats import debezium
from handbook.formats.logical_types import Converter, get_schema_converter, get_schemaless_converter
from handbook.formats.schema_nodes import SchemaNode


class ColumnReader:
    def __init__(
        self, schema: ListSchema, source: KafkaSource, paths: Mapping[str, JsonPath], embedded_only: Sequence[str] = ()
    ) -> None:
        """`paths` has the path of each input. `embedded_only` names the lists whose entries a row must embed."""
        self._schema, self._source, self._paths, self._embedded_only = schema, source, paths, embedded_only
        self._get_reader = lru_cache(maxsize=64)(self._build_reader)
        self._get_converters = lru_cache(maxsize=64)(self._build_converters)
        self.reader = self._get_reader(())
        # Debezium sends whole rows, so each of these columns must be in every one.
        self._columns = {
            path[1]: name for name, path in paths.items() if source.is_debezium and path[0] == "after" and path[1:]
        }

    def read_row(self, document: dict[str, Any], node: SchemaNode | None, raw: bytes) -> Event | Poison:
        """`node` is the schema of `document`, which is decoded in place. `raw` is the message's value."""
        unavailable_names: tuple[str, ...] = ()
        if raw.find(debezium.UNAVAILABLE_BYTES) >= 0 or raw.find(debezium.UNAVAILABLE_BASE64) >= 0:
            unavailable_names = tuple(n for n, path in self._paths.items() if debezium.is_unavailable(document, path))
        reader = self._get_reader(unavailable_names)
        reason = self._convert_values(document, node, unavailable_names)
        if self._columns:
            reason = self._find_absent_column(document["after"], node and node.fields.get("after")) or reason
        if reason:
            poison = reader.build_poison(document, reason)
            if reason.field in self._schema.definition.key:
                poison.key = None  # The value is still encoded.
            return poison
        message = reader.read_row(document)
        if type(message) is Event:
            message.unavailable_fields = unavailable_names
        return message

    def read_key(self, document: Any, node: SchemaNode | None) -> str | None:
        return None if self._convert_values(document, node, ()) else self.reader.read_key(document)

    def _build_reader(self, unavailable_names: tuple[str, ...]) -> RowReader:
        paths = {name: path for name, path in self._paths.items() if name not in unavailable_names}
        return RowReader(self._schema, paths, required_embeddings=self._embedded_only)

    def _build_converters(self, root: SchemaNode | None) -> list[tuple[str, JsonPath, str, Converter]]:
        """For each value that needs a conversion: its input, the path of its parent, its name there, its converter."""
        converters: dict[JsonPath, tuple[str, JsonPath, str, Converter]] = {}
        for name, path in self._paths.items():
            if convert := self._get_converter(name, root and root.find_node(path)):
                # Two inputs may share a value, which is converted once.
                converters.setdefault(path, (name, path[:-1], path[-1], convert))
        return list(converters.values())

    def _get_converter(self, name: str, node: SchemaNode | None) -> Converter | None:
        kind, field = self._schema.inputs[name].kind, self._schema.definition.fields.get(name)
        if node and (node.kind or not node.fields):
            return get_schema_converter(node, kind)
        if not self._source.is_debezium:
            return None
        decimals_are_text = self._source.decimal_handling_mode == "string"
        return get_schemaless_converter(kind, field.scale if field else None, decimals_are_text=decimals_are_text)

    def _convert_values(self, document: Any, node: SchemaNode | None, skipped: Sequence[str]) -> RejectionReason | None:
        """Convert every value that can be, and return why the first other one cannot."""
        reason = None
        for name, parent_path, segment, convert in self._get_converters(node):
            parent = resolve_path(document, parent_path)
            if type(parent) is dict and (value := parent.get(segment)) is not None and name not in skipped:
                try:
                    parent[segment] = convert(value)
                except ValueError as error:
                    text = f"`{'.'.join(self._paths[name])}` {error}."
                    reason = reason or RejectionReason(f"invalid_{name}", text, name)
        return reason

    def _find_absent_column(self, row: dict[str, Any], node: SchemaNode | None) -> RejectionReason | None:
        if self._columns.keys() <= row.keys():
            return None
        # Protobuf leaves out a null.
        for column, name in self._columns.items():
            if column not in row and not (node and column in node.fields):
                text = (
                    f"The row has no column `{column}`. If the source renamed it, give `{name}` the new name as its "
                    'path and replay. If the table has no such column, give it the path "".'
                )
                return RejectionReason("missing_column", text)
        return None
