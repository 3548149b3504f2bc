"""A list's definition as a form, so that nobody has to write TOML."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from django import forms
from django.http import QueryDict

from core.errors import Refused
from core.fields.kinds import FieldKind
from core.web.admin.forms import StyledForm
from handbook.definitions.format import (
    FieldDefinition,
    ListDefinition,
    build_definition_error,
)
from handbook.definitions.inference import omit_default_id
from handbook.definitions.validation import MAX_FIELD_COUNT

# A reference with this target points at its own list, whatever that is named in the end.
OWN_LIST = "."
ROLE_FIELDS = ("display", "group_by", "latitude", "longitude")
RULE_FIELDS = ("indexed", "case", "pattern", "digits", "max_length", "min", "max", "scale")
_ERROR_KEY = re.compile(r"`([^`]+)`: (.*)", re.DOTALL)
_FORM_FIELD_BY_KEY = {"coordinates": "latitude", "source.topic": "topic", "source.version": "version"}


class NumberField(forms.DecimalField):
    """An integer stays one, so that saving an unchanged form changes nothing."""

    def clean(self, value: Any) -> Any:
        number = super().clean(value)
        return number if number is None else int(number) if number.as_tuple().exponent == 0 else float(number)


class FieldForm(StyledForm):
    name = forms.CharField(required=False, max_length=100)
    column = forms.CharField(required=False, max_length=500, widget=forms.TextInput({"list": "columns"}))
    kind = forms.ChoiceField(choices=[(kind.value, kind.value) for kind in FieldKind], initial="text")
    to = forms.ChoiceField(required=False, label="Refers to")
    is_key = forms.BooleanField(required=False, label="Key")
    required = forms.BooleanField(required=False)
    unique = forms.BooleanField(required=False)
    remove = forms.BooleanField(required=False)
    indexed = forms.BooleanField(required=False, label="Lookups can filter by it")
    case = forms.ChoiceField(required=False, choices=[("", "As given"), ("upper", "Upper"), ("lower", "Lower")])
    pattern = forms.CharField(required=False, max_length=1000, strip=False)
    digits = forms.IntegerField(required=False, label="Pad to digits")
    scale = forms.IntegerField(required=False, label="Scale, for Debezium without schemas")
    max_length = forms.IntegerField(required=False, label="Maximum length")
    min = NumberField(required=False, label="Minimum", max_digits=40)
    max = NumberField(required=False, label="Maximum", max_digits=40)

    def __init__(self, *args: Any, list_names: Sequence[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["to"].choices = [("", "-"), (OWN_LIST, "This list"), *((name, name) for name in list_names)]  # type: ignore[attr-defined]
        for name, field in self.fields.items():
            field.widget.attrs["aria-label"] = f"{self[name].label} of {self['name'].value() or 'the new field'}"

    @property
    def rule_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in RULE_FIELDS]

    @property
    def rule_summary(self) -> str:
        return ", ".join(item.name for item in self.rule_fields if str(item.value()) not in ("None", "", "False"))

    @property
    def is_kept(self) -> bool:
        return bool(self.cleaned_data["name"]) and not self.cleaned_data["remove"]

    def clean(self) -> None:
        data = self.cleaned_data
        if data.get("column") and not data.get("name") and not data.get("remove"):
            self.add_error("name", "Give the field a name, or remove it.")


class SettingsForm(StyledForm):
    name = forms.CharField(max_length=100, help_text="In routes and in the published topic, such as cost_centre.")
    title = forms.CharField(required=False, max_length=200)
    display = forms.ChoiceField(required=False, label="Shown and searched by")
    group_by = forms.ChoiceField(required=False, label="Reports are grouped by")
    latitude = forms.ChoiceField(required=False, help_text="With the longitude, it finds an entry under a new id.")
    longitude = forms.ChoiceField(required=False)
    topic = forms.CharField(required=False, max_length=249, help_text="Without one, the list is loaded from files.")
    version = forms.CharField(required=False, max_length=500, label="Column of the row's version")
    on_delete = forms.ChoiceField(
        label="When the source deletes an entry",
        choices=[("review", "Queue it for review"), ("archive", "Archive it in my name")],
    )
    approval_threshold = forms.IntegerField(
        required=False, help_text="Archiving this many entries needs a second administrator's approval."
    )
    enabled = forms.BooleanField(required=False, help_text="A disabled list is not consumed, and leaves the sidebar.")


class DefinitionEditor:
    """The forms of one definition: as posted in `data`, or else as `definition` and `column_by_field` state it."""

    def __init__(
        self,
        data: QueryDict | None,
        definition: ListDefinition,
        column_by_field: Mapping[str, str],
        *,
        list_names: Sequence[str],
        is_stored: bool,
    ) -> None:
        self._definition, self._is_stored = definition, is_stored
        fields = dict(definition.fields)
        if definition.key == ("id",):
            fields = {"id": FieldDefinition(kind=FieldKind.IDENTIFIER)} | fields
        initial = [self._get_initial_field(name, item, column_by_field) for name, item in fields.items()]
        formset_class = forms.formset_factory(FieldForm, extra=1, max_num=MAX_FIELD_COUNT + 2, validate_max=True)
        other_names = [name for name in list_names if name != definition.name]
        self.fields = formset_class(data, initial=initial, prefix="fields", form_kwargs={"list_names": other_names})
        self.settings = SettingsForm(data, initial=self._get_initial_settings(list(fields), column_by_field))
        # A role names its field by the index of its form, since the same request may rename the field.
        choices = [(str(index), name) for index, form in enumerate(self.fields) if (name := form["name"].value())]
        for role in ROLE_FIELDS:
            self.settings.fields[role].choices = [("", "The id" if role == "display" else "-"), *choices]  # type: ignore[attr-defined]
        for form in self.fields:
            # An untouched spare form is validated too, so that every form has cleaned data.
            form.empty_permitted = False
        if is_stored:
            # A stored field under another name would be a new field, without the values.
            for stored_form in (self.settings, *self.fields.forms[: len(initial)]):
                stored_form.fields["name"].disabled = True

    def is_valid(self) -> bool:
        return all([self.settings.is_valid(), self.fields.is_valid()])

    def build_definition(self) -> ListDefinition:
        """With the source that the definition had. Raises InvalidInput if two fields have one name."""
        data, fields, key = self.settings.cleaned_data, {}, []
        for form in (form for form in self.fields if form.is_kept):
            if (name := form.cleaned_data["name"]) in fields:
                raise build_definition_error(f"fields.{name}", "two fields have this name.")
            fields[name] = self._build_field(form)
            key += [name] * form.cleaned_data["is_key"]
        display, group_by, *coordinates = (self._get_field_name(data[role]) for role in ROLE_FIELDS)
        if any(coordinates) and not all(coordinates):
            raise build_definition_error("coordinates", "needs both a latitude and a longitude.")
        values = {name: data[name] for name in ("name", "title", "enabled", "on_delete", "approval_threshold")} | {
            "key": self._definition.key if set(key) == set(self._definition.key) else tuple(key),
            "display": display or "id",
            "group_by": group_by,
            "coordinates": tuple(coordinates) if all(coordinates) else None,
            "fields": omit_default_id(fields),
        }
        # msgspec omits a default only if it is the same object, so an equal value must not replace it.
        changes = {name: value for name, value in values.items() if value != getattr(self._definition, name)}
        return msgspec.structs.replace(self._definition, **changes)

    def get_columns(self) -> dict[str, str]:
        """By field, and for `version`, the columns that the user has given."""
        columns = {form.cleaned_data["name"]: form.cleaned_data["column"] for form in self.fields if form.is_kept}
        columns["version"] = self.settings.cleaned_data["version"]
        return {name: column for name, column in columns.items() if column}

    def show_error(self, error: Refused) -> None:
        """Show `error` above the form, and beside the input of the key that it names."""
        self.settings.add_error(None, str(error))
        if not (match := _ERROR_KEY.fullmatch(str(error))):
            return
        key, cause = match.groups()
        if (setting_name := _FORM_FIELD_BY_KEY.get(key, key)) in self.settings.fields:
            self.settings.add_error(setting_name, cause)
        for form in self.fields:
            name = form.cleaned_data.get("name")
            if key in (f"fields.{name}", f"source.paths.{name}") or key.rpartition(".")[0] == f"fields.{name}":
                form.add_error(None, f"{key}: {cause}")

    def _get_initial_field(self, name: str, field: FieldDefinition, columns: Mapping[str, str]) -> dict[str, Any]:
        target = OWN_LIST if field.to == self._definition.name else field.to
        own = {"name": name, "column": columns.get(name, ""), "to": target, "is_key": name in self._definition.key}
        return msgspec.structs.asdict(field) | own

    def _get_initial_settings(self, field_names: list[str], columns: Mapping[str, str]) -> dict[str, Any]:
        definition = self._definition
        names = (definition.display, definition.group_by, *(definition.coordinates or (None, None)))
        roles = {
            role: str(field_names.index(name)) if name in field_names and name != "id" else ""
            for role, name in zip(ROLE_FIELDS, names, strict=True)
        }
        source = {"topic": getattr(definition.source, "topic", ""), "version": columns.get("version", "")}
        return msgspec.structs.asdict(definition) | roles | source

    def _get_field_name(self, index: str) -> str | None:
        form = self.fields.forms[int(index)] if index else None
        return form.cleaned_data["name"] if form and form.is_kept else None

    def _build_field(self, form: FieldForm) -> FieldDefinition:
        """Options for which the form has no input, such as `embeds`, stay."""
        data, blank = form.cleaned_data, FieldDefinition(kind=FieldKind.TEXT)
        options = {name: None if data[name] == "" else data[name] for name in ("required", "unique", *RULE_FIELDS)}
        target = self.settings.cleaned_data["name"] if data["to"] == OWN_LIST else data["to"] or None
        return msgspec.structs.replace(
            self._definition.fields.get(form.initial.get("name", ""), blank),
            kind=FieldKind(data["kind"]),
            to=target if data["kind"] == FieldKind.REFERENCE else None,
            **options,
        )
