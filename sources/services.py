"""The use cases of the source registry.

Each one changes `disabled_at`, `seeded_at` or the health row, and then derives the status from them, so that
tracking, refreshing and the backfill always agree.
"""

from datetime import timedelta

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Model, QuerySet
from django.urls import reverse
from django.utils import timezone
from waffle.models import Switch

from core import alerts, audit
from core.accounts.roles import Permission, require_permission
from core.errors import InvalidInput, NotFound, Refused
from sources import platforms
from sources.models import Source, SourceHealth, StatusChange
from sources.results import CollectionResult
from sources.states import RegistryStatus

STATUS_FLAG = "source.registry-status"
BROKEN_AFTER = timedelta(days=3)
BROKEN_ALERT = "source_broken"


def get_source(name: str) -> Source:
    try:
        return Source.objects.get(name=name)
    except Source.DoesNotExist:
        raise NotFound(f"There is no source named {name!r}. Add it under Sources in the admin.") from None


def is_status_tracking_enabled() -> bool:
    return bool(Switch.objects.filter(name=STATUS_FLAG, active=True).exists())


def validate_model(row: Model) -> None:
    try:
        row.full_clean()
    except ValidationError as error:
        problems = (f"{field}: {' '.join(messages)}" for field, messages in error.message_dict.items())
        raise InvalidInput(" ".join(problems)) from None


@transaction.atomic
def save_source(*, source: Source, acting_user: User) -> None:
    """Register a source, or change its platform, address or regard for robots.txt."""
    require_permission(acting_user, Permission.ADMINISTER)
    validate_model(source)
    is_new = source.pk is None
    fields = ["platform", "base_url", "obey_robots"]
    old_values = Source.objects.filter(pk=source.pk).values(*fields).first() or {}
    changes = audit.diff_values(old_values, {name: getattr(source, name) for name in fields})
    source.save(update_fields=None if is_new else fields)
    action = "source.added" if is_new else "source.changed"
    audit.record_event(
        action, actor=acting_user, target=source, platform=source.platform, base_url=source.base_url, changes=changes
    )
    _sync_status(_lock_source(source.pk), "Registered." if is_new else "Its settings were changed.", acting_user)


@transaction.atomic
def disable_source(*, source_id: int, acting_user: User, reason: str = "") -> None:
    require_permission(acting_user, Permission.ADMINISTER)
    source = _lock_source(source_id)
    if source.disabled_at:
        raise Refused(f"{source} is already disabled.")
    source.disabled_at = timezone.now()
    source.save(update_fields=["disabled_at"])
    audit.record_event("source.disabled", actor=acting_user, target=source, reason=reason)
    _sync_status(source, reason or "Disabled by a user.", acting_user)


@transaction.atomic
def enable_source(*, source_id: int, acting_user: User, reason: str = "") -> None:
    require_permission(acting_user, Permission.ADMINISTER)
    source = _lock_source(source_id)
    if not source.disabled_at:
        raise Refused(f"{source} is not disabled.")
    source.disabled_at = None
    source.save(update_fields=["disabled_at"])
    _reset_failures(source, starting_over=True)
    audit.record_event("source.enabled", actor=acting_user, target=source, reason=reason)
    _sync_status(source, reason or "Enabled by a user.", acting_user)


@transaction.atomic
def record_result(*, source_id: int, result: CollectionResult, acting_user: User) -> None:
    require_permission(acting_user, Permission.OPERATE)
    source = _lock_source(source_id)
    if source.disabled_at:
        return
    if result.error:
        _record_failure(source, result)
        _sync_status(source, result.error, acting_user)
    elif result.fetched_count:
        source.seeded_at = source.seeded_at or timezone.now()
        source.save(update_fields=["seeded_at"])
        _reset_failures(source, starting_over=False, last_success_at=timezone.now())
        _sync_status(source, f"Collected {result.fetched_count:,} rows.", acting_user)


