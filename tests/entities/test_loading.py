from datetime import date

import pytest
from django.db import connection

from core.errors import InvalidInput
from core.jobs.models import Job
from core.tables.options import ReadOptions
from ingestion.entities.models import Record
from tests.entities.support import (
    archive_entry,
    build_workbook,
    create_entries,
    define_entity_type,
    download_errors,
    get_errors,
    get_outcome,
    get_stored_attributes,
    load_file,
)

pytestmark = pytest.mark.usefixtures("product")


def get_row_versions():
    with connection.cursor() as cursor:
        cursor.execute("SELECT key, ctid::text FROM entities_record")
        return dict(cursor.fetchall())


def test_values_are_stored_in_their_canonical_notation(product):
    job = load_file(
        'Key,Title,brand,price,since,origin,colour\nA1, Lamp ,Lux,"1,234.50",5 Mar 2024,nam,red\nA2,Fan,,,,,\n'
    )
    assert get_outcome(job) == ("completed", 2, 0)
    assert get_stored_attributes()["A1"] == {
        "title": "Lamp",
        "brand": "Lux",
        "price": "1234.5",
        "since": "2024-03-05",
        "origin": "NA",
        "maker": None,
    }
    assert list(Record.objects.order_by("key").values_list("label", flat=True)) == ["Lux Lamp", "Fan"]
    assert job.result["ignored_columns"] == ["colour"]
    assert product.sources.get().record_count == 2


def test_keys_and_text_are_never_retyped():
    keys = ["00417", "417", "123456789012345678", "123456789012345679", "\\.", "a\\b", "NULL"]
    job = load_file("\ufeffkey,title,brand,origin\n" + "".join(f"{key},x,None,NA\n" for key in keys))
    assert get_outcome(job) == ("completed", 7, 0)
    assert get_stored_attributes("brand") == dict.fromkeys(keys, "None")
    assert set(get_stored_attributes("origin").values()) == {"NA"}


def test_quotes_backslashes_and_line_breaks_survive_both_an_insert_and_a_replacement():
    load_file('key,title\nA,"3"" \\n ""x"",\n\\.\nЖ😀"\n')
    assert get_stored_attributes("title") == {"A": '3" \\n "x",\n\\.\nЖ😀'}
    load_file('key,title\nA,"4"" \\t\n\\.\n😀"\n')
    assert get_stored_attributes("title") == {"A": '4" \\t\n\\.\n😀'}
    assert Record.objects.get().label == '4" \\t \\. 😀'


def test_a_workbook_number_is_a_key_without_a_decimal_point():
    load_file(
        build_workbook([["Price list"], [], ["key", "title", "price", "since"], [5521, "Lamp", 12.5, date(2024, 2, 1)]])
    )
    assert get_stored_attributes("price") == {"5521": "12.5"}
    assert get_stored_attributes("since") == {"5521": "2024-02-01"}


def test_a_semicolon_file_has_decimal_commas():
    load_file("key;price;title\r\nA1;12,50;Lamp\r\n")
    assert get_stored_attributes("price") == {"A1": "12.5"}


def test_the_named_encoding_and_date_order_reach_the_worker():
    options = ReadOptions(encoding="cp1251", date_order="mdy")
    load_file("key,title,since\nA,Лампа,01/02/2024\n".encode("cp1251"), read_options=options)
    assert get_stored_attributes("title") == {"A": "Лампа"}
    assert get_stored_attributes("since") == {"A": "2024-01-02"}


def test_each_bad_row_is_kept_with_its_row_column_and_reason():
    archive_entry("country:2")
    job = load_file(
        "key,title,Price,origin\nA,ok,1,NA\n\nB,,abc,NA\nC,x,1,ZZ\nD,x,1,DE\n,x,1,NA\n"
        f'{"k" * 501},x,1,NA\n"E\nF",x,1,NA\nG,x\0,1,NA\n'
    )
    assert get_outcome(job) == ("completed_with_errors", 1, 7)
    assert list(get_stored_attributes()) == ["A"]
    assert get_errors(job) == [
        (4, "title, Price", "A value is required. “abc” is not a number."),
        (5, "origin", "“ZZ” is not a country code in the handbook."),
        (6, "origin", "“DE” is a country that the handbook has archived."),
        (7, "key", "A value is required."),
        (8, "key", "A key has at most 500 bytes."),
        (9, "key", "A key cannot hold a line break, a tab or another control character."),
        (10, "", "The cell under “title” holds a NUL or another character that is not text."),
    ]


