"""Saving and selecting credentials, and recording their health."""

from collections.abc import Mapping
from datetime import timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import F, QuerySet
from django.urls import reverse
from django.utils import timezone

from core import alerts, audit, encryption
from core.accounts.roles import Permission, require_permission
from core.errors import InvalidInput, Refused
from sources.models import Credential, Source
from sources.results import KeyUsage
from sources.services import validate_model
from sources.states import KeyHealth, WorkKind

REJECTED_ALERT = "source_key_rejected"
RETRY_REJECTED_AFTER = timedelta(hours=1)
MAX_SECRET_LENGTH = 8000


def validate_secret(secret: str, *, required: bool) -> None:
    if required and not secret:
        raise InvalidInput("A new key needs its secret.")
    if len(secret) > MAX_SECRET_LENGTH or not secret.isprintable():
        raise InvalidInput(f"A secret is one line of at most {MAX_SECRET_LENGTH:,} printable characters.")


@transaction.atomic
def save_credential(*, credential: Credential, secret: str = "", acting_user: User) -> None:
    """Add a key or change one. An empty secret keeps the stored one. Its source and customer never change."""
    require_permission(acting_user, Permission.ADMINISTER)
    is_new = credential.pk is None
    validate_secret(secret, required=is_new)
    validate_model(credential)
    fields = ["ref", "username", "kinds", "budget", "is_active"]
    old_values = Credential.objects.filter(pk=credential.pk).values(*fields).first() or {}
    changes = audit.diff_values(old_values, {name: getattr(credential, name) for name in fields})
    if secret:
        credential.encrypted_secret, credential.origin = encryption.encrypt(secret), credential.source.origin
        credential.health, credential.last_error, credential.last_used_at = KeyHealth.HEALTHY, "", None
        fields += ["encrypted_secret", "origin", "health", "last_error", "last_used_at"]
    credential.save(update_fields=None if is_new else fields)
    if secret or not credential.is_active:
        alerts.clear_alert(REJECTED_ALERT, subject=str(credential.pk))
    action = "key.added" if is_new else "key.changed"
    audit.record_event(
        action,
        actor=acting_user,
        target=credential,
        active=credential.is_active,
        new_secret=bool(secret),
        changes=changes,
    )


@transaction.atomic
def rotate_secrets(*, acting_user: User) -> int:
    """Encrypt every secret again with the first encryption key, so that the others can be retired."""
    require_permission(acting_user, Permission.ADMINISTER)
    credentials = list(Credential.objects.exclude(encrypted_secret="").select_for_update(no_key=True))
    for credential in credentials:
        credential.encrypted_secret = encryption.encrypt(decrypt_secret(credential))
    Credential.objects.bulk_update(credentials, ["encrypted_secret"])
    count = len(credentials) + sum(int(result or 0) for _, result in encryption.secrets_rotating.send(sender=None))
    audit.record_event("key.secrets_rotated", actor=acting_user, count=count)
    return count


def decrypt_secret(credential: Credential) -> str:
    secret = encryption.decrypt(credential.encrypted_secret)
    if secret is None:
        raise Refused(
            f"The secret of key {credential} cannot be decrypted. "
            "Put the encryption key that made it back in REFDESK_ENCRYPTION_KEYS, or enter the secret again."
        )
    return secret


def get_primary_key_id(source: Source) -> int | None:
    """Return the id of the key that owns the system's offers, whichever key fetched them."""
    return source.credentials.filter(is_active=True, customer="").order_by("id").values_list("id", flat=True).first()


def get_allowed_keys(source: Source, work: WorkKind) -> QuerySet[Credential]:
    """The keys, of the system and of every customer, that may be sent to this source for this work."""
    return source.credentials.filter(is_active=True, origin=source.origin, kinds__contains=[work])


def get_usable_keys(source: Source, work: WorkKind, *, customer: str) -> list[Credential]:
    """Return one owner's keys, with the recently rejected ones last."""
    return sorted(get_allowed_keys(source, work).filter(customer=customer), key=is_recently_rejected)


def is_recently_rejected(key: Credential) -> bool:
    """Return whether `key` is to be used only when its owner has no other key left."""
    is_recent = key.last_used_at is not None and key.last_used_at > timezone.now() - RETRY_REJECTED_AFTER
    return key.health == KeyHealth.REJECTED and is_recent


def record_key_usage(usage_by_key: Mapping[int, KeyUsage]) -> None:
    # In order of id, so that two sweeps that share keys cannot deadlock.
    for key_id, usage in sorted(usage_by_key.items()):
        key = Credential.objects.filter(pk=key_id)
        key.update(
            request_count=F("request_count") + usage.requests,
            failure_count=F("failure_count") + usage.failures,
            last_used_at=timezone.now(),
            health=usage.health,
            last_error=usage.error,
        )
        if usage.health == KeyHealth.REJECTED and (rejected := key.first()):
            message = f"{rejected.source} rejects the key {rejected}. {usage.error}"
            link = reverse("admin:sources_credential_change", args=[key_id])
            alerts.raise_alert(REJECTED_ALERT, message, subject=str(key_id), link=link)
        elif usage.health == KeyHealth.HEALTHY:
            alerts.clear_alert(REJECTED_ALERT, subject=str(key_id))
