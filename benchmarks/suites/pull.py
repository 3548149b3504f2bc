"""A pull of a table, unchanged and with 1% changed, through a real worker, beside dlt's `sql_database` with merge.

The source is a second PostgreSQL. Neither side's time includes its process's start-up.
"""

import subprocess
from collections.abc import Iterator

import psycopg

from benchmarks import feeds
from benchmarks.feeds import execute_statement
from benchmarks.harness import (
    BASELINES_DIRECTORY,
    BenchmarkContext,
    BenchmarkResult,
    check_equal,
    create_baseline_environment,
    track_peak_memory,
)
from core.accounts.roles import get_system_user
from core.jobs.commands import wait_for_job
from handbook.definitions.format import parse_definition
from handbook.models import Change, PublisherState, ResyncRun
from handbook.replica.history import get_last_change_id
from handbook.services import pulls, runs
from handbook.services.definitions import define_list
from sandbox.services.postgres import Postgres

ROW_COUNT = 1_000_000
BASELINE_PACKAGES = ("dlt[postgres,parquet,sql_database]==1.34.0", "psycopg[binary]", "numpy")
FIELD_KINDS = {"name": "text", "code": "identifier", "price": "number", "stock": "integer", "since": "date"}
CREATE_TABLE = """
    CREATE TABLE parts AS
    SELECT n AS id, 'Part ' || md5(n::text) AS name, 'P-' || n %% 9973 AS code,
        (n %% 10000 + 0.25)::numeric(8, 2) AS price, n %% 500 AS stock, date '2020-01-01' + n %% 2000 AS since
    FROM generate_series(1, %s) AS n;
    ALTER TABLE parts ADD PRIMARY KEY (id);
"""
CHANGE_ROWS = "UPDATE parts SET stock = stock + 1 WHERE id % 100 = 1"
SELECT_TOTALS = "SELECT count(*), sum(stock), sum(price) FROM"


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    row_count = bench.scale_count(ROW_COUNT)
    with Postgres(bench.directory / "source") as source, bench.start_process("worker", "jobs") as worker:
        with psycopg.connect(source.address, cursor_factory=psycopg.ClientCursor) as connection:
            connection.execute(CREATE_TABLE, [row_count])
        _define_list(source.address)
        _pull_list(row_count)
        _time_baseline(bench, source.address)
        # The bootstrap completes once its changes count as published, which this suite does not measure.
        PublisherState.objects.update(published_id=get_last_change_id())
        feeds.wait_until(lambda: runs.advance_runs() or not ResyncRun.objects.active().exists())  # type: ignore[func-returns-value]
        with track_peak_memory(worker.pid) as peak:
            for _ in range(bench.rounds):
                _time_both(bench, "unchanged", source.address, row_count, 0)
                with psycopg.connect(source.address) as connection:
                    changed_count = connection.execute(CHANGE_ROWS).rowcount
                _time_both(bench, "changed", source.address, row_count, changed_count)
                check_equal("status of the pull's run", ResyncRun.objects.latest("pk").status, "completed")
        with psycopg.connect(source.address) as connection:
            totals = connection.execute(f"{SELECT_TOTALS} parts").fetchall()
    check_equal("runs", ResyncRun.objects.count(), bench.rounds + 1)
    check_equal("totals of the replica", execute_statement(f"{SELECT_TOTALS} handbook.part"), totals)
    check_equal("totals of dlt's table", execute_statement(f"{SELECT_TOTALS} peer.parts"), totals)
    for state in ("unchanged", "changed"):
        yield bench.compare_timings(f"{state}_vs_dlt", f"{state} pull", f"{state} dlt", target=2)
    yield BenchmarkResult("memory_mb", peak.megabytes, 500, f"the worker, for {row_count:,} rows", at_most=True)


def _time_both(bench: BenchmarkContext, state: str, uri: str, row_count: int, changed_count: int) -> None:
    last_change_id = get_last_change_id()
    _settle_database()
    with bench.measure_time(f"{state} pull"):
        _pull_list(row_count)
    check_equal("changes", Change.objects.filter(id__gt=last_change_id).count(), changed_count)
    _settle_database()
    bench.record_time(f"{state} dlt", _time_baseline(bench, uri))


def _define_list(uri: str) -> None:
    fields = {name: {"kind": kind} for name, kind in FIELD_KINDS.items()}
    document = {"name": "part", "fields": fields, "source": {"type": "sql", "query": "SELECT * FROM parts"}}
    define_list(definition=parse_definition(document), acting_user=get_system_user())
    pulls.set_secret(list_name="part", secret=uri, acting_user=get_system_user())


def _pull_list(row_count: int) -> None:
    job = wait_for_job(pulls.start_pull(list_name="part", acting_user=get_system_user()))
    check_equal(f"rows pulled by a job that is {job.status} {job.error}", job.rows_ok, row_count)


def _time_baseline(bench: BenchmarkContext, uri: str) -> float:
    command = [
        create_baseline_environment(*BASELINE_PACKAGES),
        BASELINES_DIRECTORY / "pull_dlt.py",
        bench.directory / "dlt",
    ]
    return float(subprocess.run(command, input=uri, check=True, stdout=subprocess.PIPE, text=True).stdout)


def _settle_database() -> None:
    execute_statement("VACUUM ANALYZE")
    execute_statement("CHECKPOINT")
