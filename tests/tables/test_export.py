import io
from datetime import UTC, date, datetime
from decimal import Decimal

import orjson
import polars as pl
import pytest

from core.errors import InvalidInput
from core.tables import export
from core.tables.export import Column, ExportFormat, build_export_response, iter_export, write_export

TYPES = ("text", "integer", "float", "number", "boolean", "date", "timestamp", "json")
COLUMNS = [Column(name, name) for name in TYPES]
DAY, NOON = date(2024, 1, 2), datetime(2024, 1, 2, 12, tzinfo=UTC)
ROWS = [
    ("=A1", 7, 0.5, Decimal("1E+3"), True, DAY, NOON, {"de": "x"}),
    ("007", -1, 2.0, "2.375", False, "2024-01-02", "2024-01-02T12:00:00Z", orjson.Fragment("[1]")),
    (None,) * 8,
]


def export_bytes(file_format, rows=ROWS):
    return b"".join(iter_export(file_format, COLUMNS, iter(rows)))


def test_json_lines_keep_types_and_nest_json():
    first, second, nulls = map(orjson.loads, export_bytes(ExportFormat.JSONL).splitlines())
    assert list(first.values()) == ["=A1", 7, 0.5, "1000", True, "2024-01-02", "2024-01-02T12:00:00Z", {"de": "x"}]
    assert second["json"] == [1]
    assert nulls == dict.fromkeys(TYPES)


def test_a_csv_download_is_safe_in_a_spreadsheet():
    response = build_export_response("parts", ExportFormat.CSV, COLUMNS, ROWS)
    assert response["Content-Disposition"] == 'attachment; filename="parts.csv"'
    assert response.getvalue().decode().splitlines() == [
        "\ufeff" + ",".join(TYPES),
        '\'=A1,7,0.5,1000,true,2024-01-02,2024-01-02T12:00:00Z,"{""de"":""x""}"',
        "007,-1,2.0,2.375,false,2024-01-02,2024-01-02T12:00:00Z,[1]",
        ",,,,,,,",
    ]


def test_parquet_is_typed_and_ordered_across_batches(monkeypatch):
    monkeypatch.setattr(export, "PARQUET_ROW_GROUP_SIZE", 1)
    frame = pl.read_parquet(io.BytesIO(export_bytes(ExportFormat.PARQUET)))
    assert frame.rows() == [
        ("=A1", 7, 0.5, "1000", True, DAY, NOON, '{"de":"x"}'),
        ("007", -1, 2.0, "2.375", False, DAY, NOON, "[1]"),
        (None,) * 8,
    ]
    assert pl.read_parquet(io.BytesIO(export_bytes(ExportFormat.PARQUET, []))).schema == frame.schema


def test_a_failed_write_leaves_the_previous_file(tmp_path):
    def iter_failing_rows():
        yield ROWS[0]
        raise OSError(28, "No space left on device")

    write_export(path := tmp_path / "parts.jsonl", ExportFormat.JSONL, COLUMNS, ROWS)
    with pytest.raises(InvalidInput, match="No space left"):
        write_export(path, ExportFormat.JSONL, COLUMNS, iter_failing_rows())
    assert path.read_bytes() == export_bytes(ExportFormat.JSONL)
    assert list(tmp_path.iterdir()) == [path]
