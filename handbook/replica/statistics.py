"""Adds one transaction's counters to the lists' totals, the active runs and the activity chart."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import structlog
from django.db.models import F

from handbook.models import Activity, ListState, ResyncRun
from handbook.models.lists import Counters
from handbook.replica.counters import BatchCounters, sum_counters

log = structlog.get_logger(__name__)

COUNTER_NAMES = [field.name for field in Counters._meta.fields]


def save_list_totals(counters_by_list: Mapping[str, BatchCounters], now: datetime) -> None:
    for name, counters in counters_by_list.items():
        updates = _build_increments(counters, [*COUNTER_NAMES, "live", "archived"])
        if counters.has_source_activity:
            updates["last_event_at"] = now
        if counters.live > 0 or counters.dead_lettered:
            updates["has_unassessed_deletes"] = True
        if updates:
            ListState.objects.filter(type=name).update(**updates)


def save_run_progress(run: ResyncRun, counters_by_list: Mapping[str, BatchCounters], now: datetime) -> None:
    timestamps = {}
    for name in counters_by_list.keys() & run.types:
        counters = counters_by_list[name]
        if updates := _build_increments(counters, [*COUNTER_NAMES, "seen", "new"]):
            run.progress.filter(type=name).update(**updates)
        if counters.has_source_activity:
            timestamps["last_event_at"] = now
        if counters.first_received:
            timestamps["last_new_key_at"] = now
    if timestamps:
        ResyncRun.objects.filter(pk=run.pk).update(**timestamps)


def save_activity(counters_by_list: Mapping[str, BatchCounters], now: datetime) -> None:
    total = sum_counters(counters_by_list.values())
    if total.restored:
        log.warning("archived-entries-restored-by-source", count=total.restored)
    if updates := _build_increments(total, COUNTER_NAMES):
        activity = Activity.objects.filter(minute=(minute := now.replace(second=0, microsecond=0)))
        if not activity.update(**updates):
            Activity.objects.bulk_create([Activity(minute=minute)], ignore_conflicts=True)
            activity.update(**updates)


def _build_increments(counters: BatchCounters, names: Iterable[str]) -> dict[str, Any]:
    return {name: F(name) + amount for name in names if (amount := getattr(counters, name))}
