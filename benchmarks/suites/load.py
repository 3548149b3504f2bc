"""`refdesk load`, through a real worker, beside a bare COPY, django-import-export and dlt."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
import polars as pl
import psutil
from django.db import connection

from benchmarks.harness import (
    BASELINES_DIRECTORY,
    BenchmarkContext,
    BenchmarkResult,
    check_equal,
    create_baseline_environment,
    track_peak_memory,
)
from core.db.sql import open_raw_cursor
from core.jobs.models import Job
from ingestion.entities.models import Record
from sandbox.processes import ChildProcess

BASELINE_PACKAGES = ("dlt[postgres,parquet]==1.34.0", "django-import-export==4.4.8", "django<6", "psycopg[binary]")
ROWS = 1_000_000
IMPORT_EXPORT_SAMPLE = 20_000
RECORD_COLUMNS = "entity_type_id, source, key, label, attributes, digest"
COUNTRIES = ["DE", "FR", "NA", "CN", "US"]
DEFINITION = """
name = "product"
label = "{brand} {title}"
[attributes]
title = { kind = "text", required = true }
brand = { kind = "name" }
mpn = { kind = "identifier" }
price = { kind = "number" }
origin = { kind = "country" }
"""


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    (bench.directory / "product.toml").write_text(DEFINITION)
    (bench.directory / "countries.csv").write_text("id,name,alpha2\n" + "".join(f"{c},{c},{c}\n" for c in COUNTRIES))
    bench.run_command("entity_type", bench.directory / "product.toml")
    with run_workers(bench):
        bench.run_command("handbook", "load", "country", bench.directory / "countries.csv")
    rows = bench.scale_count(ROWS)
    if bench.is_selected(
        "vs_copy", "vs_copy_with_start_up", "vs_import_export", "vs_dlt_again", "vs_dlt_changed", "vs_first_load"
    ):
        yield from measure_rates(bench, rows)
    if bench.is_selected("memory_mb", "memory_at_10x"):
        yield from measure_memory(bench, rows)
    if bench.is_selected("second_worker"):
        yield measure_second_worker(bench, rows // 4)


def measure_rates(bench: BenchmarkContext, rows: int) -> Iterator[BenchmarkResult]:
    file, sample = write_products(bench, rows), min(rows, IMPORT_EXPORT_SAMPLE)
    changed_file, changed_count = write_changed_products(file)
    time_baseline("load_dlt.py", file, bench.directory / "dlt")
    with run_workers(bench):
        for _ in range(bench.rounds):
            truncate_records()
            time_load(bench, "first load", file, created=rows)
            versions = "SELECT sum(hashtext(ctid::text || xmin::text)) FROM entities_record"
            before = fetch_value(versions)
            time_load(bench, "load again", file, unchanged=rows)
            check_equal("Row versions after loading again", fetch_value(versions), before)
            time_load(bench, "load with 1% changed", changed_file, updated=changed_count)
            time_bare_copy(bench)
            check_equal("Rows copied", Record.objects.count(), rows)
            truncate_records()
            bench.record_time(
                "django-import-export", time_baseline("load_import_export.py", file, sample, *COUNTRIES) * rows / sample
            )
            check_equal("Rows that django-import-export loaded", Record.objects.count(), sample)
            bench.record_time("dlt again", time_baseline("load_dlt.py", file, bench.directory / "dlt"))
            check_equal("Rows that dlt loaded", fetch_value("SELECT count(*) FROM peer.products"), rows)
    yield bench.compare_timings("vs_copy", "first load", "bare COPY", target=0.6)
    yield bench.compare_timings("vs_copy_with_start_up", "first load, whole command", "bare COPY", target=0.6)
    yield bench.compare_timings("vs_import_export", "first load", "django-import-export", target=15)
    yield bench.compare_timings("vs_first_load", "load again", "first load", target=1)
    yield bench.compare_timings("vs_dlt_again", "load again", "dlt again", target=2)
    # dlt's upsert writes every row, whether or not it has changed.
    yield bench.compare_timings("vs_dlt_changed", "load with 1% changed", "dlt again", target=2)


def measure_memory(bench: BenchmarkContext, rows: int) -> Iterator[BenchmarkResult]:
    peaks = []
    for size in (rows, rows * 10):
        truncate_records()
        with run_workers(bench) as worker, track_peak_memory(worker.pid) as peak:
            time_load(bench, f"{size:,} rows", write_products(bench, size), created=size)
        peaks.append(peak.megabytes)
    times = " and ".join(f"{bench.get_median_time(f'{size:,} rows'):.0f} s" for size in (rows, rows * 10))
    yield BenchmarkResult("memory_mb", peaks[0], 500, f"the worker, loading {rows:,} rows", at_most=True)
    yield BenchmarkResult(
        "memory_at_10x", peaks[1] / peaks[0], 1.1, f"{peaks[1]:.0f} MB; the loads took {times}", at_most=True
    )


def measure_second_worker(bench: BenchmarkContext, rows: int) -> BenchmarkResult:
    truncate_records()
    with run_workers(bench):
        time_load(bench, "load to score", write_products(bench, rows), created=rows)
    for _ in range(bench.rounds):
        for name, processes in (("one worker", 1), ("two workers", 2)):
            Record.objects.update(quality=None, quality_reasons=None)
            connection.cursor().execute("VACUUM entities_record")
            with run_workers(bench, processes):
                job = time_job(bench, name, "job", "quality_score")
            check_equal("Records scored", (job.rows_ok, Record.objects.filter(quality=1).count()), (rows, rows))
    return bench.compare_timings("second_worker", "two workers", "one worker", target=1)


def write_products(bench: BenchmarkContext, rows: int) -> Path:
    """The keys are in no order, which is the harder case for the index."""
    number, path = pl.int_range(rows), bench.directory / "products.csv"
    pl.select(
        key=pl.format("SKU-{}", number.shuffle(seed=1) + 10_000_000),
        title=pl.format("Circuit breaker {} A, {}-pole, series {}", number % 63 + 1, number % 4 + 1, number % 9973),
        brand=pl.format("Brand {}", number % 300),
        mpn=pl.format("MP{}-{}", number * 7919 % 1_000_003, number % 97),
        price=pl.format("{}.{}", number * 31 % 5000, number % 90 + 10),
        origin=pl.lit(pl.Series(COUNTRIES)).gather(number % len(COUNTRIES)),
    ).write_csv(path)
    return path


def write_changed_products(file: Path) -> tuple[Path, int]:
    """Write a copy of `file` with another price in every hundredth row. Return its path and the count of those rows."""
    is_changed = pl.int_range(pl.len()) % 100 == 0
    products = pl.read_csv(file, infer_schema=False)
    changed = products.with_columns(price=pl.when(is_changed).then("9" + pl.col("price")).otherwise("price"))
    changed.write_csv(path := file.with_stem("changed"))
    return path, products.select(is_changed.sum()).item()


@contextmanager
def run_workers(bench: BenchmarkContext, processes: int = 1) -> Iterator[ChildProcess]:
    with bench.start_process("worker", "jobs", "--concurrency", processes) as worker:
        worker.wait_until(psutil.Process(worker.pid).children)
        yield worker


def time_job(bench: BenchmarkContext, name: str, *command: object) -> Job:
    """`name` is the time from the job's submission to its end."""
    with bench.measure_time(f"{name}, whole command"):
        job = Job.objects.get(pk=orjson.loads(bench.run_command(*command, "--json"))["id"])
    assert job.finished_at
    bench.record_time(name, (job.finished_at - job.created_at).total_seconds())
    return job


