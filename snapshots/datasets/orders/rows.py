"""Rows of the orders data set: the last seven days' orders, with their status at the end of the day."""

import marshal
import tempfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from snapshots import serialize
from snapshots.config import SnapshotConfig
from snapshots.datasets.orders import formatting
from snapshots.datasets.orders.formatting import ObjectArray, build_object_array
from snapshots.datasets.orders.simulator import QUANTITIES, DailyOrders, OrderSimulator, to_epoch_milliseconds

WINDOW_DAYS = 7
# Rows within a batch are numbered with 16 bits, and an order has up to three.
BATCH_ORDERS = 4_000

_STATUSES = build_object_array(["created", "paid", "cancelled"])


class OrderRowReader:
    """Caches the days of the last window, so a run over ascending days simulates each day once."""

    def __init__(self, config: SnapshotConfig) -> None:
        self._config, self._simulator = config, OrderSimulator(config)
        products = zip(self._simulator.skus, formatting.format_money(self._simulator.prices), strict=True)
        self._items = build_object_array(
            serialize.LineItem(sku=sku, qty=qty, price=price) for sku, price in products for qty in QUANTITIES
        )
        self._days: dict[int, _SpooledDay] = {}

    def read_batches(self, day: int) -> Iterator[list[bytes]]:
        window = range(max(day - WINDOW_DAYS + 1, 0), day + 1)
        for creation_day in self._days.keys() - set(window):
            self._days.pop(creation_day).close()
        for creation_day in window:
            if creation_day not in self._days:
                self._days[creation_day] = _SpooledDay(
                    _serialize_versions(
                        self._config, creation_day, self._simulator.simulate_day(creation_day), self._items
                    )
                )
            yield from self._days[creation_day].read_batches(age=day - creation_day)

    def close(self) -> None:
        while self._days:
            self._days.popitem()[1].close()


class _SpooledDay:
    """One day's serialized rows, spooled to a temporary file because a week of rows can be several gigabytes."""

    def __init__(self, versions: Iterator[tuple[list[bytes], NDArray[np.int16]]]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._batches = [(self._file.write(marshal.dumps(rows, 2)), row_indexes) for rows, row_indexes in versions]

    def read_batches(self, age: int) -> Iterator[list[bytes]]:
        self._file.seek(0)
        for size, row_indexes in self._batches:
            rows = marshal.loads(self._file.read(size))
            yield list(map(rows.__getitem__, row_indexes[:, age].tolist()))

    def close(self) -> None:
        self._file.close()


def _serialize_versions(
    config: SnapshotConfig, day: int, orders: DailyOrders, items: ObjectArray
) -> Iterator[tuple[list[bytes], NDArray[np.int16]]]:
    """Serialize an order once for each status that its seven snapshots show.

    Each batch is paired with a table that maps (order, age in days) to the index of the row to output.
    """
    day_ends = np.array([to_epoch_milliseconds(config.get_day_end(day + age)) for age in range(WINDOW_DAYS)])
    order_count = len(orders.created_at)
    formatter = formatting.TimestampFormatter(to_epoch_milliseconds(config.get_day_end(day - 1)), int(day_ends[-1]))
    total = orders.items_total - orders.discount + orders.delivery
    amounts = orders.items_total, orders.discount, orders.delivery, total
    order_items = items[orders.item_product * len(QUANTITIES) + orders.item_quantity - 1].tolist()

    for start in range(0, order_count, BATCH_ORDERS):
        batch = slice(start, start + BATCH_ORDERS)
        # Cancellation always follows payment, so one stage number determines both `status` and `updated_at`.
        stages = np.where(orders.cancelled_at[batch, None] <= day_ends, 2, orders.paid_at[batch, None] <= day_ends)
        is_new = np.diff(stages, prepend=-1) != 0
        order, stage = np.nonzero(is_new)[0] + start, stages[is_new]
        created_at = orders.created_at[order]
        item_slices = map(slice, orders.first_item[order].tolist(), orders.first_item[order + 1].tolist(), strict=False)
        rows = map(
            serialize.serialize_order,
            formatting.format_order_ids(config.get_date(day), order + 1),
            orders.user_id[order].tolist(),
            _STATUSES[stage].tolist(),
            formatter.format_timestamps(created_at),
            formatter.format_timestamps(
                np.choose(stage, (created_at, orders.paid_at[order], orders.cancelled_at[order]))
            ),
            *(formatting.format_money(cents[order]) for cents in amounts),
            map(order_items.__getitem__, item_slices),
            strict=False,
        )
        yield list(rows), is_new.cumsum(dtype=np.int16).reshape(is_new.shape) - 1
