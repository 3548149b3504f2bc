"""The upload page's form, and the column mapping that it edits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import orjson
from django import forms
from django.http import QueryDict
from django.utils.http import urlencode
from unfold.widgets import UnfoldAdminSelectWidget

from core.jobs.models import MAX_MAPPING_NAME_LENGTH, Job
from core.jobs.uploads.options import FILE_FORMATS
from core.tables.options import ReadOptions
from core.tables.proposals import find_exact_title, propose_title
from core.tables.schema import FileSchema
from core.web.admin.forms import StyledForm

READING_FIELDS = ("encoding", "sheet", "decimal_mark", "date_order", "null_values")
MAPPING_FIELDS = ("clear_missing", "saved_mapping", "save_mapping", "columns")
MAX_KEY_COLUMNS = 6
_AUTOMATIC = ("", "As the file shows")


class UploadForm(StyledForm):
    """Subclass it for what else a load needs. Its cleaned data has `read_options`."""

    file = forms.FileField(required=False, allow_empty_file=True, help_text=FILE_FORMATS)
    encoding = forms.CharField(required=False, max_length=40, help_text="Of text that is not UTF-8, such as cp1251.")
    sheet = forms.CharField(required=False, max_length=100, help_text="Of a workbook with several.")
    decimal_mark = forms.ChoiceField(required=False, choices=[_AUTOMATIC, ("point", "1,234.5"), ("comma", "1.234,5")])
    date_order = forms.ChoiceField(required=False, choices=[_AUTOMATIC, ("dmy", "Day first"), ("mdy", "Month first")])
    null_values = forms.CharField(
        required=False,
        max_length=2000,
        widget=forms.Textarea({"rows": 2}),
        label="Cells that mean no value",
        help_text="One on each line, such as N/A.",
    )
    clear_missing = forms.BooleanField(required=False, label="Clear the stored values of fields that the file lacks")
    saved_mapping = forms.CharField(required=False, widget=forms.Select, label="Apply a saved mapping")
    save_mapping = forms.CharField(
        required=False, max_length=MAX_MAPPING_NAME_LENGTH, label="Save this mapping for the next file, as"
    )
    # The titles by field that an earlier job used, for the first preview of its fixed file.
    columns = forms.CharField(required=False, widget=forms.HiddenInput)

    def clean_columns(self) -> dict[str, list[str]]:
        try:
            return msgspec.json.decode(self.cleaned_data["columns"] or "{}", type=dict[str, list[str]])
        except msgspec.DecodeError as error:
            raise forms.ValidationError(f"`columns` must be a JSON object of lists of titles: {error}.") from error

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        options: dict[str, Any] = {name: data.get(name) or None for name in READING_FIELDS}
        options["null_values"] = [line.strip() for line in data.get("null_values", "").splitlines() if line.strip()]
        return data | {"read_options": ReadOptions(**options, clear_missing=bool(data.get("clear_missing")))}

    def has_reading_options(self) -> bool:
        return any(self[name].value() for name in READING_FIELDS)

    def show_options(self, options: ReadOptions) -> None:
        """Display `options` in place of the posted values, so that the next request posts them."""
        self.data = dict(self.data.items()) | _get_form_values(options) | {"saved_mapping": ""}


def build_fix_query(job: Job, options: ReadOptions, key_field: str | None, **form_values: Any) -> str:
    """Return the query string that opens the upload page with the settings of `job`, for its errors file."""
    notation = {name: job.result[name] for name in ("decimal_mark", "date_order") if name in job.result}
    # An errors file is always UTF-8 CSV.
    options = replace(options, encoding=None, sheet=None, **notation)
    values = _get_form_values(options) | {"columns": orjson.dumps(get_selected_titles(options, key_field)).decode()}
    values |= {"clear_missing": options.clear_missing, **form_values}
    return urlencode({name: value for name, value in values.items() if value})


def get_selected_titles(options: ReadOptions, key_field: str | None) -> dict[str, list[str]]:
    """Return the titles that `options` maps to each field."""
    titles = {name: [title] if title else [] for name, title in options.columns.items()}
    return titles | ({key_field: options.key_columns} if key_field and options.key_columns else {})


def _get_form_values(options: ReadOptions) -> dict[str, Any]:
    values = {name: getattr(options, name) or "" for name in READING_FIELDS}
    return values | {"null_values": "\n".join(options.null_values)}


@dataclass(frozen=True)
class MappedField:
    name: str
    is_key: bool
    is_required: bool
    titles: list[str]
    is_proposed: bool
    # The HTML of its select elements.
    selects: list[str]


class MappingEditor:
    """Chooses the columns of each field: as selected, or else by name, or else by proposal if `propose` is set."""

    def __init__(
        self, schema: FileSchema, titles: Sequence[str], selected: dict[str, list[str]], *, propose: bool
    ) -> None:
        self._schema, self._titles = schema, titles
        chosen: dict[str, list[str]] = {}
        for name in schema.field_names:
            if name in selected and all(self._find_title(title) for title in selected[name]):
                chosen[name] = list(filter(None, map(self._find_title, selected[name])))
            elif title := self._find_title(name):
                chosen[name] = [title]
        proposals = self._propose_titles(chosen) if propose else {}
        self.fields = [
            MappedField(
                name=field.name,
                is_key=field.name in schema.key_fields,
                is_required=field.required,
                titles=(field_titles := (chosen | proposals).get(field.name, [])),
                is_proposed=field.name in proposals,
                selects=self._render_selects(field.name, field_titles),
            )
            for field in schema.fields
        ]

    @staticmethod
    def read_posted_titles(data: QueryDict) -> dict[str, list[str]]:
        prefix = "column:"
        return {
            name.removeprefix(prefix): list(filter(None, titles))
            for name, titles in data.lists()
            if name.startswith(prefix)
        }

    def apply_to(self, options: ReadOptions) -> ReadOptions:
        """Return `options` with this mapping. A field that its own name already maps is left out."""
        columns, key_columns = {}, []
        for field in self.fields:
            if len(field.titles) > 1 and field.name == self._schema.single_key_field:
                key_columns = field.titles
            elif field.titles[:1] != list(filter(None, [self._find_title(field.name)])):
                columns[field.name] = field.titles[0] if field.titles else ""
        return replace(options, columns=columns, key_columns=key_columns)

    def _find_title(self, name: str) -> str | None:
        return find_exact_title(name, self._titles)

    def _propose_titles(self, chosen: dict[str, list[str]]) -> dict[str, list[str]]:
        unused = [title for title in self._titles if not any(title in titles for titles in chosen.values())]
        proposals = {}
        for name in (name for name in self._schema.field_names if name not in chosen):
            # The key's column may fill another field too.
            if name in self._schema.key_fields:
                title = propose_title(name, self._titles, is_key=True)
            elif title := propose_title(name, unused):
                unused.remove(title)
            if title:
                proposals[name] = [title]
        return proposals

    def _render_selects(self, name: str, titles: list[str]) -> list[str]:
        has_spare = name == self._schema.single_key_field and len(titles) < MAX_KEY_COLUMNS
        selects = []
        for index, title in enumerate([*titles, ""] if has_spare or not titles else titles):
            choices = [("", "No further column" if index else "Not loaded"), *((item, item) for item in self._titles)]
            label = f"Column {index + 1} of {name}" if index else f"Column of {name}"
            selects.append(
                UnfoldAdminSelectWidget(choices=choices).render(f"column:{name}", title, {"aria-label": label})
            )
        return selects
