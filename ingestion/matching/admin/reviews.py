"""The review queue."""

import math
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from core.accounts.roles import Permission, get_request_user, require_permission
from core.errors import Refused
from core.web.admin.base import ReadOnlyAdmin, get_admin_url
from ingestion.entities.models import Record
from ingestion.matching.admin.decisions import VerdictForm
from ingestion.matching.models import RecordKey, Review
from ingestion.matching.services import decisions

# Probabilities are stored with four decimals, so their log-odds are imprecise within this distance of 0 or 1.
PROBABILITY_MARGIN = 0.001
# In bits. A smaller difference between a pair's log-odds and its listed weights is rounding error.
MIN_DISPLAYED_ADJUSTMENT = 0.5


def _build_record_field() -> forms.ModelChoiceField[Record]:
    error_messages = {"invalid_choice": "One of the two records has been removed."}
    return forms.ModelChoiceField(Record.objects.all(), widget=forms.HiddenInput, error_messages=error_messages)


class ReviewForm(VerdictForm):
    """Identifies the pair and its queue position, so that a verdict is stored even if the `Review` has been deleted."""

    left = _build_record_field()
    right = _build_record_field()
    probability = forms.FloatField(widget=forms.HiddenInput)
    review_id = forms.IntegerField(widget=forms.HiddenInput)

    def clean(self) -> None:
        left, right = self.cleaned_data.get("left"), self.cleaned_data.get("right")
        if left and right and left.entity_type_id != right.entity_type_id:
            raise forms.ValidationError(f"Records {left.pk} and {right.pk} have different entity types.")


@admin.register(Review)
class ReviewAdmin(ReadOnlyAdmin):
    list_display = ("format_probability", "format_left", "format_right", "entity_type")
    list_display_links = ("format_probability", "format_left", "format_right")
    list_filter = ("entity_type",)
    list_select_related = ("left", "right", "entity_type")
    ordering = ("-probability", "id")
    sortable_by = ()
    empty_state = "No pair awaits review. Matching puts here the pairs that it is unsure of."

    @admin.display(description="probability")
    def format_probability(self, review: Review) -> str:
        return f"{review.probability:.0%}"

    @admin.display(description="one record")
    def format_left(self, review: Review) -> str:
        return f"{review.left.label} ({review.left.source})"

    @admin.display(description="the other")
    def format_right(self, review: Review) -> str:
        return f"{review.right.label} ({review.right.source})"

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        self.require_view_permission(request)
        form, errors = ReviewForm(), list[str]()
        if request.method == "POST":
            require_permission(get_request_user(request), Permission.OPERATE)
            form = ReviewForm(request.POST)
            if form.is_valid():
                try:
                    return _store_verdict(request, form.cleaned_data)
                except Refused as error:
                    form.add_error(None, str(error))
            errors = list(dict.fromkeys(str(error) for field_errors in form.errors.values() for error in field_errors))
        if review := self.get_object(request, object_id):
            return self._render_review(request, review, form, errors)
        for message in errors:
            messages.error(request, message)
        messages.info(request, "That pair is no longer in the queue: a decision or a reclassification has settled it.")
        return redirect(get_admin_url(Review))

    def _render_review(self, request: HttpRequest, review: Review, form: ReviewForm, errors: list[str]) -> HttpResponse:
        left, right = review.left.attributes, review.right.attributes
        rows = [
            (name, left.get(name), right.get(name), *review.evidence.get(name, ("", None)))
            for name in review.entity_type.attributes.values_list("name", flat=True)
        ]
        next_review = _find_next_review(review.entity_type_id, review.probability, review.pk)
        return self.render_page(
            request,
            "admin/matching/review.html",
            title="Are these one thing?",
            review=review,
            records=[review.left, review.right],
            rows=rows,
            pairs_per_match=round(1 + 2**-review.prior),
            adjustment=_compute_adjustment(review),
            is_outvoted=review.probability >= review.entity_type.matcher.match_threshold,
            form=form,
            errors=errors,
            next_url=next_review and get_admin_url(next_review),
            can_decide=self.has_operate_permission(request),
        )


def _store_verdict(request: HttpRequest, data: dict[str, Any]) -> HttpResponse:
    """Decide the pair in the cleaned `data` of a `ReviewForm`, and redirect to the next pair in the queue."""
    user, entity_type = get_request_user(request), data["left"].entity_type
    decision = decisions.decide_pair(
        entity_type=entity_type.name,
        left=RecordKey.from_record(data["left"]),
        right=RecordKey.from_record(data["right"]),
        verdict=data["verdict"],
        reason=data["reason"],
        acting_user=user,
    )
    prefix = "Decided" if decision.decided_by == user else f"{decision.decided_by.username} had already decided"
    messages.success(request, f"{prefix} that {decision}.")
    return redirect(get_admin_url(_find_next_review(entity_type.pk, data["probability"], data["review_id"]) or Review))


def _find_next_review(entity_type_id: int, probability: float, review_id: int) -> Review | None:
    is_later = Q(probability__lt=probability) | Q(probability=probability, id__gt=review_id)
    return Review.objects.filter(is_later, entity_type=entity_type_id).order_by("-probability", "id").first()


def _compute_adjustment(review: Review) -> float:
    """Return the pair's log-odds minus its prior and attribute weights, in bits, or 0 if that is rounding error."""
    listed_weight: float = review.prior + sum(weight for _, weight in review.evidence.values())
    probability = min(review.probability, 1 - PROBABILITY_MARGIN)
    adjustment = math.log2(probability / (1 - probability)) - listed_weight
    if review.probability > probability:
        # The log-odds are only a lower bound.
        adjustment = max(adjustment, 0)
    return adjustment if abs(adjustment) >= MIN_DISPLAYED_ADJUSTMENT else 0
