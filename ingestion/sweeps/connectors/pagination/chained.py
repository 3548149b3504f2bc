"""Paging in which each response points to the next page, so pages are fetched one at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ingestion.sweeps.connectors.base import Page
from ingestion.sweeps.connectors.endpoints import Endpoint, Position, RawPage
from ingestion.sweeps.connectors.pagination.base import SizedPaging, build_link_call
from ingestion.sweeps.connectors.pagination.progress import EVIDENCE_HINT, ListingProgress
from ingestion.sweeps.fetching.failures import BadReply
from ingestion.sweeps.fetching.messages import Call, Response
from ingestion.sweeps.fetching.page_fetcher import PageFetcher

MAX_EMPTY_PAGES = 100
# A cursor or URL. The empty string states that there is no next page, whereas None states nothing.
type Pointer = str | int


class ChainedPaging(SizedPaging, kw_only=True):
    # The path to the next page's pointer.
    next: str = ""

    @property
    def pointer_name(self) -> str:
        return f"`{self.next}`" if self.next else 'Link header with rel="next"'

    def build_next_call(self, endpoint: Endpoint, pointer: Pointer) -> Call:
        raise NotImplementedError

    def read_pointer(self, response: Response, page_fetcher: PageFetcher) -> Pointer | None:
        if response.status == 204:
            return None
        value: Any = response.document.get_value(self.next)
        if value is None:
            return "" if response.document.is_null(self.next) else None
        if value and (not isinstance(value, str | int) or "\0" in str(value)):
            raise BadReply(f"The value at `{self.next}` (paging.next) is neither text nor an integer.")
        return value or ""

    def iter_pages(self, endpoint: Endpoint, page_fetcher: PageFetcher, start: Position) -> Iterator[Page]:
        return _ChainedListing(self, endpoint, page_fetcher, start).iter_pages()


class CursorPaging(ChainedPaging, tag="cursor", kw_only=True):
    param: str
    next: str

    def build_next_call(self, endpoint: Endpoint, pointer: Pointer) -> Call:
        return endpoint.build_call({**self.size_parameters, self.param: pointer})


class LinkPaging(ChainedPaging, tag="link", kw_only=True):
    """The pointer is a URL, from the `Link` header if `next` is empty."""

    def build_next_call(self, endpoint: Endpoint, pointer: Pointer) -> Call:
        return Call(str(pointer), headers=endpoint.request.headers)

    def read_pointer(self, response: Response, page_fetcher: PageFetcher) -> Pointer | None:
        target = super().read_pointer(response, page_fetcher) if self.next else _read_header_link(response)
        if not target:
            return target
        return page_fetcher.fetcher.auth.unsign(build_link_call(response, target, f"The {self.pointer_name}")).url


def _read_header_link(response: Response) -> str | None:
    links = response.links
    if "next" in links:
        return links["next"]
    # By convention, only the last page links backwards and not forwards.
    return "" if "last" not in links and not links.keys().isdisjoint({"prev", "previous", "first"}) else None


class _ChainedListing:
    """One reading of a listing. It ends when `has_more` is false or the pointer is null.

    A missing pointer or a repeated page ends it only after a short page, or once the total has been reached.
    """

    def __init__(self, paging: ChainedPaging, endpoint: Endpoint, page_fetcher: PageFetcher, start: Position) -> None:
        self._paging, self._endpoint, self._page_fetcher = paging, endpoint, page_fetcher
        self._pointer: Pointer = start.next
        self._page_number = start.page or 1
        self._progress = ListingProgress(endpoint, start, paging.declared_size)
        self._followed_pointer_hashes: set[int] = set()
        self._empty_page_count = 0
        # The supplier keeps the position itself, and answers one cursor with successive pages.
        self._is_stateful = False

    def iter_pages(self) -> Iterator[Page]:
        result, next_pointer = self._fetch_page()
        if self._pointer and (next_pointer == self._pointer or not result):
            # A stateful cursor may have advanced past pages that the interrupted sweep did not store.
            yield from self._paging.iter_pages(self._endpoint, self._page_fetcher, Position())
            return
        while not self._progress.is_repeat(result):
            self._progress.add_page(result)
            self._is_stateful |= bool(next_pointer) and next_pointer == self._pointer
            self._empty_page_count = 0 if result else self._empty_page_count + 1
            end_reason = self._check_end(result, next_pointer)
            yield self._build_page(result, next_pointer or "", end_reason)
            if end_reason is not None:
                return
            self._followed_pointer_hashes.add(hash(self._pointer))
            self._pointer, self._page_number = next_pointer or "", self._page_number + 1
            result, next_pointer = self._fetch_page()
        yield self._endpoint.build_last_page(self._describe_repeat(result))

    def _fetch_page(self) -> tuple[RawPage, Pointer | None]:
        paging, endpoint = self._paging, self._endpoint
        read_pointer = partial(paging.read_pointer, page_fetcher=self._page_fetcher)
        if self._pointer:
            call = paging.build_next_call(endpoint, self._pointer)
        else:
            call = endpoint.build_call(paging.size_parameters)
        return self._page_fetcher.fetch(call, lambda response: (endpoint.read_page(response), read_pointer(response)))

    def _check_end(self, result: RawPage, next_pointer: Pointer | None) -> str | None:
        """Return None to continue, an empty string at a confirmed end, and otherwise why the listing is incomplete."""
        progress, number = self._progress, self._page_number
        if result.has_more is False or (not result.has_more and self._is_confirmed_end(result, next_pointer)):
            return progress.describe_shortfall()
        if not next_pointer:
            state = f"`{self._paging.has_more}` is true" if result.has_more else f"it has {len(result):,} rows"
            size_hint = "" if self._paging.declared_size else " paging.size, the length of a full page, also helps."
            hint = "" if result.has_more else f" {EVIDENCE_HINT}{size_hint}"
            return f"Page {number} has no {self._paging.pointer_name}, but {state}.{hint}"
        if next_pointer != self._pointer and hash(next_pointer) in self._followed_pointer_hashes:
            # The pointer is not quoted, because it can contain a secret.
            return f"Pagination loop: page {number} points to a page that was already requested."
        if self._empty_page_count > MAX_EMPTY_PAGES:
            return f"More than {MAX_EMPTY_PAGES} consecutive pages are empty. {EVIDENCE_HINT}"
        return None

    def _is_confirmed_end(self, result: RawPage, next_pointer: Pointer | None) -> bool:
        progress = self._progress
        if next_pointer is None:
            is_short = not result or progress.is_last_page_short or progress.is_single_short_page
            return is_short or progress.has_reached_total
        return not next_pointer or (not result and (next_pointer == self._pointer or progress.has_reached_total))

    def _build_page(self, result: RawPage, next_pointer: Pointer, end_reason: str | None) -> Page:
        position = self._progress.extend_position(Position(page=self._page_number + 1, next=next_pointer))
        page = self._endpoint.build_page(result, position, total=self._progress.total)
        if end_reason is not None:
            last_page = self._endpoint.build_last_page(end_reason)
            page.position, page.incomplete_reason = last_page.position, last_page.incomplete_reason
        elif self._is_stateful:
            page.position, page.is_resumable = self._endpoint.serialize_position(Position()), False
        if self._is_stateful and result.response.is_retry:
            page.incomplete_reason = (
                f"Page {self._page_number} was retried with a cursor that advances on each request."
            )
        return page

    def _describe_repeat(self, result: RawPage) -> str:
        progress = self._progress
        if not result.has_more and (progress.is_last_page_short or progress.has_reached_total):
            return progress.describe_shortfall()
        param = getattr(self._paging, "param", "")
        question = f" Is `{param}` the paging parameter?" if param else ""
        return f"Page {self._page_number} repeats an earlier one.{question} {EVIDENCE_HINT}"
