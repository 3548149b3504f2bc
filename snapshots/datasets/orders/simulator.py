"""Simulates each day's orders, with their payment and cancellation times, as a pure function of config and day."""

import datetime as dt
from dataclasses import dataclass

import numpy as np

from snapshots.config import SnapshotConfig
from snapshots.datasets.orders.prng import IntegerArray, RandomStreams

# Timestamps are epoch milliseconds, and money is cents. Each dictionary maps a value or a range to its weight.
SECOND, MINUTE, HOUR = 1_000, 60_000, 3_600_000
NEVER = np.iinfo(np.int64).max

# Stream names are hash seeds: changing any of them, here or inline below, changes the published snapshots.
SKU_PREFIX_STREAM = "aisle"
CREATION_TIME_STREAM = "birth"
OUTCOME_STREAM = "fate"
LINE_ITEM_COUNT_STREAM = "basket"
VOLUME_NOISE_STREAM = "luck"
SECOND_USER_STREAM = "loyalty"

# Monday first. They average 100.
WEEKDAY_PERCENT = (108, 104, 102, 100, 96, 88, 102)
# By the local clock, from midnight.
HOUR_WEIGHTS = (14, 8, 5, 4, 4, 7, 15, 28, 42, 55, 64, 70, 74, 72, 66, 62, 62, 66, 76, 88, 94, 82, 54, 28)

PRODUCT_COUNT = 2_000
PRICE_UNITS = {(49, 300): 30, (300, 1_000): 38, (1_000, 3_000): 22, (3_000, 10_000): 8, (10_000, 40_000): 2}
PRICE_ENDINGS = {0: 70, 50: 10, 90: 15, 99: 5}
LINE_ITEM_COUNTS = {1: 44, 2: 27, 3: 15, 4: 8, 5: 4, 6: 2}
QUANTITIES = {1: 76, 2: 16, 3: 5, 4: 2, 5: 1}

COUPON_PERCENTS = {0: 80, 5: 7, 10: 9, 15: 3, 25: 1}
PICKUP, COURIER, EXPRESS = 0, 199_00, 399_00
DELIVERY_FEES = {PICKUP: 22, COURIER: 68, EXPRESS: 10}
FREE_COURIER_MIN_TOTAL = 3_000_00

PAID, PAID_THEN_CANCELLED, CANCELLED_UNPAID = range(3)
ORDER_OUTCOME_WEIGHTS = {PAID: 83, PAID_THEN_CANCELLED: 6, CANCELLED_UNPAID: 11}
# The two delays total at most 140 hours, so an order's last snapshot has its final status even in a DST week.
PAYMENT_DELAYS = {
    (5 * SECOND, 15 * MINUTE): 68,
    (15 * MINUTE, 2 * HOUR): 15,
    (2 * HOUR, 24 * HOUR): 11,
    (24 * HOUR, 70 * HOUR): 6,
}
CANCELLATION_DELAYS = {(MINUTE, HOUR): 30, (HOUR, 24 * HOUR): 40, (24 * HOUR, 70 * HOUR): 30}


@dataclass(frozen=True)
class DailyOrders:
    """One day's orders sorted by `created_at`, with one array per field."""

    user_id: IntegerArray
    created_at: IntegerArray
    paid_at: IntegerArray
    cancelled_at: IntegerArray
    items_total: IntegerArray
    discount: IntegerArray
    delivery: IntegerArray
    # Order n has the items from `first_item[n]` up to `first_item[n + 1]`.
    first_item: IntegerArray
    item_product: IntegerArray
    item_quantity: IntegerArray


def to_epoch_milliseconds(timestamp: dt.datetime) -> int:
    return int(timestamp.timestamp()) * SECOND


