import uuid
from typing import Any

from django import forms
from unfold import widgets

_STYLED_WIDGETS: dict[type[forms.Widget], type[forms.Widget]] = {
    forms.CheckboxInput: widgets.UnfoldBooleanWidget,
    forms.CheckboxSelectMultiple: widgets.UnfoldAdminCheckboxSelectMultipleWidget,
    forms.ClearableFileInput: widgets.UnfoldAdminFileFieldWidget,
    forms.NumberInput: widgets.UnfoldAdminIntegerFieldWidget,
    forms.RadioSelect: widgets.UnfoldAdminRadioSelectWidget,
    forms.Select: widgets.UnfoldAdminSelectWidget,
    forms.Textarea: widgets.UnfoldAdminTextareaWidget,
    forms.TextInput: widgets.UnfoldAdminTextInputWidget,
}


class StyledForm(forms.Form):
    """A plain Django form that looks like the rest of the admin."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for field in self.fields.values():
            widget = field.widget
            if styled_class := _STYLED_WIDGETS.get(type(widget)):
                field.widget = styled_class(attrs=widget.attrs)
                if hasattr(widget, "choices"):
                    field.widget.choices = widget.choices


class ReasonForm(StyledForm):
    reason = forms.CharField(required=False, max_length=1000, help_text="Kept in the audit trail.")


class IdempotentForm(StyledForm):
    """Its key lets a use case detect that the same form was submitted twice."""

    idempotency_key = forms.CharField(widget=forms.HiddenInput, initial=uuid.uuid4, required=False, max_length=100)
