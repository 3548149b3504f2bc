"""Reads a pulled source of any type."""

from collections.abc import Callable
from typing import Any

from handbook.definitions.catalog import Catalog
from handbook.definitions.format import FileSource, HttpSource, SqlSource
from handbook.pulls.base import Batches, PullRequest
from handbook.pulls.feed import iter_feed_batches
from handbook.pulls.file import iter_file_batches
from handbook.pulls.query import iter_sql_batches

_READER_BY_SOURCE_TYPE: dict[type, Callable[[Catalog, Any, Any, PullRequest], Batches]] = {
    FileSource: iter_file_batches,
    HttpSource: iter_feed_batches,
    SqlSource: iter_sql_batches,
}


def iter_batches(catalog: Catalog, list_name: str, request: PullRequest) -> Batches:
    schema = catalog[list_name]
    source = schema.definition.source
    return _READER_BY_SOURCE_TYPE[type(source)](catalog, schema, source, request)