@transaction.atomic
def refresh_statuses(*, acting_user: User, cause: str, sources: QuerySet[Source] | None = None) -> None:
    """Recompute the statuses, after the flag was off or the installed connectors changed."""
    require_permission(acting_user, Permission.ADMINISTER)
    for source in _lock_sources(sources):
        _sync_status(source, cause, acting_user)


@transaction.atomic
def backfill_statuses(*, acting_user: User, sources: QuerySet[Source] | None = None) -> int:
    """Give a status to each source that has none, whatever the flag says. Return how many changed."""
    require_permission(acting_user, Permission.ADMINISTER)
    # There are tens of sources, not millions, so this does not page.
    missing = _lock_sources(sources).filter(registry_status=None)
    changed = sum(transition_status(source, _compute_status(source), "Backfilled.", acting_user) for source in missing)
    audit.record_event("source.statuses_backfilled", actor=acting_user, changed=changed)
    return changed


def transition_status(source: Source, target: RegistryStatus, cause: str, actor: User) -> bool:
    """Move the locked `source` to `target` if the transition is allowed, and return whether it was."""
    previous = source.registry_status
    if previous and not RegistryStatus(previous).can_transit_to(target):
        return False
    source.registry_status, source.registry_status_changed_at = target, timezone.now()
    source.save(update_fields=["registry_status", "registry_status_changed_at"])
    StatusChange.objects.create(source=source, previous=previous, status=target, cause=cause, actor=actor)
    return True


def _lock_source(source_id: int) -> Source:
    return Source.objects.select_for_update(no_key=True).get(pk=source_id)


def _lock_sources(sources: QuerySet[Source] | None) -> QuerySet[Source]:
    return (Source.objects.all() if sources is None else sources).select_for_update(no_key=True)


def _sync_status(source: Source, cause: str, actor: User) -> None:
    target = _compute_status(source)
    if target in (RegistryStatus.DISABLED, RegistryStatus.UNSUPPORTED):
        _reset_failures(source, starting_over=True)
    if target == source.registry_status or not is_status_tracking_enabled():
        return
    if not transition_status(source, target, cause, actor):
        # DISABLED and UNSUPPORTED can only be left through DISCOVERED.
        transition_status(source, RegistryStatus.DISCOVERED, cause, actor)
        transition_status(source, target, cause, actor)


def _compute_status(source: Source) -> RegistryStatus:
    health = SourceHealth.objects.filter(source=source).first() or SourceHealth()
    if source.disabled_at:
        return RegistryStatus.DISABLED
    if source.platform not in platforms.supported_names:
        return RegistryStatus.UNSUPPORTED
    if health.access_restricted:
        return RegistryStatus.ACCESS_RESTRICTED
    if health.consecutive_failures or health.broken_since:
        return RegistryStatus.TRANSIENT_FAILURE
    if source.seeded_at and not health.starting_over:
        return RegistryStatus.ACTIVE
    return RegistryStatus.DISCOVERED


def _record_failure(source: Source, result: CollectionResult) -> None:
    now = timezone.now()
    health, _ = SourceHealth.objects.get_or_create(source=source)
    health.consecutive_failures += 1
    health.failing_since = health.failing_since or now
    health.access_restricted = result.access_restricted
    health.last_error = result.error
    if now - health.failing_since >= BROKEN_AFTER:
        health.broken_since = health.broken_since or now
        alerts.raise_alert(
            BROKEN_ALERT,
            f"{source} is broken: every collection since {health.failing_since:%Y-%m-%d} has failed. {result.error}",
            subject=source.name,
            link=reverse("admin:sources_source_change", args=[source.pk]),
        )
    health.save()


def _reset_failures(source: Source, **changes: object) -> None:
    healthy_values = {
        "consecutive_failures": 0,
        "failing_since": None,
        "broken_since": None,
        "access_restricted": False,
    }
    SourceHealth.objects.update_or_create(source=source, defaults={**healthy_values, "last_error": "", **changes})
    alerts.clear_alert(BROKEN_ALERT, subject=source.name)
