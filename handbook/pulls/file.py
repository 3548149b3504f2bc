"""The rows of a table file at a URL."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BufferedRandom
from tempfile import TemporaryFile
from typing import IO
from urllib.parse import quote

import polars as pl
from django.conf import settings
from django.utils.module_loading import import_string
from msgspec.structs import asdict

from core.errors import Refused
from core.tables.options import ReadOptions
from handbook.definitions.catalog import Catalog
from handbook.definitions.format import SECRET_PLACEHOLDER, FileSource
from handbook.definitions.schema import ListSchema
from handbook.events.messages import Poison
from handbook.files.reading import open_list_file
from handbook.pulls.base import (
    Batches,
    NotModified,
    PullRequest,
    attach_row,
    build_missing_columns_error,
    get_columns,
)
from handbook.source_secrets import redact_secret

_REQUEST_HEADER_BY_VALIDATOR = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


def iter_file_batches(catalog: Catalog, schema: ListSchema, source: FileSource, request: PullRequest) -> Batches:
    """Raises NotModified before the first batch if the server or the file's digest shows that it is unchanged."""
    with download_file(source, request) as file:
        request.update_digest(_compute_digest(file))
        yield from read_file_batches(catalog, schema, source, file, request.batch_size)


@contextmanager
def download_file(source: FileSource, request: PullRequest) -> Iterator[BufferedRandom]:
    with TemporaryFile() as file:
        headers = _download_into(file, source, request)
        # Such a body ends when its connection does, so a broken connection looks like the end of the file.
        if "content-length" not in headers and "transfer-encoding" not in headers:
            with TemporaryFile() as second_file:
                _download_into(second_file, source, request)
                if _compute_digest(second_file) != _compute_digest(file):
                    raise Refused(
                        "The server sends no Content-Length, and two downloads of the file differ. "
                        "One may have been cut short.",
                        code="download_failed",
                    )
        # An ETag is preferred, since a date cannot tell two versions of one second apart.
        validators = ((header, headers.get(name)) for name, header in _REQUEST_HEADER_BY_VALIDATOR.items())
        request.conditional_headers = next(
            ({name: value} for name, value in validators if value and value.isascii()), {}
        )
        yield file


def _download_into(file: IO[bytes], source: FileSource, request: PullRequest) -> Mapping[str, str]:
    """Return the response's headers. Raises NotModified or Refused."""
    url, headers = _apply_secret(source, request.secret)
    try:
        response = import_string(settings.HANDBOOK_FILE_DOWNLOADER)(
            url=url,
            file=file,
            max_mb=settings.REFDESK_UPLOAD_LIMIT_MB,
            size_setting="REFDESK_UPLOAD_LIMIT_MB",
            other_origins=source.other_origins,
            timeout_seconds=request.timeout_seconds,
            headers=headers | request.conditional_headers,
        )
    except Refused as error:
        raise Refused(redact_secret(str(error), request.secret), code=error.code) from None
    if response.status == 304:
        raise NotModified if request.conditional_headers else Refused("The server answered 304 without a reason.")
    return response.headers  # type: ignore[no-any-return]


def _compute_digest(file: BufferedRandom) -> str:
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    file.seek(0)
    return digest


def read_file_batches(
    catalog: Catalog, schema: ListSchema, source: FileSource, file: IO[bytes], batch_size: int
) -> Batches:
    columns = get_columns(catalog, schema, source.columns)
    unread = {name: "" for name in schema.inputs if name not in columns}
    with open_list_file(file, schema, build_read_options(source, unread)) as reader:
        if missing := [column for name, column in columns.items() if name not in reader.table.mapping]:
            raise build_missing_columns_error(missing, reader.table.labels.values())
        reader.table.count_rows()
        for batch in reader.iter_batches(batch_size):
            # A pulled row is whole, so a key that a JSON row leaves out is empty.
            cells = batch.with_columns(pl.col(list(columns)).fill_null(""))
            messages = []
            for index, row in enumerate(reader.read_rows(cells)):
                if type(row.message) is Poison:
                    attach_row(row.message, cells.select(list(columns)).row(index, named=True))
                    _locate_error(row.message, row.number)
                if row.message and row.repeated_number is None:
                    messages.append(row.message)
            yield messages


def build_read_options(source: FileSource, further_columns: dict[str, str]) -> ReadOptions:
    options = {name: value for name, value in asdict(source).items() if name not in ("url", "other_origins")}
    options["columns"] = source.columns | further_columns
    return ReadOptions(**options)


def _apply_secret(source: FileSource, secret: str) -> tuple[str, dict[str, str]]:
    """Return the URL and the headers to send."""
    if SECRET_PLACEHOLDER in source.url:
        if not secret:
            raise Refused(f"`source.url` has {SECRET_PLACEHOLDER}, and the list has no secret.")
        return source.url.replace(SECRET_PLACEHOLDER, quote(secret, safe="")), {}
    if secret and source.other_origins:
        raise Refused("A secret that is sent as a header cannot be combined with `other_origins`, which would get it.")
    return source.url, {"Authorization": secret} if secret else {}


def _locate_error(poison: Poison, row_number: int) -> None:
    reason = poison.reason
    if not reason.field:
        # The row is broken as a whole, as where a file is cut short, so the file cannot prove that an entry is gone.
        poison.key = None
    reason.text = f"Row {row_number}{reason.field and f', {reason.field}'}: {reason.text}"
