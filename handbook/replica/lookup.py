"""Finding entries. Searches leave archived entries out; by id, every entry resolves.

These are the API's most frequent queries, and the ORM would take longer to build one than PostgreSQL to answer it.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import Q, QuerySet

from core.db.bulk import format_array
from core.db.sql import open_raw_cursor
from core.errors import InvalidInput, NotFound
from handbook.definitions.catalog import Catalog
from handbook.definitions.schema import ListSchema, normalize_search_text
from handbook.keys import build_key
from handbook.models import Entry
from handbook.replica.hierarchy import IS_DESCENDANT_SQL, get_descendant_parameters

# The trigram index cannot find a shorter substring.
MIN_SUBSTRING_LENGTH = 3
ANY_CODE = "code"
DESCENDANTS_OF = "descendants_of"

_SELECT_STATE = "SELECT state FROM handbook_entry WHERE key = %s"
_SELECT_STATES = "SELECT external_id, state FROM handbook_entry WHERE key = ANY (%s::text[])"
_SEARCH = (
    "SELECT state, search_name, external_id FROM handbook_entry WHERE type = %s AND NOT is_archived{conditions} "
    "ORDER BY search_name, external_id LIMIT %s"
)

# An SQL condition and its parameters.
type Condition = tuple[str, list[Any]]


class SearchPosition(NamedTuple):
    """Where an entry is among a search's results."""

    tier: int
    search_name: str
    external_id: str


def get_state(list_name: str, external_id: str) -> str | None:
    """The entry's published state, as JSON text."""
    with open_raw_cursor() as cursor:
        row = cursor.execute(_SELECT_STATE, [build_key(list_name, external_id)], prepare=True).fetchone()
    return row and row[0]


def get_states(list_name: str, external_ids: Iterable[str]) -> dict[str, str]:
    """By id, the published state of each of these entries that exists."""
    keys = format_array([f"{list_name}:{external_id}" for external_id in external_ids])
    with open_raw_cursor() as cursor:
        return dict(cursor.execute(_SELECT_STATES, [keys], prepare=True).fetchall())


def get_filter_names(schema: ListSchema) -> list[str]:
    """The names by which `search_entries` can filter this list."""
    names = [*schema.tagged_fields, *([DESCENDANTS_OF] if schema.parent_fields else [])]
    return names if ANY_CODE in schema.fields else [ANY_CODE, *names]


def search_entries(
    schema: ListSchema, *, query: str, filters: Mapping[str, str], after: SearchPosition | None, limit: int
) -> tuple[list[str], SearchPosition | None]:
    """A page of unarchived entries' states, and where the next begins. Raises InvalidInput for an unknown filter.

    Each tier is a query of its own, served by an index: sorting them together would read all of their matches.
    """
    conditions = [_build_filter_condition(schema, name, value) for name, value in filters.items()]
    found: list[tuple[int, Any]] = []
    for tier, tier_conditions in enumerate(_build_name_tiers(schema, query)):
        if len(found) <= limit and not (after and after.tier > tier):
            if after and after.tier == tier:
                tier_conditions.append(("(search_name, external_id) > (%s, %s)", list(after[1:])))
            found += [(tier, row) for row in _select_page(schema, conditions + tier_conditions, limit + 1 - len(found))]
    states = [row[0] for _, row in found[:limit]]
    if len(found) <= limit:
        return states, None
    tier, (_, search_name, external_id) = found[limit - 1]
    return states, SearchPosition(tier, search_name, external_id)


def build_search_filter(schema: ListSchema, term: str) -> Q:
    """For the admin's search box: the name as in `search_entries`, the id, or any of the list's codes."""
    text = normalize_search_text(term).strip()
    if len(text) < MIN_SUBSTRING_LENGTH:
        condition = Q(search_name__startswith=text) if text else Q(name__startswith=term)
    else:
        condition = Q(search_name__contains=text)
        if schema.translation_fields:
            condition |= Q(search_aliases__contains=text)
    exact = Q(key=build_key(schema.name, term)) | Q(tags__overlap=build_tags(schema, schema.code_fields, term))
    # Only if it can match: beside another condition, the name's no longer bounds the scan of its index.
    return condition | exact if Entry.objects.filter(exact).exists() else condition


def build_tags(schema: ListSchema, field_names: Iterable[str], text: str) -> list[str]:
    """The tag that `text` has as a value of each of these fields for which it is valid."""
    tags = []
    for name in field_names:
        with suppress(ValueError):
            tags.append(schema.build_tag(name, schema.inputs[name].parse(text)))
    return tags


def get_referring_entries(catalog: Catalog, list_name: str, external_ids: Iterable[str]) -> QuerySet[Entry]:
    """The entries of any list, archived or not, that refer to one of these."""
    referrers = catalog.referrers[list_name]
    tags = [schema.build_tag(name, external_id) for external_id in external_ids for schema, name in referrers]
    return Entry.objects.filter(tags__overlap=tags) if tags else Entry.objects.none()


def build_entry_not_found(list_name: str, external_id: str) -> NotFound:
    return NotFound(f"There is no {list_name} with the id {external_id!r}.")


def _build_filter_condition(schema: ListSchema, name: str, value: str) -> Condition:
    if name not in (names := get_filter_names(schema)):
        raise InvalidInput(
            f"`{name}` is not a parameter of the list {schema.name}. Its filters are {', '.join(names)}."
        )
    if name == DESCENDANTS_OF:
        if get_state(schema.name, value) is None:
            raise build_entry_not_found(schema.name, value)
        return IS_DESCENDANT_SQL, get_descendant_parameters(schema, value)
    field_names = schema.code_fields if name == ANY_CODE and name not in schema.references else [name]
    return "tags && %s::text[]", [format_array(build_tags(schema, field_names, value))]


def _build_name_tiers(schema: ListSchema, query: str) -> list[list[Condition]]:
    """First the names that begin with the query, then the other names and translations that contain it."""
    text, escape = normalize_search_text(query).strip(), connection.ops.prep_for_like_query
    if not text:
        return [[("name LIKE %s", [f"{escape(query.strip())}%"])] if query.strip() else []]
    prefix = f"{escape(text)}%"
    tiers: list[list[Condition]] = [[("search_name LIKE %s", [prefix])]]
    contains: list[Condition] = [("search_name LIKE %s", [f"%{prefix}"])] * (len(text) >= MIN_SUBSTRING_LENGTH)
    contains += [("search_aliases LIKE %s", [f"%{prefix}"])] * bool(schema.translation_fields)
    if contains:
        condition = f"({' OR '.join(text for text, _ in contains)})", [f"%{prefix}"] * len(contains)
        tiers.append([condition, ("search_name NOT LIKE %s", [prefix])])
    return tiers


def _select_page(schema: ListSchema, conditions: list[Condition], limit: int) -> list[Any]:
    statement = _SEARCH.format(conditions="".join(f" AND {text}" for text, _ in conditions))
    parameters = [schema.name, *(value for _, values in conditions for value in values), limit]
    with open_raw_cursor() as cursor:
        return cursor.execute(statement.encode(), parameters).fetchall()
