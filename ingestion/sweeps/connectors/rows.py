"""Maps a supplier's row to an observation, or to the reason why it is unreadable."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from msgspec import Raw

from core.fields.paths import JsonPath, parse_path, resolve_path
from core.tables.options import DecimalMark
from ingestion.sweeps.connectors.base import Observation, UnreadableRow
from ingestion.sweeps.connectors.values import parse_code, parse_currency, parse_number, parse_text, validate_attribute
from ingestion.sweeps.fetching.json_document import DECODE_ERRORS, ENCODING_HINT, decode_json, format_available_names

OFFER_FIELDS = ("sku", "name", "price", "currency", "quantity", "warehouse", "warehouses")
DEFAULT_WAREHOUSE = "main"

type Stock = dict[str, int | Decimal]


class _RowError(Exception):
    def __init__(self, reason: str, field: str = "") -> None:
        self.reason, self.field = reason, field


class RowReader:
    def __init__(
        self, fields: Mapping[str, str], *, currency: str, decimal_mark: DecimalMark | None, price_required: bool
    ) -> None:
        """`fields` maps field names to paths in a row. `currency` applies to a row that names none."""
        self._paths, self._default_currency, self._decimal_mark = fields, currency, decimal_mark
        # Each row is the stock of one SKU in one warehouse.
        self.reads_stock_lines = "warehouse" in fields and "warehouses" not in fields
        build = self._build_field_reader
        self._read_sku = build("sku", parse_code, required=True)
        self._read_name = build("name", parse_text)
        self._read_price = build("price", self._parse_price, required=price_required)
        self._read_currency = build("currency", parse_currency, required=not currency)
        self._read_quantity = build("quantity", self._parse_quantity, required=True, nullable=True)
        self._read_warehouse = build("warehouse", parse_code, required=True)
        self._read_warehouses = build("warehouses", self._parse_warehouses, required=True, nullable=True)
        self._attribute_readers = {name: build(name, validate_attribute) for name in fields if name not in OFFER_FIELDS}

    def read_rows(
        self, raw_rows: Iterable[Raw], *, each: str, requested_skus: Collection[str]
    ) -> Iterator[Observation | UnreadableRow]:
        """Yield exactly one result for each row."""
        for raw in raw_rows:
            sku = None
            try:
                row = decode_json(raw)
                sku = self._read_sku(row) or next(iter(requested_skus))
                if requested_skus and sku not in requested_skus:
                    yield UnreadableRow(f"The response has the SKU {sku!r}, which was not requested.", "sku")
                else:
                    yield self._build_observation(row, sku, each)
            except _RowError as error:
                yield UnreadableRow(error.reason, error.field, sku)
            except DECODE_ERRORS:
                yield UnreadableRow(f"The row is not valid JSON text. {ENCODING_HINT}")

    def get_identity(self, raw: Raw) -> Hashable:
        """Return the row's SKU and, for a stock line, its warehouse. An unreadable row is identified by its bytes."""
        try:
            row = decode_json(raw)
            has_own_warehouse = self.reads_stock_lines and self._paths["warehouse"] != "{each}"
            return self._read_sku(row), self._read_warehouse(row) if has_own_warehouse else None
        except (_RowError, *DECODE_ERRORS):
            return bytes(raw)

    def _build_observation(self, row: Any, sku: str, each: str) -> Observation:
        observation = Observation(sku, self._read_name(row), self._read_price(row))
        if observation.price is not None:
            observation.currency = self._read_currency(row) or self._default_currency
        if "warehouses" in self._paths:
            observation.stock = self._read_warehouses(row) or {}
        elif "quantity" in self._paths:
            quantity = self._read_quantity(row)
            observation.stock = {} if quantity is None else {self._get_warehouse_name(row, each): quantity}
        if self._attribute_readers:
            values = ((name, read(row)) for name, read in self._attribute_readers.items())
            observation.attributes = {name: value for name, value in values if value is not None}
        return observation

    def _get_warehouse_name(self, row: Any, each: str) -> str:
        return (each if self._paths.get("warehouse") == "{each}" else self._read_warehouse(row)) or DEFAULT_WAREHOUSE

    def _build_field_reader(
        self, name: str, parse: Callable[[Any], Any], *, required: bool = False, nullable: bool = False
    ) -> Callable[[Any], Any]:
        """Return a function from a row to the field's value, which is None if the field is unmapped or empty.

        A `required` field must have a value. If it is `nullable` too, an explicit null suffices, but an absent name
        does not, since that suggests a wrong path.
        """
        if name not in self._paths:
            return lambda row: None
        path = parse_path(self._paths[name])

        def read_field(row: Any) -> Any:
            value = row
            for step in path:
                value = value.get(step) if type(value) is dict else resolve_path(value, (step,))
            if value is None or (type(value) is str and not value):
                if required and not (nullable and _is_explicitly_empty(row, path)):
                    message = f"The row has no {name} at `{self._paths[name]}`{format_available_names(row)}."
                    raise _RowError(message, name)
                return None
            try:
                return parse(value)
            except ValueError as error:
                raise _RowError(f"The {name} {error}: {repr(value) if type(value) is str else value}", name) from None

        return read_field

    def _parse_warehouses(self, entries: Any) -> Stock:
        """Sum the entries of each warehouse. An entry with a null quantity is ignored."""
        stock: Stock = {}
        if type(entries) is list and "warehouse" in self._paths:
            for entry in entries:
                if (quantity := self._read_quantity(entry)) is not None:
                    name = self._read_warehouse(entry)
                    stock[name] = stock[name] + quantity if name in stock else quantity
        elif type(entries) is dict:
            read_quantity = self._read_quantity if "quantity" in self._paths else self._parse_quantity
            for name, entry in entries.items():
                if entry not in (None, "") and (quantity := read_quantity(entry)) is not None:
                    stock[parse_code(name)] = stock.get(parse_code(name), 0) + quantity
        else:
            raise ValueError("are neither an object nor a list with `warehouse` and `quantity`")
        return stock

    def _parse_quantity(self, value: Any) -> int | Decimal:
        return parse_number(value, self._decimal_mark)

    def _parse_price(self, value: Any) -> int | Decimal:
        price = parse_number(value, self._decimal_mark)
        if price < 0:
            raise ValueError("is negative")
        return price


