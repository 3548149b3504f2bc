"""A simulator for the `etm` preset: sessions, errors inside a 200, and a catalog that is exported."""

import uuid
from typing import Any

from sandbox.suppliers.product_catalog import Product, hash_seed
from sandbox.suppliers.server import Account, Request, Response, Simulator

POLLS_UNTIL_READY = 2


def build_envelope(data: Any, code: int = 200, message: str = "") -> dict[str, Any]:
    return {"status": {"code": code, "message": message}, "data": data}


class Etm(Simulator):
    name = platform = "etm"
    settings = """\
currency = "RUB"
catalog.rows = ""
catalog.fields = { sku = "id", name = "name", brand = "brand", mpn = "article", category = "class" }
stock.rows = "data"
stock.fields = { warehouses = "stores", warehouse = "store", quantity = "remains" }
details.rows = "data"
details.fields = { ratings = "ratings" }
"""
    warehouses = ("Moscow", "Samara", "Ural")
    routes = {
        "POST /api/v1/user/login": "log_in",
        "POST /api/v1/job/create/40029846": "create_export",
        "GET /api/v1/job/([^/]+)": "get_export_state",
        "GET /files/([^/]+)": "download_export",
        "GET /api/v1/goods/([^/]+)/price": "list_prices",
        "GET /api/v1/goods/([^/]+)/remains": "list_stock",
        "GET /api/v1/goods/([^/]+)": "get_details",
    }
    key_limit = (1, 1.0)
    login_limit = (1, 120.0)

    def __init__(self, **options: int) -> None:
        super().__init__(**options)
        self.polls: dict[str, int] = {}

    def is_sold(self, item: Product) -> bool:
        return hash_seed(item.index, "etm sells") % 100 < 70

    def get_sku(self, item: Product) -> str:
        return str(9_000_000 + item.index * 7)

    def build_rejection(self) -> Response:
        return Response(build_envelope(None, 403, "Log in again."))

    def authenticate(self, request: Request) -> Account:
        return self.authorize(request, self.sessions.get(request.query.get("session-id", "")))

    def log_in(self, request: Request) -> Any:
        return build_envelope({"session": self.open_session(request, request.query["log"], request.query["pwd"])})

    def create_export(self, request: Request) -> Any:
        self.authenticate(request)
        export = str(uuid.uuid4())
        self.polls[export] = 0
        return build_envelope({"uuid": export})

    def get_export_state(self, request: Request, export: str) -> Any:
        self.authenticate(request)
        if export not in self.polls:
            return build_envelope({"rows": [{"state": 2}]})
        self.polls[export] += 1
        if self.polls[export] < POLLS_UNTIL_READY:
            return build_envelope({"rows": [{"state": 0}]})
        return build_envelope({"rows": [{"state": 1, "urls": [{"url": f"{self.url}/files/{export}"}]}]})

    def download_export(self, request: Request, export: str) -> Any:
        if self.polls[export] < POLLS_UNTIL_READY:
            return Response({"error": "The export is not ready."}, 404)
        return [
            {
                "id": int(sku),
                "name": f"{item.family.nouns[2]} {' '.join(item.ratings)} {item.series} ({item.mpn})",
                "brand": item.brand.names[2],
                "article": item.mpn if hash_seed(item.index, "etm article") % 10 else None,
                "class": item.family.slug,
            }
            for sku, item in self.item_by_sku.items()
        ]

    def list_prices(self, request: Request, ids: str) -> Any:
        account = self.authenticate(request)
        if request.query["type"] != "etm":
            return build_envelope(None, 400, "Unknown type of code.")
        prices = {self.get_sku(item): self.get_price(item, account) for item in self.find_products(ids.split(","), 50)}
        rows = [
            {"gdscode": int(sku), "price": price, "pricewnds": round(price * 6 / 5, 2)} for sku, price in prices.items()
        ]
        return build_envelope({"rows": rows})

    def list_stock(self, request: Request, sku: str) -> Any:
        account = self.authenticate(request)
        stock = self.get_stock(self.find_product(sku), account)
        return build_envelope(
            {"stores": [{"store": warehouse, "remains": count} for warehouse, count in stock.items()]}
        )

    def get_details(self, request: Request, sku: str) -> Any:
        self.authenticate(request)
        return build_envelope({"ratings": self.find_product(sku).ratings})
