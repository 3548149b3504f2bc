"""Redirects, and the requests without a key that follow them: robots.txt and file downloads."""

from collections.abc import Collection
from dataclasses import replace
from typing import IO
from urllib.parse import urljoin

from ingestion.sweeps.fetching.failures import BadReply
from ingestion.sweeps.fetching.messages import Call, Response
from ingestion.sweeps.fetching.transport import Transport
from sources.origins import get_origin

MAX_REDIRECTS = 5
_CREDENTIAL_HEADERS = ("authorization", "cookie")
TOO_MANY_REDIRECTS = f"More than {MAX_REDIRECTS} redirects."


def get_redirect_url(response: Response, request_url: str) -> str | None:
    """Return the absolute target if `response` is a redirect."""
    if response.status not in (301, 302, 303, 307, 308) or "location" not in response.headers:
        return None
    try:
        return urljoin(request_url, response.headers["location"])
    except ValueError:
        raise BadReply("The Location header is not a URL.") from None


def require_allowed_origin(url: str, allowed_origins: Collection[str]) -> str:
    """Return the origin of `url`. Raises BadReply unless it is in `allowed_origins`."""
    try:
        origin = get_origin(url)
    except ValueError:
        raise BadReply("The URL is not http or https.", is_permanent=True) from None
    if origin not in allowed_origins:
        raise BadReply(f"The origin {origin} is neither the source nor in other_origins.", is_permanent=True)
    return origin


def follow_redirects(transport: Transport, call: Call, file: IO[bytes], allowed_origins: Collection[str]) -> Response:
    """Send `call`, follow its redirects within `allowed_origins`, and leave the last body in `file`.

    The Authorization and Cookie headers are removed at a redirect to another origin.
    """
    for _ in range(MAX_REDIRECTS + 1):
        origin = require_allowed_origin(call.url, allowed_origins)
        file.seek(0)
        file.truncate()
        response = transport.send_to_file(call, file)
        if (url := get_redirect_url(response, call.url)) is None:
            return response
        if require_allowed_origin(url, allowed_origins) != origin:
            call = replace(
                call, headers={n: v for n, v in call.headers.items() if n.lower() not in _CREDENTIAL_HEADERS}
            )
        call = replace(call, url=url)
    raise BadReply(TOO_MANY_REDIRECTS, is_permanent=True)
