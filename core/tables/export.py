"""Streaming typed rows as JSON Lines, CSV or Parquet, in memory that does not grow with the row count."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

import orjson
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from core.errors import InvalidInput
from core.tables.csv_export import ROWS_PER_CHUNK, iter_csv_chunks

PARQUET_ROW_GROUP_SIZE = 20_000
READ_BYTES = 2**20

type ColumnType = Literal["text", "integer", "float", "number", "boolean", "date", "timestamp", "json"]
type Rows = Iterable[Sequence[Any]]


class ExportFormat(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    PARQUET = "parquet"


class Column(NamedTuple):
    """A column of an export. Any value may be None; otherwise its Python type follows from `type`.

    `number` is a Decimal or its text, and is written as text so that no digit is lost. `date` and `timestamp` are
    `date` and aware `datetime` objects, or ISO 8601 text. `json` is anything that orjson serializes, including an
    `orjson.Fragment`; it is nested in JSON Lines, and is JSON text in CSV and Parquet.
    """

    name: str
    type: ColumnType = "text"


CONTENT_TYPES = {
    ExportFormat.JSONL: "application/x-ndjson",
    ExportFormat.CSV: "text/csv; charset=utf-8",
    ExportFormat.PARQUET: "application/vnd.apache.parquet",
}


def iter_export(file_format: ExportFormat, columns: Sequence[Column], rows: Rows) -> Iterator[bytes]:
    """Yield the bytes of the file. `rows` hold values in the order of `columns`, and are read on the calling thread."""
    match file_format:
        case ExportFormat.JSONL:
            return _iter_json_lines(columns, rows)
        case ExportFormat.CSV:
            return _iter_csv(columns, rows)
        case ExportFormat.PARQUET:
            return _iter_parquet(columns, rows)


def build_export_response(
    file_stem: str, file_format: ExportFormat, columns: Sequence[Column], rows: Rows
) -> StreamingHttpResponse:
    """Return a download named `<file_stem>.<file_format>`. A lazy `rows` is read after the view has returned."""

    def iter_content() -> Iterator[bytes]:
        if file_format == ExportFormat.CSV:
            # Without the byte-order mark, Excel reads the file in a legacy code page.
            yield "\ufeff".encode()
        yield from iter_export(file_format, columns, rows)

    disposition = content_disposition_header(as_attachment=True, filename=f"{file_stem}.{file_format}")
    return StreamingHttpResponse(
        iter_content(), content_type=CONTENT_TYPES[file_format], headers={"Content-Disposition": disposition}
    )


def write_export(path: Path, file_format: ExportFormat, columns: Sequence[Column], rows: Rows) -> None:
    """Write the export to `path`, which is replaced only by a complete file. Raises `InvalidInput` on an OS error."""
    write_atomically(path, iter_export(file_format, columns, rows))


def write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    """Replace `path` with `chunks`, or leave it as it was and raise `InvalidInput`."""
    try:
        if path.exists() and not path.is_file():
            # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
            _write_chunks(path, chunks)
            return
        target = path.resolve()
        with TemporaryDirectory(dir=target.parent, prefix=".refdesk-") as directory:
            _write_chunks(partial := Path(directory, "partial"), chunks)
            partial.replace(target)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from error


def _write_chunks(path: Path, chunks: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(chunks)


def _format_number(value: Any) -> str:
    return value if isinstance(value, str) else format(value, "d" if isinstance(value, int) else "f")


def _format_json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_UTC_Z).decode()


def _format_iso(value: Any) -> str:
    return value if isinstance(value, str) else _format_json(value).strip('"')


_JSON_FORMATTERS: dict[ColumnType, Callable[[Any], str]] = {"number": _format_number}
_PARQUET_FORMATTERS = _JSON_FORMATTERS | {"json": _format_json, "date": _format_iso, "timestamp": _format_iso}
_CSV_FORMATTERS = _PARQUET_FORMATTERS | {"boolean": _format_json}


def _format_rows(columns: Sequence[Column], rows: Rows, formatters: dict[Any, Callable[[Any], str]]) -> Rows:
    formatter_by_index = {index: formatters[type_] for index, (_, type_) in enumerate(columns) if type_ in formatters}
    for row in rows:
        values = list(row)
        for index, formatter in formatter_by_index.items():
            if values[index] is not None:
                values[index] = formatter(values[index])
        yield values


def _iter_json_lines(columns: Sequence[Column], rows: Rows) -> Iterator[bytes]:
    names, option = [column.name for column in columns], orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE
    for batch in batched(_format_rows(columns, rows, _JSON_FORMATTERS), ROWS_PER_CHUNK, strict=False):
        yield b"".join([orjson.dumps(dict(zip(names, row, strict=True)), option=option) for row in batch])


def _iter_csv(columns: Sequence[Column], rows: Rows) -> Iterator[bytes]:
    chunks = iter_csv_chunks([column.name for column in columns], _format_rows(columns, rows, _CSV_FORMATTERS))
    return map(str.encode, chunks)


def _iter_parquet(columns: Sequence[Column], rows: Rows) -> Iterator[bytes]:
    """Parquet's footer indexes the whole file, so the batches go through temporary files before the first byte."""
    import polars as pl  # Polars must not load with Django.

    types = {"integer": pl.Int64, "float": pl.Float64, "boolean": pl.Boolean}
    schema = {name: types.get(type_, pl.String) for name, type_ in columns}
    dates = pl.col([name for name, type_ in columns if type_ == "date"]).str.to_date("%Y-%m-%d")
    timestamps = pl.col([name for name, type_ in columns if type_ == "timestamp"]).str.to_datetime(
        "%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", time_zone="UTC"
    )
    with TemporaryDirectory() as directory:
        parts: list[Path] = []
        for batch in batched(_format_rows(columns, rows, _PARQUET_FORMATTERS), PARQUET_ROW_GROUP_SIZE, strict=False):
            parts.append(Path(directory, f"{len(parts)}.parquet"))
            pl.DataFrame(batch, schema=schema, orient="row").write_parquet(parts[-1], compression="lz4")
        frame = pl.scan_parquet(parts, glob=False) if parts else pl.LazyFrame(schema=schema)
        output_path = Path(directory, "export.parquet")
        frame.with_columns(dates, timestamps).sink_parquet(output_path, row_group_size=PARQUET_ROW_GROUP_SIZE)
        with output_path.open("rb") as file:
            while chunk := file.read(READ_BYTES):
                yield chunk
