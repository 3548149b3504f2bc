"""Paging by page number or offset. Pages are prefetched, so the end of the listing must be inferred from them."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import count, takewhile
from typing import Annotated, ClassVar

from msgspec import Meta

from ingestion.sweeps.connectors.base import Page
from ingestion.sweeps.connectors.endpoints import Endpoint, Position, RawPage
from ingestion.sweeps.connectors.pagination.base import SizedPaging
from ingestion.sweeps.connectors.pagination.progress import EVIDENCE_HINT, ListingProgress
from ingestion.sweeps.fetching.failures import BadReply
from ingestion.sweeps.fetching.messages import Call
from ingestion.sweeps.fetching.page_fetcher import PageFetcher


class RangePaging(SizedPaging, kw_only=True):
    """A page's `index` is the value of the parameter `param`."""

    # Whether the rows that a short page lacks are absent from the next page too.
    short_page_loses_rows: ClassVar[bool]
    param: str

    def get_index(self, position: Position) -> int:
        raise NotImplementedError

    def build_position(self, index: int) -> Position:
        raise NotImplementedError

    def get_step(self, page_length: int) -> int:
        """Return the difference between the index of a page with `page_length` rows and that of the next."""
        raise NotImplementedError

    def count_rows_before(self, index: int, full_length: int) -> int:
        raise NotImplementedError

    def iter_pages(self, endpoint: Endpoint, page_fetcher: PageFetcher, start: Position) -> Iterator[Page]:
        return _RangeListing(self, endpoint, page_fetcher, start).iter_pages()


class PagePaging(RangePaging, tag="page", kw_only=True):
    short_page_loses_rows: ClassVar[bool] = True
    first: Annotated[int, Meta(ge=0, le=1)] = 1

    def get_index(self, position: Position) -> int:
        return max(position.page or 0, self.first)

    def build_position(self, index: int) -> Position:
        return Position(page=index)

    def get_step(self, page_length: int) -> int:
        return 1

    def count_rows_before(self, index: int, full_length: int) -> int:
        return (index - self.first) * full_length


class OffsetPaging(RangePaging, tag="offset", kw_only=True):
    short_page_loses_rows: ClassVar[bool] = False

    def get_index(self, position: Position) -> int:
        return max(position.offset, 0)

    def build_position(self, index: int) -> Position:
        return Position(offset=index)

    def get_step(self, page_length: int) -> int:
        return page_length

    def count_rows_before(self, index: int, full_length: int) -> int:
        return index


