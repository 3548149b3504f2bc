"""The context that each suite receives, and the results that it returns."""

import hashlib
import os
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from sandbox.processes import REFDESK, ChildProcess
from sandbox.services.downloads import get_cache_directory

BASELINES_DIRECTORY = Path(__file__).with_name("baselines")


@dataclass(frozen=True)
class BenchmarkResult:
    # The runner puts the module's name before it.
    name: str
    # For a limit on time or memory, this is the measurement itself, in the unit that the name gives.
    ratio: float
    target: float
    # The measurements behind it.
    detail: str
    at_most: bool = False

    @property
    def met(self) -> bool:
        return self.ratio <= self.target if self.at_most else self.ratio >= self.target


class IncorrectResultError(Exception):
    pass


def check_equal(description: str, actual: object, expected: object) -> None:
    """Raise IncorrectResultError, which aborts the run, unless `actual` equals `expected`."""
    if actual != expected:
        raise IncorrectResultError(f"{description}: got {actual!r}, expected {expected!r}")


@dataclass
class BenchmarkContext:
    """Django is set up, on a migrated and durable PostgreSQL, Redis and Kafka that only this module uses."""

    directory: Path
    rounds: int = 3
    # Below 1 for a smoke test, whose measurements are not comparable.
    scale: float = 1
    # The directory of labelled sets, for matching.
    data_directory: Path | None = None
    only: str = ""
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def is_selected(self, *names: str) -> bool:
        """Whether any of these results was asked for, so that a module can skip work that only others need."""
        return any(name.startswith(self.only) for name in names)

    def scale_count(self, full_count: int) -> int:
        return max(round(full_count * self.scale), 1)

    @contextmanager
    def measure_time(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.record_time(name, time.perf_counter() - started)

    def record_time(self, name: str, seconds: float) -> None:
        self.seconds[name].append(seconds)
        print(f"  {name}: {seconds:.3f} s", file=sys.stderr, flush=True)

    def get_median_time(self, name: str) -> float:
        return statistics.median(self.seconds[name])

    def compare_timings(
        self, name: str, refdesk_timing: str, baseline_timing: str, *, target: float
    ) -> BenchmarkResult:
        """Return the speedup: the median time of `baseline_timing` divided by that of `refdesk_timing`."""
        detail = ", ".join(
            f"{timing} {self.get_median_time(timing):.2f} s" for timing in (refdesk_timing, baseline_timing)
        )
        return BenchmarkResult(
            name, self.get_median_time(baseline_timing) / self.get_median_time(refdesk_timing), target, detail
        )

    def run_command(self, *arguments: object) -> str:
        return subprocess.run([*REFDESK, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout

    @contextmanager
    def start_process(self, *arguments: object, **environment: str) -> Iterator[ChildProcess]:
        """A `refdesk` process, such as a worker, for the length of the block."""
        log = self.directory / f"{arguments[0]}-{time.monotonic_ns()}.log"
        child = ChildProcess([*REFDESK, *map(str, arguments)], log=log, env={**os.environ, **environment})
        try:
            yield child
        finally:
            child.stop()


@dataclass
class PeakMemory:
    megabytes: float = 0


@contextmanager
def track_peak_memory(pid: int) -> Iterator[PeakMemory]:
    """Sample the peak resident memory of process `pid`, or of any one of its children, during the block."""
    peak, done = PeakMemory(), threading.Event()

    def sample_memory() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            while True:
                for process in (parent, *parent.children()):
                    with suppress(psutil.NoSuchProcess):
                        peak.megabytes = max(peak.megabytes, process.memory_info().rss / 2**20)
                if done.wait(0.1):
                    return

    watcher = threading.Thread(target=sample_memory)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def create_baseline_environment(*requirements: str) -> Path:
    """Return the interpreter of a cached environment with only `requirements`."""
    directory = get_cache_directory() / "baselines" / hashlib.sha256(" ".join(requirements).encode()).hexdigest()[:12]
    python, complete = directory / "bin" / "python", directory / ".complete"
    if not complete.exists():
        print(f"Installing {' '.join(requirements)} (once).", file=sys.stderr, flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", directory], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        complete.touch()
    return python
