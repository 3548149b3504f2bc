import dataclasses
import datetime as dt
import hashlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snapshots.config import MAX_ORDERS_PER_DAY
from snapshots.datasets.orders import rows as order_rows
from snapshots.datasets.orders.prng import RandomStreams
from snapshots.datasets.orders.simulator import NEVER, OrderSimulator, to_epoch_milliseconds
from tests.snapshots.contract import parse_orders
from tests.snapshots.helpers import build_orders_config, generate_content

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
MILLISECOND = dt.timedelta(milliseconds=1)


def generate_orders(config, day):
    return parse_orders(generate_content(config, day))


def get_creation_days(config, rows):
    return sorted({config.get_day_at(row["created_at"]) for row in rows})


@pytest.mark.parametrize(("day", "first"), [(0, 0), (3, 0), (6, 0), (7, 1), (9, 3)])
def test_a_snapshot_holds_every_order_of_the_last_seven_days_cut_short_at_day_zero(day, first):
    config = build_orders_config()
    rows = generate_orders(config, day)
    assert get_creation_days(config, rows) == list(range(first, day + 1))
    assert len(rows) == sum(
        len(OrderSimulator(config).simulate_day(creation_day).created_at) for creation_day in range(first, day + 1)
    )
    assert {row["snapshot_date"] for row in rows} == {config.get_date(day).isoformat()}