class _RangeListing:
    """One reading of a listing. It ends when `has_more` is false, or when two of these agree:

    - the row count equals the total;
    - the last page with rows is short;
    - the next page is empty, missing or a repeat. Two consecutive empty pages also agree.
    """

    def __init__(self, paging: RangePaging, endpoint: Endpoint, page_fetcher: PageFetcher, start: Position) -> None:
        self._paging, self._endpoint, self._page_fetcher = paging, endpoint, page_fetcher
        self._start_index = paging.get_index(start)
        self._progress = ListingProgress(endpoint, start, paging.declared_size)
        self._has_more: bool | None = None

    def iter_pages(self) -> Iterator[Page]:
        with closing(self._iter_results()) as results:
            incomplete_reason = yield from self._read_until_end(results)
        yield self._endpoint.build_last_page(incomplete_reason or self._progress.describe_shortfall())

    def _read_until_end(self, results: Iterator[tuple[int, RawPage | BadReply]]) -> Generator[Page, None, str]:
        """Yield the pages, and return the reason why their end is unconfirmed, or an empty string."""
        progress = self._progress
        empty_index: int | None = None
        for index, result in results:
            if isinstance(result, BadReply) and not self._is_past_end(result):
                yield self._build_failed_page(index, result)
            elif isinstance(result, BadReply) or not result:
                if self._expects_rows(index, result):
                    yield self._build_failed_page(index, self._build_gap_error(index))
                elif not progress.full_length:
                    yield self._endpoint.build_page(result, Position(done=True))
                    return ""
                elif empty_index is not None or self._has_end_evidence():
                    return ""
                else:
                    empty_index = index
            elif progress.is_repeat(result):
                return self._describe_repeat(index)
            else:
                if empty_index is not None:
                    yield self._build_failed_page(empty_index, self._build_gap_error(empty_index))
                    empty_index = None
                yield self._build_page(index, result)
                if result.has_more is False:
                    return ""
                if progress.is_last_page_short and progress.has_reached_total and not result.has_more:
                    return ""
        raise AssertionError("The results are infinite.")

    def _iter_results(self) -> Generator[tuple[int, RawPage | BadReply]]:
        """Yield every page in order. The first page, and any beyond the total, are fetched without prefetching."""
        index = self._start_index
        while True:
            result = self._fetch_page(index)
            yield index, result
            index += self._get_step(result)
            full_step = self._paging.get_step(self._progress.full_length)
            indexes = takewhile(self._may_exist, count(index, full_step))
            with closing(self._page_fetcher.in_order(indexes, self._build_call, self._endpoint.read_page)) as results:
                for _, result in results:
                    yield index, result
                    index += (step := self._get_step(result))
                    if step != full_step:
                        # A short page shifts every later offset, which invalidates the prefetched pages.
                        break

    def _fetch_page(self, index: int) -> RawPage | BadReply:
        try:
            result = self._page_fetcher.fetch(self._build_call(index), self._endpoint.read_page)
        except BadReply as error:
            # A sweep that stopped after its last page resumes past the end.
            if index == self._start_index and not (self._progress.full_length and error.status == 404):
                raise
            return error
        if index == self._start_index and not self._progress.row_count:
            # An imported position, or one of an earlier release, has no row count.
            full_length = max(self._progress.full_length, len(result))
            self._progress.row_count = self._paging.count_rows_before(index, full_length)
        return result

    def _build_call(self, index: int) -> Call:
        return self._endpoint.build_call({self._paging.param: index, **self._paging.size_parameters})

    def _get_step(self, result: RawPage | BadReply) -> int:
        page_length = len(result) if isinstance(result, RawPage) else 0
        return self._paging.get_step(page_length or self._progress.full_length)

    def _build_position(self, index: int, result: RawPage | BadReply) -> Position:
        return self._progress.extend_position(self._paging.build_position(index + self._get_step(result)))

    def _build_page(self, index: int, result: RawPage) -> Page:
        progress = self._progress
        follows_short_page = progress.is_last_page_short or len(result) > progress.full_length > 0
        previous_total = progress.total
        progress.add_page(result)
        self._has_more = result.has_more
        page = self._endpoint.build_page(result, self._build_position(index, result), total=progress.total)
        if previous_total is not None and result.total is not None and result.total < previous_total:
            page.ambiguity = f"The total fell from {previous_total:,} to {result.total:,}, which shifts later pages."
        elif follows_short_page and self._paging.short_page_loses_rows and progress.total is None:
            page.ambiguity = f"The page before {self._paging.param}={index} is short, and there is no paging.total."
        return page

    def _build_failed_page(self, index: int, error: BadReply) -> Page:
        self._progress.skip_page()
        return self._endpoint.build_page(error, self._build_position(index, error))

    def _build_gap_error(self, index: int) -> BadReply:
        return BadReply(f"{self._build_call(index)}: The page is empty, but the listing continues.")

    def _may_exist(self, index: int) -> bool:
        total = self._progress.total
        return total is None or self._paging.count_rows_before(index, self._progress.full_length) < total

    def _expects_rows(self, index: int, result: RawPage | BadReply) -> bool:
        """Return whether the supplier states that there are rows at or after the empty page `result`."""
        if isinstance(result, RawPage):
            self._progress.add_page(result)
            self._has_more = self._has_more if result.has_more is None else result.has_more
            if not self._progress.full_length and (result.has_more or result.total):
                raise self._build_gap_error(index)
        return bool(self._has_more) or (self._progress.total is not None and self._may_exist(index))

    def _has_end_evidence(self) -> bool:
        progress = self._progress
        if self._has_more is not None:
            return not self._has_more
        return progress.is_last_page_short or progress.has_reached_total

    def _is_past_end(self, error: BadReply) -> bool:
        progress = self._progress
        if progress.total is not None:
            return progress.has_reached_total and not self._has_more
        return error.status == 404 or (progress.is_last_page_short and 400 <= error.status < 500)

    def _describe_repeat(self, index: int) -> str:
        """Some suppliers answer an index past the end with the last or the first page."""
        progress, param = self._progress, self._paging.param
        if self._has_end_evidence() or (progress.is_single_short_page and not self._has_more):
            return ""
        return f"The page at {param}={index} repeats an earlier one. Is `{param}` the paging parameter? {EVIDENCE_HINT}"
