import datetime as dt
import io

import polars as pl
import pytest

from core.tables.dates import read_dates
from core.tables.number_columns import read_numbers
from core.tables.numbers import AmbiguousNumberError, detect_decimal_mark, parse_number
from core.tables.options import ReadOptions
from core.tables.reader import Table
from core.tables.schema import FileField, FileSchema


def parse_column(kind, values, delimiter=",", **options):
    content = f"key{delimiter}x\n" + "".join(f'k{delimiter}"{value}"\n' for value in values)
    schema = FileSchema(scope="", fields=[FileField("key"), FileField("x", kind.removesuffix("s"))])
    table = Table(io.BytesIO(content.encode()), schema, ReadOptions(**options))
    (batch,) = table.batches()
    read = getattr(table, kind)(batch["x"])
    return ["ambiguous" if "ambiguous" in (problem or "") else str(value) for value, problem in read.rows()]


NUMBERS = {
    "1234.5": ["1234.50", "1234,5", "1,234.5", "1.234,50", "1 234,5", "1\u202f234,5", "1'234.5", "1.2345E+03"],
    "-12.5": ["-12.5", "\u221212.5", "(12.50)", "12,5-", "-$12.50", "$-12.5", "(12,50 €)", "-012.5"],
    "1234567": ["1,234,567", "1.234.567", "12,34,567", "+1234567", "1234567.0", "１２３４５６７"],
    "0": ["0", "-0", "0,00", "000", "-0.0", "0e0"],
    "0.125": ["0,125", ".125", "1.25e-1"],
    "1200": ["1200", "1200.00", "1.2e3", "1,200e3"],
    "1.234": ["1.234"],
    "123456789012345679": ["123456789012345679", "123 456 789 012 345 679"],
}


@pytest.mark.parametrize("number", NUMBERS)
def test_every_notation_of_a_number_gives_the_same_text(number):
    assert set(read_numbers(pl.Series(NUMBERS[number]), "point").rows()) == {(number, None)}


@pytest.mark.parametrize("cell", ["NaN", "inf", "n/a", "-", "12 kg", "5%", "1,2,3", "1.2.3", "12 34", "--5", "1e999"])
def test_what_is_not_a_number_is_rejected_by_name(cell):
    ((value, problem),) = read_numbers(pl.Series([cell])).rows()
    assert value is None
    assert f"“{cell}”" in problem


@pytest.mark.parametrize("read", [read_numbers, read_dates])
def test_an_empty_cell_is_neither_a_value_nor_a_problem(read):
    assert read(pl.Series([None, ""])).rows() == [(None, None)] * 2
    assert read(pl.Series([], dtype=pl.String)).rows() == []


@pytest.mark.parametrize(
    ("values", "delimiter", "expected"),
    [
        (["1,234", "1.234", "12,5"], ";", ["1.234", "1234", "12.5"]),
        (["1,234", "1.234", "12.5"], ";", ["1234", "1.234", "12.5"]),
        (["1,234", "1.234", "12"], ";", ["ambiguous", "ambiguous", "12"]),
        (["1,234", "1.234", "12"], ",", ["ambiguous", "ambiguous", "12"]),
        (["1,234", "1.234", "1,5", "1.5"], ",", ["ambiguous", "ambiguous", "1.5", "1.5"]),
    ],
)
def test_a_number_that_reads_both_ways_follows_its_file_or_is_rejected(values, delimiter, expected):
    assert parse_column("numbers", values, delimiter) == expected


def test_our_own_csv_export_has_decimal_points():
    schema = FileSchema(scope="", fields=[FileField("x", "float")], export_titles=["x", "is_archived"])
    table = Table(io.BytesIO(b"x,is_archived\n52.517,false\n"), schema, ReadOptions())
    assert table.numbers(table.preview()["x"])["value"].to_list() == ["52.517"]


def test_a_true_number_is_not_taken_for_thousands_beside_text_with_a_comma():
    schema = FileSchema(scope="", fields=[FileField("x", "float")])
    table = Table(io.BytesIO(b'{"x": 1.234}\n{"x": "12,5"}'), schema, ReadOptions())
    assert table.numbers(table.preview()["x"])["value"].to_list() == ["1.234", "12.5"]


def test_every_notation_of_a_date_gives_the_same_day():
    spellings = [
        *["2024-01-31", "2024/1/31", "20240131", "2024-01-31T23:30:00.5+05:00", "2024-01-31 00:00:00"],
        *["31/01/2024", "1/31/2024", "31.01.2024", "31. 1. 2024", "1/31/2024 12:00 AM"],
        *["31 Jan 2024", "31-JAN-2024", "January 31, 2024", "Wednesday, 31st of January 2024", "Jan. 31 2024"],
    ]
    assert set(read_dates(pl.Series(spellings)).rows()) == {(dt.date(2024, 1, 31), None)}


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("01/02/2024", "day or the month"),
        ("31/01/24", "no century"),
        ("45322", "day number"),
        ("2023-02-29", "not a date"),
        ("2024-31-01", "not a date"),
        ("Jan Feb 2024", "not a date"),
        ("soon", "not a date"),
    ],
)
def test_a_doubtful_date_is_rejected_with_its_cause(cell, cause):
    ((value, problem),) = read_dates(pl.Series([cell])).rows()
    assert value is None
    assert cause in problem


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        (["31/01/2024"], "2024-02-01"),
        (["01/31/2024"], "2024-01-02"),
        (["31 Jan 2024", "03/03/2024"], "ambiguous"),
        (["31/01/2024", "01/31/2024"], "ambiguous"),
    ],
)
def test_a_date_that_reads_both_ways_follows_its_file_or_is_rejected(others, expected):
    assert parse_column("dates", ["01/02/2024", *others])[0] == expected


def test_the_user_can_settle_the_decimal_mark_and_the_date_order():
    assert parse_column("numbers", ["1.234"], decimal_mark="comma") == ["1234"]
    assert parse_column("dates", ["01/02/2024", "1 Feb 2024"], date_order="mdy") == ["2024-01-02", "2024-02-01"]


@pytest.mark.parametrize("number", NUMBERS)
def test_a_single_value_parses_by_the_same_rules(number):
    assert {parse_number(text, "point") for text in NUMBERS[number]} == {number}


def test_a_single_ambiguous_value_needs_a_decimal_mark():
    with pytest.raises(AmbiguousNumberError, match=r"330\.000"):
        parse_number("330.000")
    assert parse_number("330.000", "comma") == "330000"
    assert [detect_decimal_mark(text) for text in ("12,5", "1,234,567", "1.234", "7")] == ["comma", "point", None, None]
