"""Commands that only read, beside an interpreter that imports Django's admin and exits."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.harness import BenchmarkContext, BenchmarkResult, check_equal
from benchmarks.web import get_user_with_role
from handbook.models.states import Mode
from handbook.services import runs

BASELINE = "import django.contrib.admin"


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    run = runs.start_run(mode=Mode.BOOTSTRAP, acting_user=get_user_with_role("Operator"))
    yield _measure_command(bench, "read_only_command", "resync status", f"Run {run.pk} (bootstrap): running.")
    yield _measure_command(bench, "handbook_command", "handbook show city", 'name = "city"')


def _measure_command(bench: BenchmarkContext, name: str, command: str, expected_line: str) -> BenchmarkResult:
    baseline = f"{BASELINE}, beside {command}"
    bench.run_command(*command.split())  # Compiles the bytecode that an installation would have.
    # Each takes about a second, so more rounds are cheap and steady the median.
    for _ in range(3 * bench.rounds):
        with bench.measure_time(command):
            output = bench.run_command(*command.split())
        check_equal(f"the first line of {command}", output.splitlines()[0], expected_line)
        with bench.measure_time(baseline):
            subprocess.run([sys.executable, "-c", BASELINE], check=True)
    seconds, baseline_seconds = map(bench.get_median_time, (command, baseline))
    detail = f"refdesk {command} {seconds:.2f} s, {BASELINE} {baseline_seconds:.2f} s"
    return BenchmarkResult(name, seconds / baseline_seconds, 3, detail, at_most=True)
