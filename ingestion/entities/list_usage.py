"""Which records link to a list's entries. It does not import Polars, so pages and forms can use it."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial

from django.db.models import Q, QuerySet
from django.db.models.fields.json import KeyTextTransform
from django.db.models.lookups import In
from django.urls import reverse
from django.utils.http import urlencode

from core.db.sql import Statements
from core.errors import InvalidInput, NotFound
from handbook.definitions.catalog import get_catalog
from handbook.definitions.schema import ListSchema
from handbook.models import Entry
from handbook.replica.usage import Usage, register_usage_counter
from ingestion.entities.models import LINKED_BY_CODE, Attribute, EntityType, Record

sql = Statements("ingestion.entities")


def check_linked_list(attribute: Attribute) -> None:
    try:
        get_catalog().get_list(attribute.list_name)
    except NotFound as error:
        raise InvalidInput(f"Attribute {attribute.name!r}: {error}") from error


def register_record_usage() -> None:
    """Have the handbook count linking records before it archives entries."""
    register_usage_counter(_count_usage)


def _count_usage(schema: ListSchema, entry_ids: Collection[str]) -> list[Usage]:
    return [
        Usage(f"records of {entity_type}", counts, partial(build_linking_records_url, schema.name, entity_type))
        for entity_type, counts in count_records_by_entry(schema.name, entry_ids).items()
    ]


def count_records_by_entry(list_name: str, entry_ids: Collection[str]) -> dict[EntityType, dict[str, int]]:
    """Return, for each type that links to the list, how many of its records link to each of `entry_ids`.

    It reads every record of those types, and omits zeros.
    """
    names_by_type = _get_attribute_names(list_name)
    id_by_value = _get_id_by_stored_value(list_name, entry_ids) if names_by_type else {}
    counts = {}
    for entity_type, names in names_by_type.items():
        rows = sql.fetch_all("count_links", entity_type=entity_type.pk, names=names, values=list(id_by_value))
        counts[entity_type] = {id_by_value[value]: count for value, count in rows}
    return counts


def find_linking_records(list_name: str, entry_ids: Collection[str]) -> QuerySet[Record]:
    """Return the records that link to any of `entry_ids`, each once."""
    condition, values = Q(pk__in=[]), list(_get_id_by_stored_value(list_name, entry_ids))
    for entity_type, names in _get_attribute_names(list_name).items():
        for name in names:
            condition |= Q(In(KeyTextTransform(name, "attributes"), values), entity_type=entity_type)
    return Record.objects.filter(condition)


def build_linking_records_url(list_name: str, entity_type: EntityType, entry_id: str) -> str:
    """Return the admin URL of the records of `entity_type` that link to the entry."""
    query = urlencode({"entity_type__id__exact": str(entity_type.pk), "links_to": f"{list_name}:{entry_id}"})
    return f"{reverse('admin:entities_record_changelist')}?{query}"


def _get_attribute_names(list_name: str) -> dict[EntityType, list[str]]:
    """Return the attributes that link to the list, by entity type."""
    names_by_type = defaultdict[EntityType, list[str]](list)
    for attribute in Attribute.objects.filter(Q(kind=list_name) | Q(list_name=list_name)).select_related("entity_type"):
        if attribute.linked_list == list_name:
            names_by_type[attribute.entity_type].append(attribute.name)
    return names_by_type


def _get_id_by_stored_value(list_name: str, entry_ids: Collection[str]) -> dict[str, str]:
    if list_name not in LINKED_BY_CODE:
        return {entry_id: entry_id for entry_id in entry_ids}
    # Records store the main code. One that passed from an archived entry to a live one links to the live one.
    code_field, requested = get_catalog()[list_name].unique_fields[0], set(entry_ids)
    entries = Entry.objects.filter(type=list_name).order_by("-is_archived")
    id_by_code = {entry.published_state.get(code_field): entry.external_id for entry in entries}
    return {code: entry_id for code, entry_id in id_by_code.items() if code and entry_id in requested}
