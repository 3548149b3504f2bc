"""The admin site, with Refdesk's login and password pages."""

from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import path
from django.utils.module_loading import import_string
from django.views.decorators.cache import never_cache
from unfold.sites import UnfoldAdminSite

from core.accounts.roles import get_request_user
from core.accounts.services import track_password_change


class RefdeskAdminSite(UnfoldAdminSite):
    login_template = "admin/core/login.html"

    def get_urls(self) -> list[Any]:
        return [
            path("oidc/login/", _load_oidc_view("start_login"), name="oidc_login"),
            path("oidc/callback/", _load_oidc_view("finish_login"), name="oidc_callback"),
            *super().get_urls(),
        ]

    def login(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        if request.method == "POST" and not settings.PASSWORD_LOGIN:
            raise PermissionDenied("Logging in with a password is turned off. Use single sign-on.")
        methods = {"has_oidc": bool(settings.OIDC_ISSUER), "has_password_login": settings.PASSWORD_LOGIN}
        return super().login(request, methods | (extra_context or {}))  # type: ignore[no-any-return]

    def password_change(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        user = get_request_user(request)
        with transaction.atomic(), track_password_change(user=user, acting_user=user):
            return super().password_change(request, extra_context)  # type: ignore[no-any-return]


def _load_oidc_view(name: str) -> Callable[[HttpRequest], HttpResponse]:
    """Authlib is slow to import, so it is loaded by the first login."""

    @never_cache
    def call_view(request: HttpRequest) -> HttpResponse:
        if not settings.OIDC_ISSUER:
            raise Http404("Single sign-on is not configured: REFDESK_OIDC_ISSUER is not set.")
        return import_string(f"core.accounts.oidc.{name}")(request)  # type: ignore[no-any-return]

    return call_view
