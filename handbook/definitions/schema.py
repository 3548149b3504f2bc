"""A definition compiled for use: its parsers, its references, and the values that are derived from an entry."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson
from anyascii import anyascii

from core.fields import kinds
from core.fields.kinds import MAX_TEXT_LENGTH, FieldKind, Parser
from handbook.definitions.format import FieldDefinition, KafkaSource, ListDefinition, PulledSource
from handbook.timestamps import to_microseconds

# An entry's values by field name, in the order of the definition.
type Values = dict[str, Any]

METADATA_INPUTS = ("version", "event_id")
_parse_bigint = kinds.make_integer_parser()


class Input(NamedTuple):
    """One value that a message or a file's row may hold."""

    name: str
    kind: FieldKind
    parse: Parser
    is_required: bool = False


class Embedding(NamedTuple):
    """A reference whose target arrives inside the referring entry."""

    field_name: str
    list_name: str
    # The target's field, and the input that holds its value.
    input_by_field: dict[str, str]
    # The inputs that exist only for the target, and those of them without which it counts as absent.
    own_inputs: tuple[str, ...]
    required_inputs: tuple[str, ...]


class ListSchema:
    def __init__(self, definition: ListDefinition, definitions: Mapping[str, ListDefinition]) -> None:
        """`definitions` holds every list, by name."""
        self.definition = definition
        self.name = definition.name
        self.label = definition.name.replace("_", " ")
        self.title = definition.title or self.label.capitalize()
        self.fields = {name: field for name, field in definition.fields.items() if name != "id"}
        # By field, the list that it refers to.
        self.references = {name: field.to for name, field in self.fields.items() if field.to}
        self.parent_fields = [name for name, target in self.references.items() if target == self.name]
        self.unique_fields = [name for name, field in self.fields.items() if field.unique]
        self.tagged_fields = [name for name, field in self.fields.items() if field.to or field.indexed or field.unique]
        self.code_fields = [name for name, field in self.fields.items() if field.unique or field.indexed]
        self.translation_fields = [name for name, field in self.fields.items() if field.kind == FieldKind.TRANSLATIONS]
        self.embeddings = [
            _compile_embedding(name, self.fields, definitions[self.references[name]])
            for name, field in self.fields.items()
            if field.embeds
        ]
        self.inputs = self._compile_inputs(definitions)

    @property
    def topic(self) -> str | None:
        """The source's topic, if the list has one."""
        source = self.definition.source
        return source.topic if isinstance(source, KafkaSource) else None

    @property
    def is_debezium(self) -> bool:
        source = self.definition.source
        return isinstance(source, KafkaSource) and source.is_debezium

    @property
    def signal_topic(self) -> str:
        source = self.definition.source
        return source.signal_topic if isinstance(source, KafkaSource) else ""

    @property
    def is_pulled(self) -> bool:
        return isinstance(self.definition.source, PulledSource)

    def get_display_name(self, external_id: str, values: Values) -> str:
        return values.get(self.definition.display) or external_id

    def get_search_aliases(self, values: Values) -> str | None:
        names = (name for field in self.translation_fields for name in (values[field] or {}).values())
        return "\n".join(dict.fromkeys(map(normalize_search_text, names))) or None

    def build_tag(self, field_name: str, value: Any) -> str:
        """The text under which a reference, an indexed code or a unique value is stored."""
        return f"{self.name}.{field_name}={value}"

    def get_unique_tags(self, values: Values) -> list[str]:
        return [self.build_tag(name, values[name]) for name in self.unique_fields if values.get(name) is not None]

    def get_values(self, state: Mapping[str, Any]) -> Values:
        """The values of today's fields in a published state."""
        return {name: state.get(name) for name in self.fields}

    def _compile_inputs(self, definitions: Mapping[str, ListDefinition]) -> dict[str, Input]:
        key = self.definition.key
        fields = self.definition.fields
        if key == ("id",):
            fields = {"id": FieldDefinition(kind=FieldKind.IDENTIFIER)} | fields
        inputs = [
            Input(name, field.kind, _compile_parser(field), field.required or name in key)
            for name, field in fields.items()
        ]
        for embedding in self.embeddings:
            target_fields = definitions[embedding.list_name].fields
            inputs += [
                Input(name, target_fields[target_name].kind, _compile_parser(target_fields[target_name]))
                for target_name, name in embedding.input_by_field.items()
                if name in embedding.own_inputs
            ]
        inputs.append(Input("version", FieldKind.IDENTIFIER, parse_version))
        inputs.append(Input("event_id", FieldKind.IDENTIFIER, kinds.parse_identifier))
        return {item.name: item for item in inputs}