def test_a_code_that_passed_to_a_live_entry_is_accepted_and_places_link_by_id():
    create_entries("currency", {"id": "1", "name": "Guilder", "code": "ANG", "numeric": "532"})
    archive_entry("currency:1")
    create_entries("currency", {"id": "2", "name": "Caribbean guilder", "code": "XCG", "numeric": "532"})
    create_entries("city", {"id": "7", "name": "Windhoek", "country_id": "1", "region": {"id": "kh", "name": "Khomas"}})
    define_entity_type("shop", pays="currency", city="city", region="region", speaks="language")
    job = load_file("key,pays,city,region,speaks\nA,532,7,kh,\nB,xcg,8,KH,en\n", "shop")
    assert get_stored_attributes() == {"A": {"pays": "XCG", "city": "7", "region": "kh", "speaks": None}}
    assert get_errors(job)[0][1] == "city, region, speaks"
    assert get_errors(job)[0][2].endswith("which holds no language yet.")


@pytest.mark.parametrize("padding", [1, 300], ids=["one batch", "two batches"])
def test_a_key_on_rows_2_and_9000_keeps_the_first_and_names_it(padding):
    between = "".join(f"k{number},{'x' * padding}\n" for number in range(3, 9000))
    job = load_file(f"key,title\nA,first\n{between}A,second\nA,first\n")
    assert get_outcome(job) == ("completed_with_errors", 8999, 1)
    assert get_errors(job) == [(9000, "key", "Row 2 has this key, with other values.")]
    assert get_stored_attributes("title")["A"] == "first"
    assert job.result["created"] == 8998
    assert job.result["unchanged"] == 1


def test_loading_again_rewrites_only_what_changed(product):
    load_file("key,title,price\nA,Lamp,12.50\nB,Fan,3\n")
    Record.objects.update(quality=1)
    versions, ids = get_row_versions(), list(Record.objects.order_by("key").values_list("pk", flat=True))
    product.refresh_from_db()
    revision = product.revision

    again = load_file("title;price;key\nFan;3;B\nLamp;12,5;A\n")
    product.refresh_from_db()
    assert again.result["unchanged"] == 2
    assert get_row_versions() == versions
    assert product.revision == revision

    changed = load_file("key,title\nA,Lamp\nC,Fuse\n", read_options=ReadOptions(clear_missing=True))
    product.refresh_from_db()
    assert [changed.result[name] for name in ("created", "updated", "unchanged")] == [1, 1, 0]
    assert get_stored_attributes("price") == {"A": None, "B": "3", "C": None}
    assert product.revision == revision + 1
    assert list(Record.objects.order_by("key").values_list("pk", "quality"))[:2] == [(ids[0], None), (ids[1], 1)]
    assert product.sources.get().record_count == 3


def test_the_same_key_in_another_source_is_another_record():
    load_file("key,title\nA,Lamp\n")
    load_file("key,title\nA,Fan\n", source="other")
    assert get_stored_attributes("title") == {"A": "Lamp"}
    assert get_stored_attributes("title", "other") == {"A": "Fan"}


def test_the_key_column_may_be_an_attribute_too():
    job = load_file("Title,price\nLamp,1\n,2\n", key_column="TITLE")
    assert get_stored_attributes("title") == {"Lamp": "Lamp"}
    assert get_errors(job) == [(3, "Title", "A value is required.")]


def test_a_dry_run_counts_and_stores_nothing(product):
    job = load_file("key,title\nA,Lamp\nB,\n", dry_run=True)
    assert get_outcome(job) == ("completed_with_errors", 1, 1)
    assert job.result["created"] == 1
    assert get_stored_attributes() == {}
    assert product.sources.count() == 0


