"""A simulator for the `systeme` preset: a manufacturer that expects its access code in the query string."""

from typing import Any

from sandbox.suppliers.product_catalog import BRANDS, Product
from sandbox.suppliers.server import Account, Request, Simulator


class Systeme(Simulator):
    name = platform = "systeme"
    settings = """\
currency = "RUB"
catalog.paging = { param = "page", size_param = "pageSize", size = 500 }
catalog.rows = "data"
catalog.fields = { sku = "reference", name = "description", brand = "brand", mpn = "reference" }
prices.paging.size = 100
prices.rows = "data"
prices.fields = { sku = "reference", price = "price" }
stock.rows = "data"
stock.fields = { sku = "reference", warehouses = "stocks", warehouse = "warehouse", quantity = "count" }
"""
    warehouses = ("Lobnya", "Yekaterinburg")
    routes = {
        "GET /new-api/JSON/getdata": "list_products",
        "GET /new-api/JSON/getprice": "list_prices",
        "GET /new-api/JSON/getstockall": "list_stock",
    }

    def is_sold(self, item: Product) -> bool:
        return item.brand is BRANDS[1]

    def get_sku(self, item: Product) -> str:
        return item.mpn.replace("-", "")

    def authenticate(self, request: Request) -> Account:
        return self.authorize(request, self.find_account(request.query.get("accessCode", "")))

    def list_products(self, request: Request) -> Any:
        self.authenticate(request)
        size = min(int(request.query["pageSize"]), 500)
        start = (int(request.query["page"]) - 1) * size
        rows = [
            {
                "reference": self.get_sku(item),
                "description": f"{item.series} {item.family.nouns[0].lower()}, {', '.join(item.ratings)}",
                "brand": item.brand.names[0],
            }
            for item in list(self.item_by_sku.values())[start : start + size]
        ]
        return {"data": rows}

    def list_prices(self, request: Request) -> Any:
        account = self.authenticate(request)
        items = self.find_products(request.query["commercialRef"].split(","), 100)
        return {
            "data": [{"reference": self.get_sku(item), "price": str(self.get_price(item, account))} for item in items]
        }

    def list_stock(self, request: Request) -> Any:
        account = self.authenticate(request)
        rows = [
            {
                "reference": sku,
                "stocks": [{"warehouse": w, "count": n} for w, n in self.get_stock(item, account).items()],
            }
            for sku, item in self.item_by_sku.items()
        ]
        return {"data": rows}
