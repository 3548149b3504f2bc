"""Selects the next key by round-robin, skipping keys that are failing or rate-limited."""

from collections import Counter, deque
from collections.abc import Collection, Sequence
from threading import Event, Lock

from ingestion.sweeps.fetching.clock import Clock
from ingestion.sweeps.fetching.failures import NoUsableKeyError, RateLimitExceededError
from ingestion.sweeps.fetching.messages import Key
from ingestion.sweeps.fetching.rate_limiter import Permit, RateLimiter
from sources.rates import Rate

# After this many consecutive failures a key is skipped for COOLDOWN_SECONDS, if another key is available.
COOLDOWN_FAILURE_THRESHOLD = 3
COOLDOWN_SECONDS = 30
# A long wait is split, so that a key that is deactivated meanwhile is noticed.
MAX_SLEEP_SECONDS = 5
ALL_KEYS_REJECTED = "Every usable key was rejected."


class Rotator:
    def __init__(
        self,
        keys: Sequence[Key],
        rate_limiter: RateLimiter,
        clock: Clock,
        *,
        source_rate: Rate | None,
        max_wait_seconds: float,
    ) -> None:
        self.source_rate = source_rate
        self._queue = deque(keys)
        self._rate_limiter, self._clock, self._max_wait_seconds = rate_limiter, clock, max_wait_seconds
        self._rejection = ""
        self._failure_counts: Counter[int] = Counter()
        self._cooldown_ends: dict[int, float] = {}
        self._lock = Lock()

    def get_keys(self, key_id: int | None = None) -> list[Key]:
        """Return the keys that are still in the pool, or only the one with `key_id`."""
        with self._lock:
            return [key for key in self._queue if key_id in (None, key.id)]

    def get_rotation(self, key_id: int | None = None) -> list[Key]:
        """Return the result of `get_keys` without its fallback keys, unless it has no others."""
        return _exclude_fallback_keys(self.get_keys(key_id))

    def acquire_key(self, stop: Event, *, key_id: int | None = None, avoid: Collection[int] = ()) -> tuple[Key, Permit]:
        """Wait for a key with a permit. A key in `avoid` is used only if there is no other.

        Raises NoUsableKeyError if no key is left, and RateLimitExceededError if the wait exceeds
        `max_wait_seconds`.
        """
        while True:
            waits = []
            with self._lock:
                for key in self._get_candidates(key_id, avoid):
                    permit = self._rate_limiter.acquire_permit(
                        key.id, {f"key:{key.id}": key.rate, "source": self.source_rate}
                    )
                    if isinstance(permit, Permit):
                        self._queue.remove(key)
                        self._queue.append(key)
                        return key, permit
                    waits.append(permit)
            if min(waits) > self._max_wait_seconds:
                raise RateLimitExceededError(min(waits))
            self._clock.sleep(min(*waits, MAX_SLEEP_SECONDS), stop)

    def record_result(self, key: Key, *, failed: bool) -> None:
        with self._lock:
            self._failure_counts[key.id] = self._failure_counts[key.id] + 1 if failed else 0
            if self._failure_counts[key.id] >= COOLDOWN_FAILURE_THRESHOLD:
                self._cooldown_ends[key.id] = self._clock.now() + COOLDOWN_SECONDS

    def remove_key(self, key_id: int, *, rejection: str = "") -> None:
        """Remove a key that was deactivated, or that the supplier rejected with the message `rejection`."""
        with self._lock:
            self._queue = deque(key for key in self._queue if key.id != key_id)
            self._rejection = rejection or self._rejection

    def _get_candidates(self, key_id: int | None, avoid: Collection[int]) -> list[Key]:
        keys = _exclude_fallback_keys([key for key in self._queue if key_id in (None, key.id)])
        if not keys:
            restricted = bool(self._rejection) and not self._queue
            cause = ALL_KEYS_REJECTED if restricted else "The key in use was rejected or deactivated."
            raise NoUsableKeyError(f"{cause} {self._rejection}".strip(), access_restricted=restricted)
        untried = [key for key in keys if key.id not in avoid]
        now = self._clock.now()
        return [key for key in untried if self._cooldown_ends.get(key.id, 0) <= now] or untried or keys


def _exclude_fallback_keys(keys: list[Key]) -> list[Key]:
    return [key for key in keys if not key.is_fallback] or keys
