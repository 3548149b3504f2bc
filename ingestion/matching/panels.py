from django.http import HttpRequest

from core.web.dashboard import Panel
from ingestion.matching.models import Matcher


def build_panel(request: HttpRequest) -> Panel:
    matchers = Matcher.objects.select_related("entity_type").order_by("entity_type__name")
    return Panel(45, "admin/matching/panel.html", {"matchers": list(matchers)})
