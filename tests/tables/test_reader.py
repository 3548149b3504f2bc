import datetime as dt
import io
import zipfile

import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from core.errors import InvalidInput
from core.tables import csv_export, delimited, reader, text, workbook_xml
from core.tables.options import ReadOptions
from core.tables.reader import open_table

COLUMNS = ["key", "list_price"]


def open_content(content, columns=COLUMNS, **options):
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    return open_table(file, columns=columns, required=["key"], options=ReadOptions(**options))


def read_rows(content, columns=COLUMNS, **options):
    return [row for batch in open_content(content, columns, **options).batches() for row in batch.rows()]


def read_cells(content, columns=COLUMNS, **options):
    rows = read_rows(content, columns, **options)
    assert [problem for _, problem, *_ in rows if problem] == []
    return [row[2:] for row in rows]


def build_workbook(at=(0, 0), **sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(at[0] + number, at[1], row)
    return file.getvalue()


def build_zip(name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, "key\n1\n")
    return file.getvalue()


EQUIVALENT_FILES = {
    "clean": "key,list_price\n007,5\nNA,\n",
    "semicolons": "key;list_price\n007;5\nNA;\n",
    "tabs": "key\tlist_price\n007\t5\nNA\t",
    "BOM, CRLF and quotes": '\ufeff"key","list_price"\r\n"007","5"\r\n"NA",""\r\n',
    "old Mac line ends": "key,list_price\r007,5\rNA,\r",
    "title": "Prices, by key, 2024\n\nkey;list_price\n007;5\nNA;\n",
    "separator line": "sep=;\nkey;list_price\n007;5\nNA;\n",
    "empty rows": "key,list_price\n\n007,5\n  \n,\nNA,\n,\n\n",
    "other spelling and order": " List Price ,note,KEY\n5,x,007\n,y,NA\n",
    "spaces": 'key, list_price\n 007\u00a0, "5"\nNA , \n',
    "empty last column": "key,list_price,\n007,5,\nNA,\n",
    "two files joined": "key,list_price\n007,5\nkey,list_price\nNA,\n",
    "two files joined, each with a BOM": '\ufeff"key","list_price"\n007,5\n\ufeff"key","list_price"\nNA,\n',
    "two files joined, with spaces": "key, list_price \n007, 5\nkey, list_price \nNA,\n",
    "two files joined, in other case and padded": "key,list_price\n007,5\nKEY,List_Price,,\nNA,\n",
    "two files joined, with other word separators": "ListPrice,key\n5,007\nList-Price,Key\n,NA\n",
    "two files joined, with a title that is not ASCII": "İl,key,list_price\nx,007,5\nİl,key,list_price\ny,NA,\n",
    "JSON Lines": '{"key": "007", "list_price": 5}\r\n\n{"Key": "NA", "list_price": null}',
    "JSON array": '\ufeff [\n {"key": "007", "listPrice": 5},\n {"key": "NA"}\n]\n',
    "nested JSON": '{"key": "007", "list": {"price": 5}}\n{"key": "NA", "list": null}\n',
    "workbook": build_workbook(Prices=[["key", "list_price"], ["007", 5], ["NA"]]),
    "workbook with notes and a title": build_workbook(
        at=(2, 1), Notes=[["Read me"]], Empty=[], Prices=[["Prices"], [], ["Key", "List price"], ["007", 5], [], ["NA"]]
    ),
}


@pytest.mark.parametrize("way", EQUIVALENT_FILES)
def test_a_file_reads_the_same_however_it_was_saved(way):
    assert read_cells(EQUIVALENT_FILES[way]) == [("007", "5"), ("NA", None)]


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ('Title\n\nkey,list_price\n"two\nlines",1\n\nb,2\n', [4, 6]),
        ('{"key": 1}\n\n{"key": 2}\n', [1, 3]),
        ('[{"key": 1},\n\n{"key": 2}]', [1, 2]),
        (build_workbook(at=(2, 1), Sheet=[["key"], ["a"], [], ["b"]]), [4, 6]),
    ],
    ids=["csv", "lines", "array", "workbook"],
)
def test_rows_keep_the_numbers_that_the_user_sees(content, numbers):
    assert [row[0] for row in read_rows(content)] == numbers


