"""Measures how duration, peak memory and page latency grow from the base data size to ten times that."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

from django.conf import settings
from django.db import connection
from django.test import Client as Browser

from benchmarks.harness import BenchmarkContext, BenchmarkResult, check_equal, track_peak_memory
from benchmarks.web import Client, get_user_with_role, run_web_server
from core.accounts.tokens import create_token

SIZE_FACTORS = (1, 10)
REQUEST_COUNT = 7

# For each name, a measurement at each size.
Measurements = dict[str, dict[int, float]]


class ScalingRecorder:
    """Reads the timings that were recorded as `NAME xSIZE`."""

    def __init__(self, bench: BenchmarkContext, prefix: str = "") -> None:
        self.bench, self.prefix = bench, prefix
        self.peaks: Measurements = defaultdict(dict)
        self.pages: dict[str, Measurements] = defaultdict(lambda: defaultdict(dict))

    @contextmanager
    def measure_memory(self, name: str, size: int, pid: int) -> Iterator[None]:
        with track_peak_memory(pid) as peak:
            yield
        self.peaks[name][size] = peak.megabytes

    def measure_command(self, name: str, size: int, *arguments: str) -> bytes:
        with (
            self.bench.measure_time(f"{name} x{size}"),
            self.bench.start_process(*arguments) as command,
            self.measure_memory(name, size, command.pid),
        ):
            check_equal(f"the exit status of {name}", command.wait(None), 0)
        assert command.log
        output = command.log.read_bytes()
        command.log.unlink()
        return output

    def measure_pages(self, size: int, paths: Mapping[str, str], result_name: str = "pages") -> None:
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")  # As autovacuum would within a minute.
        with run_web_server(self.bench) as port, closing(Client(port, _create_auth_headers())) as client:
            for name, path in paths.items():
                seconds = statistics.median(_time_request(client, path) for _ in range(REQUEST_COUNT))
                self.pages[result_name][name][size] = seconds
                self.bench.record_time(f"{name} x{size}", seconds)

    def build_results(self, *operations: str) -> Iterator[BenchmarkResult]:
        for name in filter(lambda name: f"{name} x1" in self.bench.seconds, operations):
            small, large = (self.bench.get_median_time(f"{name} x{size}") for size in SIZE_FACTORS)
            yield BenchmarkResult(
                self.prefix + name, large / small, 12, f"{small:.2f} s, then {large:.2f} s", at_most=True
            )
        if self.peaks:
            yield self._build_worst_result("memory", self.peaks, target=1.25, unit="MB", per_unit=1)
        for result_name, pages in self.pages.items():
            yield self._build_worst_result(result_name, pages, target=2, unit="ms", per_unit=1000)

    def _build_worst_result(
        self, result_name: str, measurements: Measurements, *, target: float, unit: str, per_unit: int
    ) -> BenchmarkResult:
        worst = sorted(measurements.items(), key=lambda item: item[1][1] / item[1][10])[:3]
        descriptions = (
            f"{name} {per_unit * by_size[1]:.0f} then {per_unit * by_size[10]:.0f} {unit}" for name, by_size in worst
        )
        detail = f"the worst of {len(measurements)}: {'; '.join(descriptions)}"
        return BenchmarkResult(
            self.prefix + result_name,
            max(by_size[10] / by_size[1] for _, by_size in worst),
            target,
            detail,
            at_most=True,
        )


def _create_auth_headers() -> dict[str, str]:
    administrator, browser, cookie = get_user_with_role("Administrator"), Browser(), settings.SESSION_COOKIE_NAME
    browser.force_login(administrator, backend="django.contrib.auth.backends.ModelBackend")
    return {
        "Cookie": f"{cookie}={browser.cookies[cookie].value}",
        "Authorization": f"Bearer {create_token(user=administrator, acting_user=administrator)}",
    }


def _time_request(client: Client, path: str) -> float:
    started = time.perf_counter()
    client.fetch(path)
    return time.perf_counter() - started
