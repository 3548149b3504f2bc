"""The bases of every admin page: access by role, audited edits, and confirmed operations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.utils import unquote
from django.contrib.admin.views.main import PAGE_VAR
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import reverse
from unfold.admin import ModelAdmin

from core.accounts.roles import Permission, describe_missing_role, get_request_user
from core.errors import Refused
from core.web.admin.audited_edits import AuditedEdits
from core.web.admin.pagination import LargeTableChangeList, LargeTablePaginator

admin.site.disable_action("delete_selected")


def get_admin_url(target: Model | type[Model], page: str | None = None) -> str:
    """A row's page, a model's list, or the page of one of their `actions_detail` or `actions_list`."""
    name = f"admin:{target._meta.app_label}_{target._meta.model_name}"
    if isinstance(target, Model):
        return reverse(f"{name}_{page or 'change'}", args=[target.pk])
    return reverse(f"{name}_{page or 'changelist'}")


class Unchanged(str):
    """The message of an operation that changed nothing. It is shown as a warning."""


def report_result(request: HttpRequest, message: str) -> None:
    """Show `message` on the next page: as a warning if it is `Unchanged`, and otherwise as a success."""
    messages.add_message(request, messages.WARNING if isinstance(message, Unchanged) else messages.SUCCESS, message)


@contextmanager
def report_service_errors(request: HttpRequest) -> Iterator[None]:
    """For an action that needs no confirmation: shows a `Refused` error as a message."""
    try:
        yield
    except Refused as error:
        messages.error(request, str(error))


def deny_access(request: HttpRequest, reason: str) -> bool:
    """Return False from a `has_*_permission` method, and keep `reason` for the 403 page.

    Django raises PermissionDenied without a message, directly after the check that failed.
    """
    request.denial_reason = reason  # type: ignore[attr-defined]
    return False


def _has_permission(request: HttpRequest, permission: Permission) -> bool:
    user = get_request_user(request)
    return user.has_perm(permission) or deny_access(request, describe_missing_role(user, permission))


class ReadOnlyAdmin(ModelAdmin):
    """Viewers read. Each action names `permissions=["view" | "operate" | "administer" | "decide"]`."""

    paginator = LargeTablePaginator
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    list_per_page = 50
    view_on_site = False
    # Shown instead of an empty, unfiltered list: how to begin.
    empty_state = ""

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return _has_permission(request, Permission.VIEW)

    def has_operate_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return _has_permission(request, Permission.OPERATE)

    def has_administer_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return _has_permission(request, Permission.ADMINISTER)

    def has_decide_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return _has_permission(request, Permission.DECIDE)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return deny_access(request, f"No role can add {self.opts.verbose_name_plural} on this page.")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return deny_access(request, f"No role can edit {self.opts.verbose_name_plural} on this page.")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return deny_access(request, f"No role can delete {self.opts.verbose_name_plural}.")

    def get_paginator(self, request: HttpRequest, queryset: Any, per_page: int, *args: Any, **kwargs: Any) -> Any:
        paginator = super().get_paginator(request, queryset, per_page, *args, **kwargs)
        with suppress(ValueError):
            paginator.requested_page = int(request.GET.get(PAGE_VAR, 1))
        return paginator

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[LargeTableChangeList]:
        return LargeTableChangeList

    def require_view_permission(self, request: HttpRequest) -> None:
        """For a view that replaces one of Django's, and so its check."""
        if not self.has_view_permission(request):
            raise PermissionDenied

    def get_object_or_404(self, request: HttpRequest, object_id: str) -> Any:
        row = self.get_object(request, unquote(object_id))
        if row is None:
            raise Http404(f"There is no {self.opts.verbose_name} with the id {unquote(object_id)!r}.")
        return row

    def render_page(self, request: HttpRequest, template: str, *, title: str, **context: Any) -> TemplateResponse:
        request.current_app = self.admin_site.name
        site_context = {**self.admin_site.each_context(request), "opts": self.opts, "title": title}
        return TemplateResponse(request, template, {**site_context, **context})

    def render_confirmation(
        self,
        request: HttpRequest,
        *,
        title: str,
        button: str,
        perform: Callable[[dict[str, Any]], str | HttpResponse],
        text: Sequence[str] = (),
        form_class: type[forms.Form] = forms.Form,
        initial: dict[str, Any] | None = None,
        back: str | None = None,
        dangerous: bool = False,
    ) -> HttpResponse:
        """Show a confirmation form, then call `perform` with its cleaned data; that returns a message or a response.

        Serves list actions and unfold's `actions_list` and `actions_detail`, which arrive by GET and so must not act
        at once. The form posts to the same URL, so "select all" keeps its filter.
        A `Refused` error is shown on the form, and an `Unchanged` message as a warning.
        """
        back = back or (request.get_full_path() if "action" in request.POST else get_admin_url(self.model))
        form = form_class(request.POST, request.FILES) if "_confirmed" in request.POST else form_class(initial=initial)
        if form.is_valid():
            try:
                result = perform(form.cleaned_data)
            except Refused as error:
                form.add_error(None, str(error))
            else:
                if not isinstance(result, str):
                    return result
                report_result(request, result)
                return redirect(back)
        selection = [
            (name, value)
            for name in ("action", "select_across", ACTION_CHECKBOX_NAME)
            for value in request.POST.getlist(name)
        ]
        context = {"text": text, "form": form, "selection": selection, "button": button, "dangerous": dangerous}
        return self.render_page(request, "admin/core/confirm.html", title=title, back=back, **context)


class EditableAdmin(AuditedEdits, ReadOnlyAdmin):
    """Configuration that administrators add and change."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.has_administer_permission(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_administer_permission(request)
