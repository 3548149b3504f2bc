"""Child processes that stop when their parent exits, even if it is killed."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from sandbox.errors import SandboxError

# -P prevents a `config` directory in the working directory from shadowing the package.
REFDESK = (sys.executable, "-P", "-m", "config")
START_TIMEOUT_SECONDS = 120
STOP_TIMEOUT_SECONDS = 30

# Only the parent holds this script's input open, so `read` returns when the parent dies, even of SIGKILL.
WATCHDOG_SCRIPT = f"""
read -r _
kill -s "$1" "$2"; kill -s CONT "$2"
waited=0
while kill -s 0 "$2" && [ $((waited += 1)) -le {STOP_TIMEOUT_SECONDS} ]; do sleep 1; done
kill -s KILL -- "-$2"
"""


class ChildProcess:
    """A running program, in a process group of its own. Its output is appended to `log`, or else inherited."""

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        log: Path | None = None,
        stop_signal: signal.Signals = signal.SIGTERM,
        **popen: Any,
    ) -> None:
        self.log = log
        self._stop_signal = stop_signal
        with open_exclusive_log(log) if log else contextlib.nullcontext() as output:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **popen
            )
        self.pid = self._process.pid
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCHDOG_SCRIPT, "watchdog", stop_signal.name.removeprefix("SIG"), str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def read_output(self) -> str:
        return self.log.read_text(errors="replace") if self.log else ""

    def build_error(self, message: str) -> SandboxError:
        last_lines = "\n".join(self.read_output().splitlines()[-15:])
        return SandboxError(f"{message} The end of {self.log}:\n{last_lines}")

    def wait(self, timeout: float | None = STOP_TIMEOUT_SECONDS) -> int:
        return self._process.wait(timeout)

    def wait_until(self, is_ready: Callable[[], object]) -> None:
        """Poll `is_ready`. Raises SandboxError, with the log's tail, if the process exits or the timeout expires."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not is_ready():
            if not self.running or time.monotonic() > deadline:
                raise self.build_error(f"Process {self.pid} exited, or was not ready in {START_TIMEOUT_SECONDS} s.")
            time.sleep(0.05)

    def signal(self, signal_number: int) -> None:
        """Signal the program and everything that it forked."""
        # macOS returns EPERM for a group in which only zombies are left.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal_number)

    def request_stop(self) -> None:
        if self.running:
            self._process.send_signal(self._stop_signal)
            self.signal(signal.SIGCONT)

    def stop(self) -> int:
        """Send the stop signal, kill the process if the timeout expires, and return its exit status."""
        self.request_stop()
        return self.reap()

    def reap(self, timeout: float = STOP_TIMEOUT_SECONDS) -> int:
        """Wait up to `timeout` seconds, kill the process group, and return the exit status. Idempotent."""
        if self._watchdog.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout)
            self.signal(signal.SIGKILL)
            self._watchdog.kill()
            self._watchdog.communicate()
        return self._process.wait()


@contextlib.contextmanager
def open_exclusive_log(log: Path) -> Iterator[IO[bytes]]:
    """Open and lock `log`. The child inherits the lock, so it is held until the child of an earlier run has exited."""
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS + 5
    with log.open("ab") as output:
        while not try_lock(output):
            if time.monotonic() > deadline:
                raise SandboxError(f"A process of an earlier run still writes to {log}. Stop it first.")
            time.sleep(0.1)
        yield output


def try_lock(file: IO[bytes]) -> bool:
    """Lock `file` until every process that has it open closes it or dies."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
