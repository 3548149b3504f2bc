import pytest
from django.core.exceptions import PermissionDenied

from core import audit
from core.accounts.roles import get_system_user
from core.errors import InvalidInput, NotFound, Refused
from core.jobs.execution.worker import run_ready_chunks
from core.jobs.models import Job
from ingestion.entities.models import EntityType, RecordSource
from ingestion.entities.services.loads import start_removal
from ingestion.matching.models import Decision, Review
from ingestion.matching.services.decisions import set_thresholds, withdraw_decision
from tests.entities.support import run_job
from tests.matching.support import decide_pair, format_clusters, get_cluster_ids, load_rows, make_listing, run_matching

JSON = "application/json"
pytestmark = pytest.mark.usefixtures("matched_products")


def share_cluster(left, right):
    ids = get_cluster_ids()
    return ids[left] == ids[right]


def test_an_ambiguous_record_is_queued_for_review():
    assert format_clusters() == ["a1 b1 c1", "a2 b2", "a3", "b3", "c2"]
    assert set(Review.objects.values_list("right__key", flat=True)) == {"c2"}


def test_decisions_apply_at_once_and_survive_runs_and_reclassifications(operator, administrator):
    decision = decide_pair("same", "a3", "c2", operator)
    decide_pair("different", "a1", "b1", operator)
    assert Job.objects.filter(kind="match_reclassify").count() == 1
    run_ready_chunks()
    assert share_cluster("a3", "c2")
    assert not share_cluster("a1", "b1")

    load_rows([make_listing("d1", "Steel kettle 1.7 l", "Philips", "HD9350")])
    run_matching()
    assert share_cluster("a3", "c2")
    assert not share_cluster("a1", "b1")
    for threshold in 0.01, 0.9999:
        set_thresholds(entity_type="product", match=threshold, review=0.01, acting_user=administrator)
        run_matching("match_reclassify")
        assert share_cluster("a3", "c2")
        assert not share_cluster("a1", "b1")
    assert [(event.action, event.actor) for event in audit.get_events(decision)] == [("match.same", operator)]


def test_a_same_decision_overrides_a_computed_match():
    decide_pair("same", "a1", "b3")
    run_ready_chunks()
    assert share_cluster("a1", "b3")
    assert not share_cluster("a1", "b1")


def test_clusters_decided_to_be_different_are_not_queued_again():
    decide_pair("different", "b2", "c2")
    run_matching()
    assert not Review.objects.filter(left__key__in=["a2", "b2"]).exists()


def test_a_decision_survives_the_removal_and_reload_of_its_record():
    decide_pair("same", "a3", "c2")
    run_job(start_removal(source=RecordSource.objects.get(name="c"), acting_user=get_system_user()))
    run_matching()
    load_rows([make_listing("c2", "Something else")])
    run_matching()
    assert share_cluster("a3", "c2")


@pytest.mark.parametrize(
    ("earlier", "new"),
    [
        (["same a1 b1"], "different b1 a1"),
        (["different a1 b1"], "same a1 b1"),
        (["same a1 b1", "same b1 c1"], "different a1 c1"),
        (["same a1 b1", "different a1 c1"], "same b1 c1"),
        (["same a1 b1", "same a2 c1", "different a1 a2"], "same b1 c1"),
    ],
)
def test_a_contradiction_is_rejected_naming_the_conflicting_decisions(earlier, new, operator):
    EntityType.objects.update(unique_sources=False)
    decided = [decide_pair(*words.split(), operator) for words in earlier]
    with pytest.raises(Refused) as error:
        decide_pair(*new.split())
    assert all(f"{decision} (decision {decision.pk}, by operator)" in str(error.value) for decision in decided)
    assert Decision.objects.count() == len(earlier)


def test_same_cannot_put_two_records_of_a_unique_source_together():
    decide_pair("same", "a2", "c2")
    with pytest.raises(Refused, match=r"a3 from a and a2 from a would be in one cluster.*a2 from a and c2 from c"):
        decide_pair("same", "a3", "c2")


def test_a_withdrawn_decision_leaves_the_pair_to_its_score(operator):
    decision = decide_pair("different", "a2", "b2")
    assert decide_pair("different", "b2", "a2") == decision
    run_ready_chunks()
    withdraw_decision(decision_id=decision.pk, acting_user=operator)
    run_ready_chunks()

    assert share_cluster("a2", "b2")
    assert audit.get_events(decision).filter(action="match.withdrawn", actor=operator).exists()
    with pytest.raises(NotFound):
        withdraw_decision(decision_id=decision.pk, acting_user=operator)


def test_a_decision_needs_an_operator_and_two_existing_records(viewer):
    with pytest.raises(PermissionDenied):
        decide_pair("same", "a3", "c2", viewer)
    with pytest.raises(NotFound, match="There is no product c9 from c"):
        decide_pair("same", "a3", "c9")
    with pytest.raises(InvalidInput):
        decide_pair("same", "a3", "a3")


def test_the_api_lists_the_queue_and_takes_decisions(operator_api, viewer_api):
    first = viewer_api.get("matching/product/reviews?limit=1").json()
    [pair] = first["items"]
    assert pair["evidence"]["mpn"] == ["missing", 0]
    [second] = viewer_api.get(f"matching/product/reviews?limit=1&cursor={first['next']}").json()["items"]
    assert second["id"] != pair["id"]

    body = {"left": pair["left"], "right": pair["right"], "verdict": "same"}
    assert viewer_api.post("matching/product/decisions", body).status_code == 403
    decision = operator_api.post("matching/product/decisions", body).json()
    assert viewer_api.get("matching/product/decisions").json()["items"] == [decision]
    conflict = operator_api.post("matching/product/decisions", body | {"verdict": "different"})
    assert conflict.status_code == 409
    assert conflict.json()["code"] == "contradiction"
    assert operator_api.delete(f"matching/decisions/{decision['id']}").status_code == 204


def test_only_an_administrator_sets_thresholds_and_only_valid_ones(operator_api, administrator_api):
    path = "matching/product/thresholds"
    assert operator_api.put(path, {"match": 0.9, "review": 0.5}, JSON).status_code == 403
    assert administrator_api.put(path, {"match": 0.5, "review": 0.9}, JSON).status_code == 422
    assert administrator_api.put(path, {"match": 0.9, "review": 0.5}, JSON).status_code == 200
