import io
from operator import itemgetter

import orjson
import pytest
import xlsxwriter
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command

from handbook.models import Change, DeadLetter, Entry, SyncState, WaitingEvent
from handbook.services import archiving
from tests.handbook.file_support import get_reasons
from tests.handbook.support import (
    advance_clock,
    deliver_messages,
    get_entry,
    get_findings,
    get_published_states,
    make_city,
    make_country,
    make_region,
    record_reemission,
    start_run,
)

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("germany")]

HEADER = ["id", "name", "country_id", "region_id", "region_name", "latitude", "population"]
ROWS = [
    ["007", "Köln", "82", "1", "NA", 50.93333, 1084831],
    ["123456789012345678", "None", "82", "1", "NA", -0.5, None],
]


def build_delimited(delimiter=",", header=HEADER, mark="."):
    cells = ([str(cell or "").replace(".", mark) for cell in row] for row in ROWS)
    return "".join(f"{delimiter.join(row)}\n" for row in [header, *cells])


def build_workbook():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["Cities"], [], HEADER, *([*row[:2], 82, *row[3:]] for row in ROWS)]):
            sheet.write_row(number, 0, row)
    return file.getvalue()


OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
SAVED_AS = {
    "csv": build_delimited(),
    "tsv": build_delimited("\t"),
    "semicolons and decimal commas": build_delimited(";", mark=","),
    "bom and crlf": "\ufeff" + build_delimited().replace("\n", "\r\n"),
    "title and empty rows": "Cities of Germany\n\n" + build_delimited().replace("\n", "\n,,,,,,\n"),
    "other headers": build_delimited(header=[f" {name.replace('_', ' ').title()}" for name in HEADER]),
    "json lines": b"\n".join(map(orjson.dumps, OBJECTS)),
    "json array": orjson.dumps(OBJECTS),
    "xlsx": build_workbook(),
}


@pytest.mark.parametrize("file_format", SAVED_AS)
def test_a_list_loads_the_same_however_it_was_saved(load, file_format):
    assert load("city", SAVED_AS[file_format])["status"] == "completed"

    columns = "id", "name", "country_id", "region_id", "latitude", "population"
    assert [
        itemgetter(*columns)(city.published_state) for city in Entry.objects.filter(type="city").order_by("pk")
    ] == [
        ("007", "Köln", "82", "1", 50.93333, 1084831),
        ("123456789012345678", "None", "82", "1", -0.5, None),
    ]
    assert get_entry("region:1").name == "NA"


def test_another_encoding_is_rejected_until_it_is_named(load):
    legacy = build_delimited().encode("cp1252")

    assert "UTF-8" in load("city", legacy)["exit"]
    assert load("city", legacy, "--encoding", "cp1252")["rows_ok"] == 2


def test_a_file_without_a_required_column_loads_nothing(load):
    assert "country_id" in load("city", "id,name\n1,Bonn\n")["exit"]
    assert not Entry.objects.filter(type="city").exists()


def test_an_id_that_was_saved_with_a_point_is_rejected_unless_an_entry_has_it(load):
    deliver_messages(make_city("2.0"))

    outcome = load("city", "id,name,country_id\n1.0,Bonn,82\n2.0,Ulm,82\n3,Kiel,82.0\n3.5,Hof,82\n")

    assert outcome["rows_ok"] == 2
    assert get_reasons(outcome).keys() == {2, 4}
    assert not WaitingEvent.objects.exists()
    assert dict(Entry.objects.filter(type="city").values_list("external_id", "name")) == {"2.0": "Ulm", "3.5": "Hof"}


def test_the_errors_cannot_overwrite_the_file_being_loaded(load, tmp_path):
    assert "overwrite" in load("city", build_delimited(), "--errors", str(tmp_path / "list"))["exit"]
    assert (tmp_path / "list").read_text() == build_delimited()


