"""Every API error is `{"detail": ..., "code": ...}`."""

from http import HTTPStatus
from typing import Any

import orjson
from django.core.exceptions import PermissionDenied, RequestDataTooBig
from django.db import OperationalError
from django.http import Http404, HttpRequest, HttpResponse
from ninja import NinjaAPI, Schema
from ninja.errors import AuthenticationError, AuthorizationError, HttpError, ValidationError

from core.errors import RateLimited, Refused, ServiceUnavailable
from core.transient_errors import convert_transient_error

RETRY_HEADERS = {"Retry-After": "5"}


class Error(Schema):
    detail: str
    code: str


def with_error_responses(success: Any, status: int = 200) -> dict[Any, Any]:
    """A route's `response=`, documenting the errors that any route can give."""
    return {status: success, frozenset({400, 401, 403, 404, 409, 413, 422, 429, 503}): Error}


def build_error_response(status: int, detail: str, code: str, headers: dict[str, str] | None = None) -> HttpResponse:
    body = orjson.dumps({"detail": detail, "code": code})
    return HttpResponse(body, status=status, content_type="application/json", headers=headers)


def register_error_handlers(api: NinjaAPI) -> None:
    error_classes = (
        Refused,
        PermissionDenied,
        Http404,
        HttpError,
        ValidationError,
        RequestDataTooBig,
        OperationalError,
    )
    for error_class in error_classes:
        api.add_exception_handler(error_class, handle_api_error)


def handle_api_error(request: HttpRequest, error: Any) -> HttpResponse:
    match error:
        case RateLimited():
            return build_error_response(429, str(error), error.code, {"Retry-After": str(error.retry_after_seconds)})
        case ServiceUnavailable():
            return build_error_response(503, str(error), error.code, RETRY_HEADERS)
        case Refused():
            return build_error_response(error.status, str(error), error.code)
        case AuthenticationError():
            detail = "Send a valid token as `Authorization: Bearer TOKEN`."
            return build_error_response(401, detail, "unauthenticated", {"WWW-Authenticate": "Bearer"})
        case PermissionDenied() | AuthorizationError():
            return build_error_response(403, str(error) or "You may not do this.", "forbidden")
        case Http404():
            return build_error_response(404, str(error) or "Not found.", "not_found")
        case ValidationError():
            problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors)
            return build_error_response(422, "; ".join(problems), "invalid")
        case RequestDataTooBig() | HttpError(__cause__=RequestDataTooBig()):
            return build_error_response(413, "The request's body is over 2.5 MB.", "too_large")
        case OperationalError():
            return handle_api_error(request, convert_transient_error(error) or ServiceUnavailable(str(error)))
        case _:
            detail = f"{error}: {error.__cause__}" if error.__cause__ else str(error)
            return build_error_response(error.status_code, detail, HTTPStatus(error.status_code).name.lower())
