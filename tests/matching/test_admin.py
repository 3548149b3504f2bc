import math
from itertools import combinations

import pytest
from playwright.sync_api import expect

from core.accounts.roles import get_system_user
from core.jobs.execution.worker import run_ready_chunks
from core.web.admin.base import get_admin_url
from ingestion.entities.models import Record, RecordSource
from ingestion.entities.services.loads import start_removal
from ingestion.matching.models import Cluster, Decision, Matcher, Review
from ingestion.matching.services.decisions import set_thresholds
from sandbox.synthetic_records import count_pairs, generate_products
from tests.entities.support import run_job
from tests.matching.support import decide_pair, format_clusters, get_cluster_ids, load_rows, run_matching

pytestmark = pytest.mark.usefixtures("matched_products")


def get_cluster(key):
    return Cluster.objects.get(pk=get_cluster_ids()[key])


def post_verdict(client, review, verdict):
    """Submit the form of a page that was rendered for `review`, which may have been deleted since."""
    form = {"left": review.left_id, "right": review.right_id, "probability": review.probability, "review_id": review.pk}
    return client.post(get_admin_url(review), form | {"verdict": verdict}, follow=True)


def post_exclusion(client, key):
    url = f"{get_cluster(key).get_absolute_url()}?exclude={Record.objects.get(key=key).pk}"
    return client.post(url, client.get(url).context["form"].initial | {"_confirmed": 1})


@pytest.mark.django_db(transaction=True)
def test_an_operator_works_through_the_queue(page, log_in, operator):
    log_in(operator)
    page.goto(get_admin_url(Review.objects.get(left__key="a3")))
    expect(page.get_by_role("row").filter(has_text="brand")).to_contain_text("equal")
    page.get_by_label("Reason").fill("Asked the supplier")
    page.get_by_label("Reason").press("Enter")
    assert not Decision.objects.exists()
    with page.expect_navigation():
        page.get_by_role("button", name="Same").click()

    expect(page.get_by_text("Decided that a3 from a and c2 from c are the same.")).to_be_visible()
    assert Decision.objects.get().reason == "Asked the supplier"
    assert "a3 c2" in format_clusters()

    page.go_back()
    expect(page.get_by_text("That pair is no longer in the queue")).to_be_visible()


def test_a_double_click_stores_one_decision(operator_client):
    review = Review.objects.get(left__key="a3")
    for _ in range(2):
        assert "Decided that a3 from a and c2 from c" in post_verdict(operator_client, review, "same").text
    assert Decision.objects.count() == 1


@pytest.mark.parametrize(
    ("verdict", "message"), [("same", "administrator had already decided"), ("different", "was not stored")]
)
def test_a_second_reviewer_is_told_of_the_first_verdict(operator_client, administrator, verdict, message):
    review = Review.objects.get(left__key="a3")
    decision = decide_pair("same", "a3", "c2", administrator)
    assert message in post_verdict(operator_client, review, verdict).text
    assert list(Decision.objects.all()) == [decision]


def test_a_verdict_is_stored_after_a_reclassification_removed_its_pair(operator_client, administrator):
    review = Review.objects.get(left__key="a3")
    set_thresholds(entity_type="product", match=0.99, review=0.99, acting_user=administrator)
    run_ready_chunks()
    assert not Review.objects.filter(pk=review.pk).exists()

    post_verdict(operator_client, review, "same")
    assert str(Decision.objects.get()) == "a3 from a and c2 from c are the same"


def test_a_verdict_on_a_removed_record_is_rejected_with_the_cause(operator_client):
    review = Review.objects.get(left__key="a3")
    run_job(start_removal(source=RecordSource.objects.get(name="c"), acting_user=get_system_user()))
    assert "One of the two records has been removed." in post_verdict(operator_client, review, "same").text


