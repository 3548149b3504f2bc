"""The rules that a definition must satisfy, alone and beside the other lists."""

import math
import re
from collections.abc import Iterator, Mapping

from core.fields.kinds import MAX_ID_LENGTH, FieldKind
from core.fields.paths import parse_path
from handbook.definitions.format import FieldDefinition, KafkaSource, ListDefinition, build_definition_error
from handbook.definitions.schema import get_input_names
from handbook.definitions.source_validation import check_debezium_settings, check_pulled_source

MAX_LIST_COUNT = 500
MAX_FIELD_COUNT = 100
MAX_KEY_FIELD_COUNT = 5
MAX_NAME_LENGTH = 50
MAX_TITLE_LENGTH = 100
MAX_PATH_DEPTH = 10
MAX_FIELD_LENGTH = 10_000
MAX_DIGITS = 18

# Refdesk's own topics, routes and admin pages have these names.
RESERVED_LIST_NAMES = frozenset(
    [
        "approval",
        "approvals",
        "candidate",
        "conflict",
        "conflicts",
        "deadletter",
        "decision",
        "deletes",
        "dlq",
        "entry",
        "lists",
        "publisher",
        "referencelist",
        "resyncrun",
        "snapshots",
        "verify",
        "waitingevent",
    ]
)
# Keys of published events and snapshot rows, inputs of every list, and query parameters.
RESERVED_FIELD_NAMES = frozenset(
    [
        "as_of",
        "cursor",
        "descendants_of",
        "event_id",
        "event_type",
        "id",
        "is_archived",
        "limit",
        "occurred_at",
        "q",
        "replaced_by",
        "replica_version",
        "snapshot_date",
        "type",
        "version",
    ]
)

_NAME = re.compile(rf"[a-z][a-z0-9_]{{0,{MAX_NAME_LENGTH - 1}}}")
_NAME_RULE = f"must be 1 to {MAX_NAME_LENGTH} lower-case letters, digits and underscores, starting with a letter"
TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")
TEXT_KINDS = (FieldKind.TEXT, FieldKind.IDENTIFIER)
NUMERIC_KINDS = (FieldKind.INTEGER, FieldKind.FLOAT, FieldKind.NUMBER)
KEY_KINDS = (*TEXT_KINDS, FieldKind.INTEGER, FieldKind.DATE, FieldKind.REFERENCE)
KINDS_BY_OPTION = {
    "unique": KEY_KINDS,
    "indexed": (FieldKind.IDENTIFIER,),
    "case": (*TEXT_KINDS, FieldKind.REFERENCE),
    "pattern": TEXT_KINDS,
    "digits": (FieldKind.IDENTIFIER, FieldKind.REFERENCE),
    "max_length": (FieldKind.TEXT,),
    "min": NUMERIC_KINDS,
    "max": NUMERIC_KINDS,
    "scale": (*NUMERIC_KINDS, *TEXT_KINDS, FieldKind.REFERENCE, FieldKind.TIMESTAMP),
    "to": (FieldKind.REFERENCE,),
    "embeds": (FieldKind.REFERENCE,),
}

# The key at fault, and the cause.
type Violations = Iterator[tuple[str, str]]


def validate_definition(definition: ListDefinition, others: Mapping[str, ListDefinition], topic_prefix: str) -> None:
    """Raise InvalidInput for the first violation. `others` are the existing lists, with the mapping file applied."""
    lists = {**others, definition.name: definition}
    for key, cause in _find_violations(definition, lists, topic_prefix):
        raise build_definition_error(key, cause)


def _find_violations(definition: ListDefinition, lists: Mapping[str, ListDefinition], topic_prefix: str) -> Violations:
    yield from _check_list(definition, len(lists))
    for name, field in definition.fields.items():
        yield from _check_field(f"fields.{name}", name, field, lists)
    yield from _check_key(definition)
    yield from _check_field_roles(definition)
    for host in lists.values():
        for name, field in host.fields.items():
            if field.embeds and definition.name in (host.name, field.to):
                key = f"fields.{name}.embeds" if host is definition else "fields"
                yield from ((key, cause) for cause in _check_embedding(host, name, lists))
    if isinstance(definition.source, KafkaSource):
        yield from _check_kafka_source(definition, definition.source, lists, topic_prefix)
    elif definition.source:
        yield from check_pulled_source(definition, definition.source)


def _check_list(definition: ListDefinition, list_count: int) -> Violations:
    if not _NAME.fullmatch(definition.name):
        yield "name", f"{_NAME_RULE}; got {definition.name!r}."
    if definition.name in RESERVED_LIST_NAMES:
        yield "name", f"{definition.name!r} is reserved for a topic or route of Refdesk."
    if list_count > MAX_LIST_COUNT:
        yield "name", f"there can be at most {MAX_LIST_COUNT} lists."
    if len(definition.title) > MAX_TITLE_LENGTH or not definition.title.isprintable():
        yield "title", f"must be at most {MAX_TITLE_LENGTH} printable characters."
    if (threshold := definition.approval_threshold) is not None and threshold < 1:
        yield "approval_threshold", f"must be at least 1; got {threshold}. Leave it out to turn approval off."
    if len(definition.fields) > MAX_FIELD_COUNT:
        yield "fields", f"a list has at most {MAX_FIELD_COUNT} fields; got {len(definition.fields)}."


