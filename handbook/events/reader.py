"""Validates a decoded row against its list's schema, and turns it into an event."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

from core.fields.kinds import MAX_ID_LENGTH, Parser
from core.fields.paths import JsonPath, resolve_path
from handbook.definitions.schema import Embedding, ListSchema, Values
from handbook.events.messages import EmbeddedRow, Event, Poison, RejectionReason, compute_digest
from handbook.keys import build_key, get_external_id, join_id_parts, split_id_parts

MAX_QUOTED_LENGTH = 60


class RowReader:
    def __init__(
        self, schema: ListSchema, paths: Mapping[str, JsonPath], *, required_embeddings: Iterable[str] = ()
    ) -> None:
        """`paths` has the path of each input that rows provide; any other field keeps its stored value.

        A row that refers to one of the lists in `required_embeddings` must embed that entry.
        """
        self.schema = schema
        self._paths = paths
        self._key_fields = schema.definition.key
        self._required_embeddings = set(required_embeddings)
        provided = [item for item in schema.inputs.values() if item.name in paths]
        # This runs for every field of every message, so each enclosing object is looked up once.
        self._inputs_by_parent: dict[JsonPath, list[tuple[str, str, Parser]]] = {}
        for item in provided:
            path = paths[item.name]
            self._inputs_by_parent.setdefault(path[:-1], []).append((item.name, path[-1], item.parse))
        self._blank_values: Values = dict.fromkeys([*(item.name for item in provided), *self._key_fields])
        self._required_names = [name for name in self._blank_values if schema.inputs[name].is_required]
        # Many rows embed the same entry.
        self._get_embedded_row = lru_cache(maxsize=20_000)(self._build_embedded_row)

    @classmethod
    def for_flat_rows(cls, schema: ListSchema, names: Iterable[str] | None = None) -> RowReader:
        """A reader of rows that hold each input under its own name. `names` are the inputs provided; all by default."""
        return cls(schema, {name: (name,) for name in (schema.inputs if names is None else names)})

    def read_row(self, row: dict[str, Any]) -> Event | Poison:
        values = self._blank_values.copy()
        for parent_path, inputs in self._inputs_by_parent.items():
            parent: Any = row
            for segment in parent_path:
                if type(parent) is dict:
                    parent = parent.get(segment)
                elif type(parent) is list and segment.isdecimal():
                    parent = resolve_path(parent, (segment,))
            if type(parent) is not dict:
                if parent is None:
                    continue
                if type(parent) is not list or not inputs[0][1].isdecimal():
                    return self._reject(
                        row, inputs[0][0], "invalid", f"must be in an object, not in {_quote_value(parent)}"
                    )
                parent = {str(index): element for index, element in enumerate(parent)}
            for name, segment, parse in inputs:
                if (value := parent.get(segment)) is not None and value != "":
                    try:
                        values[name] = parse(value)
                    except ValueError as error:
                        return self._reject(row, name, "invalid", f"{error}, and is {_quote_value(value)}")
        for name in self._required_names:
            if values[name] is None:
                return self._reject(row, name, "missing", "is missing")
        return self._build_event(row, values)

    def read_key(self, document: Any, paths: Mapping[str, JsonPath] | None = None) -> str | None:
        """The key of the entry whose key fields are at `paths` in `document`, or None if they are not all valid."""
        paths = paths or self._paths
        parts = [self._read_value(name, document, paths.get(name)) for name in self._key_fields]
        if None in parts or len(external_id := self._join_key_parts(parts)) > MAX_ID_LENGTH:
            return None
        return build_key(self.schema.name, external_id)

    def parse_id(self, external_id: Any) -> str | None:
        """The key of the entry with this id, which for several key fields is `a:b`. None if the id is not valid."""
        parts = split_id_parts(str(external_id)) if len(self._key_fields) > 1 else [external_id]
        if len(parts) != len(self._key_fields):
            return None
        return self.read_key(parts, {name: (str(index),) for index, name in enumerate(self._key_fields)})

    def _build_event(self, row: dict[str, Any], values: Values) -> Event | Poison:
        external_id = values.pop("id", None)
        if type(external_id) is not str:
            parts = [values[name] for name in self._key_fields] if external_id is None else [external_id]
            external_id = self._join_key_parts(parts)
        if len(external_id) > MAX_ID_LENGTH:
            return self._reject(row, self._key_fields[0], "invalid", f"makes an id of over {MAX_ID_LENGTH} characters")
        version, event_id = values.pop("version", None), values.pop("event_id", None)
        embedded: tuple[EmbeddedRow, ...] = ()
        for embedding in self.schema.embeddings:
            inputs = map(values.get, embedding.input_by_field.values())
            embedded_row = self._get_embedded_row(embedding.field_name, values.get(embedding.field_name), *inputs)
            if isinstance(embedded_row, str):
                return self._reject(row, embedded_row, "missing", "is missing")
            if embedded_row is not None:
                embedded += (embedded_row,)
            for name in embedding.own_inputs:
                values.pop(name, None)
        name = self.schema.name
        digest = compute_digest(values, version)
        return Event(name, f"{name}:{external_id}", values, version, event_id, digest, embedded=embedded)

    def _build_embedded_row(self, field_name: str, external_id: str | None, *inputs: Any) -> EmbeddedRow | str | None:
        """Return the embedded entry, or the name of the input that it lacks, or None if the row embeds nothing."""
        embedding = next(item for item in self.schema.embeddings if item.field_name == field_name)
        given = dict(zip(embedding.input_by_field.values(), inputs, strict=True))
        is_present = any(given[name] is not None for name in embedding.required_inputs or embedding.own_inputs)
        if external_id is None:
            return field_name if is_present else None
        if not is_present and embedding.list_name not in self._required_embeddings:
            return None
        if missing := next((name for name in embedding.required_inputs if given[name] is None), None):
            return missing
        values = {target: given[name] for target, name in embedding.input_by_field.items() if name in self._paths}
        key = build_key(embedding.list_name, external_id)
        return EmbeddedRow(embedding.list_name, key, values, compute_digest(values, None))

    def _join_key_parts(self, parts: list[Any]) -> str:
        return str(parts[0]) if len(parts) == 1 else join_id_parts(parts)

    def _read_value(self, name: str, document: Any, path: JsonPath | None) -> Any:
        value = None if path is None else resolve_path(document, path)
        try:
            return None if value is None or value == "" else self.schema.inputs[name].parse(value)
        except ValueError:
            return None

    def _reject(self, row: dict[str, Any], name: str, kind: str, cause: str) -> Poison:
        reason = RejectionReason(f"{kind}_{name}", f"`{'.'.join(self._paths.get(name, (name,)))}` {cause}.", name)
        return self.build_poison(row, reason)

    def build_poison(self, row: dict[str, Any], reason: RejectionReason) -> Poison:
        """A rejection of `row` that keeps whichever of its keys and version can be read."""
        version = self._read_value("version", row, self._paths.get("version"))
        mentioned = tuple(filter(None, (self._read_mention(row, item) for item in self.schema.embeddings)))
        return Poison(self.schema.name, self.read_key(row), reason, version, embedded=mentioned)

    def _read_mention(self, row: dict[str, Any], embedding: Embedding) -> EmbeddedRow | None:
        external_id = self._read_value(embedding.field_name, row, self._paths.get(embedding.field_name))
        return EmbeddedRow(embedding.list_name, build_key(embedding.list_name, external_id)) if external_id else None


def build_flat_row(schema: ListSchema, event: Event) -> dict[str, Any]:
    """The row from which `RowReader.for_flat_rows` reads `event` again."""
    row = {"id": get_external_id(event.key), "version": event.version, "event_id": event.event_id, **event.values}
    for embedding in schema.embeddings:
        key = build_key(embedding.list_name, str(event.values.get(embedding.field_name)))
        values = next((item.values for item in event.embedded if item.key == key), None) or {}
        row |= {name: values[target] for target, name in embedding.input_by_field.items() if target in values}
    return row


def _quote_value(value: Any) -> str:
    """`repr` also escapes NUL, which PostgreSQL cannot store."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    quoted = str(value) if isinstance(value, Decimal) else repr(value)
    return quoted if len(quoted) <= MAX_QUOTED_LENGTH else f"{quoted[:MAX_QUOTED_LENGTH]}…"
