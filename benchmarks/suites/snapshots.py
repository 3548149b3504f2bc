"""`refdesk snapshot --out` beside `orjson.dumps` alone on the same rows, and its memory at a million orders a day."""

import gc
import hashlib
import os
import shutil
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import orjson

from benchmarks.harness import BenchmarkContext, BenchmarkResult, check_equal, track_peak_memory

DAYS = 14
# Parsed rows are large, so the baseline holds this many at a time. Only its `dumps` calls are timed.
BASELINE_ROWS = 100_000


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    if bench.is_selected("rate"):
        yield _measure_throughput(bench)
    if bench.is_selected("memory_mb", "ten_times_the_rows"):
        yield from _measure_scaling(bench)


def _measure_throughput(bench: BenchmarkContext) -> BenchmarkResult:
    directory = bench.directory / "rate"
    for _ in range(bench.rounds):
        _measure_export(bench, "refdesk snapshot", directory, "--day", 1, "--days", DAYS, orders_per_day=100_000)
        bench.record_time("orjson.dumps", sum(_time_dumps(path, sha256) for path, sha256 in _read_inventory(directory)))
        with bench.measure_time("copying the files"):
            for path, _ in _read_inventory(directory):
                _copy_durably(path)
        shutil.rmtree(directory)
    result = bench.compare_timings("rate", "refdesk snapshot", "orjson.dumps", target=0.3)
    return replace(
        result, detail=f"{result.detail}, only copying the files {bench.get_median_time('copying the files'):.2f} s"
    )


def _measure_scaling(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Two snapshots of a full week each: 1.4 and 14 million rows."""
    peaks = {}
    for name, orders_per_day in (("100,000 a day", 100_000), ("1,000,000 a day", 1_000_000)):
        directory = bench.directory / "week"
        peaks[name] = _measure_export(bench, name, directory, "--day", 7, "--days", 2, orders_per_day=orders_per_day)
        for path, sha256 in _read_inventory(directory):
            with path.open("rb") as file:
                check_equal(path.name, hashlib.file_digest(file, "sha256").hexdigest(), sha256)
        shutil.rmtree(directory)
    detail = ", ".join(f"{name}: {bench.get_median_time(name):.1f} s, {peak:.0f} MB" for name, peak in peaks.items())
    yield BenchmarkResult("memory_mb", peaks["1,000,000 a day"], 1000, detail, at_most=True)
    scaling = bench.get_median_time("1,000,000 a day") / bench.get_median_time("100,000 a day")
    yield BenchmarkResult("ten_times_the_rows", scaling, 12, detail, at_most=True)


def _measure_export(bench: BenchmarkContext, name: str, directory: Path, *days: object, orders_per_day: int) -> float:
    """Time the command from start to exit, and give its peak memory."""
    arguments = ("snapshot", *days, "--orders-per-day", bench.scale_count(orders_per_day), "--out", directory)
    with bench.measure_time(name), bench.start_process(*arguments) as command, track_peak_memory(command.pid) as peak:
        check_equal("exit status", command.wait(None), 0)
    return peak.megabytes


def _read_inventory(directory: Path) -> list[tuple[Path, str]]:
    lines = orjson.loads((directory / "inventory.json").read_bytes())["snapshots"]
    return [(directory / f"orders-{line['date']}.jsonl", line["sha256"]) for line in lines]


def _time_dumps(path: Path, sha256: str) -> float:
    """Serializing each row whole must give the inventory's hash."""
    digest, seconds = hashlib.sha256(), 0.0
    # Parsed rows hold no cycles, and scanning them would only lengthen the wait.
    gc.disable()
    with path.open("rb") as file:
        while rows := list(map(orjson.loads, islice(file, BASELINE_ROWS))):
            started = time.perf_counter()
            deque(map(orjson.dumps, rows), maxlen=0)
            seconds += time.perf_counter() - started
            for row in rows:
                digest.update(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
    gc.enable()
    check_equal(path.name, digest.hexdigest(), sha256)
    return seconds


def _copy_durably(path: Path) -> None:
    with path.open("rb") as source, path.with_name("copy").open("wb") as copy:
        shutil.copyfileobj(source, copy, 2**20)
        copy.flush()
        os.fsync(copy.fileno())
