from datetime import timedelta

from django.db.models.functions import Now

from core.observability.models import SchedulerHeartbeat

HEARTBEAT_TIMEOUT = timedelta(minutes=2)


def record_heartbeat() -> None:
    SchedulerHeartbeat.objects.bulk_create(
        [SchedulerHeartbeat(pk=1, recorded_at=Now())],
        update_conflicts=True,
        unique_fields=["id"],
        update_fields=["recorded_at"],
    )


def is_scheduler_running() -> bool:
    return SchedulerHeartbeat.objects.filter(recorded_at__gt=Now() - HEARTBEAT_TIMEOUT).exists()
