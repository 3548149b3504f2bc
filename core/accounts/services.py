"""Use cases of user accounts."""

import hashlib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from axes.models import AccessAttempt, AccessLog
from django.conf import settings
from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX
from django.contrib.auth.models import Group, User
from django.contrib.sessions.backends.db import SessionStore
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now

from core import audit
from core.accounts.roles import SYSTEM_USERNAME, get_system_user
from core.db.locks import acquire_lock
from core.errors import Refused
from core.models import OidcIdentity

ACCOUNTS_LOCK = "refdesk:accounts"
LOGIN_LOG_RETENTION = timedelta(days=90)
MAX_USERNAME_LENGTH = 150


@dataclass(frozen=True, kw_only=True)
class OidcProfile:
    """What the provider asserts about a person. Only `issuer` and `subject` identify them."""

    issuer: str
    subject: str
    groups: Collection[str]
    username: str
    email: str = ""
    first_name: str = ""
    last_name: str = ""


def is_oidc_user(user: User) -> bool:
    return hasattr(user, "oidc_identity")


def sync_oidc_user(profile: OidcProfile) -> User:
    """Create or update the user of `profile`, with the role that its groups map to.

    Raises PermissionDenied if no group is mapped, after removing any role that the user had, or if the user is
    deactivated.
    """
    groups = set(profile.groups)
    role = next((role for role, mapped in settings.OIDC_GROUPS_BY_ROLE.items() if groups.intersection(mapped)), None)
    is_superuser = not groups.isdisjoint(settings.OIDC_SUPERUSER_GROUPS)
    has_access = role is not None or is_superuser
    with transaction.atomic():
        acquire_lock(ACCOUNTS_LOCK)
        user = User.objects.filter(oidc_identity__issuer=profile.issuer, oidc_identity__subject=profile.subject).first()
        if user is None and has_access:
            user = _create_oidc_user(profile)
        if user is not None:
            fields = {"email": profile.email, "first_name": profile.first_name, "last_name": profile.last_name}
            _update_user(user, role, reason="Single sign-on", is_superuser=is_superuser, is_staff=has_access, **fields)
    if user is None or not has_access:
        raise PermissionDenied(
            f"{profile.username} is in no group that has a role in Refdesk. The provider sent "
            f"{len(groups)} in the claim {settings.OIDC_GROUPS_CLAIM!r}. Ask for access, then log in again."
        )
    if not user.is_active:
        raise PermissionDenied(f"The account {user.username} is deactivated. A superuser can activate it.")
    return user


def _create_oidc_user(profile: OidcProfile) -> User:
    username = re.sub(r"[^\w.@+-]", "_", User.normalize_username(profile.username))[: MAX_USERNAME_LENGTH - 13]
    if User.objects.filter(username__iexact=username).exists():
        # A matching name proves nothing, so the existing account is never linked.
        username += "-" + hashlib.sha256(f"{profile.issuer} {profile.subject}".encode()).hexdigest()[:12]
    user = User.objects.create_user(username)
    OidcIdentity.objects.create(user=user, issuer=profile.issuer, subject=profile.subject)
    audit.record_event(
        "user.added", actor=get_system_user(), target=user, issuer=profile.issuer, subject=profile.subject
    )
    return user


def _update_user(user: User, role: str | None, *, reason: str, **fields: Any) -> None:
    old = {"groups": sorted(user.groups.values_list("name", flat=True))} | {
        name: getattr(user, name) for name in fields
    }
    if changes := audit.diff_values(old, {"groups": [role] if role else [], **fields}):
        User.objects.filter(pk=user.pk).update(**fields)
        user.groups.set(Group.objects.filter(name=role))
        user.refresh_from_db()
        audit.record_event("user.changed", actor=get_system_user(), target=user, reason=reason, changes=changes)


def require_another_superuser(user: User) -> None:
    """Call it in the transaction that takes superuser access from `user`. Raises Refused if nobody else has it."""
    acquire_lock(ACCOUNTS_LOCK)
    can_log_in = Q(oidc_identity__issuer=settings.OIDC_ISSUER)
    if settings.PASSWORD_LOGIN:
        can_log_in |= ~Q(password__startswith=UNUSABLE_PASSWORD_PREFIX)
    superusers = User.objects.filter(can_log_in, is_superuser=True, is_active=True, is_staff=True)
    if list(superusers.values_list("pk", flat=True)[:2]) == [user.pk]:
        raise Refused(f"{user.username} is the last superuser who can log in. Make another user a superuser first.")


@contextmanager
def track_password_change(*, user: User, acting_user: User) -> Iterator[None]:
    """Audit any change that the block makes to the password of `user`. A first password also allows logging in.

    Raises PermissionDenied, before the block runs, for an account that cannot have a password.
    """
    if user.username == SYSTEM_USERNAME:
        raise PermissionDenied("The user `system` cannot have a password.")
    if is_oidc_user(user):
        raise PermissionDenied(f"{user.username} logs in through single sign-on, and cannot have a password here.")
    before = User.objects.get(pk=user.pk)
    yield
    after = User.objects.get(pk=user.pk)
    if after.password == before.password:
        return
    if after.has_usable_password() and not before.has_usable_password():
        after.is_staff = True
        after.save(update_fields=["is_staff"])
    old, new = ({"has_password": row.has_usable_password(), "is_staff": row.is_staff} for row in (before, after))
    audit.record_event("user.password_changed", actor=acting_user, target=after, changes=audit.diff_values(old, new))


def prune_logins() -> None:
    """Delete expired sessions, failed attempts that no longer count towards a lockout, and the old login log."""
    SessionStore.clear_expired()
    AccessAttempt.objects.filter(attempt_time__lt=Now() - settings.AXES_COOLOFF_TIME).delete()
    AccessLog.objects.filter(attempt_time__lt=Now() - LOGIN_LOG_RETENTION).delete()


@transaction.atomic
def expire_oidc_roles() -> None:
    """Remove the role of each single sign-on user who has not logged in recently, which disables their tokens.

    The provider does not report that a person has left. The next login restores the role.
    """
    acquire_lock(ACCOUNTS_LOCK)
    days = settings.OIDC_ROLE_EXPIRY_DAYS
    users = User.objects.filter(oidc_identity__isnull=False, last_login__lt=Now() - timedelta(days=days))
    for user in users.filter(Q(groups__isnull=False) | Q(is_superuser=True)).distinct():
        _update_user(user, None, reason=f"No login for {days} days", is_superuser=False)
