import pytest
from django.db import transaction
from django.db.models.functions import Now

from core.accounts.roles import get_system_user
from core.jobs.execution.worker import run_chunk
from core.jobs.models import Chunk
from core.jobs.progress import get_progress
from ingestion.entities.models import Assertion, Record, RecordSource, Relationship, UnresolvedAssertion
from ingestion.entities.services.loads import start_removal
from ingestion.entities.services.recomputations import start_recomputation
from tests.entities.support import (
    archive_entry,
    define_entity_type,
    get_errors,
    get_outcome,
    get_stored_attributes,
    load_file,
    run_job,
    run_recomputation,
    submit_load,
)
from tests.jobs.steps import call_in_other_connection


@pytest.fixture(autouse=True)
def small_chunks(settings, product):
    settings.REFDESK_CHUNK_ROWS = 2
    define_entity_type("company", "{name}", name="name")


def get_labels():
    return list(Record.objects.order_by("source", "key").values_list("label", flat=True))


def get_relationships():
    fields = ("from_record__key", "assertion__kind", "to_record__source", "to_record__key")
    return sorted(Relationship.objects.values_list(*fields))


def test_quality_counts_missing_values_and_links_that_were_archived_since():
    load_file(
        "key,title,brand,price,since,origin,maker\nA,x,y,1.2340,2024-01-01,NA,m\nB,x,y,1,2024-01-01,DE,m\nC,x,y,1,,,\n"
    )
    archive_entry("country:2")
    job = run_recomputation("quality_score", "product")
    assert get_outcome(job) == ("completed", 3, 0)
    assert job.chunks.count() == 3
    assert list(Record.objects.order_by("key").values_list("quality", "quality_reasons")) == [
        (1, []),
        (0.833, ["origin: “DE” is a country that the handbook has archived."]),
        (0.5, ["since: Missing.", "origin: Missing.", "maker: Missing."]),
    ]
    assert run_recomputation("quality_score").result == {"changed": 0}


def test_quality_validates_stored_values_by_the_present_definition():
    load_file("key,name\nA,Lux\n", "company")
    define_entity_type("company", "{name}", name="number", city={"kind": "text", "required": True})
    run_recomputation("quality_score")
    assert Record.objects.get().quality_reasons == ["name: “Lux” is not a number.", "city: Missing, and required."]


def test_a_new_label_template_is_applied_to_every_source():
    load_file("key,name\nA,Lux\nB,\nC,Air\nD,Volt\n", "company")
    load_file("key,name\nA,Sun\n", "company", "other")
    assert get_labels() == ["Lux", "B", "Air", "Volt", "Sun"]
    define_entity_type("company", "{name} {{{source}/{key}}}", name="name")
    again = run_recomputation("label_recompute")
    assert get_labels() == ["Lux {acme/A}", "{acme/B}", "Air {acme/C}", "Volt {acme/D}", "Sun {other/A}"]
    assert get_outcome(again) == ("completed", 5, 0)
    assert again.result == {"changed": 0}


def test_the_unresolved_filter_follows_loads_resolutions_withdrawals_and_removals(viewer_client):
    def list_keys():
        pages = (viewer_client.get(f"/admin/entities/assertion/?resolved={answer}") for answer in ("yes", "no"))
        resolved, unresolved = (sorted(row.from_key for row in page.context["cl"].result_list) for page in pages)
        assert UnresolvedAssertion.objects.count() == len(unresolved)
        return "".join(resolved), "".join(unresolved)

    def remove_source(name):
        run_job(start_removal(source=RecordSource.objects.get(name=name), acting_user=get_system_user()))

    load_file("key,name\nX,x\nY,y\n", "company", "one")
    load_file("key,title,maker\nA,x,X\nB,x,Y\nC,x,nobody\nD,x,nobody\n")
    run_recomputation("assertion_backfill")
    load_file("from,kind,to\nE,replaces,A\nA,maker,X\n")
    assert list_keys() == ("", "ABCDE")
    run_recomputation("assertion_resolve")
    assert list_keys() == ("AB", "CDE")
    load_file("key,name\nY,y\n", "company", "two")
    load_file("key,maker\nD,\n", update=True)
    run_recomputation("assertion_backfill")
    run_recomputation("assertion_resolve")
    assert list_keys() == ("A", "BCE")
    remove_source("one")
    assert list_keys() == ("", "ABCE")
    run_recomputation("assertion_resolve")
    assert list_keys() == ("B", "ACE")
    remove_source("acme")
    assert list_keys() == ("", "")


