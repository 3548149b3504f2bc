"""Sends each alert's `raised` and `cleared` events to every channel, at least once."""

import time
from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now

from core.alerts import set_alerts
from core.models import Alert
from core.observability.channels import Channel, DeliveryError, get_configured_channels
from core.observability.models import AlertNotification

FAILURE_KIND = "alert_delivery_failing"
# An alert that cleared longer ago than this is not sent to a channel that is new or has recovered.
MAX_CLEARED_ALERT_AGE = timedelta(hours=1)
CHANNEL_TIME_LIMIT_SECONDS = 5


def deliver_alerts() -> None:
    failures = {
        name: f"Alerts cannot be sent by {name}: {failure}. Refdesk keeps trying."
        for name, channel in get_configured_channels().items()
        if (failure := _send_pending_notifications(name, channel))
    }
    set_alerts(FAILURE_KIND, failures)


def _send_pending_notifications(name: str, channel: Channel) -> DeliveryError | None:
    """Return the last error, if any. An alert that the channel rejects does not block the others."""
    failure = None
    deadline = time.monotonic() + CHANNEL_TIME_LIMIT_SECONDS
    for alert in _get_pending_alerts(name):
        try:
            _send_notification(alert, AlertNotification.Event.RAISED, name, channel)
            if alert.cleared_at:
                _send_notification(alert, AlertNotification.Event.CLEARED, name, channel)
        except DeliveryError as error:
            failure = error
        if time.monotonic() > deadline:
            break
    return failure


def _get_pending_alerts(name: str) -> list[Alert]:
    def build_sent_filter(event: AlertNotification.Event) -> Exists:
        return Exists(AlertNotification.objects.filter(alert=OuterRef("pk"), channel=name, event=event))

    is_raise_pending = ~build_sent_filter(AlertNotification.Event.RAISED) & (
        Q(cleared_at=None) | Q(cleared_at__gt=Now() - MAX_CLEARED_ALERT_AGE)
    )
    is_clear_pending = (
        build_sent_filter(AlertNotification.Event.RAISED)
        & ~build_sent_filter(AlertNotification.Event.CLEARED)
        & Q(cleared_at__isnull=False)
    )
    return list(
        Alert.objects.filter(is_raise_pending | is_clear_pending)
        .exclude(kind=FAILURE_KIND, subject=name)
        .order_by("pk")
    )


@transaction.atomic
def _send_notification(alert: Alert, event: AlertNotification.Event, name: str, channel: Channel) -> None:
    # A concurrent run blocks on the unique index, then finds the row. A DeliveryError rolls the row back.
    _, is_created = AlertNotification.objects.get_or_create(alert=alert, channel=name, event=event)
    if is_created:
        channel(alert, event.value)
