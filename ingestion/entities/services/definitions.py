"""Defining entity types."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.forms import model_to_dict

from core import audit
from core.accounts.roles import Permission, require_permission
from core.errors import InvalidInput
from core.tables.constants import ERRORS_FILE_COLUMNS
from ingestion.entities.kinds import LABELS, get_active_loads
from ingestion.entities.label_templates import parse_label_template
from ingestion.entities.list_usage import check_linked_list
from ingestion.entities.models import Attribute, AttributeKind, EntityType
from ingestion.entities.services.recomputations import start_recomputation
from ingestion.entities.services.renames import rename_attributes

MAX_ATTRIBUTES = 100
MAX_DEFINITION_BYTES = 100_000


class _AttributeTable(msgspec.Struct, forbid_unknown_fields=True):
    kind: str
    required: bool = False
    match: bool = True
    to: str = ""
    list_name: str = msgspec.field(default="", name="list")
    renamed_from: str = ""


class _TypeFile(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    attributes: dict[str, object]
    label: str = ""
    unique_sources: bool = False


def read_definition(path: Path) -> tuple[EntityType, list[Attribute], dict[str, str]]:
    """Return the unsaved type and attributes of a TOML file, and its `renamed_from` values by attribute name."""
    location = str(path)
    try:
        if path.stat().st_size > MAX_DEFINITION_BYTES:
            raise InvalidInput(f"{path} is over {MAX_DEFINITION_BYTES // 1000} kB, too large to be a definition.")
        file = msgspec.toml.decode(path.read_text("utf-8-sig"), type=_TypeFile)
        attributes, previous_names = [], {}
        for name, table in file.attributes.items():
            location = f"{path}, attribute {name!r}"
            fields = msgspec.structs.asdict(msgspec.convert(table, _AttributeTable))
            if previous_name := fields.pop("renamed_from"):
                previous_names[name] = previous_name
            attributes.append(Attribute(name=name, **fields))
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"{location}: {error}.") from error
    return EntityType(name=file.name, label=file.label, unique_sources=file.unique_sources), attributes, previous_names


def check_definition(entity_type: EntityType, attributes: Sequence[Attribute]) -> None:
    _check_fields(entity_type, "The type")
    if not 1 <= len(attributes) <= MAX_ATTRIBUTES:
        raise InvalidInput(f"A type must have from 1 to {MAX_ATTRIBUTES} attributes; got {len(attributes)}.")
    names = Counter(attribute.name for attribute in attributes)
    for attribute in attributes:
        subject = f"Attribute {attribute.name!r}"
        if attribute.kind not in AttributeKind.values:
            raise InvalidInput(
                f"{subject} has the kind {attribute.kind!r}. The kinds are {', '.join(AttributeKind.values)}."
            )
        _check_fields(attribute, subject)
        if names[attribute.name] > 1 or attribute.name in ERRORS_FILE_COLUMNS:
            raise InvalidInput(f"{subject}: that name is taken.")
        if (attribute.kind == AttributeKind.REFERENCE) != bool(attribute.to):
            raise InvalidInput(
                f"{subject}: a reference needs `to`, the type that it points at, and no other kind has it."
            )
        if (attribute.kind == AttributeKind.ENTRY) != bool(attribute.list_name):
            raise InvalidInput(f"{subject}: an entry needs `list`, the name of its list, and no other kind has it.")
        if attribute.list_name:
            check_linked_list(attribute)
    for _, name in parse_label_template(entity_type.label):
        if name not in (None, "key", "source", *names):
            raise InvalidInput(f"The label uses {{{name}}}, which is not an attribute, `key` or `source`.")


@transaction.atomic
def define_type(
    *,
    definition: EntityType,
    attributes: Sequence[Attribute],
    acting_user: User,
    previous_names: Mapping[str, str] | None = None,
) -> EntityType:
    """Create or redefine the type of that name. Stored values stay, those of a removed attribute included.

    `previous_names` gives the former name of each renamed attribute, whose stored values move to the new name. That
    raises `Refused` while a load of the type is active.
    """
    require_permission(acting_user, Permission.ADMINISTER)
    check_definition(definition, attributes)
    entity_type, created = EntityType.objects.select_for_update(no_key=True).get_or_create(name=definition.name)
    before = _serialize_definition(entity_type, list(entity_type.attributes.all()))
    after = _serialize_definition(definition, attributes)
    renames = rename_attributes(entity_type, attributes, previous_names or {})
    if before == after and not renames:
        return entity_type
    entity_type.label, entity_type.unique_sources = definition.label, definition.unique_sources
    entity_type.revision += 1
    entity_type.save()
    entity_type.attributes.all().delete()
    Attribute.objects.bulk_create(Attribute(entity_type=entity_type, **fields) for fields in after["attributes"])
    audit.record_event(
        "entity_type.added" if created else "entity_type.changed",
        actor=acting_user,
        target=entity_type,
        **after,
        previous_names=renames,
    )
    if before["label"] != after["label"] and (entity_type.sources.exists() or get_active_loads(entity_type).exists()):
        start_recomputation(kind=LABELS.name, entity_type=entity_type.name, acting_user=acting_user)
    return entity_type


def _serialize_definition(entity_type: EntityType, attributes: Sequence[Attribute]) -> dict[str, Any]:
    return {
        "label": entity_type.label,
        "unique_sources": entity_type.unique_sources,
        "attributes": [model_to_dict(attribute, exclude=["id", "entity_type"]) for attribute in attributes],
    }


def _check_fields(row: EntityType | Attribute, subject: str) -> None:
    try:
        row.clean_fields(exclude=["entity_type"])
    except ValidationError as error:
        field, messages = next(iter(error.message_dict.items()))
        raise InvalidInput(f"{subject}, {field}: {messages[0]}") from error
