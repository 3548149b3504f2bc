"""Notification channels: e-mail and webhook."""

import html
import textwrap
from collections.abc import Callable

import orjson
from django.conf import settings
from django.core.mail import send_mail
from django.urls import reverse

from core.models import Alert

WEBHOOK_TIMEOUT_SECONDS = 10

Channel = Callable[[Alert, str], None]


class DeliveryError(Exception):
    """Every Viewer can read the message, so it must not contain the webhook URL, which is a secret."""


def get_configured_channels() -> dict[str, Channel]:
    channels: dict[str, Channel] = {}
    if settings.ALERT_EMAILS:
        channels["email"] = _send_email
    if settings.ALERT_WEBHOOK_URL:
        channels["webhook"] = _post_webhook
    return channels


def _send_email(alert: Alert, event: str) -> None:
    subject = textwrap.shorten(f"[Refdesk] {_build_headline(alert, event)}", width=150, placeholder="…")
    body = f"{alert.message}\n\nRaised at {alert.raised_at:%Y-%m-%d %H:%M} UTC.\n{_build_alert_url(alert)}\n"
    try:
        send_mail(subject, body, None, settings.ALERT_EMAILS)
    except (OSError, ValueError) as error:
        raise DeliveryError(f"{type(error).__name__}: {error}") from error


def _post_webhook(alert: Alert, event: str) -> None:
    import httpx  # Slow to import, and only the `tasks` worker sends notifications.

    body = {
        "event": event,
        "id": alert.pk,
        "kind": alert.kind,
        "subject": alert.subject,
        "message": alert.message,
        "raised_at": alert.raised_at,
        "cleared_at": alert.cleared_at,
        "url": _build_alert_url(alert),
        # Slack and Mattermost display this field, and would parse an unescaped <…> as a link or a mention.
        "text": f"{html.escape(_build_headline(alert, event), quote=False)} {_build_alert_url(alert)}",
    }
    try:
        response = httpx.post(
            settings.ALERT_WEBHOOK_URL,
            content=orjson.dumps(body, option=orjson.OPT_UTC_Z),
            headers={"Content-Type": "application/json"},
            timeout=WEBHOOK_TIMEOUT_SECONDS,
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DeliveryError(type(error).__name__) from None
    if not response.is_success:
        raise DeliveryError(f"HTTP status {response.status_code}")


def _build_headline(alert: Alert, event: str) -> str:
    return f"{'Cleared' if event == 'cleared' else 'Alert'}: {alert.message}"


def _build_alert_url(alert: Alert) -> str:
    return f"{settings.REFDESK_URL}{alert.link or reverse('admin:core_alert_change', args=[alert.pk])}"
