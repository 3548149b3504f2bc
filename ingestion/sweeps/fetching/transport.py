"""One HTTP exchange, bounded in time and size."""

import codecs
import os
from collections import deque
from functools import cache
from io import BytesIO
from ssl import SSLContext
from threading import Timer
from typing import IO

import httpx

from core.errors import Refused
from ingestion.sweeps.fetching.failures import BadReply
from ingestion.sweeps.fetching.messages import Call, Response

USER_AGENT = "Refdesk"
_HEADERS = {"User-Agent": USER_AGENT, "Accept": "application/json", "Accept-Encoding": "gzip"}
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


@cache
def _get_ssl_context() -> SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise Refused(f"The certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be loaded: {error}.") from None


class Transport:
    def __init__(self, *, timeout_seconds: float, max_body_mb: float, size_setting: str = "limits.reply_mb") -> None:
        """`size_setting` names `max_body_mb` in errors. Raises Refused if a proxy variable is unusable."""
        self._timeout, self._max_body_mb, self._size_setting = timeout_seconds, max_body_mb, size_setting
        # A client serves one request at a time, so closing it ends that request alone.
        self._idle_clients = deque([self._create_client()])

    def send(self, call: Call) -> Response:
        body = BytesIO()
        response = self.send_to_file(call, body)
        response.body = body.getvalue().removeprefix(codecs.BOM_UTF8)
        return response

    def send_to_file(self, call: Call, file: IO[bytes]) -> Response:
        """Write the body to the empty `file`, and return the response without it. Raises BadReply."""
        try:
            client = self._idle_clients.pop()
        except IndexError:
            client = self._create_client()
        # httpx's timeout applies to each read, so it does not limit a slow, endless response.
        watchdog = Timer(self._timeout, client.close)
        watchdog.start()
        try:
            return self._send_with_client(client, call, file)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            if client.is_closed or isinstance(error, httpx.TimeoutException):
                raise BadReply(f"The response did not end within {self._timeout:g} s.") from None
            # Protocol errors quote raw bytes of the request or the response, in which a secret would be hard to find.
            detail = f": {error}" if isinstance(error, httpx.NetworkError) else ""
            proxy_hint = f" Check {names} too." if (names := _format_proxy_variables()) else ""
            raise BadReply(f"The request failed ({type(error).__name__}{detail}).{proxy_hint}") from None
        finally:
            watchdog.cancel()
            watchdog.join()
            if not client.is_closed:
                self._idle_clients.append(client)

    def close(self) -> None:
        while self._idle_clients:
            self._idle_clients.pop().close()

    def _create_client(self) -> httpx.Client:
        try:
            return httpx.Client(verify=_get_ssl_context(), timeout=self._timeout)
        except ValueError, ImportError, httpx.InvalidURL:
            # The error is not quoted, because a proxy URL can contain a password.
            raise Refused(
                f"A proxy variable is unusable: check {_format_proxy_variables()}. A proxy must be an http:// or "
                "https:// URL, and NO_PROXY a comma-separated list of hosts.",
                code="proxy_invalid",
            ) from None

    def _send_with_client(self, client: httpx.Client, call: Call, file: IO[bytes]) -> Response:
        headers = httpx.Headers(_HEADERS)
        headers.update(call.headers)
        # Built apart from the client, so that no cookie set for one key is sent with another.
        request = httpx.Request(call.method, call.url, headers=headers, json=call.json, data=call.form)
        response = client.send(request, stream=True)
        try:
            for chunk in response.iter_bytes():
                file.write(chunk)
                if file.tell() > self._max_body_mb * 2**20:
                    message = f"The response is over {self._max_body_mb:g} MB ({self._size_setting})."
                    raise BadReply(message, is_permanent=True)
        finally:
            response.close()
        cookies = [header.partition(";")[0] for header in response.headers.get_list("set-cookie")]
        return Response(response.status_code, response.headers, b"", cookies)


def _format_proxy_variables() -> str:
    return ", ".join(sorted(name for name, value in os.environ.items() if value and name.lower() in _PROXY_VARIABLES))
