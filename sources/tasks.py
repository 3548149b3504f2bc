from celery import shared_task

from core.accounts.roles import get_system_user
from sources import services
from sources.models import Source


@shared_task(name="sources.refresh_statuses")
def refresh_statuses() -> None:
    services.refresh_statuses(
        acting_user=get_system_user(),
        cause="The installed connectors changed.",
        sources=Source.objects.exclude(registry_status=None),
    )
