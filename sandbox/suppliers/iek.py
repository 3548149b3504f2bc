"""A simulator for the `iek` preset: a manufacturer with a cookie login and unpaged categories."""

from typing import Any

from sandbox.suppliers.product_catalog import BRANDS, FAMILIES, Product
from sandbox.suppliers.server import Account, Request, Response, Simulator

API = "GET /api/catalog/v1/client"


class Iek(Simulator):
    name = platform = "iek"
    settings = """\
currency = "RUB"
catalog.each = { rows = "categories", value = "slug" }
catalog.rows = "products"
prices.each = { rows = "categories", value = "slug" }
prices.rows = "products"
stock.each = { rows = "categories", value = "slug" }
stock.rows = "products"
details.rows = ""
"""
    warehouses = ("main",)
    routes = {
        "POST /oauth/login": "log_in",
        f"{API}/catalog": "list_categories",
        f"{API}/category/([^/]+)/json": "list_products",
        f"{API}/category/([^/]+)/balances-json": "list_balances",
        f"{API}/products/([^/]+)": "get_details",
    }

    def is_sold(self, item: Product) -> bool:
        return item.brand is BRANDS[0]

    def authenticate(self, request: Request) -> Account:
        return self.authorize(request, self.sessions.get(request.get_cookie("session")))

    def log_in(self, request: Request) -> Response:
        session = self.open_session(request, request.form["username"], request.form["password"])
        return Response({}, headers={"Set-Cookie": f"session={session}; Path=/; HttpOnly"})

    def list_categories(self, request: Request) -> Any:
        self.authenticate(request)
        return {"categories": [{"slug": family.slug, "name": family.nouns[0]} for family in FAMILIES]}

    def list_products(self, request: Request, slug: str) -> Any:
        account = self.authenticate(request)
        return {"products": [self._describe_product(item, account) for item in self._filter_by_category(slug)]}

    def list_balances(self, request: Request, slug: str) -> Any:
        self.authenticate(request)
        return {"products": [self._describe_balance(item) for item in self._filter_by_category(slug)]}

    def get_details(self, request: Request, article: str) -> Any:
        account = self.authenticate(request)
        item = self.find_product(article)
        return self._describe_product(item, account) | self._describe_balance(item)

    def _filter_by_category(self, slug: str) -> list[Product]:
        return [item for item in self.item_by_sku.values() if item.family.slug == slug]

    def _describe_product(self, item: Product, account: Account) -> dict[str, Any]:
        name = f"{item.family.nouns[0]} {item.series.upper()} {' '.join(item.ratings)} IEK"
        return {"article": item.mpn, "name": name, "tm": "IEK", "priceBase": self.get_price(item, account)}

    def _describe_balance(self, item: Product) -> dict[str, Any]:
        return {"article": item.mpn, "available": item.get_quantity("main")}
