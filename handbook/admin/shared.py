"""Columns, filters, forms and messages that several of the handbook's pages use."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from core.accounts.roles import get_request_user
from core.pluralization import format_count
from core.web.admin.base import ReadOnlyAdmin, Unchanged, get_admin_url
from core.web.admin.forms import ReasonForm
from core.web.html import render_badge, render_link
from handbook.models import Entry
from handbook.services.bulk import BulkResult
from handbook.services.thresholds import ApprovalRequired

MAX_LISTED_ROWS = 10
BADGE_VARIANTS = {
    **dict.fromkeys(("running", "keep", "kept"), "info"),
    **dict.fromkeys(("completed", "archive", "replayed", "settled", "accepted", "approved"), "success"),
    **dict.fromkeys(("awaiting_review", "check", "pending"), "warning"),
    **dict.fromkeys(("failed", "rejected", "suspect", "open"), "danger"),
}


class CurrentCountInput(forms.HiddenInput):
    """Always renders the count that the page shows, so that a form rejected for a changed count can be sent again."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def format_value(self, value: Any) -> str:
        return str(self.count)


def build_counted_form(count: int, **fields: forms.Field) -> type[ReasonForm]:
    """A form with a reason, `fields`, and an `expected_count` by which a selection that has changed is rejected."""
    return type(
        "CountedForm", (ReasonForm,), {"expected_count": forms.IntegerField(widget=CurrentCountInput(count)), **fields}
    )


def build_badge_column(field_name: str) -> Callable[[Any], str]:
    @admin.display(description=field_name, ordering=field_name)
    def render_column(row: Any) -> str:
        variant = BADGE_VARIANTS.get(getattr(row, field_name), "")
        return render_badge(getattr(row, f"get_{field_name}_display")(), variant)

    render_column.__name__ = f"{field_name}_badge"
    return render_column


def render_entry_link(entry: Entry | None) -> str | None:
    return render_link(entry.get_absolute_url(), entry) if entry else None


def list_first_rows(rows: QuerySet[Any], count: int) -> list[str]:
    """A paragraph that names the first of `count` rows, or no paragraph if there are none."""
    names = ", ".join(map(str, rows.order_by("pk")[:MAX_LISTED_ROWS]))
    if count > MAX_LISTED_ROWS:
        return [f"{names} and {count - MAX_LISTED_ROWS:,} more."]
    return [f"{names}."] if names else []


def describe_result(
    request: HttpRequest, result: BulkResult, verb: str, singular: str, plural: str = ""
) -> str | HttpResponse:
    """The return value of a confirmation's `perform`: a redirect to the job, or a message. Reports skipped rows."""
    if result.job:
        return redirect(result.job)
    for subject, reason in result.skipped[:MAX_LISTED_ROWS]:
        messages.warning(request, f"Skipped {subject}. {reason}")
    if remaining := result.skipped[MAX_LISTED_ROWS:]:
        messages.warning(request, f"Skipped {len(remaining):,} more.")
    if not result.done:
        return Unchanged(f"Nothing was changed: no {singular} was {verb.lower()}.")
    return f"{verb} {format_count(result.done, singular, plural)}."


def redirect_to_approval(request: HttpRequest, error: ApprovalRequired) -> HttpResponse:
    messages.warning(request, f"Nothing has changed yet: {error.approval} waits for another administrator.")
    return redirect(get_admin_url(error.approval))


class BulkActionAdmin(ReadOnlyAdmin):
    """A list whose actions pass a selection, a reason and the confirmed count to a use case."""

    ordering = ("-id",)

    def confirm_bulk_action(
        self,
        request: HttpRequest,
        selection: QuerySet[Any],
        use_case: Callable[..., BulkResult],
        *,
        verb: str,
        text: str,
        back: str | None = None,
        dangerous: bool = False,
        **fields: forms.Field,
    ) -> HttpResponse:
        """`verb` must be regular. The values of `fields` are passed to `use_case` by name."""
        count, noun = selection.count(), str(self.opts.verbose_name)

        def perform(data: dict[str, Any]) -> str | HttpResponse:
            result = use_case(selection=selection, acting_user=get_request_user(request), **data)
            return describe_result(request, result, f"{verb}ed", noun)

        return self.render_confirmation(
            request,
            title=f"{verb} {format_count(count, noun)}?",
            text=[*list_first_rows(selection, count), text],
            form_class=build_counted_form(count, **fields),
            button=verb,
            dangerous=dangerous,
            perform=perform,
            back=back,
        )
