"""Responses to requests that no view could answer: JSON under `/api/`, and a page elsewhere."""

import sys
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.core.exceptions import DisallowedHost, RequestDataTooBig, TooManyFieldsSent
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.http import url_has_allowed_host_and_scheme

from core.accounts.roles import Permission
from core.transient_errors import convert_transient_error
from core.web.api.errors import RETRY_HEADERS, build_error_response, handle_api_error

SERVER_ERROR_MESSAGE = "Refdesk failed. The cause is in the web server's log."


def handle_bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    match exception:
        case DisallowedHost():
            cause = "The Host header is not the host of REFDESK_URL, nor one of REFDESK_ALLOWED_HOSTS."
        case TooManyFieldsSent():
            cause = f"The request has over {settings.DATA_UPLOAD_MAX_NUMBER_FIELDS:,} fields."
        case RequestDataTooBig():
            cause = "The request's body is over 2.5 MB."
        case _:
            cause = "The request is malformed. The details are in the web server's log."
    if _is_api_request(request):
        return build_error_response(400, cause, "invalid")
    return _render_plain_page(400, "Bad request", cause)


def handle_forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    if _is_api_request(request):
        return handle_api_error(request, exception)
    if str(exception):
        cause = str(exception)
    elif not request.user.has_perm(Permission.VIEW):
        cause = "You have no role yet. Ask a superuser to make you a Viewer, an Operator or an Administrator."
    else:
        cause = getattr(request, "denial_reason", "Your role does not allow this.")
    return _render_admin_page(request, 403, "Not allowed", cause)


def handle_csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    cause = f"The form has expired or came from another site, so nothing was changed. Open it again. ({reason})"
    return _render_admin_page(request, 403, "Form rejected", cause)


def handle_lockout(request: HttpRequest, *_: Any) -> HttpResponse:
    seconds = int(settings.AXES_COOLOFF_TIME.total_seconds())
    cause = f"Too many logins failed for this username from your address. Try again in {seconds // 60} minutes."
    response = _render_admin_page(request, 429, "Locked out", cause)
    response["Retry-After"] = str(seconds)
    return response


def handle_not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if _is_api_request(request):
        return build_error_response(404, "There is no such route. See /api/v1/docs.", "not_found")
    # The URL resolver's argument is a dict of the patterns that it tried.
    has_message = exception.args and isinstance(exception.args[0], str)
    cause = str(exception) if has_message else f"There is no page at {request.path[:200]}."
    return _render_admin_page(request, 404, "Not found", cause)


def handle_server_error(request: HttpRequest) -> HttpResponse:
    error = convert_transient_error(sys.exception())
    if _is_api_request(request):
        return (
            handle_api_error(request, error)
            if error
            else build_error_response(500, SERVER_ERROR_MESSAGE, "server_error")
        )
    if error:
        return _render_plain_page(503, "Temporarily unavailable", str(error), RETRY_HEADERS)
    return _render_plain_page(500, "Server error", SERVER_ERROR_MESSAGE)


def _render_admin_page(request: HttpRequest, status: int, title: str, cause: str) -> HttpResponse:
    request.current_app = admin.site.name
    referrer = request.headers.get("Referer", "")
    is_local = url_has_allowed_host_and_scheme(referrer, allowed_hosts=request.get_host())
    context = admin.site.each_context(request) | {"title": title, "cause": cause, "back": referrer if is_local else ""}
    context["layout"] = "admin/base_site.html" if context["has_permission"] else "unfold/layouts/unauthenticated.html"
    return render(request, "admin/core/error.html", context, status=status)


def _render_plain_page(status: int, title: str, cause: str, headers: dict[str, str] | None = None) -> HttpResponse:
    """Rendered without the request, whose context processors would query the database."""
    content = render_to_string("admin/core/plain_error.html", {"title": title, "cause": cause})
    return HttpResponse(content, status=status, headers=headers)


def _is_api_request(request: HttpRequest) -> bool:
    return request.path.startswith("/api/")
