from django.db.models import Max
from django.http import HttpRequest

from core.web.dashboard import Panel
from snapshots.config import Dataset
from snapshots.models import Delivery, Outcome
from snapshots.services import schedule


def build_panel(request: HttpRequest) -> Panel:
    sent = Delivery.objects.filter(outcome=Outcome.SENT).select_related("snapshot__inventory")
    scheduled = schedule.get_scheduled_names()
    last_ids = sent.order_by().values("snapshot__inventory__dataset").annotate(last_id=Max("id")).values("last_id")
    last_sent = {delivery.snapshot.inventory.dataset: delivery for delivery in sent.filter(pk__in=last_ids)}
    datasets = [(name, name in scheduled, last_sent.get(name)) for name in sorted({*Dataset, *scheduled, *last_sent})]
    return Panel(60, "admin/snapshots/panel.html", {"datasets": datasets})