def _is_explicitly_empty(value: Any, path: JsonPath) -> bool:
    """Return whether `path`, or a prefix of it, exists in `value` and holds null or an empty string."""
    for step in path:
        if value is None:
            return True
        is_index = type(value) is list and step.isdecimal() and int(step) < len(value)
        if not is_index and not (type(value) is dict and step in value):
            return False
        value = resolve_path(value, (step,))
    return True


class StockLineTotals:
    """Sums the rows of one listing that give the same SKU and warehouse, on one page or on adjacent pages."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, str], int | Decimal] = {}
        self._row_hashes: set[int] = set()

    def sum_page(
        self, raw_rows: Iterable[Raw], rows: Iterable[Observation | UnreadableRow]
    ) -> Iterator[Observation | UnreadableRow]:
        """Yield `rows` with running totals as their quantities, so that the last one stored is the sum."""
        previous_totals, previous_hashes = self._totals, self._row_hashes
        self._totals, self._row_hashes = {}, set()
        for raw, row in zip(raw_rows, rows, strict=True):
            if isinstance(row, Observation) and row.stock:
                [(warehouse, quantity)] = row.stock.items()
                key, row_hash = (row.sku, warehouse), hash(bytes(raw))
                total = self._totals.get(key, previous_totals.get(key, 0))
                # Pages overlap when the listing shifts between requests.
                self._totals[key] = row.stock[warehouse] = total if row_hash in previous_hashes else total + quantity
                self._row_hashes.add(row_hash)
            yield row
