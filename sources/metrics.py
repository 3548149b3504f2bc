from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from sources.models import Credential, Source, SourceHealth
from sources.states import RegistryStatus


def collect_metrics() -> Iterator[Metric]:
    status = GaugeMetricFamily("refdesk_source_status", "1 for a source's status.", labels=["source", "status"])
    for source in Source.objects.all():
        for value in RegistryStatus.values:
            status.add_metric([source.name, value], source.registry_status == value)
    yield status

    failures = GaugeMetricFamily(
        "refdesk_source_consecutive_failures", "Collections that have failed in a row.", labels=["source"]
    )
    succeeded = GaugeMetricFamily(
        "refdesk_source_last_success_timestamp_seconds", "When a collection last succeeded.", labels=["source"]
    )
    for health in SourceHealth.objects.select_related("source"):
        failures.add_metric([health.source.name], health.consecutive_failures)
        if health.last_success_at:
            succeeded.add_metric([health.source.name], health.last_success_at.timestamp())
    yield from (failures, succeeded)

    by_key = ["source", "key"]
    healthy = GaugeMetricFamily(
        "refdesk_source_key_healthy", "1 if a key is usable and did not fail last.", labels=by_key
    )
    sent = CounterMetricFamily("refdesk_source_key_requests", "Requests that a key has made.", labels=by_key)
    failed = CounterMetricFamily("refdesk_source_key_failures", "Requests of a key that failed.", labels=by_key)
    for key in Credential.objects.filter(is_active=True).select_related("source"):
        labels = [key.source.name, key.ref]
        healthy.add_metric(labels, key.is_healthy)
        sent.add_metric(labels, key.request_count)
        failed.add_metric(labels, key.failure_count)
    yield from (healthy, sent, failed)