def test_the_prior_is_the_match_rate_and_the_weights_sum_to_the_probability(viewer_client):
    load_rows(generate_products(600))
    run_matching()
    source_sizes = RecordSource.objects.values_list("record_count", flat=True)
    pair_count = sum(left * right for left, right in combinations(source_sizes, 2))
    review = Review.objects.filter(probability__lt=0.9).first()
    context = viewer_client.get(get_admin_url(review)).context

    assert context["pairs_per_match"] == pytest.approx(pair_count / count_pairs(get_cluster_ids().values()), rel=0.15)
    total = review.prior + context["adjustment"] + sum(weight for _, weight in review.evidence.values())
    assert total == pytest.approx(math.log2(review.probability / (1 - review.probability)), abs=0.5)


@pytest.mark.django_db(transaction=True)
def test_an_operator_takes_a_record_out_of_its_cluster(page, log_in, operator):
    log_in(operator)
    page.goto(get_cluster("a2").get_absolute_url())
    page.get_by_role("link", name="Does not belong").last.click()
    with page.expect_navigation():
        page.get_by_role("button", name="Take it out").click()

    expect(page.get_by_text("b2 from b differs from 1 record.")).to_be_visible()
    assert "a2 b2" not in format_clusters()


@pytest.mark.parametrize(("key", "remaining"), [("a1", "b1 c1"), ("b1", "a1 c1"), ("c1", "a1 b1")])
def test_the_chosen_record_leaves_its_cluster_until_the_decisions_are_withdrawn(operator_client, key, remaining):
    post_exclusion(operator_client, key)
    run_ready_chunks()
    assert {key, remaining} <= set(format_clusters())

    selection = {"action": "withdraw_selected", "_selected_action": Decision.objects.values_list("pk", flat=True)}
    operator_client.post(get_admin_url(Decision), selection | {"_confirmed": 1})
    run_ready_chunks()
    assert "a1 b1 c1" in format_clusters()


def test_an_exclusion_that_contradicts_a_decision_stores_nothing(operator_client):
    decision = decide_pair("same", "b1", "c1")
    assert "was not stored" in post_exclusion(operator_client, "c1").text
    assert list(Decision.objects.all()) == [decision]


@pytest.mark.parametrize("path", ["999999/change/", "x/change/?exclude=1", "999999/change/?exclude=x"])
def test_a_link_to_a_missing_cluster_leads_to_the_list(operator_client, path):
    assert "There is no cluster" in operator_client.get(get_admin_url(Cluster) + path, follow=True).text


def test_a_contradiction_is_explained_on_the_pairs_page(operator_client):
    review = Review.objects.get(left__key="a3")
    decide_pair("same", "a2", "c2")
    assert "has `unique_sources`" in post_verdict(operator_client, review, "same").text


def test_a_viewer_sees_every_page_and_decides_nothing(viewer_client):
    review, decision = Review.objects.first(), decide_pair("same", "a1", "b1")
    for target in Cluster, Decision, Matcher, Review, get_cluster("b3"), decision, Matcher.objects.get(), review:
        page = viewer_client.get(get_admin_url(target))
        assert page.status_code == 200
        assert "<b>Cordless" not in page.text
    assert viewer_client.post(get_admin_url(review), {"verdict": "same"}).status_code == 403
    assert viewer_client.post(get_admin_url(decision, "withdraw"), {"_confirmed": 1}).status_code == 403
    assert list(Decision.objects.all()) == [decision]


@pytest.mark.parametrize("term", ["c1", "kettle,", "{id}"])
def test_a_cluster_is_found_by_key_label_or_id(viewer_client, term):
    kettle = get_cluster("c1")
    results = (
        viewer_client.get(get_admin_url(Cluster), {"q": term.format(id=f"{kettle.pk:06}")}).context["cl"].result_list
    )
    assert list(results) == [kettle]


def test_an_administrator_changes_the_thresholds_and_withdraws_a_decision(administrator_client):
    decision = decide_pair("same", "a3", "c2")
    administrator_client.post(get_admin_url(decision, "withdraw"), {"_confirmed": 1})
    thresholds = {"_confirmed": 1, "match": 0.9999999, "review": 0.2}
    administrator_client.post(get_admin_url(Matcher.objects.get(), "change_thresholds"), thresholds)
    run_ready_chunks()
    assert len(format_clusters()) == 8
