"""Typed fields, column mappings and formats, without a database."""

import datetime as dt
import io
import subprocess
import sys
import zipfile
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from core.errors import InvalidInput
from core.tables import text
from core.tables.constants import KEY, PROBLEM
from core.tables.number_columns import read_numbers
from core.tables.numbers import NumberError, parse_number
from core.tables.options import ReadOptions
from core.tables.proposals import propose_title
from core.tables.rows import RowReader
from core.tables.schema import FileField, FileSchema


def open_reader(content, options=None, **kinds):
    fields = [FileField("id", "identifier"), *(FileField(name, kind) for name, kind in kinds.items())]
    schema = FileSchema(scope="test", fields=fields, key_fields=["id"])
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    return RowReader(file, schema, options or ReadOptions())


def parse_rows(content, options=None, **kinds):
    """Return each row's key and fields, or its problem."""
    reader = open_reader(content, options, **kinds)
    rows = pl.concat(map(reader.parse_batch, reader.iter_batches()))
    return [problem or tuple(values) for problem, *values in rows.select(PROBLEM, KEY, *kinds).iter_rows()]


def write_workbook(write_cells):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        write_cells(book, book.add_worksheet())
    return file.getvalue()


def write_parquet(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "cell", "expected", "invalid_cell"),
    [
        ("integer", "1 500,0", "1500", "1.5"),
        ("float", "-8.30", "-8.3", "north"),
        ("number", "-", "", "--"),
        ("boolean", "Yes", "true", "maybe"),
        ("date", "31.01.2024", "2024-01-31", "2024-02-30"),
        ("timestamp", "2024-01-31 12:00+02:00", "2024-01-31T10:00:00Z", "noon"),
        ("translations", '{"fr": "Vienne", "de": "Wien"}', '{"de":"Wien","fr":"Vienne"}', "Wien"),
        ("reference", "007", "007", "4.00638E+12"),
        ("text", "\\N", "", "#N/A"),
    ],
)
def test_each_kind_gives_canonical_text_or_a_reason(kind, cell, expected, invalid_cell):
    valid, problem = parse_rows(f"id\tx\na\t{cell}\nb\t{invalid_cell}\n", x=kind)
    assert valid == ("a", expected)
    assert invalid_cell in problem


def test_one_column_fills_two_fields_and_two_columns_form_the_key():
    content = "Country,Location,Name,note\nAD,CAN,Northby,n/a\nA:O,100%,Southby,x\nAO,,Eastby,x\n"
    options = ReadOptions(columns={"country": "country"}, key_columns=["Country", "Location"], null_values=["n/a"])
    assert parse_rows(content, options, country="reference", note="text") == [
        ("AD:CAN", "AD", ""),
        ("A%3AO:100%25", "A:O", "x"),
        "A value is required.",
    ]


def test_a_field_can_be_left_out_or_take_the_second_of_two_equal_titles():
    reader = open_reader(
        "id,name,name,note\n", ReadOptions(columns={"name": "name (2)", "note": ""}), name="text", note="text"
    )
    assert reader.table.mapping == {"id": "id", "name": "name (2)"}
    assert reader.table.ignored == ["name", "note"]


@pytest.mark.parametrize(
    ("content", "columns", "cause"),
    [
        ("alpha2,English\naa,Afar\nid,Indonesian\n", {}, "It has “alpha2”, “English”"),
        ("ISO\tCountry\tLanguages\nAD\tAndorra\tca\nIN\tIndia\ten,hi,bn,te,mr\n", {}, "“ISO”, “Country”, “Languages”"),
        ("id,name\n", {"nmae": "name"}, "unknown field “nmae”"),
        ("id,name\n", {"name": "English"}, "lacks the required column “English”"),
    ],
)
def test_a_mapping_error_quotes_the_real_header(content, columns, cause):
    with pytest.raises(InvalidInput, match=cause):
        open_reader(content, ReadOptions(columns=columns), name="text")


def test_a_json_object_is_not_text_but_its_member_can_be_mapped():
    content = '[{"id": "XK", "name": {"common": "Kosovo", "official": "Republic of Kosovo"}}]'
    assert "“name” must be text" in parse_rows(content, name="text")[0]
    assert parse_rows(content, ReadOptions(columns={"name": "name.common"}), name="text") == [("XK", "Kosovo")]
    assert parse_rows('{"id": 1, "name": {"de": "Wien"}}', name="translations") == [("1", '{"de":"Wien"}')]


def test_a_json_key_that_first_appears_in_a_later_block_is_read(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 12)
    assert parse_rows('{"id": "a"}\n{"id": "b", "Size": 1.125}\n', size="number") == [("a", None), ("b", "1.125")]


def test_the_decimal_mark_comes_from_any_number_field_anywhere_in_the_file(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 32)
    start, kinds = "id\tprice\tstock\na\t1\t330.000\n" + "b\t1\t1\n" * 20, {"price": "number", "stock": "number"}
    assert parse_rows(start + "c\t19,99\t1\n", **kinds)[0] == ("a", "1", "330000")
    assert "--decimal-mark" in parse_rows(start, **kinds)[0]
    assert "--decimal-mark" in parse_rows(start + "c\t19,99\t0.5\n", **kinds)[0]


