import time
from threading import Event

from ingestion.sweeps.fetching.failures import FetchCancelled


class Clock:
    """Wall-clock time, because workers on other hosts share the rate-limit windows."""

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float, stop: Event) -> None:
        if stop.wait(seconds):
            raise FetchCancelled
