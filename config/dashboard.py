"""The admin's home page: one panel from each app."""

from operator import attrgetter
from typing import Any

from django.http import HttpRequest

from core.accounts.roles import Permission
from core.jobs import panels as job_panels
from core.observability import panels as observability_panels
from core.web.dashboard import build_alerts_panel
from handbook import panels as handbook_panels
from ingestion.matching import panels as matching_panels
from ingestion.sweeps import panels as sweep_panels
from snapshots import panels as snapshot_panels

PANEL_BUILDERS = (
    observability_panels.build_panel,
    build_alerts_panel,
    handbook_panels.build_panel,
    handbook_panels.build_downstream_panel,
    sweep_panels.build_panel,
    matching_panels.build_panel,
    snapshot_panels.build_panel,
    job_panels.build_panel,
)


def add_panels(request: HttpRequest, context: dict[str, Any]) -> dict[str, Any]:
    context["title"] = context["content_title"] = "Home"
    if request.user.has_perm(Permission.VIEW):
        panels = (build_panel(request) for build_panel in PANEL_BUILDERS)
        context["panels"] = sorted(filter(None, panels), key=attrgetter("order"))
    return context