def get_input_names(definition: ListDefinition) -> list[str]:
    embedded = (name for field in definition.fields.values() for name in field.embeds.values())
    return list(dict.fromkeys([*definition.key, *definition.fields, *embedded, *METADATA_INPUTS]))


def parse_version(value: Any) -> int:
    """A timestamp counts as its microseconds since 1970, so that all versions compare as integers."""
    try:
        if type(value) is not int and kinds.RFC_3339.fullmatch(str(value).strip()):
            return to_microseconds(kinds.parse_datetime(value))
        return _parse_bigint(value)  # type: ignore[no-any-return]
    except ValueError:
        raise ValueError("must be an integer or an RFC 3339 timestamp") from None


def encode_state(
    external_id: str, replica_version: int, is_archived: bool, values: Values, replaced_by: str | None
) -> str:
    """An entry as it is stored and published. Snapshots contain these bytes."""
    state = {"replica_version": replica_version, "id": external_id, "is_archived": is_archived, **values}
    if replaced_by is not None:
        state["replaced_by"] = replaced_by
    return orjson.dumps(state).decode()


def normalize_search_text(text: str) -> str:
    """The form in which names are searched and compared: no case, no accents, and short enough to index."""
    return (text if text.isascii() else anyascii(text.casefold())).lower()[:MAX_TEXT_LENGTH]


def _compile_embedding(name: str, fields: Mapping[str, FieldDefinition], target: ListDefinition) -> Embedding:
    embeds = fields[name].embeds
    input_by_field = {target_name: embeds[target_name] for target_name in target.fields if target_name in embeds}
    own = {target_name: item for target_name, item in input_by_field.items() if item not in fields}
    required = tuple(item for target_name, item in own.items() if target.fields[target_name].required)
    return Embedding(name, target.name, input_by_field, tuple(own.values()), required)


def _compile_parser(field: FieldDefinition) -> Parser:
    match field.kind:
        case FieldKind.INTEGER:
            return kinds.make_integer_parser(field.min, field.max)
        case FieldKind.FLOAT:
            return kinds.make_float_parser(field.min, field.max)
        case FieldKind.NUMBER:
            return kinds.make_number_parser(field.min, field.max)
        case FieldKind.BOOLEAN:
            return kinds.parse_boolean
        case FieldKind.DATE:
            return kinds.parse_date
        case FieldKind.TIMESTAMP:
            return kinds.parse_timestamp
        case FieldKind.TRANSLATIONS:
            return kinds.parse_translations
        case FieldKind.TEXT:
            return _add_text_rules(kinds.make_text_parser(field.max_length or MAX_TEXT_LENGTH), field)
        case FieldKind.IDENTIFIER | FieldKind.REFERENCE:
            parse = _make_padded_parser(field.digits) if field.digits else kinds.parse_identifier
            return _add_text_rules(parse, field)


def _make_padded_parser(digit_count: int) -> Parser:
    parse_integer = kinds.make_integer_parser(0, 10**digit_count - 1)
    return lambda value: f"{parse_integer(value):0{digit_count}d}"


def _add_text_rules(parse: Parser, field: FieldDefinition) -> Parser:
    if not (field.case or field.pattern):
        return parse
    convert_case: Parser = str if field.case is None else getattr(str, field.case)
    pattern = re.compile(field.pattern) if field.pattern else None

    def parse_value(value: Any) -> str | None:
        if (text := parse(value)) is None:
            return None
        text = convert_case(text)
        if pattern and not pattern.fullmatch(text):
            raise ValueError(f"must match the pattern {pattern.pattern}")
        return str(text)

    return parse_value
