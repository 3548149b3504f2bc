"""50,000 products and then 500,000: the jobs that recompute them, their exports, and their pages."""

from collections.abc import Iterator

import polars as pl
from django.apps import apps
from django.contrib import admin
from django.db import connection

from benchmarks.entities import load_records, recompute
from benchmarks.harness import BenchmarkContext, BenchmarkResult, check_equal
from benchmarks.scaling import SIZE_FACTORS, ScalingRecorder
from core.web.admin.base import get_admin_url
from ingestion.entities.models import Record, RecordSource
from ingestion.matching.models import Cluster, Matcher, Review
from sandbox.synthetic_records import PRODUCT, generate_products

JOBS = ("quality_score", "label_recompute", "match_run", "match_reclassify")
EXPORTS = ("export", "golden_export")


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    scaling = ScalingRecorder(bench)
    with bench.start_process("worker", "jobs"):
        for size in SIZE_FACTORS:
            records = pl.DataFrame(generate_products(size * bench.scale_count(50_000), seed=3))
            with connection.cursor() as cursor:
                cursor.execute("TRUNCATE entities_entitytype, entities_record, matching_cluster CASCADE")
                cursor.execute("TRUNCATE matching_member, matching_review")
            load_records(bench, "product", records, PRODUCT, unique=True, label="{brand} {title}")
            for kind in JOBS:
                bench.record_time(f"{kind} x{size}", recompute(kind, "product"))
            if bench.is_selected(*EXPORTS, "memory"):
                lines = scaling.measure_command("export", size, "entities", "export", "product")
                check_equal("records exported", lines.count(b"\n"), len(records))
                lines = scaling.measure_command("golden_export", size, "entities", "export", "product", "--golden")
                check_equal("clusters exported", lines.count(b"\n"), Cluster.objects.count())
            if bench.is_selected("pages", "scans"):
                record = Record.objects.get(key=records["record_id"][0])
                scaling.measure_pages(size, _get_page_urls(record))
                scaling.measure_pages(size, _get_scan_urls(record), result_name="scans")
    yield from scaling.build_results(*JOBS, *EXPORTS)


def _get_page_urls(record: Record) -> dict[str, str]:
    records, clusters = get_admin_url(Record), get_admin_url(Cluster)  # Loading the URLs registers the admin's models.
    models = (model for label in ("entities", "matching", "jobs") for model in apps.get_app_config(label).get_models())
    lists = filter(admin.site.is_registered, models)
    return {str(model._meta.verbose_name_plural): get_admin_url(model) for model in lists} | {
        "home": "/admin/",
        "metrics": "/metrics",
        "a type": get_admin_url(record.entity_type),
        "a record": get_admin_url(record),
        "records of a source": f"{records}?from={RecordSource.objects.latest('name').pk}",
        "records of poor quality": f"{records}?quality=poor",
        "records by key": f"{records}?q={record.key}",
        "a matched type": get_admin_url(Matcher.objects.get()),
        "a cluster": get_admin_url(record.member.cluster),
        "clusters by id": f"{clusters}?q={record.member.cluster_id}",
        "clusters by key": f"{clusters}?q={record.key}",
        "a pair": get_admin_url(Review.objects.earliest("pk")),
        "API reviews": "/api/v1/matching/product/reviews",
    }


def _get_scan_urls(record: Record) -> dict[str, str]:
    """No index serves these, since every load would have to pay for it."""
    series = record.attributes["title"].split()[-3]
    return {
        "records by label": f"{get_admin_url(Record)}?q={series}",
        "clusters by label": f"{get_admin_url(Cluster)}?q={series}",
        "records not scored": f"{get_admin_url(Record)}?quality=none",
    }
