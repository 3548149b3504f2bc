"""The paging types in which each response is complete: a single response, and batches of SKUs."""

from collections.abc import Iterator
from itertools import batched
from typing import Annotated, Any
from urllib.parse import urljoin

from msgspec import Meta

from ingestion.sweeps.connectors.base import Page
from ingestion.sweeps.connectors.endpoints import Endpoint, Position
from ingestion.sweeps.fetching.failures import BadReply
from ingestion.sweeps.fetching.messages import Call, Response
from ingestion.sweeps.fetching.page_fetcher import PageFetcher
from ingestion.sweeps.fetching.policy import Settings

Size = Annotated[int, Meta(ge=1, le=100_000)]
DEFAULT_PAGE_SIZE = 100


class Paging(Settings, tag_field="type", tag="none", kw_only=True):
    """The whole listing is one response."""

    # The paths to the row count of the whole listing, and to a flag that is false on its last page.
    total: str = ""
    has_more: str = "has_more"

    def iter_pages(self, endpoint: Endpoint, page_fetcher: PageFetcher, start: Position) -> Iterator[Page]:
        page = page_fetcher.fetch(endpoint.build_call(), endpoint.read_only_page)
        yield endpoint.build_page(page, Position(done=True))


class BatchPaging(Paging, tag="batch", kw_only=True):
    """Requests the listed SKUs, `size` at a time."""

    size: Size
    separator: str = ","

    def iter_pages(self, endpoint: Endpoint, page_fetcher: PageFetcher, start: Position) -> Iterator[Page]:
        batches = batched(page_fetcher.iter_skus_after(start.after), self.size, strict=False)
        results = page_fetcher.in_order(
            batches, lambda skus: endpoint.build_call(None, skus, self.separator), endpoint.read_only_page
        )
        for skus, result in results:
            yield endpoint.build_page(result, Position(after=skus[-1]), requested_skus=skus)


class SizedPaging(Paging, kw_only=True):
    """The base of the paging types that split a listing into pages of up to `size` rows."""

    size_param: str = ""
    size: Size | None = None

    @property
    def declared_size(self) -> int | None:
        """The page size that is requested or that the settings state. None if it is unknown."""
        return self.size or (DEFAULT_PAGE_SIZE if self.size_param else None)

    @property
    def size_parameters(self) -> dict[str, Any]:
        return {self.size_param: self.declared_size} if self.size_param else {}


def build_link_call(response: Response, target: Any, description: str) -> Call:
    """Resolve `target` against the URL of `response`. `description` names it in the error if it is not a URL."""
    try:
        if target and isinstance(target, str):
            return Call(urljoin(response.call.url, target))
    except ValueError:
        pass
    raise BadReply(f"{description} is not a URL.")
