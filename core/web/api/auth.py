from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from ninja.errors import AuthorizationError
from ninja.security import HttpBearer

from core.accounts.roles import Permission, require_permission
from core.accounts.tokens import get_token_owner


class TokenAuth(HttpBearer):
    """Requires the view permission. Each use case checks any further permission."""

    def __call__(self, request: HttpRequest) -> Any:
        # The base class reads `request.headers`, which first converts every header.
        scheme, _, token = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
        return self.authenticate(request, token) if scheme.lower() == "bearer" else None

    def authenticate(self, request: HttpRequest, token: str) -> User | None:
        user = get_token_owner(token)
        if user is not None:
            try:
                require_permission(user, Permission.VIEW)
            except PermissionDenied as error:
                raise AuthorizationError(message=str(error)) from error
            request.user = user
        return user


def require_viewer(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """For the API's own documentation, which a browser opens with its session and a program with its token."""

    @wraps(view)
    def guarded_view(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        user = get_token_owner(request.headers.get("Authorization", "").removeprefix("Bearer ")) or request.user
        if not user.has_perm(Permission.VIEW):
            return redirect_to_login(request.get_full_path())
        return view(request, *args, **kwargs)

    return guarded_view
