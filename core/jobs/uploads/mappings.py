"""Column mappings: parsing them from options, and saving them for the next file."""

from collections.abc import Sequence
from dataclasses import replace

from django.contrib.auth.models import User
from django.db import transaction

from core import audit
from core.accounts.roles import Permission, require_permission
from core.errors import InvalidInput, NotFound
from core.jobs.models import MAX_MAPPING_NAME_LENGTH, SavedMapping
from core.tables.header import format_names
from core.tables.options import ReadOptions


def parse_column_options(values: Sequence[str] | None) -> dict[str, str]:
    """Return `ReadOptions.columns` for values of the form FIELD=HEADER."""
    columns: dict[str, str] = {}
    for value in values or ():
        name, separator, title = (part.strip() for part in value.partition("="))
        if not (name and separator):
            raise InvalidInput(f"--column must be FIELD=HEADER; got {value!r}.")
        if columns.setdefault(name, title) != title:
            raise InvalidInput(f"--column maps {name!r} to both {columns[name]!r} and {title!r}.")
    return columns


def apply_saved_mapping(scope: str, name: str | None, options: ReadOptions) -> ReadOptions:
    """Return the saved options `name`, overridden by what `options` specifies. Raises `NotFound`."""
    if not name:
        return options
    mappings = SavedMapping.objects.filter(scope=scope)
    if mapping := mappings.filter(name=name).first():
        return mapping.read_options.override(options)
    names = format_names(mappings.values_list("name", flat=True)) or "none"
    raise NotFound(f"There is no saved mapping named {name!r}. The saved mappings of {scope} are: {names}.")


@transaction.atomic
def save_mapping(*, scope: str, name: str, options: ReadOptions, acting_user: User) -> SavedMapping:
    """Create or replace the mapping `name` of `scope`. `clear_missing` is not saved, so each load must ask for it."""
    require_permission(acting_user, Permission.OPERATE)
    if not (0 < len(name) <= MAX_MAPPING_NAME_LENGTH and name.isprintable() and name == name.strip()):
        raise InvalidInput(
            f"A mapping's name must be 1 to {MAX_MAPPING_NAME_LENGTH} printable characters; got {name!r}."
        )
    specified = replace(options, clear_missing=False).get_specified()
    mapping, _ = SavedMapping.objects.update_or_create(scope=scope, name=name, defaults={"options": specified})
    audit.record_event("mapping.saved", actor=acting_user, target=mapping, scope=scope, options=specified)
    return mapping


def rename_mapped_fields(scope: str, new_name_by_old: dict[str, str]) -> None:
    """Keep the saved mappings of `scope` valid after its fields were renamed."""
    for mapping in SavedMapping.objects.filter(scope=scope, options__has_key="columns"):
        columns = mapping.options["columns"]
        mapping.options["columns"] = {new_name_by_old.get(name, name): title for name, title in columns.items()}
        mapping.save(update_fields=["options"])
