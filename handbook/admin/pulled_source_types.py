"""The sources of **Add a list** that Refdesk pulls: a file at a URL, a registered source's feed, and a query."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.core import signing
from django.http import HttpResponse
from django.shortcuts import redirect

from core import encryption
from core.accounts.roles import get_request_user
from core.errors import InvalidInput
from core.jobs.uploads.forms import MAPPING_FIELDS, UploadForm
from core.web.admin.forms import StyledForm
from handbook import source_secrets
from handbook.admin.source_pages import CONNECTION_HELP, TOKEN_HELP, build_secret_field
from handbook.admin.source_types import SourceType
from handbook.definitions.catalog import Catalog
from handbook.definitions.format import FileSource, HttpSource, ListDefinition, PulledSource, SqlSource
from handbook.definitions.inference import Sample
from handbook.definitions.kind_inference import flatten_object
from handbook.definitions.schema import ListSchema
from handbook.definitions.source_validation import MAX_QUERY_LENGTH, MAX_URL_LENGTH, check_pulled_source
from handbook.events.messages import Message
from handbook.pulls.base import PullRequest
from handbook.pulls.feed import iter_feed_rows, make_row_reader
from handbook.pulls.query import sample_query
from handbook.services import pulls

SAMPLE_ROW_COUNT = 1_000
SAMPLE_TIMEOUT_SECONDS = 30
SECRET_TOKEN_MAX_AGE_SECONDS = 3_600


class PulledSourceType(SourceType):
    @abstractmethod
    def build_source(self) -> PulledSource:
        """The `[source]` that the form describes, without any field's column."""

    @cached_property
    def source(self) -> Any:
        source = self.build_source()
        for key, cause in check_pulled_source(ListDefinition(name=""), source):
            raise InvalidInput(f"`{key}`: {cause}")
        return source

    @cached_property
    def pull_request(self) -> PullRequest:
        return PullRequest(
            acting_user=get_request_user(self.request),
            secret=self._read_secret(),
            batch_size=SAMPLE_ROW_COUNT,
            timeout_seconds=SAMPLE_TIMEOUT_SECONDS,
        )

    def read_messages(self, catalog: Catalog, list_name: str, column_by_field: Mapping[str, str]) -> list[Message]:
        from handbook.pulls.reading import iter_batches  # Polars must not load with Django.

        with closing(iter_batches(catalog, list_name, self.pull_request)) as batches:
            return list(next(batches, []))

    def finish_creation(self, schema: ListSchema, column_by_field: Mapping[str, str]) -> HttpResponse:
        user = self.pull_request.acting_user
        if secret := self.pull_request.secret:
            pulls.set_secret(list_name=schema.name, secret=secret, acting_user=user)
        return redirect(pulls.start_pull(list_name=schema.name, acting_user=user))

    def _read_secret(self) -> str:
        """The page is posted several times, so it keeps a token in place of the secret: encrypted, and signed."""
        salt = f"list secret {self.request.user.pk} {source_secrets.get_secret_scope(self.source)}"
        if secret := self.data.get("secret"):
            source_secrets.validate_secret(self.source, secret)
            token = signing.dumps(encryption.encrypt(secret), salt=salt)
            self.form.data = dict(self.form.data.items()) | {self.form.add_prefix("secret_token"): token}
            return str(secret)
        if not (token := self.data.get("secret_token", "")):
            return ""
        try:
            return encryption.decrypt(signing.loads(token, salt=salt, max_age=SECRET_TOKEN_MAX_AGE_SECONDS)) or ""
        except signing.BadSignature:
            self.form.data = dict(self.form.data.items()) | {self.form.add_prefix("secret_token"): ""}
            raise InvalidInput(
                "The secret was entered for another address, or over an hour ago. Enter it again."
            ) from None


class UrlForm(UploadForm):
    url = forms.CharField(label="URL", max_length=MAX_URL_LENGTH, help_text="Of a CSV, XLSX, JSON or Parquet file.")
    other_origins = forms.CharField(required=False, help_text="Other hosts that it redirects to, as https://host.")
    secret = build_secret_field("Secret", f"Optional. {TOKEN_HELP}")
    secret_token = forms.CharField(required=False, widget=forms.HiddenInput)

    field_order = ["url", "other_origins", "secret"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in ("file", *MAPPING_FIELDS):
            del self.fields[name]


class UrlSourceType(PulledSourceType):
    name, label, form_class = "url", "A file at a URL", UrlForm

    def build_source(self) -> FileSource:
        origins = self.data["other_origins"].replace(",", " ").split()
        return FileSource(url=self.data["url"], other_origins=origins, **self.data["read_options"].get_specified())

    def sample_rows(self) -> Sample:
        from handbook.files.sampling import sample_file  # Polars must not load with Django.
        from handbook.pulls.file import download_file

        name = urlsplit(self.source.url).path.rsplit("/", 1)[-1]
        with download_file(self.source, self.pull_request) as file:
            sample = sample_file(file, self.data["read_options"], name=name)
        self.pull_request.conditional_headers = {}
        return replace(sample, source=self.source)


class FeedForm(StyledForm):
    source = forms.CharField(max_length=200, help_text="The name of a source under Sources, which has its keys.")
    feed = forms.CharField(max_length=200, help_text="NAME, where the source's settings have [feeds.NAME].")


class FeedSourceType(PulledSourceType):
    name, label, form_class = "feed", "An HTTP API", FeedForm

    def build_source(self) -> HttpSource:
        return HttpSource(source=self.data["source"], feed=self.data["feed"])

    @cached_property
    def rows(self) -> list[Any]:
        with closing(iter_feed_rows(self.source, self.pull_request)) as rows:
            return list(islice(rows, SAMPLE_ROW_COUNT))

    def sample_rows(self) -> Sample:
        rows = [flatten_object(row) for row in self.rows if type(row) is dict]
        return Sample(rows=rows, name=self.source.feed, has_events=True, source=self.source)

    def read_messages(self, catalog: Catalog, list_name: str, column_by_field: Mapping[str, str]) -> list[Message]:
        # The sample's rows, since each request counts against the source's rate limit.
        source: Any = catalog[list_name].definition.source
        return list(map(make_row_reader(catalog, catalog[list_name], source), self.rows))


class SqlForm(StyledForm):
    secret = build_secret_field("Connection URI", CONNECTION_HELP)
    query = forms.CharField(max_length=MAX_QUERY_LENGTH, widget=forms.Textarea, help_text="It is run read-only.")
    secret_token = forms.CharField(required=False, widget=forms.HiddenInput)


class SqlSourceType(PulledSourceType):
    name, label, form_class = "sql", "A PostgreSQL query", SqlForm

    def build_source(self) -> SqlSource:
        return SqlSource(query=self.data["query"].replace("\r\n", "\n"))

    def sample_rows(self) -> Sample:
        if not self.pull_request.secret:
            raise InvalidInput("Enter the connection URI.")
        return sample_query(self.source, self.pull_request)
