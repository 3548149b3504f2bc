from celery import shared_task

from core.observability import notifications, scheduler_heartbeat


@shared_task(name="observability.deliver_alerts")
def deliver_alerts() -> None:
    scheduler_heartbeat.record_heartbeat()
    notifications.deliver_alerts()
