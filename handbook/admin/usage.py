"""What still refers to the entries that are about to be archived."""

from collections.abc import Iterator
from functools import partial
from heapq import nlargest
from urllib.parse import urlencode

from django.db.models import QuerySet
from django.urls import reverse
from django.utils.html import format_html

from core.pluralization import format_count
from core.web.html import render_link
from handbook.admin.entry_filters import get_parameter_name
from handbook.admin.shared import MAX_LISTED_ROWS
from handbook.definitions.catalog import get_catalog
from handbook.keys import build_key
from handbook.models import Candidate, Entry
from handbook.replica.usage import ReferenceUsage, Usage, count_references, count_registered_usage


def describe_usage(entries: QuerySet[Entry] | QuerySet[Candidate]) -> list[str]:
    """Paragraphs with the totals, and with the largest counts, each of which links to its rows."""
    catalog, ids_by_list = get_catalog(), dict[str, list[str]]()
    for name, external_id in entries.order_by().values_list("type", "external_id"):
        ids_by_list.setdefault(name, []).append(external_id)
    keys = [build_key(name, external_id) for name, ids in ids_by_list.items() for external_id in ids]
    references = [
        (name, _add_link(usage))
        for name, ids in ids_by_list.items()
        for usage in count_references(catalog, name, ids, excluded_keys=keys)
    ]
    others = [
        (name, usage) for name, ids in ids_by_list.items() for usage in count_registered_usage(catalog[name], ids)
    ]
    paragraphs = []
    if count := _sum_counts(references):
        paragraphs.append(
            f"{format_count(count, 'live entry belongs', 'live entries belong')} to them, and will stay live."
        )
    if count := _sum_counts(others):
        paragraphs.append(f"{format_count(count, 'record refers', 'records refer')} to them, and will not change.")
    if keys and not paragraphs:
        return ["No other entry or record refers to them."]
    return [*paragraphs, *_render_largest_counts([*references, *others])]


def _add_link(usage: ReferenceUsage) -> Usage:
    return Usage(f"in {usage.schema.title} ({usage.field_name})", usage.count_by_id, partial(_build_entries_url, usage))


def _build_entries_url(usage: ReferenceUsage, external_id: str) -> str:
    query = urlencode({get_parameter_name(usage.field_name): external_id})
    return f"{reverse('lists:entries', args=[usage.schema.name])}?{query}"


def _sum_counts(usages: list[tuple[str, Usage]]) -> int:
    return sum(sum(usage.count_by_id.values()) for _, usage in usages)


def _render_largest_counts(usages: list[tuple[str, Usage]]) -> Iterator[str]:
    counts = [(count, name, id, usage) for name, usage in usages for id, count in usage.count_by_id.items()]
    largest = nlargest(MAX_LISTED_ROWS, counts, key=lambda item: item[0])
    entries = Entry.objects.in_bulk([build_key(name, id) for _, name, id, _ in largest])
    for count, name, id, usage in largest:
        link = render_link(usage.build_url(id), f"{count:,} {usage.label}")
        yield format_html("{}: {}", entries[build_key(name, id)], link)
    if remaining_count := len(counts) - len(largest):
        yield f"{format_count(remaining_count, 'smaller count is', 'smaller counts are')} not shown."
