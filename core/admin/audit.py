"""The audit trail and alerts."""

from collections.abc import Iterator
from typing import Any

import orjson
from django.contrib import admin
from django.utils.html import format_html_join
from django.utils.safestring import SafeString
from django.utils.text import Truncator

from core.models import Alert, AuditEvent
from core.web.admin.base import ReadOnlyAdmin

# What the list shows of one event's details. The event's own page shows all of them.
MAX_SUMMARY_LINES = 6
MAX_SUMMARY_LINE_LENGTH = 120


@admin.register(AuditEvent)
class AuditEventAdmin(ReadOnlyAdmin):
    list_display = ("at", "actor", "action", "target_label", "format_summary", "reason")
    list_filter = ("actor", "at")
    list_select_related = ("actor",)
    search_fields = ("action", "target_label", "reason")
    fields = ("at", "actor", "action", "target_label", "target_type", "target_id", "reason", "format_details")
    readonly_fields = ("format_details",)
    empty_state = "Every decision and operation will be listed here, with who made it and why."

    @admin.display(description="Details")
    def format_summary(self, event: AuditEvent) -> SafeString:
        lines = [Truncator(line).chars(MAX_SUMMARY_LINE_LENGTH) for line in _iter_detail_lines(event.details)]
        if len(lines) > MAX_SUMMARY_LINES:
            lines[MAX_SUMMARY_LINES - 1 :] = [f"and {len(lines) - MAX_SUMMARY_LINES + 1} more"]
        return _render_lines(lines)

    @admin.display(description="Details")
    def format_details(self, event: AuditEvent) -> SafeString:
        return _render_lines(list(_iter_detail_lines(event.details)))


def _render_lines(lines: list[str]) -> SafeString:
    return format_html_join("", '<div class="rd-verbatim">{}</div>', ((line,) for line in lines))


def _iter_detail_lines(details: dict[str, Any]) -> Iterator[str]:
    for name, value in details.items():
        label = name.replace("_", " ")
        if isinstance(value, dict) and value.keys() == {"old", "new"}:
            yield f"{label}: {_format_value(value['old'])} → {_format_value(value['new'])}"
        elif name == "changes" and isinstance(value, dict):
            yield from _iter_detail_lines(value)
        elif value not in (None, "", [], {}):
            yield f"{label}: {_format_value(value)}"


def _format_value(value: Any) -> str:
    match value:
        case None | "" | []:
            return "(none)"
        case bool():
            return "yes" if value else "no"
        case list():
            return ", ".join(map(_format_value, value))
        case dict():
            return orjson.dumps(value).decode()
        case _:
            return str(value)


@admin.register(Alert)
class AlertAdmin(ReadOnlyAdmin):
    list_display = ("raised_at", "kind", "message", "cleared_at")
    list_filter = (("cleared_at", admin.EmptyFieldListFilter), "kind")
    empty_state = "No alert has been raised."
