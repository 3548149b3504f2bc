"""What still refers to an entry: the entries of any list, and whatever other apps register."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from core.db.bulk import format_array
from core.db.sql import Statements
from handbook.definitions.catalog import Catalog
from handbook.definitions.schema import ListSchema
from handbook.keys import build_key
from handbook.models import Entry

sql = Statements("handbook.replica")


class ReferenceUsage(NamedTuple):
    """How many live entries of the list `schema` have each id in their field `field_name`. It omits zeros."""

    schema: ListSchema
    field_name: str
    count_by_id: dict[str, int]


class Usage(NamedTuple):
    """How many rows of one kind, in another app, refer to each id. It omits zeros."""

    # Follows a count, as in "12 records of supplier".
    label: str
    count_by_id: dict[str, int]
    # From an id, the admin page that lists those rows.
    build_url: Callable[[str], str]


type UsageCounter = Callable[[ListSchema, Sequence[str]], Iterable[Usage]]

_counters: list[UsageCounter] = []


def register_usage_counter(counter: UsageCounter) -> None:
    """`counter(schema, external_ids)` is called before entries are archived, and to sort candidates by usage."""
    if counter not in _counters:
        _counters.append(counter)


def count_registered_usage(schema: ListSchema, external_ids: Sequence[str]) -> list[Usage]:
    return [usage for counter in _counters for usage in counter(schema, external_ids) if usage.count_by_id]


def count_references(
    catalog: Catalog, list_name: str, external_ids: Sequence[str], *, excluded_keys: Sequence[str] = ()
) -> list[ReferenceUsage]:
    """Referring entries with `excluded_keys` do not count."""
    count_by_tag = partial(sql.fetch_all, "count_references", excluded_keys=format_array(excluded_keys))
    usages = []
    for schema, name in catalog.referrers[list_name]:
        counts = count_by_tag(
            tag_prefix=schema.build_tag(name, ""), key_prefix=build_key(list_name, ""), ids=format_array(external_ids)
        )
        usages.append(ReferenceUsage(schema, name, dict(counts)))
    return [usage for usage in usages if usage.count_by_id]


def find_referrers(
    entry: Entry, reference_fields: Iterable[tuple[ListSchema, str]], *, limit: int
) -> list[tuple[ListSchema, str, list[Entry]]]:
    """Each of `reference_fields` that refers to `entry`, with its first `limit` live referring entries by name."""
    fields = {schema.build_tag(name, entry.external_id): (schema, name) for schema, name in reference_fields}
    rows = sql.fetch_all("select_referrers", tags=format_array(list(fields)), limit=limit)
    entry_by_key = Entry.objects.in_bulk([key for _, key in rows])
    entries_by_tag = defaultdict(list)
    for tag, key in rows:
        entries_by_tag[tag].append(entry_by_key[key])
    return [(*field, entries_by_tag[tag]) for tag, field in fields.items() if tag in entries_by_tag]
