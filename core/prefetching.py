"""Reads an iterator's next item on another thread while the caller waits for PostgreSQL."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager


class Prefetcher[T]:
    """Iterates over `items`, which must not contain None. Close it before closing `items`."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items, self._executor = items, ThreadPoolExecutor(1, "prefetch")
        self._next_item: Future[T | None] | None = None

    def prefetch_item(self) -> None:
        """Start reading the next item on another thread, which has no database connection. A repeat does nothing."""
        self._next_item = self._next_item or self._executor.submit(self._read_item)

    def __iter__(self) -> Iterator[T]:
        while (item := self._next_item.result() if self._next_item else self._read_item()) is not None:
            self._next_item = None
            yield item

    def close(self) -> None:
        self._executor.shutdown()

    def _read_item(self) -> T | None:
        return next(self._items, None)


@contextmanager
def prefetch_items[T](items: Iterator[T]) -> Iterator[Iterator[T]]:
    """Iterate over `items`, with another thread always reading one item ahead."""

    def iter_items() -> Iterator[T]:
        for item in prefetcher:
            prefetcher.prefetch_item()
            yield item

    with closing(Prefetcher(items)) as prefetcher:
        prefetcher.prefetch_item()
        yield iter_items()
