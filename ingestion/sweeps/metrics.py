from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from ingestion.sweeps.models import Cursor


def collect_metrics() -> Iterator[Metric]:
    labels = ["source", "cursor"]
    rows = GaugeMetricFamily("refdesk_sweep_rows", "Rows read in a cursor's present or last pass.", labels=labels)
    unfinished = GaugeMetricFamily("refdesk_sweep_unfinished", "1 while a cursor is in mid-pass.", labels=labels)
    started = GaugeMetricFamily(
        "refdesk_sweep_last_complete_start_timestamp_seconds", "When the last complete pass began.", labels=labels
    )
    for cursor in Cursor.objects.exclude(source=None).select_related("source"):
        names = [str(cursor.source), cursor.name]
        rows.add_metric(names, cursor.rows_done)
        unfinished.add_metric(names, cursor.finished_at is None)
        if cursor.last_complete_start:
            started.add_metric(names, cursor.last_complete_start.timestamp())
    yield from (rows, unfinished, started)
