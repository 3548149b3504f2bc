from collections.abc import Iterator

from django.db.models import Count, Q
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from core.models import Alert
from core.observability.scheduler_heartbeat import is_scheduler_running


def collect_metrics() -> Iterator[Metric]:
    alerts = GaugeMetricFamily("refdesk_alerts_open", "Alerts that are open now.", labels=["kind"])
    for kind, count in (
        Alert.objects.values_list("kind").annotate(open=Count("pk", filter=Q(cleared_at=None))).order_by()
    ):
        alerts.add_metric([kind], count)
    yield alerts
    yield GaugeMetricFamily(
        "refdesk_periodic_work_running",
        "1 if beat and a `tasks` worker have recently run a periodic task.",
        value=is_scheduler_running(),
    )