def test_a_header_alone_loads_as_no_rows():
    assert get_outcome(load_file("key,title\n")) == ("completed", 0, 0)


def test_an_update_changes_only_the_given_columns_of_existing_records():
    load_file("key,title,brand,price\nA,Lamp,Lux,1\nB,Fan,Air,2\nC,Fuse,Volt,3\n")
    job = load_file("key,brand\nA,Lumen\nB,\nC,Volt\nD,New\nD,New\nA,Other\n", update=True)
    assert [(row, reason) for row, _, reason in get_errors(job)] == [
        (5, "This source has no record with this key."),
        (6, "This source has no record with this key."),
        (7, "Row 2 has this key, with other values."),
    ]
    assert get_stored_attributes("brand") == {"A": "Lumen", "B": None, "C": "Volt"}
    assert get_stored_attributes("price") == {"A": "1", "B": "2", "C": "3"}
    assert job.result["updated"] == 2
    assert Record.objects.get(key="A").label == "Lumen Lamp"
    assert get_errors(load_file("key,title\nA,\n", update=True)) == [(2, "title", "A value is required.")]
    assert load_file("key,title,brand,price\nA,Lamp,Lumen,1\n").result["unchanged"] == 1


def test_an_updates_errors_do_not_empty_what_a_json_row_left_out():
    load_file("key,title,brand,price\nA,Lamp,Lux,1\nB,Fan,Air,2\n")
    job = load_file('{"key": "A", "price": "oops"}\n{"key": "B", "brand": "Wind"}\n', update=True)
    assert get_outcome(load_file(download_errors(job).replace("oops", "5"), update=True)) == ("completed", 1, 0)
    assert get_stored_attributes("brand") == {"A": "Lux", "B": "Wind"}
    assert get_stored_attributes("price") == {"A": "5", "B": "2"}


@pytest.mark.parametrize("delimiter", ",;")
def test_the_file_of_errors_is_safe_to_open_and_loads_back_unchanged(delimiter):
    rows = ["SKU,title,brand,price,origin,note", "007,=A1,@x,-5,ZZ,+1", "-5,-5,007,7,ZZ,"]
    job = load_file("\n".join(rows).replace(",", delimiter), key_column="sku")
    text = download_errors(job)
    assert text.splitlines()[:2] == [
        "\ufeffSKU,title,brand,price,origin,note,error_row,error_column,error_reason".replace(",", delimiter),
        "007,'=A1,'@x,-5,ZZ,'+1,2,origin,“ZZ” is not a country code in the handbook.".replace(",", delimiter),
    ]
    still_bad = load_file(text, key_column="sku")
    assert download_errors(still_bad) == text
    assert get_outcome(load_file(text.replace("ZZ", "NA"), key_column="sku")) == ("completed", 2, 0)
    values = {key: (item["title"], item["brand"], item["price"]) for key, item in get_stored_attributes().items()}
    assert values == {"007": ("=A1", "@x", "-5"), "-5": ("-5", "007", "7")}


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b"key,brand\nA,Lux\n", {}, "lacks the required column “title”"),
        (b"sku,title\nA,Lamp\n", {}, "lacks the required column “key”"),
        (b"key,colour\nA,red\n", {"update": True}, "none of the attributes"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), {}, "not UTF-8 text. Save it as CSV"),
        (b"", {}, "empty"),
        (b"key,title\n" + b"A,Lamp\n" * 400_000 + b"B,\xff\n", {}, "UTF-8"),
        (b"key,title\n" + b"A,Lamp\n" * 500_000, {}, "is 3.5 MB, and the limit is 3 MB"),
        (b"key,title\nA,Lamp\n", {"source": " "}, "source's name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_load_is_rejected_before_any_job_exists(settings, content, options, cause):
    settings.REFDESK_UPLOAD_LIMIT_MB = 3
    with pytest.raises(InvalidInput, match=cause):
        load_file(content, **options)
    assert Job.objects.count() == 0
    assert get_stored_attributes() == {}
