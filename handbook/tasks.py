from celery import shared_task

from core.db.sql import get_database_time
from handbook.definitions.catalog import get_catalog
from handbook.monitoring import alerts, downstream, pruning, source_alerts
from handbook.publishing.messages import get_topic_name
from handbook.services import approvals, deletes, pulls, runs, schedules, usage


@shared_task(name="handbook.advance_run")
def advance_runs() -> None:
    pulls.record_abandoned_pulls()
    runs.advance_runs()
    deletes.process_queued_deletes()


@shared_task(name="handbook.start_scheduled_runs")
def start_scheduled_runs() -> None:
    schedules.start_scheduled_runs()


@shared_task(name="handbook.check_alerts")
def check_alerts() -> None:
    alerts.check_alerts()
    source_alerts.check_source_alerts()
    approvals.check_approval_alerts()
    now = get_database_time()
    pruning.prune_statistics(now)
    pruning.prune_unmatched_keys(now)


@shared_task(name="handbook.count_usage")
def count_usage() -> None:
    usage.refresh_outdated_usage()


@shared_task(name="handbook.measure_downstream_lag")
def measure_downstream_lag() -> None:
    downstream.measure_downstream_lag({get_topic_name(name): name for name in get_catalog()})
