"""Ordinary files that must not load wrong, previews that must be true, and errors files that must load back."""

import csv
import io
from collections import Counter

import pytest
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from core.tables.options import ReadOptions
from ingestion.entities.jobs.loading import preview_load
from ingestion.entities.models import get_entity_type
from tests.entities.support import (
    build_workbook,
    define_entity_type,
    download_errors,
    get_errors,
    get_stored_attributes,
    load_file,
    run_job,
    submit_load,
)

THOUSANDS_POINT = [["key", "title", "price", "stock"], ["A", "Lamp", "19,99", "1.500"], ["B", "Fuse", "7,25", "12"]]


@pytest.fixture(autouse=True)
def product(db):
    return define_entity_type(
        "product", title="text", ean="identifier", price="number", stock="number", released="date"
    )


def build_csv(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        build_csv(THOUSANDS_POINT, "\t"),
        build_workbook(THOUSANDS_POINT),
        'key,title,price,stock\nA,Lamp,19.99,"1,500"\nB,Fuse,7.25,12\n',
    ],
    ids=["tsv", "xlsx", "csv"],
)
def test_the_price_column_settles_the_stock_column(content):
    load_file(content)
    assert get_stored_attributes("stock") == {"A": "1500", "B": "12"}


def test_a_key_that_a_spreadsheet_rounded_is_rejected():
    [(_, columns, reason)] = get_errors(load_file("key,title,ean\n4.00638E+12,Lamp,4.00638E+12\n"))
    assert columns == "key, ean"
    assert "spreadsheet has rounded" in reason


def test_a_missing_column_keeps_stored_values_unless_they_are_to_be_cleared():
    load_file("key,title,price\nA,Lamp,5\n")
    job = load_file("key,title,cost\nA,Desk lamp,6\n")
    assert get_stored_attributes("price") == {"A": "5"}
    assert job.result["ignored_columns"] == ["cost"]
    load_file("key,title,cost\nA,Desk lamp,6\n", read_options=ReadOptions(clear_missing=True))
    assert get_stored_attributes("price") == {"A": None}


def test_a_required_column_may_be_missing_only_for_stored_records():
    define_entity_type("product", title={"kind": "text", "required": True}, price="number")
    load_file("key,title\nA,Lamp\n")
    assert get_errors(load_file("key,price\nA,5\nB,6\n")) == [(3, "title", "A value is required.")]
    assert get_stored_attributes() == {"A": {"title": "Lamp", "price": "5"}}


def test_a_workbooks_errors_file_keeps_a_native_number():
    job = load_file(build_workbook([["key", "price", "stock"], ["V2", 2.375, "?"], ["V3", "12,50 EUR", 1]]))
    load_file(download_errors(job).replace(" EUR", "").replace("?", "1"))
    assert get_stored_attributes("price") == {"V2": "2.375", "V3": "12.5"}


def test_an_errors_file_keeps_values_that_other_rows_or_options_settled():
    content = (
        "title\tkey\tnote\tprice\treleased\tstock\nOne\tD1\t\t12,50\t25/03/2024\t1\nn/a\tD2\tx\t1.250\t03/04/2024\t?\n"
    )
    errors_file = download_errors(load_file(content, read_options=ReadOptions(null_values=["n/a"])))
    assert (
        errors_file.splitlines()[0] == "\ufefftitle;key;note;price;released;stock;error_row;error_column;error_reason"
    )
    load_file(errors_file.replace(";?;", ";2;"))
    expected = {"title": None, "ean": None, "price": "1250", "stock": "2", "released": "2024-04-03"}
    assert get_stored_attributes()["D2"] == expected


@pytest.mark.parametrize(
    ("content", "kept_text"),
    [
        ("key,title\nA,Lamp,red,large\n", "red,large"),
        ("key,title,note\nA,Lamp\n", "A,Lamp"),
        ('key,title\n"A,Lamp\n', "Lamp"),
        ("key,title\nA,La\0mp\n", "mp"),
        ("key,title,stock\nTotal,,5\n", "Total"),
        ("key,title\nA,#N/A\n", "#N/A"),
        ('{"key": "A", "title": ["x"]}\n{"key": "B", oops}\n', "oops"),
        (build_workbook([["key", "title"], [123456789012345678, "Lamp"]]), "1.23456789012346e+17"),
        (build_workbook([["key", "price", "stock"], ["A", 9.5, "1.500"]]), "1.500"),
    ],
    ids=["long", "short", "quote", "nul", "totals", "error", "json", "rounded", "ambiguous"],
)
def test_an_uncorrected_row_loses_no_cell_and_is_rejected_again(content, kept_text):
    first = load_file(content)
    second = load_file(download_errors(first))
    assert kept_text in download_errors(second)
    assert second.rows_failed == first.rows_failed > 0
    assert get_stored_attributes() == {}


INVALID = "oops"
HEADER = ["key", "title", "price", "stock", "released"]
NUMBERS = st.sampled_from(["", "7", "1.250", "2,375", "12,5", "-", INVALID])
ROWS = st.dictionaries(
    st.sampled_from(["A", "B", "007", "=C"]),
    st.tuples(
        st.sampled_from(["", "Lamp", "=A1", 'a;"b"']), NUMBERS, NUMBERS, st.sampled_from(["", "03/04/2024", INVALID])
    ),
    max_size=4,
)
STORED = "key,title,ean,price\nA,Lamp,1,7\n007,Fan,2,\n"


@settings(max_examples=15)
@given(ROWS, st.sampled_from([3, 5]), st.sampled_from([",", "\t", "xlsx"]), st.booleans())
def test_the_preview_is_the_result_and_a_corrected_errors_file_completes_the_load(rows, width, form, clear_missing):
    # The first row settles the decimal mark and the date order.
    table = [
        row[:width]
        for row in [HEADER, ["Z", "x", "0,5", "", "31/01/2024"], *([key, *row] for key, row in rows.items())]
    ]
    corrected = [["" if cell == INVALID else cell for cell in row] for row in table]
    build_file = build_workbook if form == "xlsx" else lambda table: build_csv(table, form)
    options = ReadOptions(clear_missing=clear_missing)
    with transaction.atomic():
        for source in ("acme", "control"):
            load_file(STORED, source=source)
        job = submit_load(build_file(table), read_options=options)
        preview = preview_load(job.upload, get_entity_type("product"), "acme", options, update=False)
        run_job(job)

        counts = Counter(
            {name: job.result[name] for name in ("created", "updated", "unchanged")}, rejected=job.rows_failed
        )
        assert +preview.counts == +counts
        stored = get_stored_attributes()
        for sample in (sample for sample in preview.rows if sample["outcome"] != "rejected"):
            values = {cell["field"]: cell["value"] for cell in sample["cells"]}
            assert stored[values.pop("key")] == values

        if job.rows_failed:
            assert load_file(download_errors(job).replace(INVALID, ""), read_options=options).rows_failed == 0
        load_file(build_file(corrected), source="control", read_options=options)
        assert get_stored_attributes() == get_stored_attributes(source="control")
        transaction.set_rollback(True)
