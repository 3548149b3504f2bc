"""The confirmations for archiving and restoring entries."""

from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from core.accounts.roles import get_request_user
from core.fields.kinds import MAX_TEXT_LENGTH
from core.pluralization import format_count
from core.web.admin.base import ReadOnlyAdmin
from handbook.admin.shared import build_counted_form, describe_result, list_first_rows, redirect_to_approval
from handbook.admin.usage import describe_usage
from handbook.models import Candidate, Entry
from handbook.models.states import Recommendation, Resolution
from handbook.services import archiving, bulk
from handbook.services.thresholds import ApprovalRequired


def confirm_archive(
    model_admin: ReadOnlyAdmin, request: HttpRequest, entries: QuerySet[Entry], back: str | None = None
) -> HttpResponse:
    entries = entries.filter(is_archived=False)
    count = entries.count()
    suspect_count = Candidate.objects.filter(
        resolution=Resolution.PENDING, recommendation=Recommendation.SUSPECT, entry__in=entries.values("pk")
    ).count()
    text = [
        *(list_first_rows(entries, count) if count > 1 else []),
        "Archived entries leave lookups and search, still resolve by id, and are published as archived.",
        *describe_usage(entries),
    ]
    if suspect_count:
        text.append(f"{format_count(suspect_count, 'is a suspect candidate', 'are suspect candidates')} in the review.")

    successor_field = forms.CharField(
        required=False,
        empty_value=None,
        max_length=MAX_TEXT_LENGTH,
        help_text="The id of the entry that replaces it, if there is one. Consumers receive it as replaced_by.",
    )

    def perform(data: dict[str, Any]) -> str | HttpResponse:
        keys = _get_confirmed_keys(entries, data.pop("expected_count"))
        try:
            result = archiving.archive_entries(keys=keys, acting_user=get_request_user(request), **data)
        except ApprovalRequired as error:
            return redirect_to_approval(request, error)
        return describe_result(request, result, "Archived", "entry", "entries")

    return model_admin.render_confirmation(
        request,
        title=f"Archive {_describe_entries(entries, count)}?",
        text=text,
        form_class=build_counted_form(
            count, replaced_by=successor_field, **(build_suspect_fields() if suspect_count else {})
        ),
        button="Archive",
        dangerous=True,
        perform=perform,
        back=back,
    )


def confirm_restore(
    model_admin: ReadOnlyAdmin, request: HttpRequest, entries: QuerySet[Entry], back: str | None = None
) -> HttpResponse:
    entries = entries.filter(is_archived=True)
    count = entries.count()

    def perform(data: dict[str, Any]) -> str | HttpResponse:
        keys = _get_confirmed_keys(entries, data.pop("expected_count"))
        result = archiving.restore_entries(keys=keys, acting_user=get_request_user(request), **data)
        return describe_result(request, result, "Restored", "entry", "entries")

    return model_admin.render_confirmation(
        request,
        title=f"Restore {_describe_entries(entries, count)}?",
        text=[*list_first_rows(entries, count), "Restored entries return to lookups, and are published as live."],
        form_class=build_counted_form(count),
        button="Restore",
        perform=perform,
        back=back,
    )


def build_suspect_fields() -> dict[str, forms.Field]:
    label = "I know that the source may still have the suspect entries, and archive them anyway"
    return {"acknowledge_suspect": forms.BooleanField(required=False, label=label)}


def _describe_entries(entries: QuerySet[Entry], count: int) -> str:
    return str(entries.first()) if count == 1 else format_count(count, "entry", "entries")


def _get_confirmed_keys(entries: QuerySet[Entry], expected_count: int) -> list[str]:
    bulk.check_expected_count(entries.count(), expected_count)
    return list(entries.values_list("pk", flat=True)[: bulk.MAX_SYNCHRONOUS_ROWS + 1])
