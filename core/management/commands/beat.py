import os
import signal
import sys
from typing import Any

from celery import current_app, signals

from core.commands import ServerCommand


class Command(ServerCommand):
    help = "Run Celery beat, which starts all periodic work. Run exactly one."

    def handle(self) -> None:
        self.check_configuration()
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        signals.beat_init.connect(_install_exit_handlers)
        current_app.start(["--quiet", "beat"])


def _install_exit_handlers(**_: Any) -> None:
    """Celery's own handler saves the schedule, which deadlocks if it interrupts a query. Exiting also saves it."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: sys.exit())
