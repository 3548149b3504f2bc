"""Who may do what. The groups Viewer, Operator and Administrator, made by a migration, hold these permissions."""

from enum import StrEnum
from typing import cast

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest

from core.errors import NotFound

SYSTEM_USERNAME = "system"


class Permission(StrEnum):
    VIEW = "core.view"
    OPERATE = "core.operate"
    ADMINISTER = "core.administer"
    # Archiving, keeping and restoring: the one permission that `system` lacks.
    DECIDE = "core.decide"


MIN_ROLE = {
    Permission.VIEW: "Viewer",
    Permission.OPERATE: "Operator",
    Permission.ADMINISTER: "Administrator",
    Permission.DECIDE: "Administrator",
}


def require_permission(user: User, permission: Permission) -> None:
    """Raise PermissionDenied, naming the required role, unless `user` has `permission`."""
    if permission is Permission.DECIDE and user.username == SYSTEM_USERNAME:
        raise PermissionDenied("This decision needs a named administrator: give --user NAME.")
    if not user.has_perm(permission):
        raise PermissionDenied(describe_missing_role(user, permission))


def describe_missing_role(user: User, permission: Permission) -> str:
    return f"This needs the {MIN_ROLE[permission]} role, which {user.username} does not have."


def get_system_user() -> User:
    """The actor of scheduled work, and of commands run without `--user`."""
    return get_user_by_username(SYSTEM_USERNAME)


def get_user_by_username(username: str) -> User:
    try:
        return User.objects.get(username=username, is_active=True)
    except User.DoesNotExist:
        raise NotFound(f"There is no active user named {username!r}. Add one under Users in the admin.") from None


def get_request_user(request: HttpRequest) -> User:
    """The user of an admin or API request, both of which have already rejected anonymous callers."""
    return cast(User, request.user)