def test_references_become_relationships_and_the_rest_are_reported():
    load_file("key,name\nown,x\nshared,x\n", "company")
    load_file("key,name\nown,x\nonly,x\ntwice,x\n", "company", "one")
    load_file("key,name\ntwice,x\n", "company", "two")
    load_file("key,title,maker\nA,x,own\nB,x,only\nC,x,twice\nD,x,nobody\nE,x,\n")
    assert get_outcome(run_recomputation("assertion_backfill")) == ("completed", 4, 0)
    job = run_recomputation("assertion_resolve", "product")
    assert get_relationships() == [("A", "maker", "acme", "own"), ("B", "maker", "one", "only")]
    assert get_outcome(job) == ("completed_with_errors", 2, 2)
    assert [reason for *_, reason in get_errors(job)] == [
        "Several sources have a company with the key “twice”: one, two. Name one in to_source.",
        "No source has a company with the key “nobody”.",
    ]


def test_relationships_follow_changed_references_and_new_records():
    load_file("key,name\nX,x\nY,y\nZ,z\n", "company", "one")
    load_file("key,title,maker\nA,x,X\nB,x,X\nC,x,X\nD,x,Z\n")
    run_recomputation("assertion_backfill")
    run_recomputation("assertion_resolve")
    load_file("key,maker\nA,Y\nB,\n", update=True)
    load_file("key,name\nX,x\n", "company")
    load_file("key,name\nZ,z\n", "company", "two")
    assert run_recomputation("assertion_backfill").result == {"created": 1, "withdrawn": 2}
    run_recomputation("assertion_resolve")
    assert get_relationships() == [("A", "maker", "one", "Y"), ("C", "maker", "acme", "X")]


def test_a_file_of_relationships_loads_as_assertions_that_a_backfill_leaves_alone():
    file = "From,Kind,To,to_source\nA,replaces,B,\nA,replaces,B,\nA,maker,X,two\nQ,replaces,A,\nA,,B,\n"
    job = load_file(file)
    assert get_outcome(job) == ("completed_with_errors", 4, 1)
    assert job.result["new_assertions"] == 3
    assert get_errors(job)[0][:2] == (6, "Kind")
    assert load_file(file).result["new_assertions"] == 0
    load_file("key,title\nA,x\nB,x\n")
    load_file("key,name\nX,x\n", "company", "one")
    load_file("key,name\nX,x\n", "company", "two")
    run_recomputation("assertion_backfill")
    assert get_errors(run_recomputation("assertion_resolve")) == [(0, "from", "acme has no product with the key “Q”.")]
    assert get_relationships() == [("A", "maker", "two", "X"), ("A", "replaces", "acme", "B")]


def test_removing_a_source_takes_its_assertions_and_relationships_and_nothing_else(product):
    load_file("key,name\nX,x\n", "company")
    load_file("key,title,maker\nA,x,X\nB,x,X\nC,x,X\n", source="old")
    load_file("key,title,maker\nA,x,X\n", source="new")
    run_recomputation("assertion_backfill")
    run_recomputation("assertion_resolve")
    job = run_job(start_removal(source=product.sources.get(name="old"), acting_user=get_system_user()))
    assert get_outcome(job) == ("completed", 3, 0)
    assert get_stored_attributes(source="old") == {}
    assert list(get_stored_attributes(source="new")) == ["A"]
    assert Assertion.objects.count() == 1
    assert Relationship.objects.count() == 1
    assert product.sources.get().name == "new"


def test_a_recomputation_waits_for_the_loads_submitted_before_it():
    loading = submit_load("key,title\nA,x\n")
    job = start_recomputation(kind="quality_score", entity_type="product", acting_user=get_system_user())
    run_chunk(job.chunks.get().pk)
    assert get_progress(job).note == f"Waiting for job {loading.pk}"
    Chunk.objects.update(not_before=Now())
    assert get_outcome(run_job(job)) == ("completed", 1, 0)


@pytest.mark.django_db(transaction=True)
def test_a_chunk_is_postponed_while_a_load_holds_its_source(product):
    load_file("key,title\nA,x\n")
    with transaction.atomic():
        product.lock_source("acme")
        job = call_in_other_connection(lambda: run_recomputation("quality_score"))
    assert get_progress(job).note == "Waiting for a load of acme"
    Chunk.objects.update(not_before=Now())
    assert get_outcome(run_job(job)) == ("completed", 1, 0)
