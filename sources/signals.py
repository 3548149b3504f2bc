from typing import Any

from django.db.models.signals import post_save
from django.dispatch import receiver
from waffle.models import Switch

from core.accounts.roles import get_system_user
from sources import services


@receiver(post_save, sender=Switch)
def refresh_statuses_when_flag_enabled(instance: Switch, **_: Any) -> None:
    if instance.name == services.STATUS_FLAG and instance.active:
        services.refresh_statuses(acting_user=get_system_user(), cause="Recording was switched on.")