def test_text_is_never_retyped():
    keys = ["00417", "417", "None", "NULL", "true", "1e5", "123456789012345678", "123456789012345679", '5" disk']
    assert read_cells("key\n" + "\n".join(keys), ["key"]) == [(key,) for key in keys]
    assert read_cells('{"key": 123456789012345678901, "list_price": 1.10}') == [("123456789012345678901", "1.10")]


def test_accents_typed_as_separate_characters_are_composed():
    assert read_cells("key\nZu\u0308rich\n", ["key"]) == [("Z\u00fcrich",)]


def test_workbook_cells_read_as_they_look():
    values = [5521, 0.1 + 0.2, True, dt.date(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4)]  # noqa: DTZ001
    rows = read_cells(build_workbook(Sheet=[["key"], *([value] for value in values)]), ["key"])
    assert [key for (key,) in rows] == ["5521", "0.3", "true", "2024-01-02", "2024-01-02T03:04:00"]


def test_a_workbook_number_that_lost_digits_is_an_error_of_its_row():
    rows = read_rows(build_workbook(Sheet=[["key"], [123456789012345678], ["123456789012345679"]]))
    assert "over 15 digits" in rows[0][1]
    assert rows[1] == (3, None, "123456789012345679", None)


def test_a_spreadsheet_error_is_not_read_as_an_empty_cell():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, COLUMNS)
        sheet.write(1, 0, "a")
        sheet.write_formula(1, 1, "=1/0", value="#DIV/0!")
    assert "#DIV/0!" in read_rows(file.getvalue())[0][1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("b,12,50", "header has 2 cells, but this row has 3"),
        ("b,12,", "this row has 3"),
        ("b", "this row has 1"),
        ('"b,2', "quoted cell"),
        ('"b" c,2', "quoted cell"),
        ("b\0,2", "NUL"),
        pytest.param("b," + "x" * 200_000, "longer than 131,072", id="long"),
    ],
)
def test_a_broken_csv_row_costs_only_itself(line, cause):
    first, broken, *rest = read_rows(f'key,list_price\na,1\n{line}\nc,3\n"d",4\n')
    assert [first, *rest] == [(2, None, "a", "1"), (4, None, "c", "3"), (5, None, "d", "4")]
    assert cause in broken[1]
    assert "b" in broken[2]


def test_a_cell_under_no_title_is_an_error_of_its_row():
    assert "this row has 3" in read_rows("key,list_price,\na,12,50\n")[0][1]


def test_a_last_row_of_totals_is_reported_but_a_record_named_total_is_not():
    columns = [*COLUMNS, "note"]
    *records, last = read_rows("key,list_price,note\nTotal,1,\na,2,\nTOTAL:,3,\n\n", columns)
    assert records == [(2, None, "Total", "1", None), (3, None, "a", "2", None)]
    assert "row of totals" in last[1]
    assert read_cells("key,list_price,note\nTotal,,oil\n", columns) == [("Total", None, "oil")]


def test_a_batch_stays_small_when_the_rows_are_far_shorter_than_the_header():
    content = "key" + "".join(f",c{n}" for n in range(999)) + "\n" + "a\n" * 2_500
    assert [batch.height for batch in open_content(content).batches()] == [1_000, 1_000, 500]


def test_a_comment_above_json_lines_costs_only_itself():
    comment, row = read_rows('// Prices\n{"key": "a"}\n')
    assert "not valid JSON" in comment[1]
    assert row == (2, None, "a", None)