class OrderSimulator:
    def __init__(self, config: SnapshotConfig) -> None:
        assert config.orders_per_day
        self._config, self._orders_per_day = config, config.orders_per_day
        catalog = RandomStreams(f"{config.seed}/catalog", PRODUCT_COUNT)
        self.skus = [
            f"{'ABCDEFGH'[prefix_index]}-{1000 + n}"
            for n, prefix_index in enumerate(catalog.sample_integers(SKU_PREFIX_STREAM, 8))
        ]
        self.prices = catalog.sample_from_ranges("price", PRICE_UNITS) * 100 + catalog.sample_keys(
            "ending", PRICE_ENDINGS
        )
        # Zipf's law: a few products sell far more than the rest.
        self._popularity = (1_000_000 // (catalog.sample_integers("rank", PRODUCT_COUNT) + 5)).tolist()

    def simulate_day(self, day: int) -> DailyOrders:
        key = f"{self._config.seed}/{day}"
        interval_weights = self._get_interval_weights(day)
        order_count = self.count_orders(day) if interval_weights else 0
        streams = RandomStreams(key, order_count)
        created_at = np.sort(streams.sample_from_ranges(CREATION_TIME_STREAM, interval_weights or {(0, 1): 1}))

        outcome = streams.sample_keys(OUTCOME_STREAM, ORDER_OUTCOME_WEIGHTS)
        paid_at = created_at + streams.sample_from_ranges("payment", PAYMENT_DELAYS)
        cancellable_from = np.where(outcome == PAID_THEN_CANCELLED, paid_at, created_at)
        cancelled_at = cancellable_from + streams.sample_from_ranges("cancellation", CANCELLATION_DELAYS)

        first_item, product, quantity = _generate_line_items(
            key, streams.sample_keys(LINE_ITEM_COUNT_STREAM, LINE_ITEM_COUNTS), self._popularity
        )
        items_total = np.add.reduceat(self.prices[product] * quantity, first_item[:-1])
        delivery = streams.sample_keys("delivery", DELIVERY_FEES)
        delivery[(delivery == COURIER) & (items_total >= FREE_COURIER_MIN_TOTAL)] = 0
        return DailyOrders(
            user_id=self._sample_user_ids(streams, day),
            created_at=created_at,
            paid_at=np.where(outcome == CANCELLED_UNPAID, NEVER, paid_at),
            cancelled_at=np.where(outcome == PAID, NEVER, cancelled_at),
            items_total=items_total,
            discount=items_total * streams.sample_keys("coupon", COUPON_PERCENTS) // 100,
            delivery=delivery,
            first_item=first_item,
            item_product=product,
            item_quantity=quantity,
        )

    def count_orders(self, day: int) -> int:
        noise_per_mille = 960 + int(
            RandomStreams(f"{self._config.seed}/{day}", 1).sample_integers(VOLUME_NOISE_STREAM, 81)[0]
        )
        scaled = self._orders_per_day * WEEKDAY_PERCENT[self._config.get_date(day).weekday()] * noise_per_mille
        return (scaled + 50_000) // 100_000

    def _get_interval_weights(self, day: int) -> dict[tuple[int, int], int]:
        """Return the weight of each 15-minute interval of `day`, which a DST transition can shorten or lengthen."""
        start, end = (to_epoch_milliseconds(self._config.get_day_end(day_number)) for day_number in (day - 1, day))
        # Exclude `start`: an order with `created_at == start` would belong to the previous day.
        return {
            (max(interval_start, start + 1), min(interval_start + 15 * MINUTE, end)): HOUR_WEIGHTS[
                dt.datetime.fromtimestamp(interval_start // SECOND, self._config.zone).hour
            ]
            for interval_start in range(start, end, 15 * MINUTE)
        }

    def _sample_user_ids(self, streams: RandomStreams, day: int) -> IntegerArray:
        """A quarter of the orders come from the day's new accounts. Of the others, older accounts order more often."""
        new_user_count = self._orders_per_day // 4 + 1
        existing_user_count = new_user_count * (day + 30)
        returning_user_ids = np.minimum(
            streams.sample_integers("user", existing_user_count),
            streams.sample_integers(SECOND_USER_STREAM, existing_user_count),
        )
        return 1 + np.where(
            streams.sample_integers("is new", 4) == 0,
            existing_user_count + streams.sample_integers("new user", new_user_count),
            returning_user_ids,
        )


def _generate_line_items(
    key: str, sizes: IntegerArray, popularity: list[int]
) -> tuple[IntegerArray, IntegerArray, IntegerArray]:
    """Return `first_item`, `item_product` and `item_quantity`. A product occurs at most once per order."""
    order = np.repeat(np.arange(len(sizes), dtype=np.int64), sizes)
    item_keys = np.sort(order * PRODUCT_COUNT + RandomStreams(key, len(order)).sample_indexes("product", popularity))
    order, product = np.divmod(item_keys[np.diff(item_keys, prepend=-1) > 0], PRODUCT_COUNT)
    first_item = np.searchsorted(order, np.arange(len(sizes) + 1))
    return first_item, product, RandomStreams(key, len(product)).sample_keys("quantity", QUANTITIES)
