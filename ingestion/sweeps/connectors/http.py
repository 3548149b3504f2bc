"""The connector that is defined by TOML settings. A preset is a settings file that a source's settings extend."""

import re
import tomllib
from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from core.fields.paths import parse_path, resolve_path
from core.tables.options import DecimalMark
from ingestion.sweeps.connectors.auth import BasicAuth, HeaderAuth, LoginAuth, QueryAuth
from ingestion.sweeps.connectors.base import OFFER_FEED_NAMES, Connector, Feed, Page
from ingestion.sweeps.connectors.endpoints import Endpoint, Position, RequestTemplate
from ingestion.sweeps.connectors.pagination.base import BatchPaging, Paging
from ingestion.sweeps.connectors.pagination.chained import CursorPaging, LinkPaging
from ingestion.sweeps.connectors.pagination.export import ExportPaging
from ingestion.sweeps.connectors.pagination.range import OffsetPaging, PagePaging
from ingestion.sweeps.connectors.rows import RowReader
from ingestion.sweeps.connectors.values import MAX_CODE_LENGTH
from ingestion.sweeps.fetching.failures import BadReply, KeyRejectedError, ThrottledError
from ingestion.sweeps.fetching.messages import Response
from ingestion.sweeps.fetching.page_fetcher import PageFetcher
from ingestion.sweeps.fetching.policy import Auth, Limits, Settings
from sources.origins import get_origin

ErrorCode = str | int | bool
RawFeedName = Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9_-]*\Z", max_length=50)]
_DECIMAL_MARKS: dict[bool | None, DecimalMark | None] = {True: "comma", False: "point", None: None}


class EachRequest(RequestTemplate, kw_only=True):
    """A request for the categories or warehouses, for each of which the feed is read."""

    rows: str
    value: str = ""

    def read_values(self, response: Response) -> list[str]:
        Endpoint(request=self, rows_path=self.rows, has_more_path="has_more").read_only_page(response)
        values = [resolve_path(row, parse_path(self.value)) for row in response.document.get_value(self.rows) or ()]
        for value in values:
            if type(value) not in (str, int) or not 0 < len(str(value)) <= MAX_CODE_LENGTH or "\0" in str(value):
                raise BadReply(f"A row of `{self.rows}` has no usable value at `{self.value}`.")
        # Sorted, so that a stored position stays valid when the supplier's order changes.
        return sorted({str(value) for value in values})


class RawFeedSettings(RequestTemplate, kw_only=True):
    """A feed whose rows are not mapped to offers."""

    rows: str
    paging: Paging | PagePaging | OffsetPaging | CursorPaging | LinkPaging | BatchPaging | ExportPaging = msgspec.field(
        default_factory=Paging
    )
    each: EachRequest | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        by_sku = isinstance(self.paging, BatchPaging)
        expected = {name for name, given in {"skus": by_sku, "each": self.each}.items() if given}
        if self.get_placeholders() != expected:
            raise ValueError(
                "The request needs {skus} if its paging is `batch`, {each} if it has `each`, and no other placeholder; "
                f"got {sorted(self.get_placeholders())}"
            )
        if self.each and self.each.get_placeholders():
            raise ValueError("The request in `each` can hold no placeholder")
        if isinstance(self.paging, ExportPaging) and self.paging.poll.get_placeholders() - expected != {"export"}:
            raise ValueError("The request in `paging.poll` must hold {export}")


class FeedSettings(RawFeedSettings, kw_only=True):
    fields: dict[str, str]
    cursor: Annotated[str, Meta(pattern=r"\A[a-z0-9_]*\Z", max_length=50)] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if "sku" not in self.fields and not (isinstance(self.paging, BatchPaging) and self.paging.size == 1):
            raise ValueError("`fields` needs `sku`")
        if "warehouse" in self.fields and "quantity" not in self.fields:
            raise ValueError("`fields` has `warehouse`, so it needs `quantity`")
        if self.fields.get("warehouse") == "{each}" and not self.each:
            raise ValueError("The warehouse is {each}, but the feed has no `each`")


class ErrorSettings(Settings, kw_only=True):
    """The paths of an error in a 2xx response. If `ok` is empty, any truthy value at `code` is an error."""

    code: str
    message: str = ""
    ok: tuple[ErrorCode, ...] = ()
    refused: tuple[ErrorCode, ...] = (401, 403)
    throttled: tuple[ErrorCode, ...] = (429,)


class HttpSettings(Settings):
    auth: Auth | BasicAuth | HeaderAuth | QueryAuth | LoginAuth = msgspec.field(default_factory=Auth)
    limits: Limits = msgspec.field(default_factory=Limits)
    errors: ErrorSettings | None = None
    currency: Annotated[str, Meta(pattern=r"\A([A-Z]{3})?\Z")] = ""
    decimal_comma: bool | None = None
    encoding: str = ""
    other_origins: list[str] = []
    catalog: FeedSettings | None = None
    prices: FeedSettings | None = None
    stock: FeedSettings | None = None
    details: FeedSettings | None = None
    feeds: dict[RawFeedName, RawFeedSettings] = {}

    def get_offer_feeds(self) -> dict[str, FeedSettings]:
        return {name: feed for name in OFFER_FEED_NAMES if (feed := getattr(self, name))}

    def __post_init__(self) -> None:
        if not self.get_offer_feeds() and not self.feeds:
            raise ValueError("Describe at least one of [catalog], [prices], [stock], [details] and [feeds.NAME]")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError, ValueError:
            raise ValueError(f"`encoding` is not a known text encoding: {self.encoding!r}") from None
        for name, raw_feed in self.feeds.items():
            if name in OFFER_FEED_NAMES:
                raise ValueError(f"[feeds.{name}] has the name of an offer feed, so rename it")
            if isinstance(raw_feed.paging, BatchPaging):
                raise ValueError(f"[feeds.{name}] has no SKUs, so its paging cannot be `batch`")
        if self.catalog and isinstance(self.catalog.paging, BatchPaging):
            raise ValueError("The catalog lists the SKUs, so its paging cannot be `batch`")
        for name, feed in self.get_offer_feeds().items():
            if "price" in feed.fields and "currency" not in feed.fields and not self.currency:
                raise ValueError(f'[{name}] has a price, so set currency = "..." at the top, or map `currency`')


