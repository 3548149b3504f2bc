"""Held delistings, and their decision."""

from typing import Any
from urllib.parse import urlencode

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from unfold.decorators import action

from core.accounts.roles import get_request_user
from core.web.admin.base import ReadOnlyAdmin, get_admin_url
from core.web.admin.forms import ReasonForm
from core.web.html import render_badge, render_link
from ingestion.sweeps.models import HeldDelisting, Offer
from ingestion.sweeps.services.delistings import decide_delisting

PENDING = HeldDelisting.Status.PENDING


@admin.register(HeldDelisting)
class HeldDelistingAdmin(ReadOnlyAdmin):
    list_display = ("__str__", "status_badge", "created_at", "decided_by")
    list_filter = ("status", "source")
    list_select_related = ("source", "decided_by")
    fields = (
        ("source", "customer"),
        ("status_badge", "created_at"),
        ("unlisted_offers", "listed_count"),
        ("decided_by", "decided_at"),
    )
    actions_detail = ("approve", "reject")
    empty_state = "A sweep that would delist more than limits.delist_percent of a catalog waits here for a decision."

    def has_resolve_permission(self, request: HttpRequest, object_id: str) -> bool:
        return self.has_decide_permission(request) and self.get_object_or_404(request, str(object_id)).status == PENDING

    @admin.display(description="status", ordering="status")
    def status_badge(self, delisting: HeldDelisting) -> str:
        return render_badge(delisting.get_status_display(), "warning" if delisting.status == PENDING else "")

    @admin.display(description="SKUs no longer listed")
    def unlisted_offers(self, delisting: HeldDelisting) -> str:
        count = f"{delisting.unlisted_count:,}"
        query = {"source__id__exact": delisting.source_id, "listing": "held", "customer": delisting.customer}
        url = f"{get_admin_url(Offer)}?{urlencode({name: value for name, value in query.items() if value})}"
        return render_link(url, f"{count}: show them") if delisting.status == PENDING else count

    @action(description="Delist them", permissions=["resolve"])
    def approve(self, request: HttpRequest, object_id: str) -> HttpResponse:
        text = "They leave the default results and keep their data. A SKU returns when a sweep lists it again."
        return self._confirm_decision(request, object_id, button="Delist", text=text, approve=True)

    @action(description="Keep them", permissions=["resolve"])
    def reject(self, request: HttpRequest, object_id: str) -> HttpResponse:
        text = "They stay listed. If the next sweep lacks them too, it asks again."
        return self._confirm_decision(request, object_id, button="Keep", text=text, approve=False)

    def _confirm_decision(
        self, request: HttpRequest, object_id: str, *, button: str, text: str, approve: bool
    ) -> HttpResponse:
        delisting = self.get_object_or_404(request, object_id)

        def decide(data: dict[str, Any]) -> str:
            count = decide_delisting(
                delisting_id=delisting.pk, approve=approve, acting_user=get_request_user(request), reason=data["reason"]
            )
            return f"SKUs delisted: {count:,}." if approve else "The SKUs stay listed."

        return self.render_confirmation(
            request,
            title=f"{button} {delisting}",
            button=button,
            text=[text],
            form_class=ReasonForm,
            perform=decide,
            back=get_admin_url(delisting),
            dangerous=approve,
        )
