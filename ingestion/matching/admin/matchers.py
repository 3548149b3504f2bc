"""The matched types: how current each is, and its thresholds."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from unfold.decorators import action

from core.accounts.roles import get_request_user
from core.web.admin.base import get_admin_url
from core.web.admin.forms import StyledForm
from core.web.html import render_badge, render_link
from ingestion.entities.models import EntityType
from ingestion.entities.services.recomputations import start_recomputation
from ingestion.matching.admin.downloads import DownloadAdmin
from ingestion.matching.kinds import RUN
from ingestion.matching.models import Cluster, Matcher, Review
from ingestion.matching.services.decisions import set_thresholds


class RunForm(StyledForm):
    entity_type = forms.ModelChoiceField(EntityType.objects.all(), empty_label=None)


class ThresholdsForm(StyledForm):
    match = forms.FloatField(help_text=Matcher._meta.get_field("match_threshold").help_text)
    review = forms.FloatField(help_text=Matcher._meta.get_field("review_threshold").help_text)


@admin.register(Matcher)
class MatcherAdmin(DownloadAdmin):
    list_display = ("entity_type", "render_state", "record_count", "link_clusters", "link_reviews", "clustered_at")
    list_select_related = ("entity_type",)
    fields = readonly_fields = (*list_display, "match_threshold", "review_threshold", "warning")
    actions_list = ("run", "download")
    actions_detail = ("change_thresholds",)
    empty_state = "Load the records of an entity type, then press Match."

    @admin.display(description="state")
    def render_state(self, matcher: Matcher) -> str:
        return render_badge("Current", "success") if matcher.is_current else render_badge("Needs a run", "warning")

    @admin.display(description="clusters")
    def link_clusters(self, matcher: Matcher) -> str:
        return _render_count_link(Cluster, matcher, matcher.cluster_count)

    @admin.display(description="to review")
    def link_reviews(self, matcher: Matcher) -> str:
        return _render_count_link(Review, matcher, matcher.review_count)

    @action(description="Match", url_path="run", icon="join_inner", permissions=["operate"])
    def run(self, request: HttpRequest) -> HttpResponse:
        def perform(data: dict[str, Any]) -> HttpResponse:
            name = data["entity_type"].name
            return redirect(start_recomputation(kind=RUN.name, entity_type=name, acting_user=get_request_user(request)))

        text = ["The job waits for running loads, and rebuilds the index if the records have changed."]
        return self.render_confirmation(
            request, title="Match a type", text=text, button="Match", form_class=RunForm, perform=perform
        )

    @action(description="Change the thresholds", url_path="thresholds", permissions=["administer"])
    def change_thresholds(self, request: HttpRequest, object_id: str) -> HttpResponse:
        matcher = self.get_object_or_404(request, object_id)

        def perform(data: dict[str, Any]) -> str:
            set_thresholds(entity_type=matcher.entity_type.name, acting_user=get_request_user(request), **data)
            return "The thresholds are changed, and the stored scores are being reclassified."

        return self.render_confirmation(
            request,
            title=f"Change the thresholds of {matcher}",
            button="Change and reclassify",
            form_class=ThresholdsForm,
            initial={"match": matcher.match_threshold, "review": matcher.review_threshold},
            perform=perform,
        )


def _render_count_link(model: type[Cluster | Review], matcher: Matcher, count: int) -> str:
    return render_link(f"{get_admin_url(model)}?entity_type={matcher.pk}", f"{count:,}")
