"""The stock warmer: reads the stock feed with every system key, because each may see other warehouses."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

from ingestion.sweeps.connectors.base import Observation, Page, UnreadableRow
from ingestion.sweeps.execution.feed_writer import FeedWriter
from ingestion.sweeps.fetching.failures import BadReply, FetchError, NoUsableKeyError
from ingestion.sweeps.models import Connection


def warm_stock(writer: FeedWriter) -> None:
    writer.write_pages(_iter_pages_of_all_keys(writer))
    seen = [set(warehouses) for warehouses in writer.cursor.position.get("warehouses", {}).values()]
    if seen:
        connection, _ = Connection.objects.get_or_create(source=writer.task.source)
        private = set.union(*seen) - set.intersection(*seen)
        known = () if writer.cursor.is_complete else connection.private_warehouses
        connection.private_warehouses = sorted(private.union(known))
        connection.save(update_fields=["private_warehouses"])


def _iter_pages_of_all_keys(writer: FeedWriter) -> Generator[Page]:
    """Yield one page of each key by round-robin. Each key prefetches, so all keys fetch concurrently."""
    key_ids = list(map(str, writer.page_fetcher.get_key_ids()))
    positions = dict(writer.cursor.position.get("keys", {}))
    warehouses = {key: list(writer.cursor.position.get("warehouses", {}).get(key, ())) for key in key_ids}
    failures: list[FetchError] = []
    is_resumable = dict.fromkeys(key_ids, True)
    with ExitStack() as stack:
        streams = {
            key: stack.enter_context(
                closing(writer.task.feed.pages(writer.page_fetcher.with_key(int(key)), positions.get(key, {})))
            )
            for key in key_ids
        }
        while streams:
            for key, stream in list(streams.items()):
                try:
                    page = next(stream, None)
                except (NoUsableKeyError, BadReply) as failure:
                    page = None
                    failures.append(failure)
                if page is None:
                    del streams[key]
                    continue
                positions = {**positions, key: page.position}
                is_resumable[key] = page.is_resumable
                yield replace(
                    page,
                    position={"keys": positions, "warehouses": warehouses},
                    rows=_iter_stock_observations(page.rows, warehouses[key]),
                    is_resumable=all(is_resumable.values()),
                    rows_expected=page.rows_expected and page.rows_expected * len(key_ids),
                )
    if len(failures) == len(key_ids):
        raise failures[-1]
    if failures:
        yield Page(
            {"keys": positions, "warehouses": warehouses},
            failure=BadReply(f"Not every key could finish. {failures[0]}"),
        )


def _iter_stock_observations(
    rows: Iterable[Observation | UnreadableRow], warehouses: list[str]
) -> Iterator[Observation | UnreadableRow]:
    for row in rows:
        if isinstance(row, Observation):
            warehouses.extend(name for name in row.stock or () if name not in warehouses)
            yield Observation(row.sku, stock=row.stock)
        else:
            yield row
