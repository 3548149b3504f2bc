import time

import psutil
import pytest


def wait_until(condition, *, timeout=60, interval=0.05):
    """Poll until `condition()` is true, and return its value. The timeout only ends a test that would hang."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Still {result!r} after {timeout} s")
        time.sleep(interval)
    return result


def has_ended(process):
    """For a psutil.Process. A zombie has ended: in a container, nobody may be there to collect it."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
