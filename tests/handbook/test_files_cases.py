"""Files as people publish and save them, each with the values that it must give."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command

from core.jobs.lifecycle import find_superseding_job
from core.jobs.models import Job
from handbook.files import loading, reading
from handbook.models import Change, Entry, WaitingEvent
from tests.handbook.file_support import get_reasons, get_values
from tests.handbook.support import define_list, deliver_messages, get_state, make_city, make_country, make_region

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("germany")]

EVERY_KIND = """
name = "part"
key = ["maker", "code"]
[fields]
maker = { kind = "identifier", case = "upper" }
code = { kind = "identifier", digits = 4 }
name = { kind = "text", required = true }
parent = { kind = "reference", to = "part" }
stock = { kind = "integer" }
weight = { kind = "float" }
price = { kind = "number" }
is_sold = { kind = "boolean" }
since = { kind = "date" }
checked_at = { kind = "timestamp" }
names = { kind = "translations" }
"""
PARTS = """maker;code;name;parent;stock;weight;price;is_sold;since;checked_at;names
ab;2;Bolt;AB:0001;1.500;0,25;2,375;yes;01.02.2024;2024-01-31T13:00:00+01:00;"{""de"": ""Schraube""}"
ab;1;Kit;;-;1.000,5;330.000;no;31.01.2024;;
"""


def test_every_kind_of_field_loads_in_the_files_notation_and_its_export_changes_nothing(load, capsys):
    define_list(EVERY_KIND)

    assert load("part", PARTS)["rows_ok"] == 2

    assert get_values("part")["AB:0002"] == {
        "maker": "AB",
        "code": "0002",
        "name": "Bolt",
        "parent": "AB:0001",
        "stock": 1500,
        "weight": 0.25,
        "price": "2.375",
        "is_sold": True,
        "since": "2024-02-01",
        "checked_at": "2024-01-31T12:00:00Z",
        "names": {"de": "Schraube"},
    }
    assert get_state("part:AB:0001")["price"] == "330000"
    assert get_state("part:AB:0001")["stock"] is None
    for file_format in ("csv", "jsonl"):
        call_command("handbook", "export", "part", "--format", file_format)
        assert load("part", capsys.readouterr().out)["result"]["unchanged"] == 2


def test_a_number_that_nothing_settles_names_the_option(load):
    content = "id,name,country_id,population\n1,Bonn,82,330.000\n"

    assert "--decimal-mark" in get_reasons(load("city", content))[2]
    load("city", content, "--decimal-mark", "comma")
    assert get_state("city:1")["population"] == 330_000


def test_the_later_of_two_different_rows_with_one_id_is_rejected_and_a_second_load_changes_nothing(load):
    content = "id,name,code,minor_units\nZZA,Crown,ZZA,2\nZZA,Old crown,ZZA,\nZZA,Crown,zza,2\n"

    job = load("currency", content)
    change_count = Change.objects.count()
    load("currency", content)

    assert get_reasons(job) == {3: "Row 2 has this key, with other values."}
    assert job["result"]["unchanged"] == 1
    assert get_state("currency:ZZA")["minor_units"] == 2
    assert Change.objects.count() == change_count


def test_a_repeat_of_a_rejected_row_is_rejected_too(load):
    job = load("country", "id,name,alpha2\n1,Copy,DE\n1,Copy,DE\n")

    assert job["rows_ok"] == 0
    assert get_reasons(job).keys() == {2, 3}


def test_a_dash_in_a_numeric_column_is_null(load):
    assert "exit" not in load("currency", "id,name,code,numeric,minor_units\nXAG,Silver,XAG,961,-\n")
    assert get_state("currency:XAG")["minor_units"] is None


def test_a_database_null_marker_is_null(load):
    load("city", "id\tname\tcountry_id\tregion_id\tregion_name\ttimezone\n1\tUlm\t82\t\\N\t\\N\t\\N\n")

    assert get_state("city:1")["region_id"] is None
    assert get_state("city:1")["timezone"] is None
    assert not Entry.objects.filter(type="region").exists()


def test_a_missing_column_keeps_stored_values_unless_it_is_to_be_cleared(load):
    load("city", "id,name,country_id,latitude,longitude\n1,Ulm,82,48.4,9.99\n")
    renamed_columns = "id,name,country_id,lat,lng\n1,Ulm,82,48.4,9.99\n"

    assert load("city", renamed_columns)["result"]["ignored_columns"] == ["lat", "lng"]
    assert load("city", "id,population\n1,129000\n2,5\n")["rows_failed"] == 1
    assert get_state("city:1")["latitude"] == 48.4
    assert get_state("city:1")["population"] == 129_000
    load("city", renamed_columns, "--clear-missing")
    assert get_state("city:1")["latitude"] is None


def test_a_row_that_refers_to_no_entry_is_rejected_and_does_not_wait(load):
    job = load("city", "id,name,country_id\n1,Ulm,Germany\n2,Hof,82\n")

    assert "exit" in job
    assert get_reasons(job) == {2: "`country_id` is 'Germany', which is the id of no country."}
    assert get_values("city").keys() == {"2"}
    assert not WaitingEvent.objects.exists()


def test_a_dry_run_that_could_miss_a_unique_value_of_an_earlier_batch_is_refused(load, monkeypatch):
    monkeypatch.setattr(reading, "MAX_MERGED_ROW_COUNT", 2)
    content = "id,name,code\n1,Euro,EUR\n2,Franc,CHF\n3,Another euro,EUR\n"

    dry_run, job = load("currency", content, "--dry-run"), load("currency", content)

    assert dry_run["status"] == "failed"
    assert "a dry run takes at most 2 rows" in dry_run["error"]
    assert list(get_reasons(job)) == [4]


def test_children_may_precede_their_parents_by_many_batches_and_a_cycle_is_rejected(load, monkeypatch):
    define_list(EVERY_KIND)
    monkeypatch.setattr(loading.ListLoader, "batch_rows", 2)
    chain = "".join(f"A,{code},Part,A:{code - 1:04d}\n" for code in range(9, 1, -1))
    content = f"maker,code,name,parent\n{chain}B,1,Loop,B:0002\nB,2,Loop,B:0001\nA,1,Root,\n"

    dry_run, job = load("part", content, "--dry-run"), load("part", content)

    assert dry_run["result"]["created"] == job["result"]["created"] == len(get_values("part")) == 9
    assert get_reasons(job)[10] == "`parent` is 'B:0002', whose own row is rejected."
    assert not WaitingEvent.objects.exists()


def test_an_object_in_a_text_field_is_rejected(load):
    job = load("country", '[{"id": "XK", "alpha2": "XK", "name": {"common": "Kosovo"}}]')

    assert "must be text" in get_reasons(job)[1]


def test_one_column_can_fill_two_fields_and_the_mapping_can_be_saved(load):
    header = "name,alpha-2,alpha-3,country-code\n"
    options = "--column", "id=alpha-2", "--column", "numeric=country-code"

    load("country", f"{header}Namibia,NA,NAM,516\n", *options, "--save-mapping", "iso")
    load("country", f"{header}Albania,AL,ALB,8\n", "--mapping", "iso")

    assert get_values("country")["NA"] == {"name": "Namibia", "alpha2": "NA", "alpha3": "NAM", "numeric": "516"}
    assert get_state("country:AL")["numeric"] == "008"


def test_two_columns_can_form_the_id(load):
    load("city", "Land,Place,name,country_id\nDE,ULM,Ulm,82\n", "--key", "Land", "--key", "Place")

    assert get_values("city").keys() == {"DE:ULM"}


@pytest.mark.parametrize(
    ("list_name", "content", "header"),
    [
        ("language", "alpha2,English\naa,Afar\nid,Indonesian\n", "“alpha2”, “English”"),
        ("country", "ISO\tCountry\tLanguages\nAD\tAndorra\tca\nIN\tIndia\ten,hi,bn,te,mr\n", "“ISO”, “Country”"),
    ],
)
def test_the_error_for_missing_columns_quotes_the_header(load, list_name, content, header):
    assert header in load(list_name, content)["exit"]


def test_a_row_that_changes_only_its_embedded_entry_is_an_update_with_that_diff(load):
    deliver_messages(make_city("1", "Ulm", region=make_region("7", "Swabia"), time=1))

    result = load("city", "id,region_id,region_name,country_id\n1,7,Schwaben,82\n", "--dry-run")["result"]

    [cell] = [cell for cell in result["preview"]["rows"][0]["cells"] if cell["is_changed"]]
    assert result["updated"] == 1
    assert cell == {"field": "region_name", "value": "Schwaben", "is_changed": True, "previous": "Swabia"}
    assert get_state("region:7")["name"] == "Swabia"


def test_a_row_whose_embedded_entry_is_rejected_is_not_applied(load):
    deliver_messages(make_city("1", "Ulm", time=1))

    job = load("city", "id,region_id,region_name\n1,7,Swabia\n")

    assert "`country_id` is missing" in get_reasons(job)[2]
    assert get_state("city:1")["region_id"] is None


def test_only_a_later_load_of_the_same_list_supersedes_a_job(load):
    first = Job.objects.get(pk=load("city", "id,name,country_id\n1,Ulm,82\n")["id"])
    load("country", "id,name,alpha2\n1,Malta,MT\n")
    assert find_superseding_job(first) is None

    later = load("city", "id,name,country_id\n1,Neu-Ulm,82\n")

    assert find_superseding_job(first).pk == later["id"]


def test_the_preview_rejects_unversioned_rows_and_the_fix_page_keeps_the_mapping(administrator_client):
    deliver_messages(make_country("1", "Malta", "MT", version=3), make_country("2", "Turkey", "TR", time=1))
    url, file = "/admin/handbook/country/load/", SimpleUploadedFile("a.csv", b"id,label\n1,Melita\n2,Turkiye\n")

    context = administrator_client.post(url, {"file": file}).context
    form = {"upload": context["upload"].pk, "start": "once", "column:name": "label"}
    job_page = administrator_client.post(url, form, follow=True)
    job = Job.objects.get()

    assert +context["preview"].counts == {"updated": 1, "rejected": 1}
    assert job.rows_ok == job.rows_failed == 1
    assert f"{url}?fix={job.pk}" in job_page.text
    assert "label" in administrator_client.get(url, {"fix": job.pk}, follow=True).context["form"]["columns"].value()
