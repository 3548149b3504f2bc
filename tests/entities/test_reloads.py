"""Loading into a source that has records: the row cache, retries and renamed attributes."""

from unittest.mock import patch

import pytest

from core.accounts.roles import get_system_user
from core.errors import Refused
from core.jobs.lifecycle import cancel_job
from core.jobs.models import SavedMapping
from core.tables.options import ReadOptions
from core.tables.rows import RowReader
from ingestion.entities.models import Attribute, EntityType
from ingestion.entities.services.definitions import define_type
from tests.entities.support import (
    archive_entry,
    define_entity_type,
    get_errors,
    get_stored_attributes,
    load_file,
    run_job,
    submit_load,
)

pytestmark = pytest.mark.usefixtures("product")

FILE = "key,title,origin\nA,Lamp,NA\nB,Fan,DE\nC,Fuse,\n"


def count_parsed_rows(content):
    with patch.object(RowReader, "parse_batch", autospec=True, side_effect=RowReader.parse_batch) as parse_batch:
        load_file(content)
    return sum(call.args[1].height for call in parse_batch.mock_calls)


def test_only_rows_that_differ_from_the_last_load_are_parsed():
    assert count_parsed_rows(FILE) == 3
    assert count_parsed_rows("key,title\nD,Plug\n") == 1
    assert count_parsed_rows(FILE) == 0
    assert count_parsed_rows(FILE.replace("Fan", "Air")) == 1
    assert count_parsed_rows(FILE) == 1
    assert get_stored_attributes("title") == {"A": "Lamp", "B": "Fan", "C": "Fuse", "D": "Plug"}


def test_the_same_file_is_not_read_again_unless_its_options_or_its_records_have_changed():
    content = "key,title,brand,Marke\nA,Lamp,Lux,Lumen\n"
    load_file(content)
    with patch.object(RowReader, "iter_batches") as iter_batches:
        job = load_file(content)
    assert not iter_batches.called
    assert job.rows_ok == job.result["unchanged"] == 1
    assert job.result["ignored_columns"] == ["Marke"]
    load_file(content, read_options=ReadOptions(columns={"brand": "Marke"}))
    assert get_stored_attributes("brand") == {"A": "Lumen"}
    load_file(content)
    assert get_stored_attributes("brand") == {"A": "Lux"}


def test_an_unchanged_row_is_validated_again_after_a_list_or_the_definition_changes():
    load_file(FILE)
    archive_entry("country:2")
    assert [row for row, *_ in get_errors(load_file(FILE))] == [3]
    define_entity_type("product", title="number", origin="country")
    assert load_file(FILE).rows_failed == 3


def test_an_unchanged_row_follows_the_decimal_mark_of_its_new_file():
    load_file("key;title;price\nA;Lamp;1.500\nB;Fan;0.5\n")
    load_file("key;title;price\nA;Lamp;1.500\nB;Fan;0,5\n")
    assert get_stored_attributes("price") == {"A": "1500", "B": "0.5"}


def test_an_unchanged_row_still_conflicts_with_another_of_its_key():
    load_file(FILE)
    job = load_file("key,title,origin\nA,Lamp,NA\nA,Lamp,nam\nA,Other,NA\nB,Air,DE\nB,Fan,DE\n")
    assert [row for row, *_ in get_errors(job)] == [4, 6]
    assert get_stored_attributes("title") == {"A": "Lamp", "B": "Air", "C": "Fuse"}


def test_a_retry_overwrites_a_later_load_only_when_asked(operator_api, operator_client):
    old = submit_load("key,title\nA,Old\n")
    cancel_job(job_id=old.pk, acting_user=get_system_user())
    load_file("key,title\nA,New\n")
    assert "Retry and overwrite" in operator_client.get(old.get_absolute_url()).text
    assert operator_api.post(f"jobs/{old.pk}/retry").json()["code"] == "superseded"
    assert operator_api.post(f"jobs/{old.pk}/retry?overwrite=true").status_code == 200
    run_job(old)
    assert get_stored_attributes("title") == {"A": "Old"}


def redefine_note(*names, **previous_names):
    attributes = [Attribute(name=name) for name in names]
    definition, user = EntityType(name="note"), get_system_user()
    define_type(definition=definition, attributes=attributes, previous_names=previous_names, acting_user=user)


def test_a_renamed_attribute_keeps_its_values_and_its_saved_mapping():
    redefine_note("title", "colour")
    load_file(
        "key,title,tint\nA,Lamp,red\n",
        "note",
        read_options=ReadOptions(columns={"colour": "tint"}),
        save_mapping_as="m",
    )
    for _ in range(2):
        redefine_note("title", "color", color="colour")
    load_file("key,title\nA,Fan\n", "note", update=True)
    assert get_stored_attributes() == {"A": {"title": "Fan", "color": "red"}}
    assert SavedMapping.objects.get().options == {"columns": {"color": "tint"}}


def test_a_removed_attributes_values_stay_until_they_are_renamed_or_cleared():
    redefine_note("title", "colour", "size")
    load_file("key,title,colour,size\nA,Lamp,red,S\nB,Fan,red,M\n", "note")
    redefine_note("title", "color")
    load_file("key,title,color\nA,Desk lamp,\nB,Fan,blue\n", "note")
    redefine_note("title", "color", color="colour")
    assert get_stored_attributes("color") == {"A": "red", "B": "blue"}
    load_file("key,title,color\nB,Fan,blue\n", "note", read_options=ReadOptions(clear_missing=True))
    assert [attributes.get("size") for attributes in get_stored_attributes().values()] == ["S", None]


def test_attributes_are_not_renamed_while_a_load_is_queued():
    redefine_note("title")
    submit_load("key,title\nA,Lamp\n", "note")
    with pytest.raises(Refused, match="has not finished"):
        redefine_note("name", name="title")
