"""A request template from the settings, and the page that its response contains."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from ingestion.sweeps.connectors.auth import HeaderName, validate_path
from ingestion.sweeps.connectors.base import Page
from ingestion.sweeps.connectors.rows import RowReader, StockLineTotals
from ingestion.sweeps.fetching.failures import BadReply
from ingestion.sweeps.fetching.messages import Call, Response
from ingestion.sweeps.fetching.policy import Settings

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
PLACEHOLDER = re.compile(r"\{(\w+)\}")
PlaceholderValues = Mapping[str, str | Sequence[str]]


class RequestTemplate(Settings, kw_only=True):
    path: str
    method: Literal["GET", "POST"] = "GET"
    query: dict[str, str | int | bool | list[str | int]] = {}
    headers: dict[HeaderName, str] = {}
    body: Any = None

    def __post_init__(self) -> None:
        validate_path(self.path)
        if msgspec.json.decode(msgspec.json.encode(self.body)) != self.body:
            raise ValueError("`body` can hold only what JSON can, so put dates in quotes")

    def get_placeholders(self) -> set[str]:
        return set(PLACEHOLDER.findall(msgspec.json.encode([self.path, self.query, self.body]).decode()))

    def build_call(self, values: PlaceholderValues, parameters: Mapping[str, Any], separator: str = ",") -> Call:
        """Fill the placeholders. Paging parameters join the JSON body if there is one, or else the query."""

        def fill_path_placeholder(match: re.Match[str]) -> str:
            value = values[match[1]]
            parts = [value] if isinstance(value, str) else value
            # `.` and `..` would be read as relative path segments.
            return separator.join(quote(part, safe="") if part.strip(".") else "%2E" * len(part) for part in parts)

        def fill_text_placeholder(match: re.Match[str]) -> str:
            value = values[match[1]]
            return value if isinstance(value, str) else separator.join(value)

        def fill_template(template: Any, *, as_json: bool) -> Any:
            if isinstance(template, dict):
                return {name: fill_template(value, as_json=as_json) for name, value in template.items()}
            if isinstance(template, list):
                return [fill_template(value, as_json=as_json) for value in template]
            if as_json and template == "{skus}":
                return list(values["skus"])
            return PLACEHOLDER.sub(fill_text_placeholder, template) if isinstance(template, str) else template

        query, body = fill_template(self.query, as_json=False), fill_template(self.body, as_json=True)
        (body if isinstance(body, dict) else query).update(parameters)
        return Call(PLACEHOLDER.sub(fill_path_placeholder, self.path), self.method, self.headers, body).with_query(
            query
        )


class Position(Struct, omit_defaults=True):
    """The position from which a feed resumes. Each paging type uses a subset of the fields, whose names are stored."""

    each: str = ""
    done: bool = False
    page: int | None = None
    offset: int = 0
    after: str = ""
    next: str | int = ""
    # The row count of a full page, which a supplier may cap below the requested size.
    length: int = 0
    # The number of rows before this position, and the lowest total that the supplier has reported.
    row_count: int = 0
    total: int | None = None
    export: str = ""
    requested_at: float = 0
    key: int = 0

    @classmethod
    def parse(cls, stored: Mapping[str, Any]) -> Position:
        try:
            return msgspec.convert(stored, cls, strict=False)
        except msgspec.ValidationError:
            # An imported cursor in an unknown format. Restarting the pass loses no data.
            return cls()


@dataclass
class RawPage:
    response: Response
    # None for a JSON null.
    rows: list[Raw] | None
    # What the response states about the whole listing, or None.
    total: int | None = None
    has_more: bool | None = None

    def __len__(self) -> int:
        return len(self.rows or ())


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """A feed's request, for one category or warehouse if it has them."""

    request: RequestTemplate
    rows_path: str
    total_path: str = ""
    has_more_path: str = ""
    # None for a raw feed.
    reader: RowReader | None = None
    by_sku: bool = False
    each: str = ""
    stock_totals: StockLineTotals = field(default_factory=StockLineTotals)

    def bind_each(self, value: str) -> Endpoint:
        """Return the endpoint for one reading of the listing of `value`."""
        return replace(self, each=value, stock_totals=StockLineTotals())

    def build_call(
        self, parameters: Mapping[str, Any] | None = None, skus: Sequence[str] = (), separator: str = ","
    ) -> Call:
        return self.request.build_call({"each": self.each, "skus": skus}, parameters or {}, separator)

    def read_page(self, response: Response) -> RawPage:
        if response.status == 204:
            return RawPage(response, None)
        rows = response.document.get_rows(self.rows_path, allow_object=self.by_sku)
        return RawPage(response, rows, self._read_total(response), self._read_has_more(response))

    def read_only_page(self, response: Response) -> RawPage:
        """Read a response that must contain the whole listing. Raises BadReply if it states that there is more."""
        page = self.read_page(response)
        if page.has_more or "next" in response.links:
            evidence = f"`{self.has_more_path}` is true" if page.has_more else "its Link header has a next page"
            raise BadReply(f"The response is only the first page: {evidence}. Check `paging`.", is_permanent=True)
        if page.total is not None and len(page) < page.total:
            raise BadReply(f"The response has {len(page):,} rows, but `{self.total_path}` is {page.total:,}.")
        return page

    def compute_fingerprint(self, rows: Sequence[Raw]) -> int:
        """Return a hash that is equal for two responses with the same page, even if prices or timestamps differ."""
        get_identity: Callable[[Raw], Hashable] = self.reader.get_identity if self.reader else bytes
        return hash((len(rows), get_identity(rows[0]), get_identity(rows[-1])))

    def serialize_position(self, position: Position) -> dict[str, Any]:
        return dict(msgspec.to_builtins(msgspec.structs.replace(position, each=self.each)))

    def build_page(
        self,
        result: RawPage | BadReply,
        position: Position,
        *,
        requested_skus: Sequence[str] = (),
        total: int | None = None,
    ) -> Page:
        page = Page(self.serialize_position(position), requested_skus=requested_skus)
        if isinstance(result, BadReply):
            return replace(page, failure=result)
        page.response, page.rows_expected = result.response, None if self.each else total
        page.ambiguity = "A page has `null` for its rows." if result.rows is None else ""
        raw_rows = result.rows or []
        if self.reader is None:
            return replace(page, raw_rows=raw_rows)
        rows = self.reader.read_rows(raw_rows, each=self.each, requested_skus=frozenset(requested_skus))
        page.rows = self.stock_totals.sum_page(raw_rows, rows) if self.reader.reads_stock_lines else rows
        page.row_count = len(raw_rows)
        return page

    def build_last_page(self, incomplete_reason: str) -> Page:
        """Return the page without rows that ends the listing."""
        prefix = f"For {self.each!r}: " if self.each and incomplete_reason else ""
        return Page(self.serialize_position(Position(done=True)), incomplete_reason=prefix + incomplete_reason)

    def _read_total(self, response: Response) -> int | None:
        value = response.document.get_value(self.total_path) if self.total_path else None
        # -1 is a common way to report an unknown count.
        if value in (None, "", -1):
            return None
        text = str(value).removesuffix(".0")
        if not text.isdecimal() or len(text) > 12:
            raise BadReply(f"The value at `{self.total_path}` (paging.total) is not a row count: {text[:40]!r}.")
        return int(text)

    def _read_has_more(self, response: Response) -> bool | None:
        value = response.document.get_value(self.has_more_path) if self.has_more_path else None
        return _BOOLEANS.get(str(value).lower())
