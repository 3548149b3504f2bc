"""When each key was last received."""

from django.db.models import DateTimeField, Func, QuerySet, Subquery

from handbook.models import SourceState, SyncState


def get_sync_states(list_name: str) -> QuerySet[SyncState]:
    """Sync states with `received_at`, which unlike `last_event_at` includes the pulls that skipped an unchanged row."""
    pulled_at = Subquery(SourceState.objects.filter(type=list_name).values("pulled_at"))
    received_at = Func(
        "last_event_at", "row_digest", pulled_at, function="handbook_received_at", output_field=DateTimeField()
    )
    return SyncState.objects.annotate(received_at=received_at)
