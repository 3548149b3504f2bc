"""What the simulated suppliers share: an HTTP server on loopback, accounts, sessions, limits and a request log."""

import base64
import math
import re
import secrets
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from email.message import Message
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, ClassVar, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from sandbox.suppliers.product_catalog import Product, build_product

ENCODER = msgspec.json.Encoder(decimal_format="number")
# (maximum request count, window length in seconds)
Limit = tuple[int, float]


@dataclass
class Account:
    username: str
    secret: str
    discount_percent: int = 0
    # The warehouses that it may see; all of them if empty.
    warehouses: Sequence[str] = ()
    revoked: bool = False


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes
    account: Account | None = None
    status: int = 0

    @property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode()))

    @property
    def basic_login(self) -> tuple[str, str]:
        scheme, _, encoded = self.headers.get("Authorization", "").partition(" ")
        username, _, password = base64.b64decode(encoded if scheme == "Basic" else "").decode().partition(":")
        return username, password

    def get_cookie(self, name: str) -> str:
        morsel = SimpleCookie(self.headers.get("Cookie", "")).get(name)
        return morsel.value if morsel else ""


@dataclass
class Response(Exception):  # raised to leave a route early
    """A value to send as JSON, bytes to send unchanged, or a stream of chunks."""

    body: Any = None
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    chunks: Iterable[bytes] | None = None


class Simulator:
    """A supplier that serves HTTP inside its `with` block. A subclass defines the routes and the response format."""

    name: ClassVar[str]
    platform: ClassVar[str]
    # The settings that a source needs in addition to its preset.
    settings: ClassVar[str]
    warehouses: ClassVar[tuple[str, ...]]
    # "METHOD path pattern" to the name of the method that answers it.
    routes: ClassVar[dict[str, str]]
    key_limit: Limit | None = None
    address_limit: Limit | None = None
    login_limit: Limit | None = None

    def __init__(self, *, products: int = 600, keys: int = 2, port: int = 0) -> None:
        all_products = map(build_product, range(products))
        self.item_by_sku = {self.get_sku(item): item for item in all_products if self.is_sold(item)}
        self.accounts = [Account(f"buyer{number}", secrets.token_urlsafe(18)) for number in range(1, keys + 1)]
        self.sessions: dict[str, Account] = {}
        self.log: list[Request] = []
        # Called first for each request. A returned response replaces that of the route.
        self.intercept: Callable[[Request], Response | None] = lambda request: None
        self._arrivals: dict[str, deque[float]] = defaultdict(deque)
        self._lock = threading.Lock()
        self._server = _Server(self, port)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def is_sold(self, item: Product) -> bool:
        return True

    def get_sku(self, item: Product) -> str:
        return item.mpn

    def handle_request(self, request: Request) -> Response:
        try:
            return self.intercept(request) or self.route_request(request)
        except Response as response:
            return response
        except KeyError, ValueError:
            return Response({"error": "A parameter is missing or malformed."}, 400)

    def route_request(self, request: Request) -> Response:
        for pattern, method in self.routes.items():
            if match := re.fullmatch(pattern, f"{request.method} {request.path}"):
                result = getattr(self, method)(request, *map(unquote, match.groups()))
                return result if isinstance(result, Response) else Response(result)
        return Response({"error": "There is no such page."}, 404)

    def build_rejection(self) -> Response:
        return Response({"error": "Access denied."}, 401)

    def find_account(self, secret: str, username: str | None = None) -> Account | None:
        return next((a for a in self.accounts if a.secret == secret and username in (None, a.username)), None)

    def authorize(self, request: Request, account: Account | None) -> Account:
        """Return `account`. Raises the rejection response if it is None or revoked, and 429 if a limit is exceeded."""
        request.account = account
        self._enforce_limit("address", self.address_limit)
        if account is None or account.revoked:
            raise self.build_rejection()
        self._enforce_limit(account.username, self.key_limit)
        return account

    def open_session(self, request: Request, username: str, password: str) -> str:
        account = self.authorize(request, self.find_account(password, username))
        self._enforce_limit(f"login {username}", self.login_limit)
        session = secrets.token_hex(16)
        self.sessions[session] = account
        return session

    def find_product(self, sku: str) -> Product:
        if sku not in self.item_by_sku:
            raise Response({"error": "There is no such product."}, 404)
        return self.item_by_sku[sku]

    def find_products(self, skus: Sequence[str], limit: int) -> list[Product]:
        if len(skus) > limit:
            raise Response({"error": f"Ask for at most {limit} products."}, 400)
        return [self.item_by_sku[sku] for sku in skus if sku in self.item_by_sku]

    def get_price(self, item: Product, account: Account) -> Decimal:
        return round(item.get_price(self.name) * (100 - account.discount_percent) / 100, 2)

    def get_stock(self, item: Product, account: Account) -> dict[str, int]:
        """Return the quantities that `account` can see. Warehouses with quantity 0 are omitted."""
        return {
            warehouse: count
            for warehouse in account.warehouses or self.warehouses
            if (count := item.get_quantity(warehouse))
        }

    def _enforce_limit(self, bucket: str, limit: Limit | None) -> None:
        if limit is None:
            return
        allowed, seconds = limit
        with self._lock:
            now, arrivals = time.monotonic(), self._arrivals[bucket]
            while arrivals and arrivals[0] <= now - seconds:
                arrivals.popleft()
            if len(arrivals) >= allowed:
                wait = math.ceil(arrivals[0] + seconds - now)
                raise Response({"error": "Too many requests."}, 429, {"Retry-After": str(wait)})
            arrivals.append(now)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, simulator: Simulator, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.simulator = simulator


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # The client timed out or was killed.
            super().handle()

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        response = self.server.simulator.handle_request(request)
        request.status = response.status
        self.server.simulator.log.append(request)

        self.send_response_only(response.status)
        headers = {"Content-Type": "application/json", **response.headers}
        chunks = response.chunks
        if chunks is None:
            content = response.body if isinstance(response.body, bytes) else ENCODER.encode(response.body)
            chunks, headers["Content-Length"] = [content], str(len(content))
        else:
            headers["Connection"] = "close"
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(chunk)

    do_POST = do_GET
