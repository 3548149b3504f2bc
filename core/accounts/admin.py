"""Users and their API tokens."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.contrib.auth.admin import UserAdmin as DjangoUserAdmin
from django.contrib.auth.models import Group, User
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from unfold.admin import ModelAdmin
from unfold.decorators import action
from unfold.forms import AdminPasswordChangeForm, UserChangeForm, UserCreationForm

from core.accounts import services, tokens
from core.accounts.roles import SYSTEM_USERNAME, get_request_user
from core.errors import Refused
from core.models import ApiToken
from core.pluralization import format_count
from core.web.admin.base import AuditedEdits, ReadOnlyAdmin, Unchanged, deny_access, get_admin_url, report_result
from core.web.admin.forms import IdempotentForm

admin.site.unregister([User, Group])


def _validate_superuser_removal(form: forms.BaseForm, field_name: str, user: User) -> None:
    try:
        services.require_another_superuser(user)
    except Refused as error:
        form.add_error(field_name, str(error))


class UserForm(UserChangeForm):
    def clean(self) -> Any:
        cleared = [name for name in ("is_superuser", "is_active", "is_staff") if self.cleaned_data.get(name) is False]
        if cleared:
            _validate_superuser_removal(self, cleared[0], self.instance)
        return super().clean()


class PasswordForm(AdminPasswordChangeForm):
    def clean(self) -> Any:
        cleaned_data = super().clean()
        if not cleaned_data["set_usable_password"]:
            _validate_superuser_removal(self, "password1", self.user)
        return cleaned_data


@admin.register(User)
class UserAdmin(AuditedEdits, DjangoUserAdmin, ModelAdmin):  # type: ignore[type-arg]
    """For superusers. Users are deactivated, never deleted: the audit trail names them."""

    form = UserForm
    add_form = UserCreationForm
    change_password_form = PasswordForm
    list_display = ("username", "email", "format_roles", "format_login_method", "is_active", "last_login")
    list_filter = ("groups", "is_active")
    filter_horizontal = ()
    add_fieldsets = ((None, {"fields": ("username", "usable_password", "password1", "password2", "groups")}),)
    fieldsets = (
        (None, {"fields": ("username", "password", "first_name", "last_name", "email")}),
        ("Access", {"fields": ("groups", "is_active", "is_staff", "is_superuser")}),
    )
    oidc_fields = ("format_identity", "first_name", "last_name", "email", "format_roles")

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return User.objects.exclude(username=SYSTEM_USERNAME).select_related("oidc_identity").prefetch_related("groups")

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_superuser or deny_access(request, "Only a superuser can manage users.")

    has_add_permission = has_change_permission = has_view_permission

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return deny_access(request, "Users cannot be deleted, because the audit trail names them. Deactivate instead.")

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        if obj is None or not services.is_oidc_user(obj):
            return super().get_fieldsets(request, obj)
        return (
            (None, {"fields": ("username", "is_active")}),
            ("Set by the identity provider at each login", {"fields": self.oidc_fields}),
        )

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return self.oidc_fields if obj is not None and services.is_oidc_user(obj) else ()

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        if not change:
            # A user with a password is meant to log in; an account without one is for API tokens.
            obj.is_staff = obj.has_usable_password()
        super().save_model(request, obj, form, change)

    def user_change_password(self, request: HttpRequest, id: str, form_url: str = "") -> HttpResponse:
        user = self.get_object(request, unquote(id))
        if user is None or not self.has_change_permission(request):
            return super().user_change_password(request, id, form_url)  # It raises the 403 or the 404.
        with transaction.atomic(), services.track_password_change(user=user, acting_user=get_request_user(request)):
            return super().user_change_password(request, id, form_url)

    @admin.display(description="Role")
    def format_roles(self, user: User) -> str:
        return "Superuser" if user.is_superuser else ", ".join(group.name for group in user.groups.all())

    @admin.display(description="Logs in with")
    def format_login_method(self, user: User) -> str:
        if services.is_oidc_user(user):
            return "Single sign-on"
        return "Password" if user.is_staff and user.has_usable_password() else "Tokens only"

    @admin.display(description="Identity")
    def format_identity(self, user: User) -> str:
        return str(user.oidc_identity)


class TokenForm(IdempotentForm):
    name = forms.CharField(max_length=100, help_text="What the token is for.")


@admin.register(ApiToken)
class ApiTokenAdmin(ReadOnlyAdmin):
    list_display = fields = ("prefix", "name", "user", "created_at", "revoked_at")
    actions = ("revoke",)
    actions_list = ("create",)
    empty_state = "Create a token here, or run `refdesk token USER`, to call the API."

    def get_queryset(self, request: HttpRequest) -> QuerySet[ApiToken]:
        rows = ApiToken.objects.select_related("user")
        return rows if self.has_administer_permission(request) else rows.filter(user=get_request_user(request))

    @action(description="Create a token", permissions=["view"], icon="key")
    def create(self, request: HttpRequest) -> HttpResponse:
        user, list_url = get_request_user(request), get_admin_url(ApiToken)

        def show_new_token(data: dict[str, Any]) -> HttpResponse:
            try:
                token = tokens.create_token(user=user, acting_user=user, **data)
            except Refused as error:
                messages.warning(request, str(error))
                return redirect(list_url)
            return self.render_page(request, "admin/core/token.html", title="New token", token=token, back=list_url)

        text = ["The token acts as you, with your role."]
        return self.render_confirmation(
            request, title="Create a token", text=text, form_class=TokenForm, button="Create", perform=show_new_token
        )

    @admin.action(description="Revoke the selected tokens", permissions=["view"])
    def revoke(self, request: HttpRequest, selected: QuerySet[ApiToken]) -> None:
        count = sum(tokens.revoke_token(token=token, acting_user=get_request_user(request)) for token in selected)
        unchanged = Unchanged("No token was revoked: the selected ones already were.")
        report_result(request, f"Revoked {format_count(count, 'token')}." if count else unchanged)
