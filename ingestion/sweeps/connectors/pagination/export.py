"""A listing that the supplier exports to a file on request."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

from ingestion.sweeps.connectors.base import Page
from ingestion.sweeps.connectors.endpoints import Endpoint, Position, RequestTemplate
from ingestion.sweeps.connectors.pagination.base import Paging, build_link_call
from ingestion.sweeps.fetching.failures import BadReply
from ingestion.sweeps.fetching.messages import Call, Response
from ingestion.sweeps.fetching.page_fetcher import PageFetcher


class ExportPaging(Paging, tag="export", kw_only=True):
    """The feed's request starts an export, which is polled and then downloaded, all with one key."""

    id: str
    poll: RequestTemplate
    state: str
    ready: list[str | int | bool]
    failed: list[str | int | bool] = []
    url: str
    poll_seconds: Annotated[float, Meta(gt=0, le=3600)] = 10
    wait_seconds: Annotated[float, Meta(gt=0, le=86400)] = 3600

    def iter_pages(self, endpoint: Endpoint, page_fetcher: PageFetcher, start: Position) -> Iterator[Page]:
        clock = page_fetcher.fetcher.clock
        if not start.export or start.key not in page_fetcher.get_key_ids():
            start = page_fetcher.fetch(endpoint.build_call(), self._read_export_id)
            # Stored, so that a resumed sweep waits for this export instead of starting another.
            yield Page(endpoint.serialize_position(start))
        page_fetcher = page_fetcher.with_key(start.key)
        poll = self.poll.build_call({"export": start.export, "each": endpoint.each}, {})
        while not isinstance(state := page_fetcher.fetch(poll, self._read_state), Call):
            if state == "failed" or clock.now() - start.requested_at > self.wait_seconds:
                yield Page(endpoint.serialize_position(Position()))
                timeout_message = f"The export was not ready after {self.wait_seconds:g} s (paging.wait_seconds)."
                raise BadReply("The supplier could not make the export." if state == "failed" else timeout_message)
            page_fetcher.pause(self.poll_seconds)
            # A page without rows lets the sweep release its worker to other jobs.
            yield Page(endpoint.serialize_position(start))
        result = page_fetcher.fetch(state, endpoint.read_only_page)
        yield endpoint.build_page(result, Position(done=True), total=len(result))

    def _read_export_id(self, response: Response) -> Position:
        export_id = response.document.get_value(self.id)
        if not export_id or not isinstance(export_id, str | int) or "\0" in str(export_id):
            raise BadReply(f"The response has no export id at `{self.id}`.")
        return Position(export=str(export_id), requested_at=response.received_at, key=response.key.id)

    def _read_state(self, response: Response) -> Call | Literal["failed", "waiting"]:
        """Return the download request once the export is ready."""
        if not response.document.has_path(self.state):
            raise BadReply(f"The response has no export state at `{self.state}`.")
        state = str(response.document.get_value(self.state))
        if state in map(str, self.ready):
            return build_link_call(response, response.document.get_value(self.url), f"The value at `{self.url}`")
        return "failed" if state in map(str, self.failed) else "waiting"
