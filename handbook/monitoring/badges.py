"""A list's status as a badge, for the home page and the page Lists."""

from django.utils.safestring import SafeString

from core.web.html import render_badge
from handbook.monitoring.status import ListStatus

# Any other problem is a warning.
VARIANT_BY_PROBLEM = {"Consumer down": "danger", "Topic not readable": "danger", "Catching up": "info"}


def render_status_badge(status: ListStatus) -> SafeString:
    if status.problems:
        return render_badge(status.problems[0], VARIANT_BY_PROBLEM.get(status.problems[0], "warning"))
    if status.unpublished:
        return render_badge("Publishing", "info")
    return render_badge("In sync", "success") if status.topic or status.live else render_badge("Empty")
