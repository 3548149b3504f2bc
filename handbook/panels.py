"""The handbook on the admin's home page."""

from datetime import datetime, timedelta
from typing import Any

import orjson
from django.db.models import Sum
from django.db.models.functions import TruncHour
from django.http import HttpRequest
from django.urls import reverse

from core.web.dashboard import Panel
from handbook.definitions.catalog import get_catalog
from handbook.models import Activity, Change, ResyncRun
from handbook.monitoring.badges import render_status_badge
from handbook.monitoring.downstream import get_downstream_status
from handbook.monitoring.status import get_consumer_status, get_list_statuses
from handbook.resync.summary import get_next_step

MAX_SHOWN_LIST_COUNT = 20
CHART_HOUR_COUNT = 24
CHART_SERIES = {
    "applied": ("Applied", "#9333ea"),
    "stale": ("Stale", "#94a3b8"),
    "dead_lettered": ("Dead-lettered", "#dc2626"),
}
TOTALLED_COUNTS = ("dead_letters", "waiting", "conflicts", "deleted_at_source")


def build_panel(request: HttpRequest) -> Panel:
    catalog = get_catalog()
    consumer = get_consumer_status(catalog)
    statuses = get_list_statuses(catalog, consumer)
    if len(statuses) > MAX_SHOWN_LIST_COUNT:
        statuses.sort(key=lambda status: status.in_sync)
    shown, omitted = statuses[:MAX_SHOWN_LIST_COUNT], statuses[MAX_SHOWN_LIST_COUNT:]
    context = {
        "lists": [(item, reverse("lists:entries", args=[item.type]), render_status_badge(item)) for item in shown],
        "omitted_count": len(omitted),
        "omitted_problem_count": sum(not status.in_sync for status in omitted),
        "is_empty": not any(status.live or status.archived for status in statuses),
        "runs": [(run, get_next_step(run)) for run in ResyncRun.objects.active()],
        "chart": _build_chart(consumer.now),
        **{name: sum(getattr(status, name) for status in statuses) for name in TOTALLED_COUNTS},
    }
    return Panel(10, "admin/handbook/panel.html", context)


def _build_chart(now: datetime) -> str:
    """Chart.js data as JSON, or "" if there were no events."""
    this_hour = now.replace(minute=0, second=0, microsecond=0)
    hours = [this_hour - timedelta(hours=offset) for offset in reversed(range(CHART_HOUR_COUNT))]
    recent = Activity.objects.filter(minute__gte=hours[0]).values(hour=TruncHour("minute"))
    sums: dict[datetime, Any] = {
        row["hour"]: row for row in recent.annotate(**{f"all_{name}": Sum(name) for name in CHART_SERIES})
    }
    if not sums:
        return ""
    datasets = [
        {
            "label": label,
            "backgroundColor": colour,
            "data": [int(sums.get(hour, {}).get(f"all_{name}", 0)) for hour in hours],
        }
        for name, (label, colour) in CHART_SERIES.items()
    ]
    return orjson.dumps({"labels": [f"{hour:%H:%M}" for hour in hours], "datasets": datasets}).decode()


def build_downstream_panel(request: HttpRequest) -> Panel | None:
    if not Change.objects.exists():
        return None
    return Panel(11, "admin/handbook/downstream_panel.html", {"downstream": get_downstream_status()})
