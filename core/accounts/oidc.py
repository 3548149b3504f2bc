"""Single sign-on: OpenID Connect's authorization code flow with PKCE. Authlib validates the state and the ID token."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import structlog
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.django_client import OAuth
from django.conf import settings
from django.contrib.auth import login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from requests import RequestException

from core.accounts.services import OidcProfile, sync_oidc_user
from core.errors import ServiceUnavailable
from core.fields.paths import parse_path, resolve_path

log = structlog.get_logger(__name__)

PROVIDER_TIMEOUT_SECONDS = 10
NEXT_URL_SESSION_KEY = "oidc_next_url"


def start_login(request: HttpRequest) -> HttpResponse:
    """Redirect to the provider. Raises ServiceUnavailable if its metadata cannot be fetched."""
    next_url = request.GET.get("next", "")
    is_local = url_has_allowed_host_and_scheme(next_url, allowed_hosts=None) and next_url.startswith("/")
    request.session[NEXT_URL_SESSION_KEY] = next_url if is_local else reverse("admin:index")
    with _translate_provider_errors():
        callback_url = settings.REFDESK_URL + reverse("admin:oidc_callback")
        return _get_client().authorize_redirect(request, callback_url)  # type: ignore[no-any-return]


def finish_login(request: HttpRequest) -> HttpResponse:
    """Open a session for the person whom the provider sent back. Raises PermissionDenied or ServiceUnavailable."""
    with _translate_provider_errors():
        profile = _fetch_profile(request)
    user = sync_oidc_user(profile)
    next_url = request.session.pop(NEXT_URL_SESSION_KEY, None) or reverse("admin:index")
    login(request, user, backend="core.accounts.backends.OidcBackend")
    # Groups are only read at login, so the session's length bounds how long a removed role lasts.
    request.session.set_expiry(timedelta(hours=settings.OIDC_SESSION_HOURS))
    return redirect(next_url)


@cache
def _get_client() -> Any:
    """Cached, because the client keeps the provider's metadata and keys."""
    return OAuth().register(
        "provider",
        issuer=settings.OIDC_ISSUER,
        client_id=settings.OIDC_CLIENT_ID,
        client_secret=settings.OIDC_CLIENT_SECRET,
        server_metadata_url=f"{settings.OIDC_ISSUER.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(dict.fromkeys(["openid", *settings.OIDC_SCOPES.replace(",", " ").split()])),
            "code_challenge_method": "S256",
            "default_timeout": PROVIDER_TIMEOUT_SECONDS,
        },
    )


@contextmanager
def _translate_provider_errors() -> Iterator[None]:
    try:
        yield
    except AuthlibBaseError as error:
        log.warning("oidc-login-failed", error=str(error))
        raise PermissionDenied(f"Single sign-on failed: {str(error)[:300].rstrip(':. ')}. Log in again.") from error
    except RequestException as error:
        log.warning("oidc-login-failed", error=str(error))
        raise ServiceUnavailable(
            f"The request to the identity provider {settings.OIDC_ISSUER} failed with {type(error).__name__}."
        ) from error


def _fetch_profile(request: HttpRequest) -> OidcProfile:
    client = _get_client()
    token = client.authorize_access_token(request)
    # Authlib stores the validated claims under this key only if the response has an ID token.
    if "id_token" not in token:
        raise PermissionDenied("Single sign-on failed: the provider sent no ID token.")
    claims = dict(token["userinfo"])
    if _get_groups(claims) is None and client.load_server_metadata().get("userinfo_endpoint"):
        # Some providers keep the ID token small, and give the other claims only here.
        claims = dict(client.userinfo(token=token)) | claims
    return OidcProfile(
        issuer=claims["iss"],
        subject=str(claims["sub"]),
        groups=_get_groups(claims) or [],
        username=_get_text(claims, "preferred_username") or _get_text(claims, "email") or _get_text(claims, "sub"),
        email=_get_text(claims, "email", max_length=254),
        first_name=_get_text(claims, "given_name"),
        last_name=_get_text(claims, "family_name"),
    )


def _get_groups(claims: dict[str, Any]) -> list[str] | None:
    """Return None if the claim is absent. Its name is tried whole first, since a name can be a URL with dots."""
    name = settings.OIDC_GROUPS_CLAIM
    value = claims[name] if name in claims else resolve_path(claims, parse_path(name))
    if value is None:
        return None
    return [str(group) for group in value] if isinstance(value, list | dict) else [str(value)]


def _get_text(claims: Mapping[str, Any], name: str, max_length: int = 150) -> str:
    return str(claims.get(name) or "").replace("\0", "").strip()[:max_length]
