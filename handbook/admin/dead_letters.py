"""What could not be applied: dead letters, and rows that wait for a referenced entry."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html, format_html_join
from unfold.decorators import action

from core.web.admin.base import get_admin_url
from handbook.admin.shared import BulkActionAdmin, build_badge_column, render_entry_link
from handbook.models import DeadLetter, Entry, WaitingEvent
from handbook.replica.clearing import FIELD_CLEARED
from handbook.services import dead_letters

MAX_DISPLAYED_LENGTH = 20_000


@admin.register(DeadLetter)
class DeadLetterAdmin(BulkActionAdmin):
    list_display = ("received_at", build_badge_column("status"), "type", "get_external_id", "reason")
    list_filter = ("status", "reason_code", "type")
    search_fields = ("reason", "entry_key")
    fields = (
        *("status", "reason", "type", "render_entry", "format_position", "received_at"),
        *("render_key", "render_value", "render_headers", "closed_at", "closed_by"),
    )
    actions = ("replay_selected", "discard_selected")
    actions_detail = ("replay", "discard")
    empty_state = "A message that cannot be applied is kept here with the reason, to replay or discard."

    def get_queryset(self, request: HttpRequest) -> QuerySet[DeadLetter]:
        return DeadLetter.objects.defer("key", "value", "headers", "event")

    @admin.display(description="id")
    def get_external_id(self, dead_letter: DeadLetter) -> str | None:
        return dead_letter.external_id

    @admin.display(description="entry")
    def render_entry(self, dead_letter: DeadLetter) -> str:
        entry = Entry.objects.filter(pk=dead_letter.entry_key or "").first()
        return render_entry_link(entry) or dead_letter.external_id or "No readable id"

    @admin.display(description="position")
    def format_position(self, dead_letter: DeadLetter) -> str:
        if not dead_letter.topic:
            return "Not from Kafka"
        return f"{dead_letter.topic}, partition {dead_letter.partition}, offset {dead_letter.offset}"

    @admin.display(description="key")
    def render_key(self, dead_letter: DeadLetter) -> str:
        return _render_verbatim(dead_letter.key_text)

    @admin.display(description="value")
    def render_value(self, dead_letter: DeadLetter) -> str:
        return _render_verbatim(dead_letter.value_text)

    @admin.display(description="headers")
    def render_headers(self, dead_letter: DeadLetter) -> str:
        return format_html_join("", "<div>{}: {}</div>", dead_letter.header_texts) or "-"

    @action(description="Replay", permissions=["operate"], icon="replay")
    def replay(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = self.get_object_or_404(request, object_id)
        return self.replay_selected(request, DeadLetter.objects.filter(pk=row.pk), get_admin_url(row))

    @action(description="Discard", permissions=["operate"], icon="delete")
    def discard(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = self.get_object_or_404(request, object_id)
        return self.discard_selected(request, DeadLetter.objects.filter(pk=row.pk), get_admin_url(row))

    @admin.action(description="Replay the selected dead letters", permissions=["operate"])
    def replay_selected(
        self, request: HttpRequest, selection: QuerySet[DeadLetter], back: str | None = None
    ) -> HttpResponse:
        selection = dead_letters.filter_open(selection).defer("key", "value", "headers", "event")
        fields: dict[str, Any] = {}
        if selection.filter(reason_code=FIELD_CLEARED).exists():
            fields["acknowledge_clearing"] = forms.BooleanField(
                required=False,
                label="The source means to clear these fields on many entries",
                help_text="Leave this off if the source renamed a field and you have corrected its path.",
            )
        text = "They are read under today's definition, and cannot overwrite newer data. Any that fail again stay open."
        return self.confirm_bulk_action(
            request, selection, dead_letters.replay_dead_letters, verb="Replay", text=text, back=back, **fields
        )

    @admin.action(description="Discard the selected dead letters", permissions=["operate"])
    def discard_selected(
        self, request: HttpRequest, selection: QuerySet[DeadLetter], back: str | None = None
    ) -> HttpResponse:
        return self.confirm_bulk_action(
            request,
            dead_letters.filter_open(selection).defer("key", "value", "headers", "event"),
            dead_letters.discard_dead_letters,
            verb="Discard",
            text="They stay on record, and can no longer be replayed.",
            back=back,
            dangerous=True,
        )


@admin.register(WaitingEvent)
class WaitingEventAdmin(BulkActionAdmin):
    list_display = fields = ("name", "type", "external_id", "parent_key", "since")
    list_filter = ("type",)
    search_fields = ("name", "=external_id", "parent_key")
    actions = ("discard",)
    empty_state = "A row that refers to an entry which has not arrived waits here, and is applied when that arrives."

    @admin.action(description="Discard the selected rows", permissions=["operate"])
    def discard(self, request: HttpRequest, selection: QuerySet[WaitingEvent]) -> HttpResponse:
        text = "They will reach the replica only if the source sends them again."
        return self.confirm_bulk_action(
            request, selection, dead_letters.discard_waiting_events, verb="Discard", text=text, dangerous=True
        )


def _render_verbatim(text: str | None) -> str:
    if text is None:
        return "null"
    ellipsis = "…" if len(text) > MAX_DISPLAYED_LENGTH else ""
    return format_html('<pre class="rd-verbatim">{}{}</pre>', text[:MAX_DISPLAYED_LENGTH], ellipsis)