def _check_field(key: str, name: str, field: FieldDefinition, lists: Mapping[str, ListDefinition]) -> Violations:
    if not _NAME.fullmatch(name):
        yield key, f"a field's name {_NAME_RULE}."
    if name in RESERVED_FIELD_NAMES and name != "id":
        yield key, f"{name!r} is reserved. Give the field another name, and map the source's column to it."
    defaults = FieldDefinition(kind=field.kind)
    for option, kinds in KINDS_BY_OPTION.items():
        if getattr(field, option) != getattr(defaults, option) and field.kind not in kinds:
            yield f"{key}.{option}", f"applies only to the kinds {', '.join(kinds)}, not to {field.kind}."
    if field.kind == FieldKind.REFERENCE and field.to not in lists:
        yield f"{key}.to", f"must name a list ({', '.join(list(lists)[:20])}); got {field.to!r}."
    for option, limit in (("digits", MAX_DIGITS), ("max_length", MAX_FIELD_LENGTH)):
        if (value := getattr(field, option)) is not None and not 1 <= value <= limit:
            yield f"{key}.{option}", f"must be between 1 and {limit}; got {value}."
    if field.unique and field.max_length:
        yield f"{key}.max_length", "cannot be set on a unique field, whose values must fit in an index."
    if any(isinstance(bound, float) and not math.isfinite(bound) for bound in (field.min, field.max)):
        yield key, "`min` and `max` must be finite."
    if field.min is not None and field.max is not None and field.min > field.max:
        yield f"{key}.min", f"{field.min} is greater than `max`, {field.max}."
    try:
        re.compile(field.pattern or "")
    except (re.PatternError, OverflowError, RecursionError) as error:
        yield f"{key}.pattern", f"is not a regular expression: {error}."


def _check_key(definition: ListDefinition) -> Violations:
    key = definition.key
    if not 1 <= len(key) <= MAX_KEY_FIELD_COUNT or len(set(key)) < len(key):
        yield "key", f"must name 1 to {MAX_KEY_FIELD_COUNT} different fields; got {list(key)}."
    if key != ("id",) and "id" in (*key, *definition.fields):
        yield "key", "`id` is the name of the whole key, so a part of the key or another field needs a different name."
    for name in key:
        if (field := definition.fields.get(name)) is None:
            if name != "id":
                yield "key", f"{name!r} is not under [fields]."
        elif field.kind not in KEY_KINDS or (field.max_length or 0) > MAX_ID_LENGTH:
            yield "key", f"{name!r} is of kind {field.kind}; a key field is one of {', '.join(KEY_KINDS)}."
        elif name == "id" and field.kind == FieldKind.REFERENCE:
            yield "fields.id.kind", "`id` cannot be a reference. Give the field another name, and put that in `key`."


def _check_field_roles(definition: ListDefinition) -> Violations:
    kinds = {name: field.kind for name, field in definition.fields.items() if name != "id"}
    if definition.display != "id" and kinds.get(definition.display) not in TEXT_KINDS:
        yield "display", f"must be `id` or a text or identifier field; got {definition.display!r}."
    if definition.group_by is not None and kinds.get(definition.group_by) not in KEY_KINDS:
        yield "group_by", f"must be a field of kind {', '.join(KEY_KINDS)}; got {definition.group_by!r}."
    for name in definition.coordinates or ():
        if kinds.get(name) not in NUMERIC_KINDS:
            yield "coordinates", f"must be two numeric fields, latitude first; got {name!r}."


def _check_embedding(host: ListDefinition, name: str, lists: Mapping[str, ListDefinition]) -> Iterator[str]:
    field = host.fields[name]
    target = lists[str(field.to)]
    context = f"{host.name}.{name} embeds {target.name}"
    if target.key != ("id",) or any(other.embeds for other in target.fields.values()):
        yield f"{context}, which must therefore have the key `id` and embed no list itself."
    for target_name, input_name in field.embeds.items():
        target_field = target.fields.get(target_name)
        if target_field is None or target_name == "id" or target_field.kind == FieldKind.TRANSLATIONS:
            yield f"{context}, which has no field {target_name!r} that can be embedded."
        if not _NAME.fullmatch(input_name) or input_name in RESERVED_FIELD_NAMES:
            yield f"{context}: the input {input_name!r} {_NAME_RULE}, and not be reserved."
    if set(field.embeds.values()) <= host.fields.keys():
        yield f"{context}, but has no input of its own for it."
    for target_name, target_field in target.fields.items():
        if target_field.required and target_name not in ("id", *field.embeds):
            yield f"{context} without its required field {target_name!r}."


def _check_kafka_source(
    definition: ListDefinition, source: KafkaSource, lists: Mapping[str, ListDefinition], topic_prefix: str
) -> Violations:
    if not TOPIC_NAME.fullmatch(source.topic) or source.topic in (".", ".."):
        yield "source.topic", f"must be 1 to 249 letters, digits, dots, hyphens and underscores; got {source.topic!r}."
    if source.topic == f"{topic_prefix}.{definition.name}.v1":
        yield "source.topic", f"{source.topic} is the topic to which Refdesk publishes this list."
    for other in lists.values():
        if other is not definition and isinstance(other.source, KafkaSource) and other.source.topic == source.topic:
            yield "source.topic", f"the list {other.name} reads {source.topic}, and each list needs a topic of its own."
    yield from check_debezium_settings(definition, source)
    for option, paths, names in (
        ("paths", source.paths, get_input_names(definition)),
        ("key_paths", source.key_paths, definition.key),
    ):
        for name, path in paths.items():
            if name not in names:
                yield f"source.{option}.{name}", f"there is no such field; the fields are {', '.join(names)}."
            is_unmapped = source.is_debezium and option == "paths" and not path
            if not (is_unmapped or 1 <= len(parse_path(path)) <= MAX_PATH_DEPTH):
                yield f"source.{option}.{name}", f"must be a path of 1 to {MAX_PATH_DEPTH} segments; got {path!r}."
