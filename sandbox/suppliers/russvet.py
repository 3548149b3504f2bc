"""A simulator for the `russvet` preset: Basic auth, a limit by address, and listings per warehouse."""

from typing import Any

import msgspec

from sandbox.suppliers.product_catalog import Product, hash_seed
from sandbox.suppliers.server import Account, Request, Response, Simulator

MAX_ROWS = 1000


def get_page(request: Request, items: list[Product]) -> list[Product]:
    size = min(int(request.query["rows"]), MAX_ROWS)
    start = (int(request.query["page"]) - 1) * size
    return items[start : start + size]


class Russvet(Simulator):
    name = platform = "russvet"
    settings = 'currency = "RUB"\n'
    warehouses = ("96", "112", "287")
    routes = {
        "GET /rs/stocks": "list_warehouses",
        r"GET /rs/position/(\d+)/all": "list_products",
        "POST /rs/massprice": "list_prices",
        r"GET /rs/residue/all/(\d+)": "list_stock",
        "GET /rs/specs/([^/]+)": "get_specs",
    }
    address_limit = (150, 30.0)

    def is_sold(self, item: Product) -> bool:
        return hash_seed(item.index, "russvet sells") % 100 < 65

    def get_sku(self, item: Product) -> str:
        return f"{4100 + item.index * 3:07}"

    def authenticate(self, request: Request, warehouse: str | None = None) -> Account:
        username, password = request.basic_login
        account = self.authorize(request, self.find_account(password, username))
        if warehouse and warehouse not in (account.warehouses or self.warehouses):
            raise Response({"error": "There is no such warehouse."}, 404)
        return account

    def list_warehouses(self, request: Request) -> Any:
        visible = self.authenticate(request).warehouses or self.warehouses
        return {"Stocks": [{"ORGANIZATION_ID": int(warehouse)} for warehouse in visible]}

    def list_products(self, request: Request, warehouse: str) -> Any:
        self.authenticate(request, warehouse)
        main = warehouse == self.warehouses[0]
        carried = [item for item in self.item_by_sku.values() if main or item.get_quantity(warehouse)]
        return {"items": [self._describe_product(item) for item in get_page(request, carried)]}

    def _describe_product(self, item: Product) -> dict[str, Any]:
        return {
            "CODE": self.get_sku(item),
            "VENDOR_CODE": item.mpn.replace("-", " " if item.index % 3 else ""),
            "NAME": f"{item.family.nouns[1]} {item.series} {' '.join(item.ratings)} {item.brand.names[1]}".upper(),
            "BRAND": item.brand.names[1],
        }

    def list_prices(self, request: Request) -> Any:
        account = self.authenticate(request)
        return [
            {
                "RSCode": self.get_sku(item),
                "Price": {"Personal": self.get_price(item, account), "Retail": item.get_price("shop")},
            }
            for item in self.find_products(msgspec.json.decode(request.body)["items"], 50)
        ]

    def list_stock(self, request: Request, warehouse: str) -> Any:
        self.authenticate(request, warehouse)
        held = get_page(request, [item for item in self.item_by_sku.values() if item.get_quantity(warehouse)])
        return {"residues": [{"CODE": self.get_sku(item), "RESIDUE": item.get_quantity(warehouse)} for item in held]}

    def get_specs(self, request: Request, sku: str) -> Any:
        self.authenticate(request)
        item = self.find_product(sku)
        return {"INFO": [{"SERIES": item.series, "RATINGS": item.ratings}]}
