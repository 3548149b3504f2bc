"""An invented supplier that no preset fits. It takes every kind of login and pages in every common way."""

import itertools
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

import msgspec

from sandbox.suppliers.product_catalog import FAMILIES, Product
from sandbox.suppliers.server import Account, Request, Simulator

Describe = Callable[[Product, Account], dict[str, Any]]


class Acme(Simulator):
    name = "acme"
    platform = "http"
    settings = """\
auth = { type = "header", name = "X-Api-Key" }

[catalog]
path = "/v1/products"
rows = "items"
paging = { type = "page", param = "page", size_param = "limit", size = 100, total = "total" }
fields = { sku = "id", name = "title", brand = "maker.name", mpn = "maker.part" }

[prices]
path = "/v1/offers"
query = { ids = "{skus}" }
rows = "items"
paging = { type = "batch", size = 100 }

[prices.fields]
sku = "id"
price = "price.amount"
currency = "price.currency"
warehouses = "stock"
warehouse = "depot"
quantity = "units"
"""
    warehouses = ("north", "south", "port")
    routes = {
        "POST /v1/login": "log_in",
        "GET /v1/categories": "list_categories",
        "GET /v1/products": "list_products",
        "GET /v1/products/([^/]+)": "get_details",
        "GET /v1/offers": "list_offers",
    }
    max_page_size = 1000

    def get_sku(self, item: Product) -> str:
        return f"AC-{item.index:06}"

    def authenticate(self, request: Request) -> Account:
        key = request.headers.get("X-Api-Key") or request.query.get("api_key") or request.basic_login[1]
        session = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return self.authorize(request, self.find_account(key) or self.sessions.get(session))

    def log_in(self, request: Request) -> Any:
        sent = msgspec.json.decode(request.body)
        return {"token": self.open_session(request, sent["user"], sent["password"])}

    def list_categories(self, request: Request) -> Any:
        self.authenticate(request)
        return [family.slug for family in FAMILIES]

    def list_products(self, request: Request) -> Any:
        return self._build_listing(request, self.describe_product)

    def list_offers(self, request: Request) -> Any:
        return self._build_listing(request, self.describe_offer)

    def get_details(self, request: Request, sku: str) -> Any:
        account = self.authenticate(request)
        item = self.find_product(sku)
        return self.describe_product(item, account) | self.describe_offer(item, account) | {"ratings": item.ratings}

    def _build_listing(self, request: Request, describe: Describe) -> dict[str, Any]:
        account, query = self.authenticate(request), request.query
        if "ids" in query:
            return {"items": [describe(item, account) for item in self.find_products(query["ids"].split(","), 200)]}
        item_by_sku = self.item_by_sku
        if "category" in query:
            item_by_sku = {sku: item for sku, item in item_by_sku.items() if item.family.slug == query["category"]}
        size = min(int(query.get("limit", 100)), self.max_page_size)
        start = int(query.get("cursor", "at").removeprefix("at") or query.get("offset", "0"))
        start += (int(query.get("page", 1)) - 1) * size
        cursor = f"at{start + size}" if start + size < len(item_by_sku) else None
        return {
            "items": [describe(item, account) for item in itertools.islice(item_by_sku.values(), start, start + size)],
            "total": len(item_by_sku),
            "next_cursor": cursor,
            "next": cursor and f"{self.url}{request.path}?{urlencode(query | {'cursor': cursor})}",
        }

    def describe_product(self, item: Product, account: Account) -> dict[str, Any]:
        return {
            "id": self.get_sku(item),
            "title": f"{item.brand.names[0]} {item.series} {item.family.nouns[0]} {'/'.join(item.ratings)}",
            "maker": {"name": item.brand.names[0], "part": item.mpn.lower()},
            "price": {"amount": self.get_price(item, account), "currency": "RUB"},
        }

    def describe_offer(self, item: Product, account: Account) -> dict[str, Any]:
        return {
            "id": self.get_sku(item),
            "price": {"amount": self.get_price(item, account), "currency": "RUB"},
            "stock": [
                {"depot": warehouse, "units": count} for warehouse, count in self.get_stock(item, account).items()
            ],
        }
