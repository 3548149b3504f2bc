import secrets
from collections.abc import Callable

import structlog
from django.contrib.auth.models import AnonymousUser
from django.core.handlers.exception import convert_exception_to_response
from django.http import HttpRequest, HttpResponse
from django.urls import get_resolver
from structlog.contextvars import bind_contextvars, clear_contextvars

from core.web.api.errors import build_error_response

log = structlog.get_logger(__name__)

View = Callable[[HttpRequest], HttpResponse]

API_PREFIX = "/api/v1/"
# A browser opens these with its session.
API_DOCUMENTATION_PATHS = frozenset({f"{API_PREFIX}docs", f"{API_PREFIX}openapi.json"})


def route_api_requests(get_response: View) -> View:
    """Call API views directly. They use tokens, so they need no session, CSRF check, messages or login throttling."""

    @convert_exception_to_response
    def call_api_view(request: HttpRequest) -> HttpResponse:
        request.user = AnonymousUser()
        match = request.resolver_match = get_resolver().resolve(request.path_info)
        return match.func(request, *match.args, **match.kwargs)  # type: ignore[no-any-return]

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path_info.startswith(API_PREFIX) and request.path_info not in API_DOCUMENTATION_PATHS:
            return call_api_view(request)  # type: ignore[return-value]
        return get_response(request)

    return middleware


def reject_nul_in_url(get_response: View) -> View:
    """PostgreSQL's text cannot hold NUL, so a path or query with one would fail in whichever view it reached."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return build_error_response(400, "The URL contains a NUL character.", "invalid")
        return get_response(request)

    return middleware


def log_requests(get_response: View) -> View:
    """Give each log line of a request its id and peer address, and log each request that is rejected or fails."""

    def middleware(request: HttpRequest) -> HttpResponse:
        request_id = request.META.get("HTTP_X_REQUEST_ID", "")[:200] or secrets.token_hex(16)
        bind_contextvars(request_id=request_id, ip=request.META.get("REMOTE_ADDR"))
        if forwarded_for := request.META.get("HTTP_X_FORWARDED_FOR"):
            bind_contextvars(forwarded_for=forwarded_for)
        try:
            response = get_response(request)
            if response.status_code >= 400:
                _log_failure(request, response.status_code)
            return response
        finally:
            clear_contextvars()

    return middleware


def _log_failure(request: HttpRequest, status: int) -> None:
    fields = {"code": status, "request": f"{request.method} {request.get_full_path()}"}
    if status >= 500:
        log.error("request_failed", **fields)  # Without the user, whose lookup may be what failed.
    else:
        log.warning("request_finished", user_id=getattr(request, "user", AnonymousUser()).pk, **fields)
