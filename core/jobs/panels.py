from django.http import HttpRequest

from core.jobs.admin.formatting import render_status_badge
from core.jobs.models import Job
from core.web.dashboard import Panel


def build_panel(request: HttpRequest) -> Panel:
    latest = [(job, render_status_badge(job)) for job in Job.objects.all()[:5]]
    return Panel(40, "admin/jobs/panel.html", {"latest": latest, "unfinished": Job.objects.active().count()})
