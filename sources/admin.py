"""The admin pages of keys. Those of sources are in `ingestion`, which owns their settings and cursors."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.shortcuts import redirect
from django.utils.decorators import method_decorator
from django.views.decorators.debug import sensitive_post_parameters
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget, UnfoldAdminPasswordWidget

from core.accounts.roles import get_request_user
from core.errors import InvalidInput
from core.web.admin.base import EditableAdmin, ReadOnlyAdmin, get_admin_url
from core.web.html import render_badge
from sources import credentials
from sources.models import Credential, StatusChange
from sources.states import WorkKind


class ServiceSavedAdmin(EditableAdmin):
    """Its `save_model` calls a use case, which writes the audit row itself."""

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> None:
        pass

    log_change = log_addition


class CredentialForm(forms.ModelForm):  # type: ignore[type-arg]
    secret = forms.CharField(
        required=False,
        widget=UnfoldAdminPasswordWidget(attrs={"autocomplete": "new-password"}),
        help_text="The API key or password. It is never shown again. Leave it empty to keep the stored one.",
    )
    kinds = forms.MultipleChoiceField(
        label="May do", choices=WorkKind, initial=WorkKind.values, widget=UnfoldAdminCheckboxSelectMultipleWidget
    )

    def clean_secret(self) -> str:
        secret: str = self.cleaned_data["secret"]
        try:
            credentials.validate_secret(secret, required=self.instance.pk is None)
        except InvalidInput as error:
            raise forms.ValidationError(str(error)) from None
        return secret


@admin.register(Credential)
@method_decorator(sensitive_post_parameters("secret"), name="changeform_view")
class CredentialAdmin(ServiceSavedAdmin):
    form = CredentialForm
    list_display = (
        "ref",
        "source",
        "owner_name",
        "is_active",
        "health_badge",
        "budget",
        "request_count",
        "last_used_at",
    )
    list_filter = ("source", "health", "is_active")
    list_select_related = ("source",)
    search_fields = ("ref", "customer")
    empty_state = "Add a source first, then the keys that its supplier gave you."

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        secret = ["secret"] if self.has_change_permission(request) else []
        usage = ["health_badge", "last_error", "request_count", "failure_count", "last_used_at"] if obj else []
        return ["source", "ref", "customer", "username", *secret, "kinds", "budget", "is_active", *usage]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        # Moving a key would hand one owner's prices, or one supplier's secret, to another.
        fixed = ["source", "customer", "health_badge", "last_error", "request_count", "failure_count", "last_used_at"]
        return fixed if obj else []

    def save_model(self, request: HttpRequest, obj: Credential, form: Any, change: bool) -> None:
        credentials.save_credential(
            credential=obj, secret=form.cleaned_data["secret"], acting_user=get_request_user(request)
        )

    def response_post_save_add(self, request: HttpRequest, obj: Credential) -> Any:
        return redirect(get_admin_url(obj.source))

    @admin.display(description="owner", ordering="customer")
    def owner_name(self, key: Credential) -> str:
        return key.customer or "System"

    @admin.display(description="health", ordering="health")
    def health_badge(self, key: Credential) -> str:
        return render_key_badge(key)


@admin.register(StatusChange)
class StatusChangeAdmin(ReadOnlyAdmin):
    list_display = ("at", "source", "previous", "status", "cause", "actor")
    list_filter = ("source", "status")
    list_select_related = ("source", "actor")
    empty_state = "Each change of a source's status is listed here, with its cause."


def render_key_badge(key: Credential) -> str:
    if not key.is_active:
        return render_badge("Switched off")
    if key.origin != key.source.origin:
        return render_badge("Needs its secret again", "warning")
    if key.last_used_at is None:
        return render_badge("Untested")
    return render_badge(key.get_health_display(), key.badge_variant)
