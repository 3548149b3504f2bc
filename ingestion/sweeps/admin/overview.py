"""The data that pages show about a source. No query counts offers, so their cost is constant."""

from typing import Any

from django.db.models import F, QuerySet

from core.jobs.admin.formatting import render_status_badge
from core.jobs.models import Job
from core.schedules import get_timing
from ingestion.sweeps.kinds import SWEEP
from ingestion.sweeps.models import HeldDelisting
from ingestion.sweeps.services.schedules import get_sweep_arguments, get_sweep_schedules
from sources.admin import render_key_badge
from sources.credentials import get_primary_key_id
from sources.models import Source, SourceHealth
from sources.services import is_status_tracking_enabled

MAX_ROWS_PER_CARD = 8


def annotate_sources(sources: QuerySet[Source]) -> QuerySet[Source]:
    return sources.prefetch_related("credentials").annotate(
        listed_count=F("connection__listed_count"),
        last_success_at=F("health__last_success_at"),
        last_error=F("health__last_error"),
    )


def format_key_health(source: Source) -> str:
    """Return a text such as "2 of 3". A key that has not sent a request yet is not counted as healthy."""
    keys = [key for key in source.credentials.all() if key.is_active]
    return f"{sum(key.is_healthy and bool(key.last_used_at) for key in keys)} of {len(keys)}" if keys else "-"


def build_overview(source: Source) -> dict[str, Any]:
    keys = list(source.credentials.all())
    request_count = sum(key.request_count for key in keys)
    jobs = Job.objects.filter(kind=SWEEP.name, params__source=source.name)[:MAX_ROWS_PER_CARD]
    return {
        "health": SourceHealth.objects.filter(source=source).first(),
        "is_tracking_enabled": is_status_tracking_enabled(),
        "held_delistings": source.held_delistings.filter(status=HeldDelisting.Status.PENDING),
        "keys": [(key, render_key_badge(key), round(100 * key.request_count / (request_count or 1))) for key in keys],
        "primary_id": get_primary_key_id(source),
        "cursors": source.cursors.all(),
        "schedules": [
            (schedule, get_sweep_arguments(schedule), get_timing(schedule)) for schedule in get_sweep_schedules(source)
        ],
        "jobs": [(job, render_status_badge(job)) for job in jobs],
        "history": source.status_changes.select_related("actor")[:MAX_ROWS_PER_CARD],
        "requests": source.transport_log.all()[:MAX_ROWS_PER_CARD],
    }
