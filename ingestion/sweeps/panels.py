from django.http import HttpRequest

from core.web.dashboard import Panel
from ingestion.sweeps.admin.overview import annotate_sources, format_key_health
from ingestion.sweeps.admin.sources import render_source_badge
from sources.models import Source


def build_panel(request: HttpRequest) -> Panel:
    sources = annotate_sources(Source.objects.all())
    rows = [(source, render_source_badge(source), format_key_health(source)) for source in sources]
    return Panel(30, "admin/sweeps/panel.html", {"sources": rows})
