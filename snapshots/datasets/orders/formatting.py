"""Vectorized formatting of order ids, money and timestamps.

Adding two arrays of precomputed strings is about five times faster than formatting each value.
"""

import datetime as dt
from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from snapshots.datasets.orders.prng import IntegerArray
from snapshots.datasets.orders.simulator import MINUTE

ObjectArray = NDArray[np.object_]


def build_object_array(values: Iterable[object]) -> ObjectArray:
    return np.fromiter(values, dtype=object)


_THREE_DIGITS = build_object_array(f"{n:03}" for n in range(1000))
_CENTS = build_object_array(f".{n:02}" for n in range(100))
_WITHIN_MINUTE = np.add.outer(build_object_array(f":{n:02}." for n in range(60)), _THREE_DIGITS + "Z").ravel()


def format_order_ids(date: dt.date, numbers: IntegerArray) -> list[str]:
    """Format ids like `20260603-0000042`. `numbers` must be ascending."""
    thousands, units = np.divmod(numbers, 1000)
    prefixes = build_object_array(f"{date:%Y%m%d}-{n:04}" for n in range(thousands[0], thousands[-1] + 1))
    return _concatenate_strings(prefixes[thousands - thousands[0]], _THREE_DIGITS[units])


def format_money(cents: IntegerArray) -> list[str]:
    """Format amounts like `2480.00`."""
    units, remainder = np.divmod(cents, 100)
    return _concatenate_strings(_get_integer_strings(int(units.max()).bit_length())[units], _CENTS[remainder])


class TimestampFormatter:
    """Formats epoch milliseconds from `start` to `end` like `2026-06-03T09:15:02.120Z`."""

    def __init__(self, start: int, end: int) -> None:
        self._first_minute = start // MINUTE
        minutes = np.arange(self._first_minute, end // MINUTE + 1).astype("datetime64[m]")
        self._minutes = np.datetime_as_string(minutes).astype(object)

    def format_timestamps(self, timestamps: IntegerArray) -> list[str]:
        minute, remainder = np.divmod(timestamps, MINUTE)
        return _concatenate_strings(self._minutes[minute - self._first_minute], _WITHIN_MINUTE[remainder])


@cache
def _get_integer_strings(bits: int) -> ObjectArray:
    return build_object_array(map(str, range(2**bits)))


def _concatenate_strings(prefixes: ObjectArray, suffixes: ObjectArray) -> list[str]:
    joined: list[str] = (prefixes + suffixes).tolist()
    return joined
