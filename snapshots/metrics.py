from collections.abc import Iterator

from django.db.models import Count, Max, Sum
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from snapshots.models import Delivery, Outcome
from snapshots.services import schedule


def collect_metrics() -> Iterator[Metric]:
    sent = CounterMetricFamily("refdesk_snapshots_sent", "Snapshots that Kafka acknowledged.", labels=["dataset"])
    rows = CounterMetricFamily("refdesk_snapshot_rows_sent", "The rows of those snapshots.", labels=["dataset"])
    last = GaugeMetricFamily(
        "refdesk_snapshot_last_sent_timestamp_seconds", "When one was last sent.", labels=["dataset"]
    )
    by_dataset = Delivery.objects.filter(outcome=Outcome.SENT).values_list("snapshot__inventory__dataset")
    for dataset, count, row_count, last_sent_at in by_dataset.annotate(Count("id"), Sum("rows"), Max("finished_at")):
        sent.add_metric([dataset], count)
        rows.add_metric([dataset], row_count)
        last.add_metric([dataset], last_sent_at.timestamp())
    # Computed at each scrape, so it rises even while beat, which raises the alert, is down.
    late = GaugeMetricFamily("refdesk_snapshot_days_late", "Scheduled days that are overdue.", labels=["dataset"])
    for config in schedule.get_scheduled_configs():
        late.add_metric([config.name], len(schedule.get_late_days(config)))
    yield from (sent, rows, last, late)
