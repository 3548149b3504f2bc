"""Moving stored values to an attribute's new name."""

from collections.abc import Mapping, Sequence

from core.db.locks import try_acquire_lock
from core.db.sql import Statements
from core.errors import InvalidInput, Refused
from core.jobs.uploads.mappings import rename_mapped_fields
from ingestion.entities.kinds import get_active_loads
from ingestion.entities.models import ATTRIBUTE_NAMES_LOCK, Attribute, EntityType, RowCacheRun

sql = Statements("ingestion.entities")


def lock_for_rename(entity_type: EntityType) -> None:
    """Block loads of the type until the transaction ends. Raises `Refused` if one is queued or running."""
    if not try_acquire_lock(ATTRIBUTE_NAMES_LOCK, namespace=entity_type.pk) or get_active_loads(entity_type).exists():
        raise Refused(f"A load of {entity_type} has not finished. Rename its attributes when it has.")


def rename_attributes(
    entity_type: EntityType, attributes: Sequence[Attribute], previous_names: Mapping[str, str]
) -> dict[str, str]:
    """Move stored values from each previous name to its new one, and return the renames that had any effect.

    Call it in `define_type`'s transaction, before the stored attributes are replaced by `attributes`. Repeating a
    rename does nothing, so a definition file may keep its `renamed_from`.
    """
    stored_names = set(entity_type.attributes.values_list("name", flat=True))
    check_previous_names(attributes, previous_names)
    pending = {
        name: previous
        for name, previous in previous_names.items()
        if previous in stored_names or entity_type.records.filter(attributes__has_key=previous).exists()
    }
    if pending:
        lock_for_rename(entity_type)
        for name, previous in pending.items():
            # The attribute was removed earlier, so a value that was loaded under the new name since is more recent.
            keep_new = name in stored_names and previous not in stored_names
            sql.execute("rename_attribute", entity_type=entity_type.pk, old=previous, new=name, keep_new=keep_new)
        RowCacheRun.objects.filter(source__entity_type=entity_type).delete()
        rename_mapped_fields(entity_type.mapping_scope, {previous: name for name, previous in pending.items()})
    return pending


def check_previous_names(attributes: Sequence[Attribute], previous_names: Mapping[str, str]) -> None:
    names = {attribute.name for attribute in attributes}
    for name, previous in previous_names.items():
        if previous in names:
            raise InvalidInput(
                f"{name!r} is renamed from {previous!r}, which is still an attribute. Reuse the name in a later change."
            )
        if list(previous_names.values()).count(previous) > 1:
            raise InvalidInput(f"Several attributes are renamed from {previous!r}.")
