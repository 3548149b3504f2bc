"""Endless Kafka loops, each on a thread of its own inside a Celery worker."""

import gc
import threading
from collections.abc import Callable
from typing import Any

import structlog
from celery import bootsteps
from django.db import connection

log = structlog.get_logger(__name__)

Loop = Callable[[threading.Event], None]
RESTART_PAUSE_SECONDS = 1
STOP_TIMEOUT_SECONDS = 20


def run_with_restarts(loop: Loop, stopping: threading.Event) -> None:
    """Run `loop` until `stopping` is set, starting it again with a new database connection whenever it fails."""
    while not stopping.is_set():
        try:
            loop(stopping)
        except Exception:
            log.exception("loop-failed", loop=loop.__qualname__)
            stopping.wait(RESTART_PAUSE_SECONDS)
        finally:
            connection.close()


def create_bootstep(loop: Loop) -> type[bootsteps.StartStopStep]:
    """A *worker* step: as an endless task the loop would block shutdown, and *consumer* steps restart with Redis."""
    stopping = threading.Event()
    thread = threading.Thread(target=run_with_restarts, args=(loop, stopping), name=loop.__name__, daemon=True)

    class LoopStep(bootsteps.StartStopStep):
        def start(self, parent: Any) -> None:
            # A batch makes many short-lived objects, and each full collection would scan all of Django's as well.
            gc.freeze()
            gc.set_threshold(100_000)
            thread.start()

        def stop(self, parent: Any) -> None:
            stopping.set()
            if thread.is_alive():
                thread.join(STOP_TIMEOUT_SECONDS)

    return LoopStep
