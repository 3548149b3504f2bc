from collections.abc import Mapping
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Model, QuerySet

from core.models import AuditEvent


def record_event(
    action: str, *, actor: User, target: Model | None = None, reason: str = "", **details: Any
) -> AuditEvent:
    """Call it inside the transaction that makes the change. Actions are named like `resync.window_closed`."""
    target_fields = {} if target is None else {**_get_target_fields(target), "target_label": str(target)}
    return AuditEvent.objects.create(action=action, actor=actor, reason=reason, details=details, **target_fields)


def diff_values(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return `{name: {"old": ..., "new": ...}}` for each value that differs, for an event's `changes`."""
    return {
        name: {"old": old.get(name), "new": new.get(name)} for name in {**old, **new} if old.get(name) != new.get(name)
    }


def get_events(target: Model) -> QuerySet[AuditEvent]:
    return AuditEvent.objects.filter(**_get_target_fields(target)).select_related("actor")


def _get_target_fields(target: Model) -> dict[str, str]:
    model = target._meta.concrete_model or type(target)
    return {"target_type": model._meta.label_lower, "target_id": str(target.pk)}
