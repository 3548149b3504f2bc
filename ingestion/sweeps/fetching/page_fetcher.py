"""Fetches a feed's pages concurrently, and yields them in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import islice
from threading import Event
from typing import TYPE_CHECKING, Self

from ingestion.sweeps.fetching.failures import BadReply
from ingestion.sweeps.fetching.messages import Call, Response

if TYPE_CHECKING:
    from ingestion.sweeps.fetching.fetcher import Fetcher

POLL_INTERVAL_SECONDS = 0.25
MAX_THREADS = 64


@dataclass(frozen=True)
class PageFetcher:
    fetcher: Fetcher
    # Yields the listed SKUs after a given one, in order, for a feed that requests by SKU.
    iter_skus_after: Callable[[str], Iterator[str]]
    # Called in the consuming thread while it waits for a page. It may raise to stop the feed.
    on_wait: Callable[[], None]
    prefetches: bool = True
    key_id: int | None = None

    def with_key(self, key_id: int) -> Self:
        return replace(self, key_id=key_id)

    def get_key_ids(self) -> list[int]:
        return [key.id for key in self.fetcher.rotator.get_keys(self.key_id)]

    def fetch[T](self, call: Call, read: Callable[[Response], T]) -> T:
        """Send `call` and return `read(response)`. Raises BadReply if every attempt fails."""
        [(_, result)] = self.in_order([call], lambda call: call, read)
        if isinstance(result, BadReply):
            raise result
        return result

    def in_order[Item, T](
        self, items: Iterable[Item], build_call: Callable[[Item], Call], read: Callable[[Response], T]
    ) -> Generator[tuple[Item, T | BadReply]]:
        """Yield each item with `read(response)` or its BadReply, prefetching a few pages. `items` may be infinite."""
        key_count = len(self.fetcher.rotator.get_rotation(self.key_id))
        thread_count = min(max(key_count, 1) * self.fetcher.limits.requests_per_key, MAX_THREADS)
        window = 2 * thread_count + 2 if self.prefetches else 1
        pending: deque[tuple[Item, Future[T]]] = deque()
        remaining, stop = iter(items), Event()
        pool = ThreadPoolExecutor(thread_count, "sweep")
        try:
            while True:
                for item in islice(remaining, window - len(pending)):
                    future = pool.submit(self.fetcher.fetch, build_call(item), read, stop=stop, key_id=self.key_id)
                    pending.append((item, future))
                if not pending:
                    return
                while not wait([pending[0][1]], POLL_INTERVAL_SECONDS).done:
                    self.on_wait()
                item, future = pending.popleft()
                failure = future.exception()
                yield item, failure if isinstance(failure, BadReply) else future.result()
        finally:
            stop.set()
            pool.shutdown(wait=False, cancel_futures=True)
            self.fetcher.pending_futures += [future for _, future in pending if not future.done()]

    def pause(self, seconds: float) -> None:
        clock = self.fetcher.clock
        until = clock.now() + seconds
        while (left := until - clock.now()) > 0:
            self.on_wait()
            clock.sleep(min(left, POLL_INTERVAL_SECONDS), Event())
