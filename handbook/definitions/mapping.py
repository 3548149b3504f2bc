"""The file named by REFDESK_HANDBOOK_MAPPING: the consumer group, and source settings for the built-in lists."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from django.conf import settings
from django.core.checks import Error
from msgspec.structs import replace

from core.errors import InvalidInput
from handbook.definitions.format import (
    DeleteRule,
    KafkaSettings,
    KafkaSource,
    ListDefinition,
    Section,
    load_built_in_definitions,
)
from handbook.definitions.schema import get_input_names
from handbook.definitions.source_validation import check_debezium_settings


class ListSettings(Section, kw_only=True, frozen=True):
    topic: str = ""
    fields: dict[str, str] = {}
    # The `scale` of each of these fields.
    scales: dict[str, int] = {}


class SharedSettings(KafkaSettings, kw_only=True, frozen=True):
    group: str = "pin-handbook-talent-sync"
    root: str = ""
    key_id: str = ""
    deletes: DeleteRule | None = None
    fields: dict[str, str] = {}


@dataclass(frozen=True)
class MappingFile:
    shared: SharedSettings
    lists: dict[str, ListSettings]

    def apply_to(self, definition: ListDefinition) -> ListDefinition:
        """Return `definition` with each source setting that the file gives for it."""
        list_settings, source = self.lists.get(definition.name), definition.source
        if list_settings and list_settings.topic and source is None:
            source = KafkaSource(topic=list_settings.topic)
        if list_settings is None or not isinstance(source, KafkaSource):
            return definition
        names = get_input_names(definition)
        paths = source.paths | self.shared.fields | list_settings.fields
        source = replace(source, **self._get_kafka_settings())
        mapped_source = replace(
            source,
            topic=list_settings.topic or source.topic,
            root=self.shared.root or source.root,
            paths={name: path for name, path in paths.items() if name in names and (path or source.is_debezium)},
            key_paths={"id": self.shared.key_id} if self.shared.key_id else source.key_paths,
            deletes=self.shared.deletes or source.deletes,
        )
        scales = list_settings.scales
        fields = {
            name: replace(field, scale=scales.get(name, field.scale)) for name, field in definition.fields.items()
        }
        return replace(definition, source=mapped_source, fields=fields)

    def _get_kafka_settings(self) -> dict[str, Any]:
        defaults = msgspec.structs.asdict(KafkaSettings())
        return {name: value for name, default in defaults.items() if (value := getattr(self.shared, name)) != default}


def get_mapping_file() -> MappingFile:
    """Raises InvalidInput if the file cannot be read or names an unknown key."""
    return _load_mapping_file(settings.HANDBOOK_MAPPING)


def check_mapping_file(**_: Any) -> list[Error]:
    try:
        get_mapping_file()
    except InvalidInput as error:
        return [Error(str(error), id="handbook.E001")]
    return []


@cache
def _load_mapping_file(path: str) -> MappingFile:
    try:
        return _parse_mapping_file(tomllib.loads(Path(path).read_text(encoding="utf-8-sig") if path else ""))
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise InvalidInput(f"The mapping file {path} (REFDESK_HANDBOOK_MAPPING) cannot be used: {error}") from error


def _parse_mapping_file(document: dict[str, Any]) -> MappingFile:
    definitions = load_built_in_definitions()
    lists = {name: msgspec.convert(document.pop(name, {}), ListSettings) for name in definitions}
    mapping = MappingFile(msgspec.convert(document, SharedSettings), lists)
    inputs = {name: get_input_names(definition) for name, definition in definitions.items()}
    _reject_unknown_fields("[fields]", mapping.shared.fields, [item for names in inputs.values() for item in names])
    for name, list_settings in lists.items():
        _reject_unknown_fields(f"[{name}.fields]", list_settings.fields, inputs[name])
        _reject_unknown_fields(f"[{name}.scales]", list_settings.scales, list(definitions[name].fields))
    topics = []
    for definition in map(mapping.apply_to, definitions.values()):
        if isinstance(definition.source, KafkaSource):
            topics.append(definition.source.topic)
            for key, cause in check_debezium_settings(definition, definition.source):
                raise ValueError(f"`{key}` of {definition.name} {cause}")
    if len(set(topics)) < len(topics):
        raise ValueError("each list needs a topic of its own")
    return mapping


def _reject_unknown_fields(section: str, paths: dict[str, Any], names: list[str]) -> None:
    if unknown := sorted(paths.keys() - set(names)):
        raise ValueError(f"{section} has no field `{unknown[0]}`; its fields are {', '.join(dict.fromkeys(names))}")
