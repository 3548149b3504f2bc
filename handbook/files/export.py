"""A whole list as a file, archived entries included, in the state of one position of the change feed."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import orjson
from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse
from django.utils.cache import get_conditional_response
from django.utils.http import content_disposition_header
from xxhash import xxh3_128_hexdigest

from core.fields.kinds import RFC_3339, FieldKind, parse_date
from core.tables.export import CONTENT_TYPES, Column, ColumnType, ExportFormat, build_export_response, iter_export
from handbook.definitions.schema import ListSchema
from handbook.models import ReferenceList
from handbook.publishing.feed import get_list_position
from handbook.replica import history

CURSOR_HEADER = "Refdesk-Cursor"

_COLUMN_TYPES: dict[FieldKind, ColumnType] = {
    FieldKind.INTEGER: "integer",
    FieldKind.FLOAT: "float",
    FieldKind.NUMBER: "number",
    FieldKind.BOOLEAN: "boolean",
    FieldKind.DATE: "date",
    FieldKind.TIMESTAMP: "timestamp",
    FieldKind.TRANSLATIONS: "json",
}
_PYTHON_TYPES = {"integer": int, "float": float, "boolean": bool, "json": dict}


class ListExport:
    """Changes that commit after it is created never show, however long the reading takes."""

    def __init__(self, schema: ListSchema, file_format: ExportFormat, as_of: datetime | None = None) -> None:
        self._schema, self._file_format = schema, file_format
        self.position = get_list_position(schema.name, as_of)
        self._as_of = as_of and as_of.astimezone(UTC)

    def iter_chunks(self) -> Iterator[bytes]:
        if self._file_format == ExportFormat.JSONL:
            return (f"{page}\n".encode() for page in self._iter_pages())
        columns = self._get_columns()
        return iter_export(self._file_format, columns, self._iter_rows(columns))

    def build_response(self, request: HttpRequest) -> HttpResponseBase:
        """A download, or 304 if the request's `If-None-Match` has its ETag."""
        kinds = [(name, field.kind) for name, field in self._schema.fields.items()]
        etag = f'W/"{xxh3_128_hexdigest(orjson.dumps([*self.position, self._file_format, kinds]))}"'
        response = get_conditional_response(request, etag=etag) or self._build_download()
        response["ETag"], response[CURSOR_HEADER] = etag, self.position.cursor
        response["Cache-Control"] = "private, no-cache"
        return response

    def _build_download(self) -> StreamingHttpResponse:
        if self._file_format != ExportFormat.JSONL:
            columns = self._get_columns()
            return build_export_response(self._schema.name, self._file_format, columns, self._iter_rows(columns))
        disposition = content_disposition_header(as_attachment=True, filename=f"{self._schema.name}.jsonl")
        return StreamingHttpResponse(
            self.iter_chunks(),
            content_type=CONTENT_TYPES[self._file_format],
            headers={"Content-Disposition": disposition},
        )

    def _iter_pages(self) -> Iterator[str]:
        return history.iter_pages_until(self._schema.name, self.position.change_id)

    def _iter_states(self) -> Iterator[str]:
        return history.split_pages(self._iter_pages())

    def _iter_rows(self, columns: list[Column]) -> Iterator[list[Any]]:
        for state in map(orjson.loads, self._iter_states()):
            yield [_format_text(state.get(name)) if type_ == "text" else state.get(name) for name, type_ in columns]

    def _get_columns(self) -> list[Column]:
        types = {name: _COLUMN_TYPES.get(field.kind, "text") for name, field in self._schema.fields.items()}
        if self._as_of and ReferenceList.objects.filter(name=self._schema.name, updated_at__gt=self._as_of).exists():
            # A field may have had another kind then. Its column is text.
            for state in map(orjson.loads, self._iter_states()):
                types |= {name: "text" for name, type_ in types.items() if not _has_type(state.get(name), type_)}
        if history.has_successors(self._schema.name, self.position.change_id):
            types["replaced_by"] = "text"
        standard = [Column("replica_version", "integer"), Column("id"), Column("is_archived", "boolean")]
        return [*standard, *(Column(name, type_) for name, type_ in types.items())]


def _format_text(value: Any) -> str | None:
    return value if value is None or type(value) is str else orjson.dumps(value).decode()


def _has_type(value: Any, column_type: ColumnType) -> bool:
    if value is None or type(value) is not _PYTHON_TYPES.get(column_type, str):
        return value is None
    if column_type == "date":
        try:
            return bool(parse_date(value) == value)
        except ValueError:
            return False
    return column_type != "timestamp" or bool(RFC_3339.fullmatch(str(value)))