def test_a_quote_in_a_tab_separated_file_may_be_plain_text():
    assert read_cells('key\tlist_price\n"Big" box\t1\n"a\tb"\t2\n') == [('"Big" box', "1"), ("a\tb", "2")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"key": ', "not valid JSON"),
        ("[1]", "not a JSON object"),
        (r'{"key": "\u0000"}', "NUL"),
        (r'{"key": "\ud800"}', "not text"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_broken_json_line_costs_only_itself(line, cause):
    first, broken, last = read_rows(f'{{"key": "a"}}\n{line}\n{{"key": "c"}}\n')
    assert [first, last] == [(1, None, "a", None), (3, None, "c", None)]
    assert cause in broken[1]


def test_a_key_that_a_json_row_lacks_differs_from_an_empty_one():
    (batch,) = open_content('{"key": "a"}\n{"key": "b", "list_price": null}\n').batches(empty="")
    assert batch["list_price"].to_list() == [None, ""]


def test_unknown_columns_are_listed_and_can_be_kept():
    opened = open_content("Note,KEY\nx,a\n")
    assert opened.mapping == {"key": "KEY"}
    assert opened.ignored == ["Note"]
    assert next(opened.iter_batches(keep_cells=True)).row(0) == (2, None, "a", None, "x", "a")
    assert opened.preview().rows() == [(2, None, "a", None)]


INVALID_FILES = {
    "is empty": "",
    "lacks the required column “key”. It has “sku”, “list_price”": "sku,list_price\n1,2\n",
    "Columns 1 and 3 are both named “key”": "key,list_price,Key\n1,2,3\n",
    "not UTF-8 text": "key\nMünchen\n".encode("cp1252"),
    "name its encoding": "key\n1\n".encode("utf-16"),
    "Rows 1 and 3 are both headers": "key,list_price\n1,2\nlist_price,key\n4,3\n",
    "Rows 1 and 4 are both headers": "key,list_price,note\n1,2,a\n3,4,b\nkey,cost,note\n5,6,c\n",
    "Rows 2 and 4 are both headers": "\nkey,list_price\n1,2\nList Price,Key\n4,3\n",
    "ZIP archive": build_zip("prices.csv"),
    "not a readable XLSX": build_workbook(Sheet=[["key"]])[:-200],
    "password-protected": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "one array of objects": "[[1, 2]]",
    "cut short at item 2": '[{"key": 1}, {"key": ',
    "no comment or trailing comma": '// Prices\n[{"key": 1}]',
    "quote marks do not pair up": "key,list_price\n" + 'a","b\n' * 20_000,
    "more follows": '[{"key": 1}]\n[{"key": 2}]',
    "a line of over": "key" * 1_000_000,
    "more than 2,000 columns": "key" + ",x" * 3_000,
    "“A”, “B” all have the required columns": build_workbook(A=[["key"], [1]], B=[["key"], [2]]),
    "spans 1,000,001 rows and 16,001 columns": build_workbook(at=(1_000_000, 16_000), Sheet=[["key"]]),
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_a_file_that_is_no_table_is_rejected_with_the_cause(cause):
    with pytest.raises(InvalidInput, match=cause):
        read_rows(INVALID_FILES[cause])


def test_a_bad_byte_far_down_is_rejected_before_any_row(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    opened = open_content(b"key\n" + b"a\n" * 1_000 + b"\xfc\n")
    with pytest.raises(InvalidInput, match="not UTF-8"):
        next(opened.batches())


@pytest.mark.parametrize(("absent_columns", "most_rows"), [(0, 100_000), (39, 25_000)])
@pytest.mark.parametrize(("header", "line"), [("key\n", "{}\n"), ("", '{{"key":{}}}\n')])
def test_short_rows_do_not_make_a_batch_large(header, line, absent_columns, most_rows):
    columns = ["key", *(f"absent_{number}" for number in range(absent_columns))]
    batches = list(open_content(header + "".join(map(line.format, range(120_000))), columns).batches())
    assert max(batch.height for batch in batches) == most_rows
    assert [int(key) for batch in batches for key in batch["key"]] == list(range(120_000))


def test_files_past_the_size_limits_are_rejected(monkeypatch):
    monkeypatch.setattr(workbook_xml, "MAX_WORKBOOK_UNPACKED_BYTES", 100)
    with pytest.raises(InvalidInput, match="unpacks to over"):
        open_content(EQUIVALENT_FILES["workbook"])
    monkeypatch.setattr(reader, "MAX_FILE_BYTES", 10)
    with pytest.raises(InvalidInput, match="larger than"):
        open_content(EQUIVALENT_FILES["clean"])


def test_the_user_can_name_the_encoding_and_the_sheet():
    for encoding in ("cp1252", "utf-16"):
        assert read_cells("key\nMünchen\n".encode(encoding), ["key"], encoding=encoding) == [("München",)]
    assert read_cells(build_workbook(A=[["key"], [1]], B=[["key"], [2]]), ["key"], sheet="b") == [("2",)]
    with pytest.raises(InvalidInput, match="not a known encoding"):
        open_content("key", encoding="zlib")


VALUES = st.text("'=+-@\t\r\n\",; 07aé", min_size=1, max_size=6).filter(lambda value: value == value.strip())


@settings(derandomize=True, deadline=None, max_examples=60)
@given(rows=st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=8), block_bytes=st.integers(20, 60))
def test_a_csv_that_we_wrote_reads_back_unchanged_wherever_blocks_end(rows, block_bytes):
    rows = [*rows, ("=A1", "-5"), ("007", "'=A1"), ("\tx", "'quoted'")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block_bytes)
        read_back = read_rows("".join(csv_export.iter_csv_chunks(COLUMNS, rows)))
    assert read_back == [(number, None, *row) for number, row in enumerate(rows, 2)]


CELLS = st.sampled_from(
    ["", "a", " é ", "x^", "\ufeff", "#", "\\", '""', '"a,b;\t|"', '""""', '"a""b"', '"\n"', 'a"', "\0"]
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    rows=st.lists(st.lists(CELLS, min_size=2, max_size=2), min_size=1, max_size=3),
    delimiter=st.sampled_from(delimited.DELIMITERS),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_a_regular_block_reads_as_the_general_parser_reads_it(rows, delimiter, line_end):
    content = "".join(delimiter.join(cells) + line_end for cells in [COLUMNS, *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "MAX_REGULAR_WIDTH", 0)
        expected = read_rows(content)
    assert read_rows(content) == expected


def test_a_table_above_a_header_with_more_columns_is_not_skipped():
    with pytest.raises(InvalidInput, match="Rows 1 and 3 are both headers"):
        read_rows("key,list_price\n1,2\nkey,list_price,note\n3,4,a\n", [*COLUMNS, "note"])


def test_a_header_with_the_most_columns_may_be_repeated():
    header = ",".join(["key", *(f"{number} Größe (netto) [mm]" for number in range(1999))]) + "\n"
    row = "," * 1999 + "\n"
    assert read_cells(f"{header}1{row}{header}2{row}", ["key"]) == [("1",), ("2",)]


def test_a_row_that_shares_some_cells_with_the_header_is_a_record():
    content = "key,list_price,note\nlist_price,5,\nkey,key,key\n1,List_Price,Note\n"
    assert read_cells(content) == [("list_price", "5"), ("key", "key"), ("1", "List_Price")]


@pytest.mark.parametrize("block_bytes", range(12, 30))
def test_a_json_array_reads_the_same_wherever_blocks_end(block_bytes, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    rows = read_rows('[ {"key": "a]é"} ,\n 12345, {"key": 2, "list_price": 1.5} ] ')
    assert rows == [
        (1, None, "a]é", None),
        (2, "The row is not a JSON object.", "#UNPARSED! 12345", None),
        (3, None, "2", "1.5"),
    ]
