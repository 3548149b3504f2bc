"""The standing queue of deletes."""

from django.contrib import admin
from django.http import HttpRequest, HttpResponse

from core.web.admin.base import ReadOnlyAdmin
from handbook.admin.decisions import get_report_context
from handbook.models import Candidate


def show_deletes(request: HttpRequest) -> HttpResponse:
    model_admin = admin.site.get_model_admin(Candidate)
    assert isinstance(model_admin, ReadOnlyAdmin)
    model_admin.require_view_permission(request)
    return model_admin.render_page(
        request, "admin/handbook/deletes.html", title="Deletes", opts=None, **get_report_context(None)
    )
