"""Records the admin's own add, change and delete pages in the audit trail, with the old and new values."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib.auth.forms import ReadOnlyPasswordHashField
from django.db.models import Model
from django.http import HttpRequest

from core import audit
from core.accounts.roles import get_request_user


class AuditedEdits:
    """A ModelAdmin mixin. It never records the value of a field that has a password widget."""

    def construct_change_message(self, request: HttpRequest, form: Any, formsets: Any, add: bool = False) -> Any:
        """Django passes the result to `log_addition` or `log_change`."""
        if not isinstance(form, forms.ModelForm):
            return {}  # The password form, which `track_password_change` audits.
        initial = {} if add else {name: form[name].initial for name in form.fields}
        return audit.diff_values(_get_audited_values(form, initial), _get_audited_values(form, form.cleaned_data))

    def log_addition(self, request: HttpRequest, obj: Model, message: Any) -> Any:
        _record_edit(request, obj, "added", message)

    def log_change(self, request: HttpRequest, obj: Model, message: Any) -> Any:
        if message:
            _record_edit(request, obj, "changed", message)

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        for row in queryset:
            form = self.get_form(request, row, change=True)(instance=row)  # type: ignore[attr-defined]
            _record_edit(request, row, "deleted", audit.diff_values(_get_audited_values(form, form.initial), {}))


def _record_edit(request: HttpRequest, row: Model, verb: str, changes: Any) -> None:
    audit.record_event(f"{row._meta.model_name}.{verb}", actor=get_request_user(request), target=row, changes=changes)


def _get_audited_values(form: forms.BaseForm, values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _convert_value(field, values[name])
        for name, field in form.fields.items()
        if values.get(name) not in field.empty_values
        and not isinstance(field.widget, forms.PasswordInput)
        and not isinstance(field, ReadOnlyPasswordHashField)
    }


def _convert_value(field: forms.Field, value: Any) -> Any:
    """Return a JSON value, in which a related row is its name rather than its id."""
    if isinstance(field, forms.ModelMultipleChoiceField):
        return sorted(map(str, value)) or None
    if isinstance(field, forms.ModelChoiceField) and field.queryset is not None and not isinstance(value, Model):
        value = field.queryset.filter(pk=value).first() or value
    return value if isinstance(value, bool | int | float | list | dict) else str(value)
