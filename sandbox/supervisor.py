"""Restarts a set of child processes until a stop signal arrives."""

import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sandbox.processes import ChildProcess

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
MAX_FAILURE_COUNT = 3


class Supervisor:
    def __init__(self) -> None:
        self._launchers: dict[str, Callable[[], ChildProcess]] = {}
        self._children: dict[str, ChildProcess] = {}
        self._failures: Counter[str] = Counter()

    def add_process(self, name: str, launch: Callable[[], ChildProcess]) -> ChildProcess:
        self._launchers[name] = launch
        self._children[name] = launch()
        return self._children[name]

    def restart_exited_processes(self) -> None:
        """Sleep briefly, then restart exited processes. Raises SandboxError on a process's repeated failure."""
        time.sleep(0.2)
        for name, child in self._children.items():
            if child.running:
                continue
            status = child.reap()
            self._failures[name] += status > 0
            if self._failures[name] >= MAX_FAILURE_COUNT:
                raise child.build_error(f"`{name}` keeps failing.")
            print(f"`{name}` ended with status {status}; starting it again. See {child.log}.", file=sys.stderr)
            self._children[name] = self._launchers[name]()

    def stop(self) -> None:
        for child in self._children.values():
            child.request_stop()
        for child in self._children.values():
            child.reap()


@contextmanager
def handle_stop_signals() -> Iterator[None]:
    """Exit the block without an error on the first stop signal. Later signals are ignored, so cleanup completes."""

    def raise_interrupt(*_: object) -> None:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, lambda *_: None)
        raise KeyboardInterrupt

    for signal_number in STOP_SIGNALS:
        # Under `nohup`, SIGHUP stays ignored.
        if (signal_number, signal.getsignal(signal_number)) != (signal.SIGHUP, signal.SIG_IGN):
            signal.signal(signal_number, raise_interrupt)
    with suppress(KeyboardInterrupt):
        yield
