"""Rate limits that all workers share, as sliding windows in Redis.

A request is dated at the arrival of its response, the latest time at which the supplier can have counted it.
Dating it when it is sent would cause a 429 whenever a request has less latency than an earlier one.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass

from redis import Redis

from ingestion.sweeps.fetching.clock import Clock
from sources.rates import Rate

# A request in flight is dated this far ahead, which bounds the capacity that a killed worker can hold.
IN_FLIGHT_SECONDS = 5

# Adds the request to every window or to none. KEYS: the pause key, then the windows. ARGV: now, the request's id and
# date, then each window's size and length. Returns the seconds to wait.
_ACQUIRE_SCRIPT = """
local now = tonumber(ARGV[1])
local wait = (tonumber(redis.call('GET', KEYS[1])) or now) - now
for i = 2, #KEYS do
    local size, length = tonumber(ARGV[2 * i]), tonumber(ARGV[2 * i + 1])
    redis.call('ZREMRANGEBYSCORE', KEYS[i], '-inf', now - length)
    if redis.call('ZCARD', KEYS[i]) >= size then
        local oldest = tonumber(redis.call('ZRANGE', KEYS[i], 0, 0, 'WITHSCORES')[2])
        wait = math.max(wait, math.min(oldest - now, 0) + length, 0.001)
    end
end
if wait > 0 then return tostring(wait) end
for i = 2, #KEYS do
    redis.call('ZADD', KEYS[i], ARGV[3], ARGV[2])
    redis.call('EXPIRE', KEYS[i], math.ceil(ARGV[2 * i + 1]) + 3600)
end
return '0'
"""


@dataclass(frozen=True)
class Permit:
    """Permission to send one request."""

    windows: tuple[str, ...]
    request_id: str


class RateLimiter:
    def __init__(self, redis: Redis, clock: Clock, source_id: int) -> None:
        self._redis, self._clock, self._prefix = redis, clock, f"sweeps:{source_id}"
        self._acquire_script = redis.register_script(_ACQUIRE_SCRIPT)

    def acquire_permit(self, key_id: int, rates: Mapping[str, Rate | None]) -> Permit | float:
        """Return a permit under all of `rates`, or the seconds to wait before trying again."""
        windows = {f"{self._prefix}:budget:{name}": rate for name, rate in rates.items() if rate}
        permit, now = Permit(tuple(windows), uuid.uuid4().hex), self._clock.now()
        limits = [number for rate in windows.values() for number in rate]
        wait = self._acquire_script(
            [self._get_pause_name(key_id), *windows], [now, permit.request_id, now + IN_FLIGHT_SECONDS, *limits]
        )
        return float(wait) or permit

    def commit_permit(self, permit: Permit) -> None:
        for window in permit.windows:
            self._redis.zadd(window, {permit.request_id: self._clock.now()})

    def release_permit(self, permit: Permit) -> None:
        for window in permit.windows:
            self._redis.zrem(window, permit.request_id)

    def pause_key(self, key_id: int, seconds: float) -> None:
        self._redis.set(self._get_pause_name(key_id), self._clock.now() + seconds, ex=int(seconds) + 1)

    def _get_pause_name(self, key_id: int) -> str:
        return f"{self._prefix}:pause:{key_id}"
