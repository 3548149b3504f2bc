"""The kinds of source from which **Add a list** can propose a definition. `list_editing.SOURCE_TYPES` lists them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from core.accounts.roles import get_request_user
from core.errors import InvalidInput
from core.jobs.models import Upload
from core.jobs.uploads.forms import MAPPING_FIELDS, UploadForm
from core.jobs.uploads.storage import open_upload, store_upload
from core.tables.options import ReadOptions
from core.web.admin.forms import StyledForm
from handbook.consumer.decoding import get_decoder
from handbook.consumer.preview import read_latest_messages
from handbook.consumer.risks import find_risks
from handbook.consumer.sampling import SAMPLE_MESSAGE_COUNT, sample_topic
from handbook.definitions.catalog import Catalog, get_catalog
from handbook.definitions.inference import Sample
from handbook.definitions.schema import ListSchema
from handbook.events.messages import Message
from handbook.events.reader import RowReader
from handbook.services.inference import build_file_columns
from handbook.services.loads import start_load

FIRST_MAPPING_NAME = "First file"


class SourceType(ABC):
    """One request's use of a source. A method may raise `Refused`, which the page shows."""

    name: ClassVar[str]
    label: ClassVar[str]
    # Its fields say where the source is. They stay on the page, and are posted again with each preview.
    form_class: ClassVar[type[forms.Form]]

    def __init__(self, request: HttpRequest, form: forms.Form) -> None:
        """`form` is valid."""
        self.request, self.form, self.data = request, form, form.cleaned_data
        # Shown with the preview. `read_messages` may set them.
        self.warnings: list[str] = []

    @abstractmethod
    def sample_rows(self) -> Sample:
        """Read some rows. `Sample.source` becomes the definition's `[source]`, with the fields' columns added."""

    @cached_property
    def sample(self) -> Sample:
        return self.sample_rows()

    def read_messages(self, catalog: Catalog, list_name: str, column_by_field: Mapping[str, str]) -> list[Message]:
        """The sample as the list, which only `catalog` has so far, would read it."""
        schema = catalog[list_name]
        columns = {name: (column,) for name, column in column_by_field.items() if name in schema.inputs}
        return list(map(RowReader(schema, columns).read_row, self.sample.rows))

    def finish_creation(self, schema: ListSchema, column_by_field: Mapping[str, str]) -> HttpResponse:
        """Called in the transaction that saved the list. Returns the redirect to the next page."""
        return redirect("lists:entries", schema.name)


class FileForm(UploadForm):
    upload = forms.IntegerField(required=False, min_value=0, widget=forms.HiddenInput)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in MAPPING_FIELDS:
            del self.fields[name]


class FileSourceType(SourceType):
    name, label, form_class = "file", "A file", FileForm

    @cached_property
    def upload(self) -> Upload:
        user = get_request_user(self.request)
        if file := self.data["file"]:
            upload = store_upload(file=file, acting_user=user)
            self.form.data = dict(self.form.data.items()) | {self.form.add_prefix("upload"): upload.pk}
            return upload
        if stored := Upload.objects.filter(pk=self.data["upload"], uploaded_by=user).first():
            return stored
        raise InvalidInput("Choose a file.")

    def sample_rows(self) -> Sample:
        from handbook.files.sampling import sample_file  # Polars must not load with Django.

        with open_upload(self.upload) as file:
            return sample_file(file, self.data["read_options"], name=self.upload.name)

    def read_messages(self, catalog: Catalog, list_name: str, column_by_field: Mapping[str, str]) -> list[Message]:
        from handbook.files.reading import open_list_file

        options = self._build_options(column_by_field)
        with open_upload(self.upload) as file, open_list_file(file, catalog[list_name], options) as reader:
            return [row.message for row in next(reader.iter_rows(), []) if row.message]

    def finish_creation(self, schema: ListSchema, column_by_field: Mapping[str, str]) -> HttpResponse:
        options = self._build_options(column_by_field)
        job = start_load(
            list_name=schema.name,
            upload=self.upload,
            options=options,
            save_mapping_as=FIRST_MAPPING_NAME if options.get_specified() else None,
            acting_user=get_request_user(self.request),
        )
        return redirect(job)

    def _build_options(self, column_by_field: Mapping[str, str]) -> ReadOptions:
        options: ReadOptions = self.data["read_options"]
        return replace(options, columns=build_file_columns(self.sample, column_by_field))


class TopicForm(StyledForm):
    topic = forms.CharField(
        max_length=249, help_text="One entry in each message. Debezium and registered schemas are detected."
    )


class TopicSourceType(SourceType):
    name, label, form_class = "topic", "A Kafka topic", TopicForm

    def sample_rows(self) -> Sample:
        return sample_topic(self.data["topic"], get_catalog().consumer_group)

    def read_messages(self, catalog: Catalog, list_name: str, column_by_field: Mapping[str, str]) -> list[Message]:
        decoder = get_decoder(catalog, list_name)
        latest = read_latest_messages(self.data["topic"], catalog.consumer_group, SAMPLE_MESSAGE_COUNT)
        self.warnings = find_risks(catalog, list_name, latest)
        return [decoder.decode_message(message.key(), message.value()) for message in latest]

    def finish_creation(self, schema: ListSchema, column_by_field: Mapping[str, str]) -> HttpResponse:
        text = "The consumer now reads the topic from its start. If that lacks some rows, start a bootstrap under Runs."
        messages.info(self.request, text)
        return super().finish_creation(schema, column_by_field)
