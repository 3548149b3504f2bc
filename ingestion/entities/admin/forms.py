from django import forms
from unfold.forms import PaginationInlineFormSet

from core.errors import Refused
from core.jobs.uploads.forms import UploadForm
from core.web.admin.forms import IdempotentForm
from ingestion.entities.kinds import RECOMPUTATIONS
from ingestion.entities.models import MAX_SOURCE_LENGTH, Attribute, EntityType
from ingestion.entities.services.definitions import check_definition
from ingestion.entities.services.renames import check_previous_names, lock_for_rename


def _get_type_choices() -> list[tuple[str, str]]:
    return list(EntityType.objects.values_list("name", "name"))


class AttributeFormSet(PaginationInlineFormSet):
    def get_attributes(self) -> list[Attribute]:
        """Return the attributes as the page has them, saved or not."""
        return [form.instance for form in self.forms if form.cleaned_data and not form.cleaned_data.get("DELETE")]

    def get_previous_names(self) -> dict[str, str]:
        """Return the stored name of each attribute whose name was edited, by its new name."""
        renamed = [
            form for form in self.initial_forms if "name" in form.changed_data and form not in self.deleted_forms
        ]
        return {form.instance.name: form.initial["name"] for form in renamed}

    def clean(self) -> None:
        super().clean()
        if self.instance.name and not any(self.errors):
            try:
                check_definition(self.instance, self.get_attributes())
                if self.get_previous_names():
                    check_previous_names(self.get_attributes(), self.get_previous_names())
                    lock_for_rename(self.instance)
            except Refused as error:
                raise forms.ValidationError(str(error)) from error


class LoadForm(UploadForm):
    entity_type = forms.ChoiceField(choices=lambda: [("", "Choose a type"), *_get_type_choices()], label="Type")
    source = forms.CharField(
        max_length=MAX_SOURCE_LENGTH, help_text="Whose records these are, such as a supplier's name."
    )
    update = forms.BooleanField(required=False, label="Update only: reject a key that the source does not have")
    dry_run = forms.BooleanField(required=False, label="Dry run: check and count, and store nothing")

    field_order = ["entity_type", "source", "file"]


class RecomputeForm(IdempotentForm):
    kind = forms.ChoiceField(
        choices=lambda: [(kind.name, f"{kind.label} ({kind.name})") for kind in RECOMPUTATIONS.values()]
    )
    entity_type = forms.ChoiceField(
        choices=lambda: [("", "All types"), *_get_type_choices()], required=False, label="Type"
    )
