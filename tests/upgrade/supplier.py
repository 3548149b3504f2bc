"""A mock supplier API. It accepts only the secrets that the fixtures hold encrypted."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import orjson

SYSTEM_SECRETS = ("test-only-secret-1", "test-only-secret-2")
CUSTOMER_SECRET = "test-only-customer-secret"
PAGE_SIZE, PAGE_COUNT = 3, 4


class SupplierServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.address = f"127.0.0.1:{self.server_port}"
        # The path and page number of each request that had a valid secret.
        self.requests = []
        # While a fixture is generated, the catalog of `/interrupted` answers 500 from this page on.
        self.first_failing_page = None


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, secret = dict(parse_qsl(url.query)), self.headers["X-Api-Key"]
        if secret not in (*SYSTEM_SECRETS, CUSTOMER_SECRET):
            return self._respond(401, {})
        page = int(query.get("cursor", 1))
        self.server.requests.append((url.path, page))
        if url.path.endswith("/prices"):
            return self._respond(200, {"items": [build_offer(sku, secret) for sku in query["ids"].split(",")]})
        if url.path == "/interrupted/products" and page >= (self.server.first_failing_page or PAGE_COUNT + 1):
            return self._respond(500, {})
        numbers = range((page - 1) * PAGE_SIZE, page * PAGE_SIZE)
        products = [{"id": f"{number:03}", "title": f"Лампа {number}", "brand": "Lux"} for number in numbers]
        return self._respond(200, {"items": products, "next": str(page + 1) if page < PAGE_COUNT else None})

    def log_message(self, *arguments):
        """Log nothing."""

    def _respond(self, status, content):
        body = orjson.dumps(content)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def build_offer(sku, secret):
    cents = "05" if secret == CUSTOMER_SECRET else "50"
    return {"id": sku, "price": f"1{sku}.{cents}", "stock": {"north": int(sku), "süd": 2.5}}


@contextmanager
def serve_supplier():
    with SupplierServer() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
