"""The connector interface. Subclass `Connector` and `Feed` for an API that the HTTP connector cannot describe."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from msgspec import Raw, Struct

from ingestion.sweeps.fetching.failures import BadReply
from ingestion.sweeps.fetching.messages import Response
from ingestion.sweeps.fetching.page_fetcher import PageFetcher
from ingestion.sweeps.fetching.policy import FetchPolicy

OFFER_FEED_NAMES = ("catalog", "prices", "stock", "details")


class Observation(Struct, gc=False):
    """The values of one row. None leaves the stored value unchanged."""

    sku: str
    name: str | None = None
    price: int | Decimal | None = None
    currency: str | None = None
    stock: dict[str, int | Decimal] | None = None
    attributes: dict[str, Any] | None = None


@dataclass(frozen=True)
class UnreadableRow:
    reason: str
    field: str = ""
    sku: str | None = None


@dataclass
class Page:
    # The position from which to resume once this page is stored. It must be JSON-serializable.
    position: dict[str, Any]
    response: Response | None = None
    rows: Iterable[Observation | UnreadableRow] = ()
    # Set if this page could not be fetched but later pages can.
    failure: BadReply | None = None
    # The SKUs in the request. If empty, a failure may concern any SKU.
    requested_skus: Sequence[str] = ()
    # Why rows may be missing although the supplier may be right. The pass then removes only what two passes missed.
    ambiguity: str = ""
    # Why the listing is not known to be complete. The pass then removes nothing, and the sweep fails.
    incomplete_reason: str = ""
    # False if `position` would restart the listing, so the sweep must not release its worker here.
    is_resumable: bool = True
    # The undecoded rows of a raw feed, which has no `rows`.
    raw_rows: Sequence[Raw] = ()
    rows_expected: int | None = None
    # Set only if iterating `rows` neither waits nor raises, so that it can run while PostgreSQL stores earlier rows.
    row_count: int | None = None


@dataclass(kw_only=True)
class Feed(ABC):
    """A sequence of pages with its own cursor."""

    # Names the cursor `<cursor>:<source>` instead of the usual name.
    cursor: str = ""
    by_sku: bool = False
    gives_price: bool = False
    gives_stock: bool = False
    # False if only the key that began the pass can fetch its pages.
    keys_can_share: bool = True

    @abstractmethod
    def pages(self, page_fetcher: PageFetcher, position: Mapping[str, Any]) -> Generator[Page]:
        """Yield the pages after `position`, which is empty at the start of a pass."""

    @abstractmethod
    def rank(self, position: Mapping[str, Any]) -> Any:
        """Return a sort key that is greater for a later `position`."""


@dataclass(kw_only=True)
class Connector(FetchPolicy):
    # The feeds with a name in OFFER_FEED_NAMES are swept. Any other is a raw feed.
    feeds: dict[str, Feed]

    @classmethod
    def configure(cls, platform: str, settings: dict[str, Any]) -> Connector:
        """Build the connector from a source's parsed TOML `settings`. Raises ValueError if they are invalid."""
        raise NotImplementedError

    @property
    def listing_feed(self) -> str | None:
        """The feed that is authoritative for the set of SKUs: a SKU that it omits is delisted."""
        return next(
            (name for name in ("catalog", "prices") if name in self.feeds and not self.feeds[name].by_sku), None
        )

    @property
    def stock_feed(self) -> str | None:
        """The feed that is authoritative for stock: a warehouse that it omits has none."""
        names = ("stock", "prices", "catalog", "details")
        return next((name for name in names if name in self.feeds and self.feeds[name].gives_stock), None)
