"""`handbook load` of the real city list and of ten times that, and of the same file again."""

from collections.abc import Iterator
from pathlib import Path

import orjson
import polars as pl
from django.db import connection

from benchmarks.cities import CityReplicaBuilder
from benchmarks.harness import BenchmarkContext, BenchmarkResult, check_equal
from benchmarks.scaling import SIZE_FACTORS, ScalingRecorder

# Each load's name, and the count of the job's that must equal the rows.
LOADS = {"first": "created", "again": "unchanged"}


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    scaling, file = ScalingRecorder(bench), bench.directory / "cities.csv"
    for size in SIZE_FACTORS:
        with connection.cursor() as cursor:
            cursor.execute("TRUNCATE handbook_entry, handbook_syncstate, handbook_uniquevalue, handbook_change CASCADE")
            cursor.execute("UPDATE handbook_liststate SET live = 0, archived = 0")
        rows = _write_city_file(CityReplicaBuilder(bench.scale), size, file)
        with bench.start_process("worker", "jobs") as worker, scaling.measure_memory("worker", size, worker.pid):
            for name, count in LOADS.items():
                with bench.measure_time(f"{name} x{size}"):
                    job = orjson.loads(bench.run_command("handbook", "load", "city", file, "--json"))
                check_equal(f"rows {count}", job["result"][count], rows)
    yield from scaling.build_results(*LOADS)


def _write_city_file(cities: CityReplicaBuilder, copies: int, file: Path) -> int:
    lists = (pl.DataFrame(cities.generate_copy(number)) for number in range(copies))
    table = pl.concat(lists).with_columns(pl.col("region").name.prefix_fields("region_")).unnest("region")
    table.write_csv(file)
    return table.height
