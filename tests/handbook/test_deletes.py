"""The standing queue of deletes, and `on_delete = "archive"`."""

import pytest

from core.alerts import get_open_alerts
from handbook.models import Candidate, Decision, Entry
from handbook.services import deletes
from tests.handbook.support import (
    define_list,
    deliver_messages,
    get_list_status,
    get_state,
    make_city,
    make_row,
    make_tombstone,
)
from tests.support.admin import get_page_messages, get_page_url

pytestmark = pytest.mark.django_db
DELETES = "admin/handbook/deletes"
PRODUCTS = """
name = "product"
group_by = "family"
on_delete = "{on_delete}"
fields = {{ name = {{ kind = "text" }}, family = {{ kind = "text" }} }}
source = {{ type = "kafka", topic = "shop.products" }}
"""


def create_products(user, on_delete):
    define_list(PRODUCTS.format(on_delete=on_delete), user)
    families = ["A & B", "A & B", "C", None]
    deliver_messages(*(make_row("product", id=str(id), name=f"P{id}", family=item) for id, item in enumerate(families)))


def delete_products(*ids):
    deliver_messages(*(make_tombstone("product", id) for id in ids))
    deletes.process_queued_deletes()


def get_archived_ids():
    return set(Entry.objects.filter(is_archived=True).values_list("external_id", flat=True))


def test_a_delete_is_queued_with_its_twin_and_withdrawn_when_the_source_sends_it_again(hundred_cities, viewer_api):
    deliver_messages(make_tombstone("city", "1"), make_tombstone("city", "2"))
    deletes.process_queued_deletes()
    deliver_messages(make_city("1001", "City 1"), make_city("2"))
    deletes.process_queued_deletes()

    [item] = viewer_api.get(DELETES).json()["items"]
    assert item.items() >= {"external_id": "1", "recommendation": "archive", "country_id": "82"}.items()
    assert item["evidence"]["twin_id"] == "1001"
    assert Candidate.objects.get(external_id="2").resolution == "withdrawn"
    assert get_archived_ids() == set()


def test_the_queue_is_grouped_by_the_lists_own_field_and_a_decision_is_undone(administrator, administrator_client):
    create_products(administrator, "review")
    delete_products(*"0123")
    group_url = (
        f"{get_page_url(Candidate, 'archive_group')}?run=deletes&type=product&recommendation=archive&group=A+%26+B"
    )

    page = administrator_client.get("/admin/handbook/deletes/").text
    assert "By family (3)" in page
    assert group_url.replace("&", "&amp;") in page
    administrator_client.post(group_url, {"_confirmed": 1, "expected_count": 2})
    assert get_archived_ids() == {"0", "1"}
    assert get_list_status("product").deleted_at_source == 2

    undo_url = f"{get_page_url(Candidate, 'undo')}?decision={Decision.objects.get().pk}"
    response = administrator_client.post(undo_url, {"_confirmed": 1}, follow=True)
    assert "Restored 2 entries." in get_page_messages(response)
    assert get_archived_ids() == set()


def test_automatic_archiving_acts_in_the_name_of_the_administrator_who_set_it(administrator):
    create_products(administrator, "archive")

    delete_products("1")

    assert get_state("product:1")["is_archived"]
    assert Candidate.objects.get().resolved_by == administrator
    assert get_list_status("product").in_sync


def test_past_the_rate_deletes_wait_in_the_queue_with_an_alert(administrator, administrator_api, monkeypatch):
    monkeypatch.setattr(deletes, "MAX_AUTOMATIC_DELETE_COUNT", 2)
    create_products(administrator, "archive")

    for id in "0123":
        delete_products(id)

    assert get_archived_ids() == {"0", "1"}
    assert get_open_alerts().get(kind=deletes.SUSPENDED_ALERT).subject == "product"
    administrator_api.post(f"{DELETES}/decisions", {"resolution": "kept", "filter": {}})
    deletes.process_queued_deletes()
    assert not get_open_alerts().filter(kind=deletes.SUSPENDED_ALERT).exists()


def test_automatic_archiving_stops_when_its_administrator_is_deactivated(administrator):
    create_products(administrator, "archive")
    administrator.is_active = False
    administrator.save()

    delete_products("1")

    assert get_archived_ids() == set()
    assert "no longer an administrator" in get_open_alerts().get(kind=deletes.SUSPENDED_ALERT).message
