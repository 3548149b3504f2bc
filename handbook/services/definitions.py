"""Creating a list, and changing its definition."""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction

from core import audit
from core.accounts.roles import Permission, require_permission
from core.db.locks import acquire_lock
from core.errors import Refused
from handbook.definitions.catalog import Catalog, decode_definition, get_catalog
from handbook.definitions.format import ListDefinition, build_definition_error, dump_definition
from handbook.definitions.mapping import get_mapping_file
from handbook.definitions.validation import validate_definition
from handbook.models import Approval, CatalogRevision, ListState, ReferenceList
from handbook.replica.redefinition import redefine_entries
from handbook.replica.sql_views import sync_view
from handbook.replica.writer import Writer, open_writer
from handbook.services import thresholds

DEFINITIONS_LOCK = "refdesk:handbook:definitions"


@dataclass(frozen=True)
class DefinitionResult:
    is_created: bool
    is_changed: bool
    # Entries whose values changed with the definition, and which are therefore published again.
    changed_entry_count: int = 0


@thresholds.store_approval_requests()
@transaction.atomic
def define_list(
    *,
    definition: ListDefinition,
    acting_user: User,
    must_be_new: bool = False,
    approval: Approval | None = None,
    expected_revision: str | None = None,
) -> DefinitionResult:
    """Create the list, or replace its definition. Running workers use it from their next batch.

    Raises InvalidInput, naming the key at fault, and Refused if stored entries would violate it. Nothing then changes.
    Raises ApprovalRequired for a higher or removed `approval_threshold`, unless `approval` grants that.
    `expected_revision` is the `updated_at`, in ISO format, of the definition on which this one is based.
    """
    require_permission(acting_user, Permission.ADMINISTER)
    acquire_lock(DEFINITIONS_LOCK)
    old_catalog = get_catalog()
    old = get_stored_definition(definition.name) if definition.name in old_catalog else None
    if old and must_be_new:
        raise Refused(f"There is already a list named {definition.name!r}.", code="list_exists")
    if expected_revision not in (None, old and ReferenceList.objects.get(name=old.name).updated_at.isoformat()):
        raise Refused("Someone else has changed this definition. Open it again.", code="definition_changed")
    build_trial_catalog(old_catalog, definition)
    if old and (approval or thresholds.lowers_protection(old, definition)):
        _require_approval(old, definition, acting_user, approval)
    if old and msgspec.json.encode(old) == msgspec.json.encode(definition):
        return DefinitionResult(is_created=False, is_changed=False)
    # A writer of a referenced list must not be under way with a catalog that lacks this reference.
    related = {definition.name, *(field.to for field in definition.fields.values() if field.to)} & old_catalog.keys()
    with open_writer(related, timeout_seconds=30) as writer:
        if not definition.enabled and (run := writer.get_run(definition.name)):
            raise Refused(f"The list cannot be disabled while run {run.pk} covers it. Finish or cancel the run first.")
        stored = _save_definition(writer, definition, old, acting_user)
        writer.catalog = get_catalog()
        changed_count = (
            redefine_entries(writer, definition.name, acting_user.pk) if _affects_entries(old, definition) else 0
        )
        sync_view(definition)
        changes = dict(_find_changes(dump_definition(old) if old else {}, dump_definition(definition)))
        audit.record_event("list.changed" if old else "list.created", actor=acting_user, target=stored, changes=changes)
    return DefinitionResult(is_created=old is None, is_changed=True, changed_entry_count=changed_count)


def get_stored_definition(list_name: str) -> ListDefinition:
    """The definition as it was given, without the mapping file's settings. Raises NotFound."""
    return decode_definition(ReferenceList.objects.get(name=get_catalog().get_list(list_name).name).definition)


def build_trial_catalog(catalog: Catalog, definition: ListDefinition) -> Catalog:
    """The catalog as it would be with `definition`, for a preview. Raises InvalidInput if the definition is invalid."""
    validate_definition(get_mapping_file().apply_to(definition), catalog.definitions, settings.TOPIC_PREFIX)
    if definition.name in catalog and definition.key != catalog.definitions[definition.name].key:
        state = ListState.objects.get(type=definition.name)
        if count := state.live + state.archived:
            raise build_definition_error("key", f"cannot change, since it forms the ids of {count:,} stored entries.")
    return Catalog((catalog.definitions | {definition.name: definition}).values())


def _require_approval(old: ListDefinition, new: ListDefinition, actor: User, approval: Approval | None) -> None:
    require_permission(actor, Permission.DECIDE)  # Otherwise one person could approve what they asked for as `system`.
    if approval is None:
        change = f"from {old.approval_threshold} to {new.approval_threshold or 'none'}"
        request = Approval(
            kind=Approval.Kind.DEFINITION,
            summary=f"Change the approval_threshold of the list {new.name} {change}.",
            cause="It lets one administrator archive more entries alone.",
            requested_by=actor,
            old_definition=msgspec.json.encode(old).decode(),
            new_definition=msgspec.json.encode(new).decode(),
        )
        raise thresholds.ApprovalRequired(request)
    if decode_definition(approval.old_definition) != old:
        raise Refused(f"The definition of {new.name} has changed since {approval} was made. Reject it.")
    thresholds.close_approval(approval)


def _save_definition(
    writer: Writer, definition: ListDefinition, old: ListDefinition | None, actor: User
) -> ReferenceList:
    if old is None:
        ListState.objects.create(type=definition.name)
    stored, _ = ReferenceList.objects.get_or_create(name=definition.name, defaults={"position": len(writer.catalog)})
    if definition.on_delete != "archive":
        stored.automatic_archiver = None
    elif old is None or old.on_delete != "archive":
        require_permission(actor, Permission.DECIDE)
        stored.automatic_archiver = actor
    stored.definition, stored.updated_at = msgspec.json.encode(definition).decode(), writer.now
    stored.save()
    CatalogRevision.objects.update(revision=uuid.uuid4())
    return stored


def _affects_entries(old: ListDefinition | None, new: ListDefinition) -> bool:
    return old is not None and (old.key, old.display, *old.fields.items()) != (
        new.key,
        new.display,
        *new.fields.items(),
    )


def _find_changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name in {**old, **new}:
        if not prefix and name in ("fields", "source"):
            yield from _find_changes(old.get(name, {}), new.get(name, {}), f"{name}.")
        elif old.get(name) != new.get(name):
            yield f"{prefix}{name}", {"old": old.get(name), "new": new.get(name)}
