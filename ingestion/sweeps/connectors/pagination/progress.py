"""The evidence about where a paged listing ends.

A listing that ends early would delist every later SKU. It is therefore complete only on positive evidence of its end:
the absence of a next page is not enough.
"""

from msgspec.structs import replace

from ingestion.sweeps.connectors.endpoints import Endpoint, Position, RawPage

EVIDENCE_HINT = "If that is the end of the listing, set paging.total or paging.has_more."


class ListingProgress:
    def __init__(self, endpoint: Endpoint, start: Position, declared_size: int | None) -> None:
        self.row_count = start.row_count
        # The row count of the longest page, which a supplier may cap below `declared_size`.
        self.full_length = start.length
        # A catalog changes during a sweep. The latest total locates its end, and the lowest must have been received.
        self.latest_total = self.lowest_total = start.total
        # The last page that had rows was shorter than an earlier one.
        self.is_last_page_short = False
        self._endpoint, self._declared_size = endpoint, declared_size
        self._fingerprints: set[int] = set()

    @property
    def total(self) -> int | None:
        """The reported total, or None if there is none or more rows than that have arrived."""
        return self.latest_total if self.latest_total is not None and self.latest_total >= self.row_count else None

    @property
    def has_reached_total(self) -> bool:
        return self.total == self.row_count

    @property
    def is_single_short_page(self) -> bool:
        """Whether the listing so far is one page, with fewer rows than the declared size."""
        return self.row_count == self.full_length < (self._declared_size or 0)

    def is_repeat(self, page: RawPage) -> bool:
        return bool(page.rows) and self._endpoint.compute_fingerprint(page.rows or ()) in self._fingerprints

    def add_page(self, page: RawPage) -> None:
        # A faulty empty page often reports a total of 0.
        if page.total is not None and (page.rows or self.latest_total is None):
            self.latest_total = page.total
            self.lowest_total = page.total if self.lowest_total is None else min(self.lowest_total, page.total)
        if page.rows:
            self._fingerprints.add(self._endpoint.compute_fingerprint(page.rows))
            self.is_last_page_short = len(page) < self.full_length
            self.row_count, self.full_length = self.row_count + len(page), max(self.full_length, len(page))

    def skip_page(self) -> None:
        """Count a page that failed as a full one. Its own error already prevents removals."""
        self.row_count, self.is_last_page_short = self.row_count + self.full_length, False

    def extend_position(self, position: Position) -> Position:
        return replace(position, length=self.full_length, row_count=self.row_count, total=self.lowest_total)

    def describe_shortfall(self) -> str:
        """Return the error if fewer rows have arrived than the supplier reported, or an empty string."""
        if self.lowest_total is None or self.row_count >= self.lowest_total:
            return ""
        path = self._endpoint.total_path
        return f"The listing ended after {self.row_count:,} rows, but `{path}` is {self.lowest_total:,}."
