"""Keeps each pending candidate's `usage_count` current, so that candidates can be filtered and sorted by it."""

from collections.abc import Iterable
from datetime import timedelta

import orjson
from django.db.models import Exists, OuterRef, Q

from core.db.sql import Statements, get_database_time
from handbook.definitions.catalog import get_catalog
from handbook.models import Candidate, ListState
from handbook.models.states import Resolution
from handbook.replica.locks import skip_if_locked
from handbook.replica.usage import count_references, count_registered_usage
from handbook.replica.writer import open_writer

USAGE_MAX_AGE = timedelta(minutes=5)

sql = Statements("handbook.resync")


def refresh_outdated_usage() -> None:
    """Count the usage in each list that has a new candidate, or whose count is older than USAGE_MAX_AGE."""
    now = get_database_time()
    pending = Candidate.objects.filter(resolution=Resolution.PENDING, type=OuterRef("type"))
    is_outdated = Q(usage_counted_at=None) | Q(usage_counted_at__lt=now - USAGE_MAX_AGE)
    for state in ListState.objects.filter(Exists(pending), is_outdated | Exists(pending.filter(usage_count=None))):
        with skip_if_locked():
            refresh_usage([state.type])


def refresh_usage(list_names: Iterable[str]) -> None:
    """Counting may scan a large table, so only storing the counts holds a list's lock."""
    catalog = get_catalog()
    for name in list_names:
        pending = Candidate.objects.filter(resolution=Resolution.PENDING, type=name)
        counts = dict.fromkeys(pending.values_list("external_id", flat=True), 0)
        ids = list(counts)
        usage_counts = [usage.count_by_id for usage in count_references(catalog, name, ids)]
        usage_counts += [usage.count_by_id for usage in count_registered_usage(catalog[name], ids)]
        for count_by_id in usage_counts:
            for external_id, count in count_by_id.items():
                counts[external_id] += count
        with open_writer([name]) as writer:
            sql.execute("update_usage_counts", type=name, counts=orjson.dumps(counts).decode())
            ListState.objects.filter(type=name).update(usage_counted_at=writer.now)
