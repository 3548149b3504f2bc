import pytest
from django.core.management import call_command

from core.errors import InvalidInput
from handbook.definitions.catalog import get_catalog
from handbook.replica.usage import count_registered_usage
from ingestion.entities.list_usage import build_linking_records_url, count_records_by_entry
from ingestion.entities.models import get_entity_type
from tests.entities.support import (
    archive_entry,
    create_entries,
    define_entity_type,
    get_errors,
    get_stored_attributes,
    load_file,
)
from tests.handbook.support import define_list

LIST_DEFINITION = """
name = "cost_centre"
fields = { name = { kind = "text", required = true } }
source = { type = "kafka", topic = "centres" }
"""
DEFINITION = """
name = "invoice"
[attributes]
centre = { kind = "entry", list = "cost_centre" }
payer = { kind = "entry", list = "cost_centre" }
origin = { kind = "entry", list = "country" }
"""


@pytest.fixture(autouse=True)
def invoice(product, tmp_path):
    define_list(LIST_DEFINITION)
    create_entries("cost_centre", *({"id": entry_id, "name": "Centre"} for entry_id in ("c1", "c2", "old")))
    archive_entry("cost_centre:old")
    (tmp_path / "invoice.toml").write_text(DEFINITION)
    call_command("entity_type", str(tmp_path / "invoice.toml"))


def test_an_attribute_links_to_any_list():
    job = load_file("key,centre,origin\nA,c1,nam\nB,C1,\nC,old,\n", "invoice")
    assert get_stored_attributes() == {"A": {"centre": "c1", "payer": None, "origin": "NA"}}
    assert [reason for *_, reason in get_errors(job)] == [
        "“C1” is not a cost_centre id in the handbook.",
        "“old” is a cost_centre that the handbook has archived.",
    ]


def test_an_unchanged_file_is_validated_again_when_the_attribute_links_to_another_list():
    define_entity_type("note", centre={"kind": "entry", "list_name": "cost_centre"}, origin="country")
    load_file("key,centre\nA,c1\n", "note")
    define_entity_type(
        "note", centre={"kind": "entry", "list_name": "country"}, origin={"kind": "entry", "list_name": "cost_centre"}
    )
    assert load_file("key,centre\nA,c1\n", "note").rows_failed == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"kind": "entry"}, "an entry needs `list`"),
        ({"kind": "text", "list_name": "country"}, "no other kind has it"),
        ({"kind": "entry", "list_name": "planet"}, "no list named 'planet'"),
    ],
)
def test_a_link_needs_a_list_that_exists(fields, cause):
    with pytest.raises(InvalidInput, match=cause):
        define_entity_type("note", centre=fields)


def test_records_that_link_to_entries_are_counted_and_listed(viewer_client, product):
    def list_keys(url):
        return [record.key for record in viewer_client.get(url).context["cl"].result_list]

    load_file("key,centre,payer,origin\nA,c1,c1,NA\nB,c2,c1,DE\nC,c2,,\n", "invoice")
    load_file("key,title,origin\nP,Lamp,NA\n")
    invoice_type = get_entity_type("invoice")
    assert count_records_by_entry("cost_centre", ["c1", "c2", "old"]) == {invoice_type: {"c1": 2, "c2": 2}}
    assert count_records_by_entry("country", ["1"]) == {product: {"1": 1}, invoice_type: {"1": 1}}
    assert list_keys(build_linking_records_url("country", product, "1")) == ["P"]
    [usage] = count_registered_usage(get_catalog()["cost_centre"], ["c1"])
    assert usage.label == "records of invoice"
    assert list_keys(usage.build_url("c1")) == ["A", "B"]
