"""The handbook at the real list's size and at ten times that: its long operations and its pages."""

import time
from collections.abc import Iterator
from datetime import timedelta

import orjson
from django.apps import apps
from django.contrib import admin
from django.db import connection
from django.urls import reverse
from django.utils import timezone

from benchmarks.cities import CityReplicaBuilder
from benchmarks.harness import BenchmarkContext, BenchmarkResult, check_equal, track_peak_memory
from benchmarks.scaling import SIZE_FACTORS, ScalingRecorder
from benchmarks.web import get_user_with_role
from core.jobs.commands import wait_for_job
from core.web.admin.base import get_admin_url
from handbook.models import Entry, ResyncRun
from handbook.models.states import ClosedBy, Mode, Resolution
from handbook.monitoring.status import get_unpublished_changes
from handbook.services import review, runs
from handbook.services.bulk import BulkResult

# As between two real releases of the list.
DROPPED_ONE_IN = 23
OPERATIONS = ("report", "decision", "verify", "export")


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    benchmark, cities = HandbookScalingBenchmark(bench), CityReplicaBuilder(bench.scale)
    with bench.start_process("worker", "publisher"):
        for size in SIZE_FACTORS:
            cities.grow_to(size)
            benchmark.measure_operations(size)
    yield from benchmark.scaling.build_results(*OPERATIONS)


class HandbookScalingBenchmark:
    def __init__(self, bench: BenchmarkContext) -> None:
        self.bench, self.administrator = bench, get_user_with_role("Administrator")
        self.started_at, self.scaling = timezone.now(), ScalingRecorder(bench)

    def measure_operations(self, size: int) -> None:
        dropped = self._mark_cities_missing()
        for number in range(self.bench.rounds):
            run = self._time_report(size, dropped)
            if number == 0 and self.bench.is_selected("pages"):
                _wait_for_publisher()
                self.scaling.measure_pages(size, _get_page_paths(run))
            self._time_decision(size, run, dropped)
            if self.bench.is_selected("verify", "memory"):
                output = self.scaling.measure_command("verify", size, "handbook", "verify", "--json")
                check_equal("entries verified", orjson.loads(output)["entries"], Entry.objects.count())
            if self.bench.is_selected("export", "memory"):
                output = self.scaling.measure_command("export", size, "handbook", "export", "city")
                check_equal("cities exported", output.count(b"\n"), Entry.objects.filter(type="city").count())

    def _mark_cities_missing(self) -> int:
        """Every entry has been seen since `started_at`, as after a re-emission, except these."""
        with connection.cursor() as cursor:
            cursor.execute(
                "UPDATE handbook_syncstate SET last_event_at = %s "
                "WHERE starts_with(key, 'city:') AND mod(hashtext(key), %s) = 0",
                [self.started_at - timedelta(days=1), DROPPED_ONE_IN],
            )
            return int(cursor.rowcount)

    def _time_report(self, size: int, dropped: int) -> ResyncRun:
        run = runs.start_run(mode=Mode.RECONCILIATION, acting_user=self.administrator)
        quiet = {"window_started_at": self.started_at, "window_closed_at": timezone.now(), "closed_by": ClosedBy.QUIET}
        ResyncRun.objects.filter(pk=run.pk).update(**quiet)
        with self.bench.measure_time(f"report x{size}"):
            runs.advance_runs()
        check_equal("candidates", run.candidates.count(), dropped)
        return run

    def _time_decision(self, size: int, run: ResyncRun, dropped: int) -> None:
        """Archive every candidate. That is undone afterwards, for the next round."""
        _wait_for_publisher()
        with (
            self.bench.start_process("worker", "jobs", "--concurrency", 1) as worker,
            track_peak_memory(worker.pid) as peak,
        ):
            time.sleep(3)
            with self.bench.measure_time(f"decision x{size}"):
                decision, result = review.decide_candidates(
                    run_id=run.pk,
                    selection=run.candidates.all(),
                    resolution=Resolution.ARCHIVED,
                    acting_user=self.administrator,
                    reason="Benchmark",
                    acknowledge_suspect=True,
                )
                _wait_for_bulk_job(result)
            check_equal("archived", Entry.objects.filter(is_archived=True).count(), dropped)
            assert decision
            _wait_for_bulk_job(
                review.undo_decision(run_id=run.pk, decision_id=decision.pk, acting_user=self.administrator)
            )
        if result.job:
            self.bench.record_time(f"decision x{size}, worker's MB", peak.megabytes)
        _wait_for_publisher()


def _get_page_paths(run: ResyncRun) -> dict[str, str]:
    """Every list of the handbook's and core's, and the searches, filters and pages whose data grows."""
    lists = [
        model
        for model in apps.get_models()
        if admin.site.is_registered(model) and model._meta.app_label in ("core", "handbook")
    ]
    by_name = {str(model._meta.verbose_name_plural): get_admin_url(model) for model in lists}
    cities, candidates = reverse("lists:entries", args=["city"]), by_name["candidates"]
    entries = Entry.objects.filter(type="city").order_by("key")
    city = entries.filter(name="Berlin").first() or entries[0]  # A small --scale leaves Berlin out.
    country, group = (f"{name}={city.published_state['country_id']}" for name in ("country_id", "group"))
    api, api_run = "/api/v1/handbook/city", f"/api/v1/admin/handbook/resync-runs/{run.pk}"
    return by_name | {
        "home": "/admin/",
        "metrics": "/metrics",
        "cities": cities,
        "a city": city.get_absolute_url(),
        "cities of a country": f"{cities}?{country}",
        "cities by a rare name": f"{cities}?q=zwickau",
        "cities by a common part": f"{cities}?q=burg",
        "cities by two letters": f"{cities}?q=za",
        "live cities": f"{cities}?state=live",
        "archived cities": f"{cities}?state=archived",
        "a run": get_admin_url(run),
        "archiving a group": f"{reverse('admin:handbook_candidate_archive_group')}?run={run.pk}&type=city&{group}",
        "pending candidates": f"{candidates}?run={run.pk}&resolution=pending",
        "candidates of a country": f"{candidates}?{group}",
        "candidates by name": f"{candidates}?q=burg",
        "API list": api,
        "API cities of a country": f"{api}?{country}",
        "API type-ahead in a country": f"{api}?{country}&q=be&limit=20",
        "API type-ahead by a part": f"{api}?q=ington&limit=20",
        "API sync state": "/api/v1/admin/handbook/sync-state",
        "API run": api_run,
        "API candidates": f"{api_run}/candidates",
    }


def _wait_for_bulk_job(result: BulkResult) -> None:
    if result.job:
        check_equal("the job's status", wait_for_job(result.job).status, "completed")


def _wait_for_publisher() -> None:
    deadline = time.monotonic() + 600
    while get_unpublished_changes().exists():
        check_equal("the publisher keeps up", time.monotonic() < deadline, True)
        time.sleep(0.2)