def time_load(bench: BenchmarkContext, name: str, file: Path, **expected: int) -> None:
    job = time_job(bench, name, "load", "product", file, "--source", "acme")
    check_equal(name, {count: job.result[count] for count in expected}, expected)


def time_bare_copy(bench: BenchmarkContext) -> None:
    """Copy the rows that the load stored, in the same order, into the same table and indexes."""
    dump = bench.directory / "records.copy"
    if not dump.exists():
        out = f"COPY (SELECT {RECORD_COLUMNS} FROM entities_record ORDER BY id) TO STDOUT"
        with open_raw_cursor() as cursor, cursor.copy(out) as copy, dump.open("wb") as stored:
            stored.writelines(copy)
    truncate_records()
    into = f"COPY entities_record ({RECORD_COLUMNS}) FROM STDIN"
    with (
        bench.measure_time("bare COPY"),
        open_raw_cursor() as cursor,
        cursor.copy(into) as copy,
        dump.open("rb") as file,
    ):
        while block := file.read(1 << 20):
            copy.write(block)


def time_baseline(script: str, *arguments: object) -> float:
    """A baseline's script prints the seconds that its load took, which leaves out its start-up."""
    command = list(
        map(str, [create_baseline_environment(*BASELINE_PACKAGES), BASELINES_DIRECTORY / script, *arguments])
    )
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def fetch_value(query: str) -> Any:
    with open_raw_cursor() as cursor:
        return cursor.execute(query).fetchall()[0][0]


def truncate_records() -> None:
    connection.cursor().execute("TRUNCATE entities_record, entities_recordsource CASCADE; CHECKPOINT")
