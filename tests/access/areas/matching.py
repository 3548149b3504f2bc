"""Minimum roles and sample rows for matching."""

from ingestion.entities.models import Record
from ingestion.matching.models import Review
from tests.access.roles import ADMINISTRATOR, OPERATOR, VIEWER, expect_access
from tests.matching import support as matching

ADMIN_MODELS = {
    "matching.cluster": expect_access(change=OPERATOR, pages={"download": VIEWER}),
    "matching.decision": expect_access(
        pages={"decide": OPERATOR, "withdraw": OPERATOR}, actions={"withdraw_selected": OPERATOR}
    ),
    "matching.matcher": expect_access(pages={"run": OPERATOR, "download": VIEWER, "change_thresholds": ADMINISTRATOR}),
    "matching.review": expect_access(change=OPERATOR),
}

API_ROUTES = {
    "GET matching/{entity_type}/export": (VIEWER, None),
    "GET matching/{entity_type}/reviews": (VIEWER, None),
    "GET matching/{entity_type}/decisions": (VIEWER, None),
    "POST matching/{entity_type}/decisions": (
        OPERATOR,
        {"left": {"source": "a", "key": "a1"}, "right": {"source": "b", "key": "b2"}, "verdict": "different"},
    ),
    "DELETE matching/decisions/{decision_id}": (OPERATOR, None),
    "PUT matching/{entity_type}/thresholds": (ADMINISTRATOR, {"match": 0.9, "review": 0.4}),
}


def create_sample_rows(rows):
    rows.path_parameters["matching/"] = {"entity_type": "product", "decision_id": _match_products().pk}


def _match_products():
    product = matching.define_matched_type()
    titles = {"a1": "Kettle", "b1": "Kettle", "a2": "Drill", "b2": "Saw"}
    matching.load_rows([matching.make_listing(name, title) for name, title in titles.items()])
    matching.run_matching()
    left, right = Record.objects.filter(key__in=["a2", "b2"]).order_by("pk")
    review_fields = {"entity_type": product, "probability": 0.6, "prior": 0, "evidence": {}}
    Review.objects.get_or_create(left=left, right=right, defaults=review_fields)
    return matching.decide_pair("same", "a1", "b1")