@settings(max_examples=20)
@given(
    seed=st.integers(0, 2**53),
    orders_per_day=st.integers(1, 60),
    day=st.integers(0, 5_000),
    time_zone=st.sampled_from(["UTC", "Europe/Berlin", "Asia/Kathmandu", "America/Santiago", "Pacific/Kiritimati"]),
)
def test_every_row_keeps_the_contract_and_shows_its_status_at_the_day_end(seed, orders_per_day, day, time_zone):
    config = build_orders_config(seed=seed, orders_per_day=orders_per_day, time_zone=time_zone)
    boundary = to_epoch_milliseconds(config.get_day_end(day))
    expected = []
    for creation_day in range(max(day - 6, 0), day + 1):
        daily_orders = OrderSimulator(config).simulate_day(creation_day)
        for created, paid, cancelled in zip(
            daily_orders.created_at, daily_orders.paid_at, daily_orders.cancelled_at, strict=True
        ):
            status = "cancelled" if cancelled <= boundary else "paid" if paid <= boundary else "created"
            latest = max(timestamp for timestamp in (created, paid, cancelled) if timestamp <= boundary)
            expected.append((f"{config.get_date(creation_day):%Y%m%d}", status, created, latest))

    assert expected == [
        (row["order_id"][:8], row["status"], *((row[at] - EPOCH) // MILLISECOND for at in ("created_at", "updated_at")))
        for row in generate_orders(config, day)
    ]


def test_an_order_paid_the_next_day_is_created_in_one_snapshot_and_paid_in_the_next():
    config = build_orders_config()
    before = {row["order_id"]: row for row in generate_orders(config, 4)}
    paid_next_day = [
        row
        for row in generate_orders(config, 5)
        if row["order_id"] in before and row["status"] == "paid" and config.get_day_at(row["updated_at"]) == 5
    ]
    assert paid_next_day
    assert {before[row["order_id"]]["status"] for row in paid_next_day} == {"created"}


def test_a_timestamp_exactly_on_the_boundary_counts_and_a_millisecond_later_does_not(monkeypatch):
    config, simulate_day = build_orders_config(time_zone="Europe/Berlin"), OrderSimulator.simulate_day
    midnight = to_epoch_milliseconds(dt.datetime(2026, 6, 1, 22, tzinfo=dt.UTC))

    def simulate_changes_at_midnight(self, day):
        daily_orders = simulate_day(self, day)
        paid, cancelled = daily_orders.paid_at.copy(), daily_orders.cancelled_at.copy()
        paid[:4] = midnight, midnight + 1, midnight - 1, midnight - 1
        cancelled[:4] = NEVER, NEVER, midnight, midnight + 1
        return dataclasses.replace(daily_orders, paid_at=paid, cancelled_at=cancelled)

    monkeypatch.setattr(OrderSimulator, "simulate_day", simulate_changes_at_midnight)
    rows = generate_orders(config, 0)

    assert [row["status"] for row in rows[:4]] == ["paid", "created", "cancelled", "paid"]
    assert rows[0]["updated_at"] == rows[2]["updated_at"] == config.get_day_end(0)


@pytest.mark.parametrize(
    ("time_zone", "date", "starts", "hours"),
    [
        ("Europe/Berlin", "2026-03-29", "2026-03-28T23:00Z", 23),
        ("Europe/Berlin", "2026-10-25", "2026-10-24T22:00Z", 25),
        ("America/Santiago", "2026-09-06", "2026-09-06T04:00Z", 23),  # Midnight is skipped.
        ("America/Havana", "2026-11-01", "2026-11-01T04:00Z", 25),  # Midnight comes twice.
        ("Australia/Lord_Howe", "2026-10-04", "2026-10-03T13:30Z", 23.5),
    ],
)
def test_a_day_on_which_the_clocks_change_is_as_long_as_it_really_was(time_zone, date, starts, hours):
    config = build_orders_config(time_zone=time_zone, start_date=dt.date.fromisoformat(date), orders_per_day=3_000)
    start = dt.datetime.fromisoformat(starts)
    end = start + dt.timedelta(hours=hours)
    rows = generate_orders(config, 0)

    assert config.get_day_end(-1) == start
    assert config.get_day_end(0) == end
    assert start < rows[0]["created_at"] < start + dt.timedelta(minutes=20)
    assert end - dt.timedelta(minutes=20) < max(row["updated_at"] for row in rows) <= end
    assert {row["created_at"].astimezone(config.zone).date().isoformat() for row in rows} == {date}


def test_a_date_that_a_country_skipped_has_no_orders():
    config = build_orders_config(time_zone="Pacific/Apia", start_date=dt.date(2011, 12, 29))
    assert get_creation_days(config, generate_orders(config, 2)) == [0, 2]


def test_an_order_has_its_final_status_in_its_last_snapshot_even_in_a_short_week():
    config = build_orders_config(time_zone="Europe/Berlin", start_date=dt.date(2026, 3, 25), orders_per_day=200_000)
    daily_orders = OrderSimulator(config).simulate_day(0)
    timestamps = np.concatenate([daily_orders.paid_at, daily_orders.cancelled_at])
    assert timestamps[timestamps != NEVER].max() <= to_epoch_milliseconds(config.get_day_end(6))
    assert (np.minimum(daily_orders.paid_at, daily_orders.cancelled_at) != NEVER).all()


def test_ids_ascend_across_batches_and_have_room_for_the_busiest_allowed_day():
    rows = generate_orders(build_orders_config(orders_per_day=10_000), 0)
    assert [int(row["order_id"][9:]) for row in rows] == list(range(1, len(rows) + 1))
    assert (
        max(
            OrderSimulator(build_orders_config(orders_per_day=MAX_ORDERS_PER_DAY)).count_orders(day)
            for day in range(400)
        )
        < 10**7
    )


def test_the_bytes_do_not_depend_on_the_batch_size(monkeypatch):
    whole = generate_content(build_orders_config(), 8)
    monkeypatch.setattr(order_rows, "BATCH_ORDERS", 7)
    assert generate_content(build_orders_config(), 8) == whole


def test_simulated_orders_have_realistic_distributions():
    config = build_orders_config(orders_per_day=1_000, time_zone="Asia/Tokyo")
    rows = generate_orders(config, 6)
    local = [row["created_at"].astimezone(config.zone) for row in rows]
    hours, weekdays = Counter(at.hour for at in local), Counter(at.strftime("%a") for at in local)
    sales = Counter(item["sku"] for row in rows for item in row["items"])

    assert len(rows) == pytest.approx(7_000, rel=0.04)
    assert hours[20] > 10 * hours[3]
    assert weekdays["Mon"] > 1.1 * weekdays["Sat"]
    assert len({row["user_id"] for row in rows}) < 0.8 * len(rows)
    assert sum(count for _, count in sales.most_common(100)) > 0.4 * sales.total()
    assert 0.1 < sum(row["discount"] != "0.00" for row in rows) / len(rows) < 0.3
    assert {row["delivery"] for row in rows} == {"0.00", "199.00", "399.00"}


def test_another_seed_generates_other_orders():
    assert generate_content(build_orders_config(seed=2), 0) != generate_content(build_orders_config(), 0)


def test_random_streams_match_the_splitmix64_reference():
    def compute_splitmix64(state):
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state = (state ^ state >> shift) * multiplier % 2**64
        return state ^ state >> 31

    start = int(hashlib.sha256(b"key/stream").hexdigest()[:16], 16)
    expected = [(compute_splitmix64((start + n * 0x9E3779B97F4A7C15) % 2**64) >> 1) % 10**12 for n in range(100)]
    assert RandomStreams("key", 100).sample_integers("stream", 10**12).tolist() == expected
