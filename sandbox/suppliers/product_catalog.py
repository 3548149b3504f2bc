"""The invented electrical products, of which each simulated supplier sells a subset.

A product is a pure function of its index, so the suppliers need no shared state.
"""

import itertools
import math
import zlib
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property


@dataclass(frozen=True)
class Family:
    slug: str
    code: str
    # The full name, the trade's abbreviation and another wording.
    nouns: tuple[str, str, str]
    base_price: int
    options: tuple[str, ...]

    @cached_property
    def variants(self) -> list[tuple[str, ...]]:
        combinations = itertools.product(*(option.split() for option in self.options))
        return sorted(combinations, key=lambda variant: hash_seed(self.slug, *variant))


@dataclass(frozen=True)
class Brand:
    # The common name, the catalog format and the legal name.
    names: tuple[str, str, str]
    code: str
    series: tuple[str, ...]


FAMILIES = (
    Family("breakers", "MB", ("Circuit breaker", "MCB", "Miniature circuit breaker"), 310,
           ("1P 2P 3P 4P", "6A 10A 16A 20A 25A 32A 40A 63A", "B C D", "4.5kA 6kA 10kA")),
    Family("rcds", "RD", ("Residual current device", "RCD", "Earth leakage switch"), 1900,
           ("2P 4P", "16A 25A 40A 63A 80A", "10mA 30mA 100mA 300mA", "AC A")),
    Family("contactors", "KM", ("Contactor", "Contactor", "Power contactor"), 1250,
           ("9A 12A 18A 25A 32A 50A 95A", "24V 110V 230V 400V", "1NO 1NC")),
    Family("sockets", "SK", ("Socket outlet", "Socket", "Wall socket"), 240,
           ("single double triple", "IP20 IP44 IP54", "white ivory graphite steel", "flush surface")),
    Family("lamps", "LL", ("LED lamp", "LED bulb", "Lamp LED"), 130,
           ("5W 7W 9W 11W 15W 20W", "E14 E27 GU10", "2700K 4000K 6500K")),
    Family("enclosures", "EN", ("Distribution board", "Dist. board", "Modular enclosure"), 1600,
           ("8mod 12mod 18mod 24mod 36mod 54mod", "IP31 IP41 IP65", "metal plastic", "flush surface")),
)  # fmt: skip

BRANDS = (
    Brand(("IEK", "IEK", "IEK Group"), "K", ("Karat", "Armat", "Brite")),
    Brand(("Systeme Electric", "SYSTEME ELECTRIC", "Systeme Electric JSC"), "S", ("City", "Atlas", "Dekra")),
    Brand(("Voltara", "VOLTARA", "Voltara GmbH"), "V", ("Proxima", "Basic", "Averes")),
    Brand(("Nordlicht", "NORDLICHT", "Nordlicht AB"), "N", ("Fjord", "Polar", "Saga")),
    Brand(("Ampereon", "AMPEREON", "Ampereon SpA"), "A", ("Linea", "Forte", "Uno")),
)


def hash_seed(*seed: object) -> int:
    """Return a pseudo-random integer that depends only on `seed`, in every process."""
    return zlib.crc32(str(zlib.crc32(repr(seed).encode())).encode())


@dataclass(frozen=True)
class Product:
    index: int
    brand: Brand
    family: Family
    series: str
    ratings: tuple[str, ...]
    mpn: str

    def get_price(self, seller: str) -> Decimal:
        """The list price, moved by up to 12% either way for this seller."""
        list_price = self.family.base_price * (60 + hash_seed(self.index) % 200)
        return Decimal(math.ceil(list_price * (88 + hash_seed(self.index, seller) % 25) / 100)).scaleb(-2)

    def get_quantity(self, warehouse: str) -> int:
        """The stock in one warehouse, which is none for about a quarter of the products."""
        return max(0, hash_seed(self.index, warehouse) % 400 - 100)


def build_product(index: int) -> Product:
    rest, brand_number = divmod(index, len(BRANDS))
    rest, family_number = divmod(rest, len(FAMILIES))
    brand, family = BRANDS[brand_number], FAMILIES[family_number]
    generation, variant = divmod(rest, len(family.variants))
    mark, line = divmod(generation + family_number, len(brand.series))
    return Product(
        index=index,
        brand=brand,
        family=family,
        series=f"{brand.series[line]} {9 + 4 * mark}",
        ratings=family.variants[variant],
        mpn=f"{brand.code}{family.code}{20 + generation}-{variant * 37 % 1000:03}-{hash_seed(index) % 90 + 10}",
    )
