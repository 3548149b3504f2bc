from datetime import timedelta

import structlog
from celery import shared_task
from django.conf import settings
from django.utils import timezone

from core.accounts.roles import get_system_user
from core.errors import Refused
from core.schedules import register_argument_validator
from ingestion.sweeps.models import TransportEntry
from ingestion.sweeps.services import schedules
from ingestion.sweeps.services.sweeps import start_sweep

log = structlog.get_logger(__name__)

register_argument_validator(schedules.SWEEP_TASK, schedules.validate_sweep_arguments)


@shared_task(name=schedules.SWEEP_TASK)
def start_scheduled_sweep(*, source: str, kind: str = "", customer: str = "") -> None:
    try:
        start_sweep(source_name=source, kind=kind, customer=customer, acting_user=get_system_user())
    except Refused as error:
        log.info("sweep-skipped", source=source, reason=str(error))


@shared_task(name="sweeps.check_schedules")
def check_schedules() -> None:
    schedules.check_schedules()


@shared_task(name="sweeps.prune_transport_log")
def prune_transport_log() -> None:
    cutoff = timezone.now() - timedelta(days=settings.INGESTION_TRANSPORT_LOG_DAYS)
    TransportEntry.objects.filter(at__lt=cutoff).delete()
