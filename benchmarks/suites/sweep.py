"""Prices and stock of a simulated supplier, swept by a real job worker, beside dlt's REST source."""

import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.db import connection

from benchmarks.harness import (
    BASELINES_DIRECTORY,
    BenchmarkContext,
    BenchmarkResult,
    check_equal,
    create_baseline_environment,
)
from benchmarks.scaling import SIZE_FACTORS, ScalingRecorder
from core.accounts.roles import get_system_user
from core.web.admin.base import get_admin_url
from ingestion.sweeps.models import Offer, TransportEntry
from ingestion.sweeps.services.sweeps import start_sweep
from sandbox.suppliers import Acme
from sandbox.suppliers.registration import register_source
from sandbox.suppliers.server import ENCODER, Request, Response
from sources.models import Source

DLT = "dlt[postgres]==1.34.0"
PAGE_SIZE = 1000
REQUESTS_PER_SECOND = 8
SETTINGS = """
auth = {{ type = "header", name = "X-Api-Key" }}
limits = {{ key = "{budget}" }}

[catalog]
path = "/v1/products"
rows = "items"
paging = {pages}
fields = {{ sku = "id", name = "title", brand = "maker.name", mpn = "maker.part" }}

[prices]
path = "/v1/offers"
rows = "items"
{prices}

[prices.fields]
sku = "id"
price = "price.amount"
currency = "price.currency"
warehouses = "stock"
warehouse = "depot"
quantity = "units"
"""
PAGES = f'{{ type = "page", param = "page", size_param = "limit", size = {PAGE_SIZE}, total = "total" }}'
BATCHES = 'query = { ids = "{skus}" }\npaging = { type = "batch", size = 200 }'
REFDESK_TOTALS = "SELECT count(*), sum(price), sum((SELECT sum(value::int) FROM jsonb_each(stock))) FROM sweeps_offer"
DLT_TOTALS = """
SELECT count(*), sum(price__amount::numeric), sum((SELECT sum((e -> 'units')::int) FROM jsonb_array_elements(stock) e))
FROM peer.offers
"""


class BulkAcme(Acme):
    """Repeats one page of products under new SKUs, so that the figures are not those of the simulator."""

    def __init__(self) -> None:
        super().__init__(products=PAGE_SIZE, keys=4)
        self.page_count = 0
        account, items = self.accounts[0], self.item_by_sku.values()
        self._offers = [self.describe_offer(item, account) for item in items]
        self._offer_rows = [ENCODER.encode(offer) for offer in self._offers]
        self._product_rows = [ENCODER.encode(self.describe_product(item, account)) for item in items]

    def get_sku(self, item: Any) -> str:
        return f"PAGE-{item.index:03}"

    @property
    def totals(self) -> tuple[Any, ...]:
        units = sum(warehouse["units"] for offer in self._offers for warehouse in offer["stock"])
        return tuple(
            self.page_count * total
            for total in (PAGE_SIZE, sum(offer["price"]["amount"] for offer in self._offers), units)
        )

    def list_products(self, request: Request) -> Response:
        return self._build_response(request, self._product_rows)

    def list_offers(self, request: Request) -> Response:
        return self._build_response(request, self._offer_rows)

    def _build_response(self, request: Request, rows: list[bytes]) -> Response:
        self.authenticate(request)
        if "ids" in request.query:
            skus = request.query["ids"].encode().split(b",")
            items = b",".join(rows[int(sku[-3:])].replace(b"PAGE", sku[:-4]) for sku in skus)
        else:
            number = int(request.query["page"])
            items = b",".join(rows).replace(b"PAGE", b"%05d" % number) if number <= self.page_count else b""
        return Response(b'{"items": [%b], "total": %d}' % (items, self.page_count * PAGE_SIZE))


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    with BulkAcme() as supplier, bench.start_process("worker", "jobs", "--concurrency", 1) as worker:
        # A worker that has been up for a while has its libraries loaded. dlt's start-up is not timed either.
        supplier.page_count = 1
        _time_sweep(bench, supplier, _register_source(supplier, keys=1), "warm-up")
        supplier.page_count = bench.scale_count(200)
        if bench.is_selected("limited_beside_one_key", "limited_beside_dlt"):
            yield from _measure_rate_limited(bench, supplier)
        if bench.is_selected("unlimited_beside_dlt"):
            yield _measure_unlimited(bench, supplier)
        if bench.is_selected("tenfold_sweep", "tenfold_memory", "tenfold_pages"):
            yield from _measure_scaling(bench, supplier, worker.pid)


