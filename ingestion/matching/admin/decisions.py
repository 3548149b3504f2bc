"""Decisions: the list, deciding any pair, and withdrawing."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from unfold.decorators import action

from core.accounts.roles import get_request_user
from core.pluralization import format_count
from core.web.admin.base import ReadOnlyAdmin
from core.web.admin.forms import ReasonForm
from ingestion.entities.models import EntityType
from ingestion.matching.models import Decision, RecordKey, Verdict
from ingestion.matching.services import decisions


class VerdictForm(ReasonForm):
    verdict = forms.TypedChoiceField(choices=Verdict.choices, coerce=Verdict)


class PairForm(VerdictForm):
    entity_type = forms.ModelChoiceField(EntityType.objects.all(), empty_label=None)
    left_source = forms.CharField(label="One record's source")
    left_key = forms.CharField(label="Its key")
    right_source = forms.CharField(label="The other record's source")
    right_key = forms.CharField(label="Its key")
    field_order = ["entity_type", "left_source", "left_key", "right_source", "right_key", "verdict"]


@admin.register(Decision)
class DecisionAdmin(ReadOnlyAdmin):
    list_display = ("id", "left", "right", "verdict", "entity_type", "decided_by", "decided_at")
    list_display_links = ("id", "left", "right")
    list_filter = ("entity_type", "verdict")
    list_select_related = ("entity_type", "decided_by")
    ordering = ("-id",)
    search_fields = ("left_key__exact", "right_key__exact")
    search_help_text = "A record's key"
    fields = readonly_fields = (*list_display[1:], "reason")
    actions = ("withdraw_selected",)
    actions_list = ("decide",)
    actions_detail = ("withdraw",)
    empty_state = "Decide a pair in the review queue, on a cluster's page, or with the button above."

    @action(description="Decide a pair", url_path="decide", icon="rule", permissions=["operate"])
    def decide(self, request: HttpRequest) -> HttpResponse:
        def perform(data: dict[str, Any]) -> str:
            decision = decisions.decide_pair(
                entity_type=data["entity_type"].name,
                left=RecordKey(data["left_source"], data["left_key"]),
                right=RecordKey(data["right_source"], data["right_key"]),
                verdict=data["verdict"],
                reason=data["reason"],
                acting_user=get_request_user(request),
            )
            return f"Decided that {decision}."

        return self.render_confirmation(
            request,
            title="Decide a pair",
            text=["Every later run obeys this, until it is withdrawn."],
            button="Decide",
            form_class=PairForm,
            initial=request.GET.dict(),
            perform=perform,
        )

    @action(description="Withdraw", url_path="withdraw", permissions=["operate"])
    def withdraw(self, request: HttpRequest, object_id: str) -> HttpResponse:
        decision = self.get_object_or_404(request, object_id)

        def perform(data: dict[str, Any]) -> str:
            decisions.withdraw_decision(decision_id=decision.pk, acting_user=get_request_user(request), **data)
            return "The decision is withdrawn."

        return self.render_confirmation(
            request,
            title=f"Withdraw the decision that {decision}",
            text=["The pair is left to its score again."],
            button="Withdraw",
            form_class=ReasonForm,
            perform=perform,
        )

    @admin.action(description="Withdraw the selected decisions", permissions=["operate"])
    def withdraw_selected(self, request: HttpRequest, queryset: QuerySet[Decision]) -> HttpResponse:
        decision_ids = list(queryset.values_list("pk", flat=True))

        @transaction.atomic
        def perform(data: dict[str, Any]) -> str:
            for decision_id in decision_ids:
                decisions.withdraw_decision(decision_id=decision_id, acting_user=get_request_user(request), **data)
            return f"Withdrew {format_count(len(decision_ids), 'decision')}."

        return self.render_confirmation(
            request,
            title=f"Withdraw {format_count(len(decision_ids), 'decision')}",
            text=["Each pair is left to its score again."],
            button="Withdraw",
            form_class=ReasonForm,
            perform=perform,
        )
