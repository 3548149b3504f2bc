import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

import orjson

from sandbox.services.base import LOOPBACK
from sandbox.upstream.source import TalentHandbook


@contextmanager
def serve_upstream(source: TalentHandbook, bootstrap_servers: str, *, port: int = 0) -> Iterator[str]:
    """Serve `POST /sync-handbooks[?stop_at=0.5]` on loopback, and yield that address.

    The response is sent once Kafka has every message, and contains the source's row counts even if it stopped early.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            address = urlsplit(self.path)
            if address.path != "/sync-handbooks":
                return self._send_json(HTTPStatus.NOT_FOUND, {"detail": "The only route is POST /sync-handbooks."})
            try:
                stop_at = _parse_fraction(parse_qs(address.query).get("stop_at", ["1"])[0])
            except ValueError:
                return self._send_json(HTTPStatus.BAD_REQUEST, {"detail": "stop_at must be a number from 0 to 1."})
            sent = source.send_rows(bootstrap_servers, stop_at=stop_at)
            return self._send_json(HTTPStatus.OK, {"sent": sent, "counts": source.count_rows()})

        def _send_json(self, status: HTTPStatus, body: dict[str, Any]) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(orjson.dumps(body))

        def log_message(self, format: str, *args: Any) -> None:
            """Suppress the request log, which would corrupt the demo's progress bars."""

    with HTTPServer((LOOPBACK, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}/sync-handbooks"
        finally:
            server.shutdown()


def _parse_fraction(text: str) -> float:
    if not 0 <= (number := float(text)) <= 1:
        raise ValueError(text)
    return number