def test_bad_rows_are_errors_of_their_rows_and_the_rest_load(load, tmp_path):
    errors = tmp_path / "errors.csv"

    outcome = load("country", "id,name,alpha2\n1,Namibia,NA\n2,Copy,DE\n3,,XX\n", "--errors", str(errors))

    assert outcome["status"] == "completed_with_errors"
    assert outcome["rows_ok"] == 1
    assert outcome["rows_failed"] == 2
    assert errors.read_text("utf-8-sig").splitlines()[1:] == [
        '2,Copy,DE,3,alpha2,"`alpha2` DE belongs to Germany (country 82), which is not archived."',
        "3,,XX,4,name,A value is required.",
    ]
    assert not DeadLetter.objects.exists()


@pytest.mark.parametrize("file_format", ["csv", "jsonl"])
def test_export_then_load_changes_nothing(load, capsys, administrator, viewer_api, file_format):
    deliver_messages(
        make_country("152", "Namibia", "NA", numeric="016"), make_city("gone"), make_city("1", "=A1", version=3)
    )
    deliver_messages(
        make_city(
            "2", 'Ko\u0308ln, "Dom"', region=make_region(code="-1"), latitude=-1e-05, longitude=1.234, population=0
        )
    )
    archiving.archive_entries(keys=["city:gone"], acting_user=administrator)
    changes = Change.objects.count()

    for list_name in ("country", "region", "city"):
        call_command("handbook", "export", list_name, "--format", file_format)
        assert load(list_name, capsys.readouterr().out)["status"] == "completed"

    assert Change.objects.count() == changes
    assert viewer_api.get("handbook/country", {"code": "NA"}).json()["items"][0]["alpha2"] == "NA"


def test_an_ordinary_load_neither_outranks_a_version_nor_marks_received_nor_restores(load, administrator):
    deliver_messages(make_city("1", "Versioned", version=1, time=1), make_city("2", "Archived", time=1))
    archiving.archive_entries(keys=["city:2"], acting_user=administrator)
    received_times = dict(SyncState.objects.values_list("pk", "last_event_at"))

    outcome = load("city", "id,name,country_id\n1,From file,82\n2,From file,82\n3,New,82\n")

    assert get_entry("city:1").name == "Versioned"
    assert get_entry("city:2").name == "From file"
    assert get_entry("city:2").is_archived
    assert dict(SyncState.objects.values_list("pk", "last_event_at")) == received_times | {"city:3": None}
    assert outcome["rows_ok"] == 2
    assert "has version 1, and the row has no version" in get_reasons(outcome)[2]


def test_a_dry_run_reports_and_changes_nothing(load):
    assert load("city", build_delimited(), "--dry-run")["result"]["created"] == 2
    assert Entry.objects.count() == Change.objects.count() == 1


def test_a_source_with_only_an_export_can_be_reconciled(load, administrator):
    load("city", "id,name,country_id\n1,Stays,82\n2,Dropped,82\n3,Back,82\n")
    archiving.archive_entries(keys=["city:3"], acting_user=administrator)
    run = start_run(types=["city"])

    load("city", "id,name,country_id\n1,Stays,82\n3,Back,82\n", "--run", str(run.pk))
    record_reemission(run, city=2)

    assert get_findings(advance_clock(run, 11)) == {"city:2": "counts_met"}
    assert [state["is_archived"] for state in get_published_states("city:3")] == [False, True, False]
    assert "has closed" in load("city", build_delimited(), "--run", str(run.pk))["exit"]


def test_the_admin_previews_an_upload_before_it_loads(administrator_client):
    url = "/admin/handbook/city/load/"
    file = SimpleUploadedFile("cities.csv", b"ID,Name,Country ID,Latitude\n1,Bonn,82,50.7\n2,Nowhere,82,99\n")

    preview = administrator_client.post(url, {"file": file})
    assert "`latitude` must be at least -90 and at most 90" in preview.text
    assert not Entry.objects.filter(type="city").exists()
    administrator_client.post(url, {"upload": preview.context["upload"].pk, "start": "once"})

    assert Change.objects.get(entry="city:1").actor.username == "administrator"