def test_a_native_number_neither_follows_nor_sets_the_decimal_mark():
    content = '{"id": "a", "x": 2.375}\n{"id": "b", "x": "1.500"}\n{"id": "c", "x": 9.5}\n'
    assert "ambiguous" in parse_rows(content, x="number")[1]
    assert parse_rows(content + '{"id": "d", "x": "12,5"}', x="number")[:2] == [("a", "2.375"), ("b", "1500")]


@given(
    st.lists(st.from_regex(r"-?[0-9]{1,4}([.,][0-9]{1,4})?", fullmatch=True)), st.sampled_from(["point", "comma", None])
)
def test_a_column_parses_as_its_single_values_do(cells, decimal_mark):
    def parse_or_none(cell):
        try:
            return parse_number(cell, decimal_mark)
        except NumberError:
            return None

    assert read_numbers(pl.Series(cells, dtype=pl.String), decimal_mark)["value"].to_list() == list(
        map(parse_or_none, cells)
    )


def test_two_stray_quotes_do_not_join_rows():
    content = 'id\ttitle\tbrand\n1\t"Old Mill\ta\n2\tPlain\tb\n3\tPipe 5"\tc\n4\t"Two\nlines"\td\n'
    expected = [("1", '"Old Mill'), ("2", "Plain"), ("3", 'Pipe 5"'), ("4", "Two\nlines")]
    assert parse_rows(content, title="text") == expected
    problem, *rest = parse_rows(content.replace("\t", ","), title="text")
    assert "quoted cell is not closed" in problem
    assert rest == expected[1:]


def test_parquet_values_keep_their_types():
    frame = pl.DataFrame(
        {
            "ID": [82.0, None],
            "price": [Decimal("2.375"), None],
            "day": [dt.date(2024, 2, 1), None],
            "at": [dt.datetime(2024, 2, 1, 12, tzinfo=dt.UTC), None],
            "region": [{"id": "007"}, None],
            "names": [{"de": "Wien"}, None],
            "raw": [b"'=x", b"\xff"],
        }
    )
    kinds = {"price": "number", "day": "date", "at": "timestamp", "region_id": "reference", "names": "translations"}
    valid, problem = parse_rows(write_parquet(frame), **kinds, raw="text")
    assert valid == ("82", "2.375", "2024-02-01", "2024-02-01T12:00:00Z", "007", '{"de":"Wien"}', "'=x")
    assert "not text" in problem
    with pytest.raises(InvalidInput, match="not readable Parquet"):
        open_reader(write_parquet(frame)[:-20])


def test_a_workbook_number_keeps_the_zeros_that_its_format_shows():
    def write_cells(book, sheet):
        sheet.write_row(2, 1, ["id", "ean", "stock"])
        for column, (number, code) in enumerate([(2035, "00000"), (417, "000\\-00"), (7, "000")], 1):
            sheet.write(3, column, number, book.add_format({"num_format": code}))

    assert parse_rows(write_workbook(write_cells), ean="identifier", stock="number") == [("02035", "004-17", "7")]


def test_an_unsaved_formula_and_an_overflowing_time_fail_only_their_rows():
    def write_cells(book, sheet):
        sheet.write_column(0, 0, ["id", "placeholder", "empty", "time", "saved"])
        sheet.write(0, 1, "x")
        sheet.write_formula(1, 1, "=1+1")
        sheet.write_formula(2, 1, "=1+1", value="")
        sheet.write(3, 1, 1e10, book.add_format({"num_format": "[h]:mm"}))
        sheet.write_formula(4, 1, "=1+1", value=2)

    placeholder, empty, time, saved = parse_rows(write_workbook(write_cells), x="number")
    assert "formula with no saved value" in placeholder
    assert "formula with no saved value" in empty
    assert "overflows its time format" in time
    assert saved == ("saved", "2")


READ_WITH_MEMORY_CAP = """
import resource, sys
from core.tables.reader import open_table
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
open_table(open(sys.argv[1], "rb"), columns=["id"])
"""


def test_a_workbook_that_repeats_one_long_string_is_rejected_under_a_memory_cap(tmp_path):
    content = write_workbook(lambda book, sheet: sheet.write_column(0, 0, ["id", *["x" * 32_000] * 10_000]))
    assert sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) < 2**20
    (path := tmp_path / "repeated.xlsx").write_bytes(content)
    command = [sys.executable, "-c", READ_WITH_MEMORY_CAP, path]
    result = subprocess.run(command, capture_output=True, text=True, env={"POLARS_MAX_THREADS": "2"})
    assert "InvalidInput: The workbook's cells hold over 200 MiB of text" in result.stderr


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("alpha2", "ISO3166-1-Alpha-2"),
        ("latitude", "lat"),
        ("longitude", "lng"),
        ("minor_units", "MinorUnit"),
        ("zone", None),
    ],
)
def test_a_similar_title_is_proposed(field, expected):
    assert propose_title(field, ["ISO3166-1-Alpha-3", "ISO3166-1-Alpha-2", "lat", "lng", "MinorUnit"]) == expected
