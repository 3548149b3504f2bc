"""A downstream service that follows the change feed of cities."""

from sandbox.drills.client import Client
from sandbox.drills.operation_log import OperationLog

# Small enough that a reader which fell behind needs several pages.
PAGE_SIZE = 200


class FeedReader:
    def __init__(self, client: Client, log: OperationLog) -> None:
        self._client, self._log = client, log
        self._position: dict[str, str] = {}

    def read_to_end(self) -> None:
        has_more = True
        while has_more:
            page = self._client.get("changes/city", limit=PAGE_SIZE, **self._position)
            self._log.feed_events = (self._log.feed_events or []) + page["items"]
            self._position, has_more = {"cursor": page["next"]}, page["has_more"]
