"""Real reference lists, in the shape of the source's events.

Countries, regions and cities are from countrystatecity-countries, by dr5hn, under the ODbL 1.0.
Currencies and languages are ISO 4217 and ISO 639-3, from pycountry.
"""

from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import orjson
import pycountry

Row = dict[str, Any]
# Rows by id, for each type that has a topic. Regions are embedded in their cities.
Lists = dict[str, dict[str, Row]]

CREDIT = "Places: countrystatecity-countries by dr5hn (ODbL 1.0). Currencies, languages and subdivisions: pycountry."


def load_lists(release: Path | None = None) -> Lists:
    """`release` is the DIR of `pip install --no-deps --target DIR countrystatecity-countries==VERSION`."""
    installed = release or Path(str(distribution("countrystatecity-countries").locate_file("")))
    data = installed / "countrystatecity_countries" / "data"
    rows = {
        "country": _load_countries(data),
        "currency": _load_currencies(),
        "language": _load_languages(),
        "city": _load_cities(data),
    }
    return {kind: {row["id"]: row | {"version": 1} for row in rows[kind]} for kind in rows}


def _read_rows(directory: Path, pattern: str) -> list[Row]:
    return [row for file in sorted(directory.glob(pattern)) for row in orjson.loads(file.read_bytes())]


def _load_countries(data: Path) -> list[Row]:
    return [
        {"id": str(c["id"]), "name": c["name"], "alpha2": c["iso2"], "alpha3": c["iso3"], "numeric": c["numeric_code"]}
        for c in orjson.loads((data / "countries.json").read_bytes())
    ]


def _load_cities(data: Path) -> list[Row]:
    regions = {
        state["id"]: {"id": str(state["id"]), "name": state["name"], "code": state["iso3166_2"]}
        for state in _read_rows(data, "by-country/*/states.json")
    }
    return [
        {
            "id": str(city["id"]),
            "name": city["name"],
            "country_id": str(city["country_id"]),
            "region": regions[city["state_id"]],
            "latitude": float(city["latitude"]),
            "longitude": float(city["longitude"]),
        }
        for city in _read_rows(data, "by-country/*/states/*/cities.json")
    ]


def _load_currencies() -> list[Row]:
    return [{"id": c.numeric, "name": c.name, "code": c.alpha_3, "numeric": c.numeric} for c in pycountry.currencies]


def _load_languages() -> list[Row]:
    return [
        {"id": language.alpha_3, "name": language.name, "code": getattr(language, "alpha_2", language.alpha_3)}
        for language in pycountry.languages
    ]
