"""Deletes the bookkeeping that would otherwise grow without bound."""

from datetime import datetime, timedelta

from core.db.sql import Statements
from handbook.models import Activity, ResyncRun

ACTIVITY_RETENTION = timedelta(days=7)
UNMATCHED_KEY_RETENTION = timedelta(days=1)

sql = Statements("handbook.monitoring")


def prune_statistics(now: datetime) -> None:
    Activity.objects.filter(minute__lt=now - ACTIVITY_RETENTION).delete()


def prune_unmatched_keys(now: datetime) -> int:
    """Delete the sync state of keys that never got an entry, once no pending message or active run needs it."""
    window_starts = ResyncRun.objects.active().values_list("window_started_at", flat=True)
    return sql.execute("delete_unmatched_keys", cutoff=min([now - UNMATCHED_KEY_RETENTION, *window_starts]))
