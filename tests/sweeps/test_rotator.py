from threading import Event

import pytest

from ingestion.sweeps.fetching.clock import Clock
from ingestion.sweeps.fetching.failures import NoUsableKeyError, RateLimitExceededError
from ingestion.sweeps.fetching.messages import Key
from ingestion.sweeps.fetching.rate_limiter import Permit, RateLimiter
from ingestion.sweeps.fetching.rotator import Rotator
from sources.rates import Rate


class FakeClock(Clock):
    time = 0.0

    def now(self):
        return self.time

    def sleep(self, seconds, stop):
        self.time += seconds


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def rate_limiter(redis_client, clock):
    return RateLimiter(redis_client, clock, source_id=1)


@pytest.fixture
def pool(rate_limiter, clock):
    def build(*rates, source_rate=None):
        keys = [Key(number, rate=rate) for number, rate in enumerate(rates, 1)]
        return Rotator(keys, rate_limiter, clock, source_rate=source_rate, max_wait_seconds=100)

    return build


@pytest.fixture
def acquire_keys(rate_limiter, clock):
    """The key and the time of each of the next requests."""

    def take(rotator, count, **options):
        taken = []
        for _ in range(count):
            key, permit = rotator.acquire_key(Event(), **options)
            rate_limiter.commit_permit(permit)
            taken.append((key.id, clock.time))
        return taken

    return take


def test_keys_rotate_and_one_that_is_rate_limited_is_skipped(pool, acquire_keys):
    assert acquire_keys(pool(None, Rate(1, 60), None), 6) == [(1, 0), (2, 0), (3, 0), (1, 0), (3, 0), (1, 0)]


def test_a_pool_of_one_waits_for_its_rate_limit(pool, acquire_keys):
    assert acquire_keys(pool(Rate(2, 10)), 5) == [(1, 0), (1, 0), (1, 10), (1, 10), (1, 20)]


def test_the_sources_rate_limit_applies_to_all_keys_and_all_workers(pool, acquire_keys):
    worker, other_worker = (pool(None, None, source_rate=Rate(3, 30)) for _ in range(2))

    assert acquire_keys(worker, 2) + acquire_keys(other_worker, 2) == [(1, 0), (2, 0), (1, 0), (2, 30)]


def test_a_request_counts_from_when_its_response_came(pool, acquire_keys, rate_limiter, clock):
    rotator = pool(Rate(1, 10))
    _, permit = rotator.acquire_key(Event())
    clock.time = 3
    rate_limiter.commit_permit(permit)

    assert acquire_keys(rotator, 1) == [(1, 13)]


def test_a_killed_workers_request_releases_its_permit_after_a_timeout(pool, acquire_keys):
    pool(Rate(1, 10)).acquire_key(Event())

    assert acquire_keys(pool(Rate(1, 10)), 1) == [(1, 15)]


def test_an_exhausted_limit_consumes_no_capacity_of_the_others(rate_limiter):
    rate_limiter.acquire_permit(1, {"source": Rate(1, 10)})

    assert rate_limiter.acquire_permit(1, {"key": Rate(1, 10), "source": Rate(1, 10)}) == 10
    assert isinstance(rate_limiter.acquire_permit(1, {"key": Rate(1, 10)}), Permit)


def test_a_key_that_keeps_failing_is_skipped_while_another_can_work(pool, acquire_keys, clock):
    rotator = pool(None, None)
    for _ in range(3):
        rotator.record_result(Key(1), failed=True)

    assert acquire_keys(rotator, 2) + acquire_keys(rotator, 1, avoid=[2]) == [(2, 0), (2, 0), (1, 0)]
    clock.time = 30
    assert acquire_keys(rotator, 2) == [(2, 30), (1, 30)]


def test_a_wait_beyond_max_wait_seconds_raises(pool, acquire_keys, rate_limiter):
    rate_limiter.pause_key(1, 101)

    with pytest.raises(RateLimitExceededError):
        acquire_keys(pool(None), 1)


@pytest.mark.parametrize("rejection", ["", "401"])
def test_an_empty_pool_means_restricted_access_only_if_a_key_was_rejected(pool, acquire_keys, rejection):
    rotator = pool(None)
    rotator.remove_key(1, rejection=rejection)

    with pytest.raises(NoUsableKeyError) as lost:
        acquire_keys(rotator, 1)
    assert lost.value.access_restricted == bool(rejection)
