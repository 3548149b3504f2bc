from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from django.db.models import Sum
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from handbook.definitions.catalog import Catalog, get_catalog
from handbook.models import Candidate, Decision, ListState, ResyncRun, RunProgress
from handbook.models.states import Resolution, RunStatus
from handbook.monitoring.downstream import get_downstream_status
from handbook.monitoring.status import get_consumer_status, get_list_statuses, get_oldest_unpublished_time

SYNC_COUNTERS = {
    "applied": ("applied_events", "Events that changed the replica."),
    "stale": ("stale_events", "Events that changed nothing."),
    "dead_lettered": ("dlq", "Messages that became dead letters."),
    "drift": ("drift", "Events whose content differed although their version did not."),
    "restored": ("auto_restores", "Archived entries that the source sent again."),
}
LIST_GAUGES = {
    "in_sync": ("in_sync", "1 if nothing that the source said is unapplied."),
    "live": ("entries", "Unarchived entries."),
    "archived": ("archived_entries", "Archived entries."),
    "waiting": ("waiting_rows", "Events that wait for a referenced entry."),
    "dead_letters": ("open_dead_letters", "Open dead letters."),
    "conflicts": ("open_conflicts", "Open conflicts."),
    "deleted_at_source": ("pending_deletes", "Explicit deletes that await a decision."),
    "unpublished": ("unpublished_changes", "Changes that are not yet published."),
}
RUN_COUNTERS = {
    "applied": ("events_applied", "Events that changed the replica during windows."),
    "candidates": ("candidates", "Candidates found."),
}


def collect_metrics() -> Iterator[Metric]:
    catalog = get_catalog()
    consumer = get_consumer_status(catalog)
    totals = ListState.objects.aggregate(**{column: Sum(column) for column in SYNC_COUNTERS})
    for column, (name, text) in SYNC_COUNTERS.items():
        yield CounterMetricFamily(f"handbook_sync_{name}", text, totals[column])
    statuses = get_list_statuses(catalog, consumer)
    for attribute, (name, text) in LIST_GAUGES.items():
        values = {status.type: getattr(status, attribute) for status in statuses}
        yield _build_list_metric(GaugeMetricFamily, f"handbook_{name}", text, values, values)
    yield GaugeMetricFamily("handbook_consumer_up", "1 while a consumer reaches the source.", consumer.is_alive)
    yield GaugeMetricFamily("handbook_consumer_lag", "Messages not yet applied, at the last check.", consumer.lag)
    age = (consumer.now - (get_oldest_unpublished_time() or consumer.now)).total_seconds()
    yield GaugeMetricFamily("handbook_oldest_unpublished_change_age_seconds", "0 if all is published.", max(age, 0))
    yield from _collect_run_metrics(catalog, consumer.now)
    yield from _collect_downstream_metrics()


def _collect_downstream_metrics() -> Iterator[Metric]:
    status = get_downstream_status()
    lags = GaugeMetricFamily(
        "handbook_downstream_lag", "Offsets that a group has yet to commit.", labels=["group", "aggregate"]
    )
    for group, list_name, lag in status.lags:
        lags.add_metric([group, list_name], lag)
    yield lags
    yield GaugeMetricFamily("handbook_downstream_lag_complete", "1 if every group's lag is known.", not status.problem)


def _collect_run_metrics(catalog: Catalog, now: datetime) -> Iterator[Metric]:
    is_running = ResyncRun.objects.filter(status=RunStatus.RUNNING).exists()
    yield GaugeMetricFamily("handbook_resync_running", "1 while a run is running.", is_running)
    run = ResyncRun.objects.first()
    duration = ((run.window_closed_at or now) - run.window_started_at).total_seconds() if run else 0
    yield GaugeMetricFamily("handbook_resync_window_duration_seconds", "Of the latest run, so far.", duration)
    pending = Candidate.objects.filter(run__in=ResyncRun.objects.active(), resolution=Resolution.PENDING)
    yield GaugeMetricFamily("handbook_resync_candidates_pending", "Candidates that await a decision.", pending.count())
    for column, (name, text) in RUN_COUNTERS.items():
        sums = dict(RunProgress.objects.order_by().values_list("type").annotate(Sum(column)))
        yield _build_list_metric(CounterMetricFamily, f"handbook_resync_{name}", text, catalog, sums)

    decided = dict(Decision.objects.order_by().values_list("resolution").annotate(Sum("resolved")))
    decisions = CounterMetricFamily("handbook_resync_decisions", "Candidates decided.", labels=["resolution"])
    for resolution in (Resolution.ARCHIVED.value, Resolution.KEPT.value):
        decisions.add_metric([resolution], decided.get(resolution, 0))
    yield decisions


def _build_list_metric(
    family: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    text: str,
    list_names: Iterable[str],
    values: Mapping[str, int],
) -> Metric:
    metric = family(name, text, labels=["aggregate"])
    for list_name in list_names:
        metric.add_metric([list_name], values.get(list_name, 0))
    return metric
