"""An API client that retries through outages."""

import threading
from collections.abc import Callable, Collection
from typing import Any

import httpx

from sandbox.drills.operation_log import OperationLog

POLL_SECONDS = 0.4


class WaitAborted(Exception):
    """The round was aborted during a wait. The message describes the awaited condition."""


class UnexpectedResponse(Exception):
    """A request got a 4xx status that no outage explains, so that repeating it cannot help."""


class Client:
    def __init__(self, url: str, username: str, token: str, log: OperationLog, abort: threading.Event) -> None:
        self.username = username
        self._log, self._abort = log, abort
        # The timeout exceeds the longest pause, so the server cannot execute a request after the client abandons it.
        self._http = httpx.Client(
            base_url=f"{url}/api/v1/", headers={"Authorization": f"Bearer {token}"}, timeout=120, trust_env=False
        )

    def wait_until[T](self, description: str, get_result: Callable[[], T | None]) -> T:
        while not (result := get_result()):
            if self._abort.wait(POLL_SECONDS):
                raise WaitAborted(description)
        return result

    def get(self, path: str, **query: Any) -> Any:
        return self._request("GET", path, params=query)

    def list_items(self, path: str, **query: Any) -> list[Any]:
        """Return the first 1,000 items."""
        return list(self.get(path, limit=1000, **query)["items"])

    def post(self, path: str, *, tolerated_codes: Collection[str] = (), **request: Any) -> Any:
        """Return None on a 409 with one of `tolerated_codes`, which a retry after a lost response can cause."""
        return self._request("POST", path, tolerated_codes, **request)

    def put(self, path: str, **request: Any) -> Any:
        return self._request("PUT", path, **request)

    def fetch_response(self, method: str, path: str, **request: Any) -> httpx.Response:
        """Return the first response, whatever its status is."""

        def try_request() -> httpx.Response | None:
            try:
                return self._http.request(method, path, **request)
            except httpx.TransportError:
                return None

        return self.wait_until(f"a response to {method} {path}", try_request)

    def close(self) -> None:
        self._http.close()

    def _request(self, method: str, path: str, tolerated_codes: Collection[str] = (), **request: Any) -> Any:
        def fetch_final_response() -> httpx.Response | None:
            response = self.fetch_response(method, path, **request)
            if response.is_success or (response.status_code == 409 and response.json()["code"] in tolerated_codes):
                return response
            if response.status_code != 503:
                message = f"{method} {path} returned {response.status_code}: {response.text[:200]!r}"
                self._log.unexpected_responses.append(message)
                if response.is_client_error:
                    raise UnexpectedResponse(message)
            return None

        response = self.wait_until(f"{method} {path} to succeed", fetch_final_response)
        return response.json() if response.is_success else None
