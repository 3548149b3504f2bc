"""50,000 parts and then 500,000, each with a maker and a part that it replaces: their jobs and their pages."""

from collections.abc import Iterator

import orjson
import polars as pl
from django.db import connection

from benchmarks.entities import recompute
from benchmarks.harness import BenchmarkContext, BenchmarkResult, check_equal
from benchmarks.scaling import SIZE_FACTORS, ScalingRecorder
from benchmarks.web import get_user_with_role
from core.jobs.commands import wait_for_job
from core.web.admin.base import get_admin_url
from ingestion.entities.models import Assertion, Record, RecordSource, Relationship
from ingestion.entities.services.loads import start_removal

MAKERS = 100
TYPES = {"maker": 'title = { kind = "name" }', "part": 'maker = { kind = "reference", to = "maker" }'}
OPERATIONS = ("file", "assertion_backfill", "assertion_resolve", "assertion_resolve_again", "removal")


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    scaling = ScalingRecorder(bench)
    for name, attribute in TYPES.items():
        (bench.directory / "type.toml").write_text(f'name = "{name}"\n[attributes]\n{attribute}\n')
        bench.run_command("entity_type", bench.directory / "type.toml")
    for size in SIZE_FACTORS:
        parts = size * bench.scale_count(50_000)
        # A worker for each, so that what the loads leave in memory does not hide what the other jobs take.
        with bench.start_process("worker", "jobs") as worker, scaling.measure_memory("loading", size, worker.pid):
            _load_parts(bench, size, parts)
        with bench.start_process("worker", "jobs") as worker, scaling.measure_memory("resolving", size, worker.pid):
            recompute("assertion_resolve", "maker")  # Nothing to do, but it waits for the worker.
            _resolve_and_remove(scaling, size, parts)
    yield from scaling.build_results(*OPERATIONS)


def _load_parts(bench: BenchmarkContext, size: int, parts: int) -> None:
    with connection.cursor() as cursor:
        cursor.execute("TRUNCATE entities_record, entities_recordsource, entities_assertion CASCADE")
    number = pl.int_range(parts)
    key, other = (pl.format("P{}", number.shuffle(seed=seed)) for seed in (1, 2))
    _load_rows(bench, "maker", pl.select(key=pl.int_range(MAKERS), title=pl.format("Maker {}", pl.int_range(MAKERS))))
    _load_rows(bench, "part", pl.select(key=key, maker=number % MAKERS))
    with bench.measure_time(f"file x{size}"):
        _load_rows(bench, "part", pl.select(key.alias("from"), kind=pl.lit("replaces"), to=other))


def _resolve_and_remove(scaling: ScalingRecorder, size: int, parts: int) -> None:
    bench = scaling.bench
    bench.record_time(f"assertion_backfill x{size}", recompute("assertion_backfill", "part"))
    for name in ("assertion_resolve", "assertion_resolve_again"):
        bench.record_time(f"{name} x{size}", recompute("assertion_resolve", "part"))
    check_equal("relationships", Relationship.objects.count(), 2 * parts)
    source = RecordSource.objects.get(entity_type__name="part")
    if bench.is_selected("pages"):
        scaling.measure_pages(size, _get_page_urls(source))
    with bench.measure_time(f"removal x{size}"):
        wait_for_job(start_removal(source=source, acting_user=get_user_with_role("Administrator")))
    check_equal("what is left", (Record.objects.count(), Assertion.objects.count()), (MAKERS, 0))


def _load_rows(bench: BenchmarkContext, entity_type: str, rows: pl.DataFrame) -> None:
    rows.write_csv(file := bench.directory / "rows.csv")
    job = orjson.loads(bench.run_command("load", entity_type, file, "--source", "acme", "--json"))
    check_equal("rows loaded", job["rows_ok"], rows.height)


def _get_page_urls(source: RecordSource) -> dict[str, str]:
    assertions = get_admin_url(Assertion)
    return {
        "assertions": assertions,
        "assertions of a source": f"{assertions}?from={source.pk}",
        "assertions by key": f"{assertions}?q=P7",
        "derived assertions": f"{assertions}?is_derived__exact=1",
        "resolved assertions": f"{assertions}?resolved=yes",
        "unresolved assertions": f"{assertions}?resolved=no",
        "a part": get_admin_url(Record.objects.get(key="P7")),
        "a maker": get_admin_url(Record.objects.get(key="7")),
    }
