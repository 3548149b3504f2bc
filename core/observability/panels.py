from django.http import HttpRequest

from core.observability.scheduler_heartbeat import is_scheduler_running
from core.web.dashboard import Panel


def build_panel(request: HttpRequest) -> Panel | None:
    return None if is_scheduler_running() else Panel(-1, "admin/observability/stopped_panel.html", {})
