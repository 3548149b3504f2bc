from typing import Any

from django import forms
from unfold.widgets import UnfoldAdminSelectWidget, UnfoldAdminTextareaWidget

from core.errors import InvalidInput
from core.web.admin.forms import StyledForm
from core.web.admin.schedule_form import TIMING_FIELDS, TimingForm
from ingestion.entities.models import EntityType
from ingestion.sweeps.connector_config import build_connector, get_connection
from ingestion.sweeps.kinds import SweepKind
from sources import platforms

EXAMPLE = """\
auth = { type = "header", name = "X-Api-Key" }
currency = "EUR"

[catalog]
path = "/products"
rows = "items"
paging = { type = "page", param = "page", size_param = "limit", size = 100 }
fields = { sku = "id", name = "title", price = "price.amount", quantity = "stock" }
"""


class SourceForm(forms.ModelForm):  # type: ignore[type-arg]
    settings = forms.CharField(
        required=False,
        widget=UnfoldAdminTextareaWidget(
            attrs={"rows": 16, "placeholder": EXAMPLE, "spellcheck": "false", "style": "font-family: monospace"}
        ),
        help_text="TOML. Every viewer can read it, so put secrets in keys. A preset names the settings that it needs.",
    )
    entity_type = forms.ModelChoiceField(
        EntityType.objects.all(),
        required=False,
        widget=UnfoldAdminSelectWidget,
        help_text="Each finished listing is loaded as records of this type.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if platform := self.fields.get("platform"):
            known = ", ".join(sorted(platforms.supported_names - {"http"}))
            platform.help_text = f"http for any JSON API, or one of {known}. Any other is kept as unsupported."
        if self.instance.pk:
            connection = get_connection(self.instance)
            self.initial.update(settings=connection.settings, entity_type=connection.entity_type)

    def clean_settings(self) -> str:
        text: str = self.cleaned_data["settings"].replace("\r\n", "\n")
        try:
            build_connector(self.cleaned_data.get("platform", ""), text)
        except InvalidInput as error:
            raise forms.ValidationError(str(error)) from None
        return text


class SweepScopeForm(StyledForm):
    kind = forms.ChoiceField(required=False, choices=[("", "The catalog, then commerce"), *SweepKind.choices])
    customer = forms.CharField(required=False, help_text="Leave it empty for the system's own sweep.")


class SweepForm(SweepScopeForm):
    restart = forms.BooleanField(required=False, help_text="Do not resume an unfinished sweep.")


class SweepScheduleForm(SweepScopeForm, TimingForm):
    enabled = forms.BooleanField(required=False, initial=True)

    field_order = ["kind", "customer", *TIMING_FIELDS, "enabled"]
