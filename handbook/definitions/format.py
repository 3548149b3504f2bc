"""The format of a list definition, as TOML or JSON."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import msgspec
import tomli_w
from msgspec import Struct

from core.errors import InvalidInput
from core.fields.kinds import FieldKind

# In a file's URL, it stands for the list's secret.
SECRET_PLACEHOLDER = "{secret}"

type FormatName = Literal["json", "avro", "protobuf", "json_schema"]


class Section(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    """A table of a definition. An unknown key is an error."""


class FieldDefinition(Section, kw_only=True, frozen=True):
    kind: FieldKind
    required: bool = False
    # At most one unarchived entry of the list has each value.
    unique: bool = False
    # A code that may repeat, and by which lookups can filter.
    indexed: bool = False
    case: Literal["upper", "lower"] | None = None
    pattern: str | None = None
    # A numeric code, padded with zeros to this many digits.
    digits: int | None = None
    max_length: int | None = None
    min: int | float | None = None
    max: int | float | None = None
    # For Debezium without schemas: the digits after the point of a decimal, or of a timestamp's seconds.
    scale: int | None = None
    to: str | None = None
    # For a referenced entry that arrives inside this one: each of its fields, with the input that holds the value.
    embeds: dict[str, str] = {}


class DeleteRule(Section, kw_only=True, frozen=True):
    """A message is a delete if the value at the path `when` is `equals`. Without an `id` path, its key is the id."""

    when: str
    equals: str | bool
    id: str = ""


class KafkaSettings(Section, kw_only=True, frozen=True):
    """How a topic's messages are written. The mapping file sets these for all of its lists."""

    format: FormatName = "json"
    envelope: Literal["none", "debezium"] = "none"
    # The connector's `decimal.handling.mode`, which a message without a schema does not show.
    decimal_handling_mode: Literal["precise", "string"] = "precise"
    # With these, a run asks the Debezium connector for an incremental snapshot.
    signal_topic: str = ""
    notification_topic: str = ""

    @property
    def is_debezium(self) -> bool:
        return self.envelope == "debezium"


class KafkaSource(KafkaSettings, kw_only=True, frozen=True, tag="kafka"):
    topic: str
    # The object that holds the inputs which have no entry in `paths`.
    root: str = ""
    paths: dict[str, str] = {}
    # The path of the row's version. "" means that the source has none.
    version: str | None = None
    # For a message key that is an object: the path of each key field in it. By default, the field's name.
    key_paths: dict[str, str] = {}
    deletes: DeleteRule | None = None


class FileSource(Section, kw_only=True, frozen=True, tag="file"):
    url: str
    # Where the URL may redirect to, besides its own origin.
    other_origins: list[str] = []
    # The rest are `ReadOptions`.
    columns: dict[str, str] = {}
    key_columns: list[str] = []
    encoding: str | None = None
    sheet: str | None = None
    decimal_mark: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    null_values: list[str] = []


class HttpSource(Section, kw_only=True, frozen=True, tag="http"):
    # A registered source, and one of its raw feeds.
    source: str
    feed: str
    paths: dict[str, str] = {}


class SqlSource(Section, kw_only=True, frozen=True, tag="sql"):
    query: str
    columns: dict[str, str] = {}


PulledSource = FileSource | HttpSource | SqlSource
Source = KafkaSource | PulledSource


class ListDefinition(Section, kw_only=True, frozen=True):
    name: str
    title: str = ""
    enabled: bool = True
    key: tuple[str, ...] = ("id",)
    display: str = "name"
    group_by: str | None = None
    coordinates: tuple[str, str] | None = None
    on_delete: Literal["review", "archive"] = "review"
    # Archiving this many entries needs the approval of a second administrator.
    approval_threshold: int | None = None
    fields: dict[str, FieldDefinition] = {}
    source: Source | None = None


def parse_definition(document: Any) -> ListDefinition:
    """Convert decoded TOML or JSON. Raises InvalidInput, naming the key at fault."""
    if isinstance(document, dict) and isinstance(fields := document.get("fields"), dict):
        # msgspec does not name the key of a mapping in its errors.
        for name, field in fields.items():
            convert_section(field, FieldDefinition, f"fields.{name}")
    return convert_section(document, ListDefinition, "")


def convert_section[T](document: Any, section_type: type[T], key: str) -> T:
    try:
        return msgspec.convert(document, section_type)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        raise build_definition_error(f"{key}{path.rstrip('`')}".lstrip(".") or "definition", f"{cause}.") from None


def parse_toml(text: str) -> ListDefinition:
    try:
        return parse_definition(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f"The definition is not valid TOML: {error}.", code="invalid_definition") from None


def dump_definition(definition: ListDefinition) -> dict[str, Any]:
    """The definition as JSON values, without the keys that have their defaults."""
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(definition))
    return document


def format_toml(definition: ListDefinition) -> str:
    return tomli_w.dumps(dump_definition(definition))


def build_definition_error(key: str, cause: str) -> InvalidInput:
    return InvalidInput(f"`{key}`: {cause}", code="invalid_definition")


@cache
def load_built_in_definitions() -> dict[str, ListDefinition]:
    documents = tomllib.loads((files("handbook.definitions") / "built_in.toml").read_text(encoding="utf-8"))
    return {name: parse_definition({"name": name, **document}) for name, document in documents.items()}
