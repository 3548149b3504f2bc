"""The rows of a registered source's paged JSON feed."""

from collections.abc import Callable, Generator
from contextlib import closing
from itertools import batched
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string

from core.fields.kinds import FieldKind
from core.fields.paths import JsonPath, parse_path, resolve_path
from handbook.definitions.catalog import Catalog
from handbook.definitions.format import HttpSource
from handbook.definitions.schema import ListSchema
from handbook.events.messages import Poison, RejectionReason
from handbook.events.reader import RowReader
from handbook.formats.logical_types import format_text
from handbook.pulls.base import Batches, PulledMessage, PullRequest, attach_row, get_columns


def iter_feed_batches(catalog: Catalog, schema: ListSchema, source: HttpSource, request: PullRequest) -> Batches:
    read_row = make_row_reader(catalog, schema, source)
    with closing(iter_feed_rows(source, request)) as rows:
        for batch in batched(rows, request.batch_size, strict=False):
            yield list(map(read_row, batch))


def make_row_reader(catalog: Catalog, schema: ListSchema, source: HttpSource) -> Callable[[Any], PulledMessage]:
    paths = {name: parse_path(path) for name, path in get_columns(catalog, schema, source.paths).items()}
    reader = RowReader(schema, paths)
    text_paths = [path for name, path in paths.items() if schema.inputs[name].kind == FieldKind.TEXT]
    return lambda row: attach_row(_read_row(reader, row, text_paths), row)


def iter_feed_rows(source: HttpSource, request: PullRequest) -> Generator[Any]:
    return import_string(settings.HANDBOOK_FEED_READER)(  # type: ignore[no-any-return]
        source_name=source.source,
        feed_name=source.feed,
        acting_user=request.acting_user,
        job_id=request.job_id,
        on_wait=request.on_wait,
    )


def _read_row(reader: RowReader, row: Any, text_paths: list[JsonPath]) -> PulledMessage:
    if type(row) is not dict:
        return Poison(reader.schema.name, None, RejectionReason("not_an_object", "The row is not a JSON object."))
    # A text field takes a number, as it does from a file or a query.
    for path in text_paths:
        if type(parent := resolve_path(row, path[:-1])) is dict and (value := parent.get(path[-1])) is not None:
            parent[path[-1]] = value if type(value) is str else format_text(value)
    return reader.read_row(row)
