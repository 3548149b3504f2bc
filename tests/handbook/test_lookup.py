"""Searching, filtering and resolving entries through the API."""

import pytest

from handbook.services import archiving
from tests.handbook.support import (
    deliver_messages,
    make_city,
    make_country,
    make_region,
)

pytestmark = pytest.mark.usefixtures("germany")


def search_names(api, list_name="city", **query):
    return [item["name"] for item in api.get(f"handbook/{list_name}", query).json()["items"]]


def test_search_ignores_case_and_accents_and_puts_prefixes_first(viewer_api):
    deliver_messages(
        *(make_city(str(id), name) for id, name in enumerate(["São Paulo", "Paulínia", "Łódź", "Straße", "100% Town"]))
    )

    assert search_names(viewer_api, q="PAUL") == ["Paulínia", "São Paulo"]
    assert search_names(viewer_api, q="lodz") == search_names(viewer_api, q="ŁÓ") == ["Łódź"]
    assert search_names(viewer_api, q="strasse") == ["Straße"]
    assert search_names(viewer_api, q="00%") == ["100% Town"]
    assert search_names(viewer_api, q="%") == []


@pytest.mark.parametrize("limit", [1, 2, 3, 4, 7])
def test_pages_of_a_search_add_up_to_all_of_it(viewer_api, limit):
    deliver_messages(
        *(make_city(str(id), name) for id, name in enumerate(["Berg", "Berg", "Bergen", "Amberg", "Amberg", "Ulm"]))
    )

    found, query = [], {"q": "berg", "limit": limit}
    while query.get("cursor", True):
        page = viewer_api.get("handbook/city", query).json()
        assert 0 < len(page["items"]) <= limit
        found += [item["id"] for item in page["items"]]
        query["cursor"] = page["next"]

    assert found == list("01234")


def test_lookups_filter_by_code_and_parent(viewer_api):
    deliver_messages(
        make_country("152", "Namibia", "NA", alpha3="NAM"), make_city("1", "Bonn", region=make_region(code="DE-NW"))
    )
    deliver_messages(make_city("2", "Windhoek", country_id="152"))

    assert (
        search_names(viewer_api, "country", code="na") == search_names(viewer_api, "country", code="NAM") == ["Namibia"]
    )
    assert search_names(viewer_api, "region", code="de-nw") == ["Berlin"]
    assert search_names(viewer_api, country_id="152") == ["Windhoek"]
    assert search_names(viewer_api, region_id="3010") == ["Bonn"]
    assert search_names(viewer_api, code="NA") == []


def test_an_archived_entry_leaves_lookups_and_still_resolves(viewer_api, administrator):
    deliver_messages(make_city("1", "Gone"), make_city(2, "Here"))
    archiving.archive_entries(keys=["city:1"], acting_user=administrator)

    resolved = viewer_api.post("internal/handbook/city/resolve", {"ids": [2, "1", "9"]}).json()

    assert search_names(viewer_api) == ["Here"]
    assert search_names(viewer_api, q="gone") == []
    assert viewer_api.get("handbook/city/1").json()["is_archived"] is True
    assert [item["name"] for item in resolved["items"]] == ["Here", "Gone"]
    assert resolved["missing"] == ["9"]


def test_public_lookup_opens_the_two_lookup_routes_and_no_other(anonymous_api, settings):
    def get_status_codes():
        reads = map(anonymous_api.get, ["handbook/country", "handbook/country/82", "admin/handbook/sync-state"])
        return [
            response.status_code
            for response in [*reads, anonymous_api.post("internal/handbook/city/resolve", {"ids": []})]
        ]

    assert get_status_codes() == [401] * 4
    settings.PUBLIC_LOOKUP = True
    assert get_status_codes() == [200, 200, 401, 401]


def test_sync_state_counts_each_list(viewer_api):
    deliver_messages(make_city("1"), make_city("2", country_id="0"), make_city("3", latitude=999))

    state = viewer_api.get("admin/handbook/sync-state").json()

    count_names = ("live", "waiting", "dead_letters", "unpublished")
    assert [state["types"]["city"][name] for name in count_names] == [1, 1, 1, 1]
    assert state["consumer_alive"] is False
    assert state["active_run"] is None
