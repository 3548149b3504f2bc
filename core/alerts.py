"""Alerts are rows: one for each occurrence of a problem, open until its cause is resolved."""

from collections.abc import Mapping

import structlog
from django.db.models import QuerySet
from django.db.models.functions import Now

from core.models import Alert

log = structlog.get_logger(__name__)


def get_open_alerts() -> QuerySet[Alert]:
    return Alert.objects.filter(cleared_at=None)


def raise_alert(kind: str, message: str, *, subject: str = "", link: str = "") -> None:
    """Open an alert, or update the message of the open one. Kinds are snake_case: they label a metric."""
    _, created = Alert.objects.update_or_create(
        kind=kind, subject=subject, cleared_at=None, defaults={"message": message, "link": link}
    )
    if created:
        log.warning("alert-raised", kind=kind, subject=subject, message=message)


def clear_alert(kind: str, *, subject: str = "") -> None:
    get_open_alerts().filter(kind=kind, subject=subject).update(cleared_at=Now())


def set_alerts(kind: str, messages_by_subject: Mapping[str, str], *, link: str = "") -> None:
    """Make these the only open alerts of their kind. For periodic checks, which see every cause at once."""
    get_open_alerts().filter(kind=kind).exclude(subject__in=list(messages_by_subject)).update(cleared_at=Now())
    for subject, message in messages_by_subject.items():
        raise_alert(kind, message, subject=subject, link=link)
