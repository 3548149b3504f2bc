"""Authentication backends."""

from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest


class TokenPermissionBackend:
    """Answers `has_perm` for the owner of an API token from `token_permissions`, without another query."""

    def authenticate(self, request: HttpRequest | None) -> None:
        """Tokens never open a session."""

    def has_perm(self, user: User, permission: str, obj: Any = None) -> bool:
        permissions = getattr(user, "token_permissions", None)
        if permissions is None:
            return False
        if permission not in permissions:
            raise PermissionDenied  # Django then returns False without trying the other backends.
        return True


class OidcBackend(ModelBackend):
    """Loads the users and permissions of single sign-on sessions, which `core.accounts.oidc` opens."""

    def authenticate(self, request: HttpRequest | None, *args: Any, **kwargs: Any) -> None:
        """Never accepts a password."""
