import pytest

from core.accounts.roles import get_system_user
from core.jobs.execution.worker import run_chunk, run_ready_chunks
from core.jobs.lifecycle import cancel_job, retry_job
from core.jobs.models import Chunk
from core.web.admin.base import get_admin_url
from ingestion.entities.models import Attribute, EntityType, Record, RecordSource
from ingestion.entities.services.loads import start_removal
from ingestion.entities.services.recomputations import start_recomputation
from ingestion.matching.jobs import indexing
from ingestion.matching.models import Artifact, Cluster, Decision, Matcher, Member, Review
from ingestion.matching.services.decisions import set_thresholds
from sandbox.synthetic_records import PERSON, compute_pairwise_f1, generate_people, generate_products
from tests.entities.support import run_job, run_recomputation, submit_load
from tests.matching.support import (
    decide_pair,
    define_matched_type,
    format_clusters,
    get_cluster_ids,
    get_clusters,
    load_rows,
    make_listing,
    run_matching,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.django_db


def start_job(kind="match_run", entity_type="product"):
    return start_recomputation(kind=kind, entity_type=entity_type, acting_user=get_system_user())


def run_until_step(step):
    while not (chunk := Chunk.objects.ready().first()).step.endswith(step):
        run_chunk(chunk.pk)


def test_a_run_indexes_first_and_clusters_the_products():
    define_matched_type()
    load_rows(rows := generate_products(600))
    job = run_matching()

    cluster_ids = get_cluster_ids()
    assert (
        compute_pairwise_f1([cluster_ids[row["record_id"]] for row in rows], [row["entity_id"] for row in rows]) > 0.95
    )
    assert job.rows_ok == 600
    assert job.result["indexed"] == 600
    assert job.result["clusters"] == len(set(cluster_ids.values()))
    assert dict(Cluster.objects.values_list("id", "size")) == {id: len(keys) for keys, id in get_clusters().items()}
    assert list(Artifact.objects.values_list("name", flat=True)) == ["scores"]


def test_a_current_index_is_used_and_a_stale_one_rebuilt(matched_products):
    assert not {"indexed", "pairs_compared"} & run_matching().result.keys()
    load_rows([make_listing("c3", "Cordless drill", "Bosch", "GSR18")])
    assert get_cluster_ids()["c3"] is None

    assert run_matching("match_index").rows_ok == 9
    assert "indexed" not in run_matching().result
    assert "b3 c3" in format_clusters()


def test_a_run_waits_for_a_load_even_one_submitted_after_it(matched_products):
    job = start_job()
    submit_load("key,title,brand,mpn\nc3,Cordless drill,Bosch,GSR18\n", source="c")
    while chunk := job.chunks.ready().first():
        run_chunk(chunk.pk)
    assert job.chunks.filter(note__startswith="Waiting for job").exists()

    run_ready_chunks()
    job.chunks.update(not_before="2000-01-01T00:00Z")
    assert run_job(job).status == "completed"
    assert "b3 c3" in format_clusters()


def test_records_that_change_during_the_indexing_restart_it(matched_products, monkeypatch):
    def change_record_and_build_index(*arguments, **options):
        monkeypatch.undo()
        Record.objects.filter(key="c1").update(attributes={"title": "Cordless drill", "brand": "Bosch", "mpn": "GSR18"})
        EntityType.objects.get().mark_changed()
        return indexing.build_index(*arguments, **options)

    load_rows([make_listing("a4", "Toaster")])
    monkeypatch.setattr(indexing, "build_index", change_record_and_build_index)
    run_matching()

    assert "b3 c1" in format_clusters()
    assert Matcher.objects.get().is_current


def test_a_retried_run_does_not_mix_its_work_with_a_newer_index(matched_products, settings):
    settings.REFDESK_MATCH_CHUNK_PAIRS = 10
    load_rows([make_listing("a4", "Iron")])
    job = start_job()
    run_until_step("score_pairs")
    cancel_job(job_id=job.pk, acting_user=get_system_user())
    load_rows([make_listing("a0", "Toaster")])
    run_matching()
    before = get_clusters()

    assert run_job(retry_job(job_id=job.pk, acting_user=get_system_user())).status == "completed"
    assert get_clusters() == before


def test_halves_matched_in_turn_give_the_clusters_of_a_single_load():
    rows = generate_people(800)
    for name in "whole", "halves":
        define_matched_type(PERSON, name=name, unique_sources=False)
    load_rows(rows, "whole")
    load_rows(rows[1::2], "halves")
    run_matching(entity_type="halves")
    load_rows(rows[::2], "halves")
    run_matching(entity_type=None)

    assert len(get_clusters("whole")) < 600
    assert get_clusters("halves").keys() == get_clusters("whole").keys()


@pytest.mark.django_db(transaction=True)
def test_three_workers_on_small_chunks_give_the_clusters_of_one(settings, spawn):
    for name in "one", "three":
        define_matched_type(name=name)
        load_rows(generate_products(800), name)
    run_matching(entity_type="one")

    settings.CELERY_TASK_ALWAYS_EAGER = False
    for _ in range(3):
        spawn("worker", "jobs", env={"REFDESK_CHUNK_ROWS": "70", "REFDESK_MATCH_CHUNK_PAIRS": "9000"})
    job = start_job(entity_type="three")
    wait_until(lambda: job.refresh_from_db() or not job.is_active)

    assert job.status == "completed"
    assert job.chunks.filter(step__endswith="compare_pairs").count() >= 12
    assert not Artifact.objects.filter(name__startswith="comparisons/").exists()
    assert get_clusters("three").keys() == get_clusters("one").keys()


def test_clusters_that_gain_nothing_keep_their_ids_when_one_percent_more_arrives():
    define_matched_type(PERSON, name="product", unique_sources=False)
    rows = sorted(generate_people(2020), key=lambda row: row["record_id"])
    load_rows(rows[20:])
    run_matching()
    before = get_clusters()
    load_rows(rows[:20])
    run_matching()

    new = {row["record_id"] for row in rows[:20]}
    after = {keys - new: id for keys, id in get_clusters().items() if keys - new}
    assert after == before
    assert all(id > max(before.values()) for keys, id in get_clusters().items() if keys <= new)


def test_thresholds_apply_to_the_stored_scores(matched_products, administrator):
    Artifact.objects.exclude(name="scores").delete()
    before = format_clusters()
    set_thresholds(entity_type="product", match=0.9999999, review=0.5, acting_user=administrator)
    run_ready_chunks()
    assert len(format_clusters()) > len(before)
    assert Review.objects.filter(left__key="a2", right__key="b2").exists()

    set_thresholds(entity_type="product", match=0.6, review=0.2, acting_user=administrator)
    run_ready_chunks()
    assert format_clusters() == before


def test_reclassifying_before_any_run_names_the_command_to_run():
    define_matched_type()
    assert "refdesk job match_run --type product" in run_recomputation("match_reclassify", "product").error
    assert run_recomputation("match_reclassify").status == "completed"


@pytest.mark.parametrize("kind", ["match_run", "match_reclassify"])
def test_a_removed_source_leaves_its_clusters(matched_products, kind):
    kettle = get_cluster_ids()["b1"]
    run_job(start_removal(source=RecordSource.objects.get(name="a"), acting_user=get_system_user()))
    run_matching(kind)

    assert get_clusters()[frozenset({"b1", "c1"})] == kettle
    assert set(Cluster.objects.values_list("id", flat=True)) == set(get_cluster_ids().values())


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ([], "fewer than two records"),
        ([make_listing("a1", "Kettle")], "fewer than two records"),
        ([make_listing("a1", "Kettle"), make_listing("a2", "Kettle")], "There is one source"),
        ([make_listing("a1", "Kettle"), make_listing("b1", "Drill")], "too few to train on"),
    ],
)
def test_a_type_with_too_little_to_train_on_says_so(rows, reason):
    define_matched_type()
    load_rows(rows)
    assert reason in run_matching().result["note on product"]
    assert len(set(get_cluster_ids().values()) - {None}) == len(rows)


def test_attributes_that_do_not_match_are_no_evidence(matched_products):
    Attribute.objects.update(match=False)
    Matcher.objects.get().entity_type.mark_changed()
    assert "No attribute has `match = true`" in run_matching().result["note on product"]
    assert len(format_clusters()) == 8


def test_an_empty_type_that_was_matched_is_deleted_with_its_matching_rows(matched_products, administrator_client):
    decide_pair("same", "a3", "c2")
    for source in RecordSource.objects.all():
        run_job(start_removal(source=source, acting_user=get_system_user()))
    assert Cluster.objects.exists()

    administrator_client.post(get_admin_url(EntityType.objects.get(), "delete"), {"post": "yes"})

    for model in EntityType, Matcher, Artifact, Cluster, Member, Review, Decision:
        assert not model.objects.exists(), model
