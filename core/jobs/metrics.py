from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Count, F, Max, Q, Sum
from django.db.models.functions import Now
from prometheus_client.core import GaugeMetricFamily, Metric

from core.jobs.models import CANCELLABLE, Chunk, Job


def collect_metrics() -> Iterator[Metric]:
    jobs = GaugeMetricFamily(
        "refdesk_jobs", "Jobs that are unfinished, dead-lettered, or ended within a day.", labels=["kind", "status"]
    )
    rows = GaugeMetricFamily("refdesk_job_rows", "The rows of those jobs.", labels=["kind", "status", "outcome"])
    recent = Job.objects.filter(Q(status__in=CANCELLABLE) | Q(finished_at__gte=Now() - timedelta(days=1)))
    totals = recent.values_list("kind", "status").annotate(Count("id"), Sum("rows_ok"), Sum("rows_failed"))
    for kind, status, count, ok, failed in totals:
        jobs.add_metric([kind, status], count)
        rows.add_metric([kind, status, "ok"], ok)
        rows.add_metric([kind, status, "failed"], failed)
    yield jobs
    yield rows
    ready = Chunk.objects.ready().aggregate(count=Count("id"), wait=Max(Now() - F("not_before"), default=timedelta()))
    yield GaugeMetricFamily("refdesk_job_chunks_ready", "Chunks that wait only for a worker.", ready["count"])
    yield GaugeMetricFamily(
        "refdesk_job_oldest_ready_seconds", "How long ago the oldest of them was queued.", ready["wait"].total_seconds()
    )
