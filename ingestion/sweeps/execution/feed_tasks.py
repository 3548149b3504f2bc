"""Which feeds a sweep reads, with which keys, under which cursors."""

from dataclasses import dataclass

from core.errors import Refused
from ingestion.sweeps.connectors.base import Connector, Feed
from ingestion.sweeps.kinds import SweepKind
from sources.credentials import get_usable_keys
from sources.models import Credential, Source
from sources.states import WorkKind

WORK_KIND_BY_FEED: dict[str, WorkKind] = {
    "catalog": WorkKind.CATALOG,
    "prices": WorkKind.COMMERCE,
    "stock": WorkKind.COMMERCE,
    "details": WorkKind.DETAILS,
}
DEFAULT_KINDS = (SweepKind.CATALOG, SweepKind.COMMERCE)


@dataclass(frozen=True)
class FeedTask:
    """One feed of a sweep."""

    source: Source
    customer: str
    connector: Connector
    feed_name: str
    is_warming: bool = False

    @property
    def feed(self) -> Feed:
        return self.connector.feeds[self.feed_name]

    @property
    def work_kind(self) -> WorkKind:
        return WorkKind.COMMERCE if self.is_warming else WORK_KIND_BY_FEED.get(self.feed_name, WorkKind.CATALOG)

    @property
    def is_listing(self) -> bool:
        """Whether a complete pass delists the SKUs that it does not contain."""
        return self.feed_name == self.connector.listing_feed and not self.is_warming

    @property
    def cursor_name(self) -> str:
        prefix = f"{self.feed.cursor}:" if self._has_own_cursor else f"{self._cursor_kind}/"
        return f"{prefix}{self.source}{f'/customer/{self.customer}' if self.customer else ''}"

    def get_per_key_cursor_name(self, ref: str) -> str:
        """Return the name of this feed's cursor in a collector that kept one cursor for each key."""
        return f"{self.feed.cursor}:{ref}" if self._has_own_cursor else f"{self._cursor_kind}/credential/{ref}"

    def get_credentials(self) -> list[Credential]:
        """Return the owner's usable keys. Raises Refused if there is none and the source needs one."""
        keys = get_usable_keys(self.source, self.work_kind, customer=self.customer)
        if not keys and (self.connector.needs_key or self.customer):
            key_description = f"key of the customer {self.customer}" if self.customer else "system key"
            raise Refused(
                f"{self.source} has no active {key_description} that may do {self.work_kind} work "
                f"at {self.source.origin}. "
                "Add one under Keys in the admin, or enter its secret again if the base URL has changed.",
                code="no_key",
            )
        return keys

    @property
    def _has_own_cursor(self) -> bool:
        return bool(self.feed.cursor) and not self.is_warming

    @property
    def _cursor_kind(self) -> str:
        if self.is_warming:
            return SweepKind.WARM
        # The first feed of a kind of work is named after the work.
        is_second_feed = self.feed_name == "stock" and "prices" in self.connector.feeds
        return "stock" if is_second_feed else self.work_kind


def plan_feed_tasks(source: Source, connector: Connector, kind: str, customer: str) -> list[FeedTask]:
    """Return a sweep's feed tasks in order. An empty `kind` means the catalog and then commerce."""
    if kind == SweepKind.WARM:
        if customer:
            raise Refused("The warmer uses the system's keys, so it takes no customer.")
        names = [connector.stock_feed] if connector.stock_feed else []
    else:
        requested_kinds = [kind] if kind else DEFAULT_KINDS
        names = [
            name for name, work in WORK_KIND_BY_FEED.items() if work in requested_kinds and name in connector.feeds
        ]
    if not names:
        raise Refused(f"The settings of {source} describe no feed for a {kind or 'catalog or commerce'} sweep.")
    return [FeedTask(source, customer, connector, name, kind == SweepKind.WARM) for name in names]