def _measure_rate_limited(bench: BenchmarkContext, supplier: BulkAcme) -> Iterator[BenchmarkResult]:
    supplier.key_limit, budget = (REQUESTS_PER_SECOND, 1.0), f"{REQUESTS_PER_SECOND}/s"
    for _ in range(bench.rounds):
        _time_sweep(bench, supplier, _register_source(supplier, keys=4, budget=budget), "four keys")
        _time_sweep(bench, supplier, _register_source(supplier, keys=1, budget=budget), "one key")
        _time_dlt(bench, supplier, "dlt")
    supplier.key_limit = None
    yield bench.compare_timings("limited_beside_one_key", "four keys", "one key", target=3.5)
    yield bench.compare_timings("limited_beside_dlt", "four keys", "dlt", target=3.5)


def _measure_unlimited(bench: BenchmarkContext, supplier: BulkAcme) -> BenchmarkResult:
    for _ in range(bench.rounds):
        _time_sweep(bench, supplier, _register_source(supplier, keys=1), "one key, no limit")
        _time_dlt(bench, supplier, "dlt, no limit")
    return bench.compare_timings("unlimited_beside_dlt", "one key, no limit", "dlt, no limit", target=2)


def _measure_scaling(bench: BenchmarkContext, supplier: BulkAcme, worker: int) -> Iterator[BenchmarkResult]:
    """A catalog and then its prices by batches of SKUs: 200,000 observations, and 2 million. One round each."""
    source = _register_source(supplier, keys=4, prices=BATCHES)
    scaling = ScalingRecorder(bench, prefix="tenfold_")
    for size in SIZE_FACTORS:
        supplier.page_count = size * bench.scale_count(100)
        with scaling.measure_memory("sweep", size, worker):
            _time_sweep(bench, supplier, source, f"sweep x{size}", kind="")
        scaling.measure_pages(size, _get_page_urls(source))
    yield from scaling.build_results("sweep")


def _register_source(supplier: BulkAcme, *, keys: int, budget: str = "", prices: str = f"paging = {PAGES}") -> Source:
    settings = SETTINGS.format(budget=budget, pages=PAGES, prices=prices)
    return register_source(supplier, get_system_user(), name=f"pool-of-{keys}", settings=settings, keys=keys)


def _time_sweep(
    bench: BenchmarkContext, supplier: BulkAcme, source: Source, label: str, kind: str = "commerce"
) -> None:
    _reset_state(supplier)
    with bench.measure_time(label):
        job = start_sweep(source_name=source.name, kind=kind, acting_user=get_system_user())
        while job.is_active:
            time.sleep(0.03)
            job.refresh_from_db(fields=["status"])
    served = Counter((request.path, *request.query.items()) for request in supplier.log)
    check_equal("the sweep", job.status, "completed")
    check_equal("the supplier's answers", {request.status for request in supplier.log}, {200})
    check_equal("how often each page was fetched", set(served.values()), {1})
    check_equal("our offers", _execute_sql(REFDESK_TOTALS), supplier.totals)


def _time_dlt(bench: BenchmarkContext, supplier: BulkAcme, label: str) -> None:
    _reset_state(supplier)
    shutil.rmtree(bench.directory / "dlt", ignore_errors=True)
    arguments = [supplier.url, supplier.accounts[0].secret, str(PAGE_SIZE), str(bench.directory / "dlt")]
    bench.record_time(
        label,
        float(
            subprocess.check_output(
                [create_baseline_environment(DLT), "-P", BASELINES_DIRECTORY / "dlt_rest.py", *arguments]
            )
        ),
    )
    check_equal("dlt's offers", _execute_sql(DLT_TOTALS), supplier.totals)


def _reset_state(supplier: BulkAcme) -> None:
    _execute_sql("TRUNCATE sweeps_offer; DROP SCHEMA IF EXISTS peer, peer_staging CASCADE")
    _execute_sql("CHECKPOINT")
    # Wait for the previous round's rate-limit window to expire.
    time.sleep(1 if supplier.key_limit else 0)
    supplier.log.clear()


def _execute_sql(sql: str) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone() if cursor.description else None


def _get_page_urls(source: Source) -> dict[str, str]:
    return {
        "home": "/admin/",
        "source": get_admin_url(source),
        "offers": get_admin_url(Offer),
        "search": f"{get_admin_url(Offer)}?q=00001-5",
        "delisted": f"{get_admin_url(Offer)}?listing=delisted",
        "log": get_admin_url(TransportEntry),
        "API list": "/api/v1/offers",
        "API SKU": "/api/v1/offers?sku=00001-500",
        "API customer": "/api/v1/offers?customer=nobody",
        "metrics": "/metrics",
    }