@dataclass(kw_only=True)
class HttpFeed(Feed):
    settings: RawFeedSettings
    endpoint: Endpoint

    def pages(self, page_fetcher: PageFetcher, position: Mapping[str, Any]) -> Generator[Page]:
        start, each, paging = Position.parse(position), self.settings.each, self.settings.paging
        values = page_fetcher.fetch(each.build_call({}, {}), each.read_values) if each else [""]
        remaining_values = [value for value in values if value > start.each or (value == start.each and not start.done)]
        endpoints = map(self.endpoint.bind_each, remaining_values)
        if each and type(paging) is Paging:
            for endpoint, result in page_fetcher.in_order(endpoints, Endpoint.build_call, self.endpoint.read_only_page):
                yield endpoint.build_page(result, Position(done=True))
        else:
            for endpoint in endpoints:
                yield from paging.iter_pages(
                    endpoint, page_fetcher, start if endpoint.each == start.each else Position()
                )

    def rank(self, position: Mapping[str, Any]) -> Any:
        parsed = Position.parse(position)
        return parsed.each, parsed.done, parsed.page or 0, parsed.offset, parsed.after, parsed.requested_at


@dataclass(kw_only=True)
class HttpConnector(Connector):
    errors: ErrorSettings | None

    @classmethod
    def configure(cls, platform: str, settings: dict[str, Any]) -> Connector:
        try:
            parsed = msgspec.convert(_apply_preset(platform, settings), HttpSettings)
        except msgspec.ValidationError as error:
            raise ValueError(re.sub(r" - at `(?:key` in `)?\$\.(.*)`", r", in `\1`", str(error))) from None
        feeds = {name: _build_feed(name, feed, parsed) for name, feed in parsed.get_offer_feeds().items()}
        feeds |= {name: _build_raw_feed(feed) for name, feed in parsed.feeds.items()}
        origins = [get_origin(url) for url in parsed.other_origins]
        return cls(
            feeds=feeds,
            auth=parsed.auth,
            limits=parsed.limits,
            other_origins=origins,
            encoding=parsed.encoding,
            errors=parsed.errors,
        )

    def check(self, response: Response) -> None:
        errors = self.errors
        code = response.document.get_value(errors.code) if errors and response.status != 204 else None
        if errors is None or code is None or (str(code) in map(str, errors.ok) if errors.ok else not code):
            return
        detail = response.document.get_value(errors.message) if errors.message else None
        message = f"The supplier reported the error {code}{f': {detail}' if detail else '.'}"
        if str(code) in map(str, errors.refused):
            raise KeyRejectedError(message)
        if str(code) in map(str, errors.throttled):
            raise ThrottledError(message)
        raise BadReply(message, is_permanent=str(code) in ("400", "404"))


def _build_raw_feed(feed: RawFeedSettings) -> HttpFeed:
    paging = feed.paging
    endpoint = Endpoint(request=feed, rows_path=feed.rows, total_path=paging.total, has_more_path=paging.has_more)
    return HttpFeed(keys_can_share=not isinstance(paging, ExportPaging), settings=feed, endpoint=endpoint)


def _build_feed(name: str, feed: FeedSettings, settings: HttpSettings) -> Feed:
    by_sku, gives_stock = isinstance(feed.paging, BatchPaging), not {"quantity", "warehouses"}.isdisjoint(feed.fields)
    reader = RowReader(
        feed.fields,
        currency=settings.currency,
        decimal_mark=_DECIMAL_MARKS[settings.decimal_comma],
        price_required=name == "prices" and not gives_stock,
    )
    raw_feed = _build_raw_feed(feed)
    return replace(
        raw_feed,
        cursor=feed.cursor,
        by_sku=by_sku,
        gives_price="price" in feed.fields,
        gives_stock=gives_stock,
        endpoint=replace(raw_feed.endpoint, reader=reader, by_sku=by_sku),
    )


def _apply_preset(platform: str, settings: dict[str, Any]) -> dict[str, Any]:
    file = files(__package__) / "presets" / f"{platform}.toml"
    preset = tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}
    required = preset.pop("required", [])
    # `details = false` leaves one of the preset's feeds out.
    dropped = {name for name, value in settings.items() if value is False and isinstance(preset.get(name), dict)}
    steps = (parse_path(path) for path in required)
    if missing := [".".join(path) for path in steps if path[0] not in dropped and resolve_path(settings, path) is None]:
        raise ValueError(f"The {platform} preset requires these settings: {', '.join(missing)}")
    return {name: value for name, value in _merge_settings(preset, settings).items() if name not in dropped}


def _merge_settings(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        old = base.get(name)
        # A table of another `type` has other settings, so it replaces the old one.
        extends = (
            isinstance(value, dict) and isinstance(old, dict) and value.get("type", old.get("type")) == old.get("type")
        )
        merged[name] = _merge_settings(base[name], value) if extends else value
    return merged
