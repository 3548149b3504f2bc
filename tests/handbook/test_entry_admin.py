"""The admin pages of a list's entries."""

import pytest
from django.apps import apps
from django.contrib import admin
from django.db import connection
from django.test.utils import CaptureQueriesContext

from core.web.admin.base import get_admin_url
from handbook.definitions.validation import RESERVED_LIST_NAMES
from handbook.models import Conflict
from tests.handbook.support import (
    apply_rows,
    define_list,
    deliver_messages,
    get_entry,
    make_cities,
    make_city,
    make_country,
    make_message,
    make_region,
    run_reconciliation,
)
from tests.support.admin import get_page_url

pytestmark = pytest.mark.usefixtures("germany")


@pytest.mark.parametrize("id", ["a/b", "x_3A y?#%", "Köln:1"])
def test_any_id_works_in_a_url(administrator_api, administrator_client, id):
    deliver_messages(make_city(id, "Odd"))
    in_path = "".join(f"%{byte:02X}" for byte in id.encode())

    assert administrator_api.post(f"admin/handbook/city/{in_path}/archive").json()["id"] == id
    assert administrator_api.get(f"handbook/city/{in_path}").json()["is_archived"] is True
    assert "Odd" in administrator_client.get(get_entry(f"city:{id}").get_absolute_url()).text


def test_the_admin_searches_and_filters_and_cannot_edit(administrator_client):
    deliver_messages(make_city("1", "München"), make_city("2", "Bonn"), make_message("city", None, key="2"))

    def get_listed_names(**query):
        return [row.name for row in administrator_client.get("/admin/handbook/city/", query).context["cl"].result_list]

    assert get_listed_names(q="munch") == get_listed_names(q="1") == ["München"]
    assert get_listed_names(state="deleted_at_source") == ["Bonn"]
    assert get_listed_names(country_id="0") == []
    administrator_client.post("/admin/handbook/city/1/change/", {"name": "Edited"})
    administrator_client.post("/admin/handbook/city/1/delete/", {"post": "yes"})
    assert get_entry("city:1").name == "München"


def test_pages_make_no_more_queries_for_more_rows(administrator_client, administrator):
    def count_queries(count):
        deliver_messages(
            *make_cities(range(count), region=make_region()),
            *(make_city(f"bad{n}", latitude=999) for n in range(count)),
        )
        run = run_reconciliation(make_country())
        lists = [f"/admin/handbook/{model}/" for model in ("city", "candidate", "deadletter")]
        with CaptureQueriesContext(connection) as captured:
            for url in ["/admin/", get_page_url(run, "change", run.pk), *lists]:
                assert administrator_client.get(url).status_code == 200
        query_count = len(captured)
        administrator_client.post(get_page_url(run, "cancel", run.pk), {"_confirmed": 1})
        return query_count

    assert count_queries(2) >= count_queries(40)


UNITS = """
name = "unit"
title = "<i>Units</i>"
key = ["company", "code"]
group_by = "state"
[fields]
company = { kind = "identifier" }
code = { kind = "identifier" }
name = { kind = "text", required = true }
parent = { kind = "reference", to = "unit" }
country_id = { kind = "reference", to = "country" }
state = { kind = "text" }
founded = { kind = "integer" }
[source]
type = "kafka"
topic = "units"
"""


@pytest.fixture
def units(germany):
    define_list(UNITS)
    apply_rows(
        "unit",
        {"company": "a", "code": "3", "name": "Payroll", "parent": "a:2", "state": "closed", "founded": 1999},
        {"company": "a", "code": "2", "name": "Finance", "parent": "a:1", "state": "open", "country_id": "82"},
        {"company": "a", "code": "1", "name": "Board"},
    )


def test_columns_filters_and_sidebar_follow_the_definition(units, viewer_client):
    def get_listed_names(query):
        return [row.name for row in viewer_client.get("/admin/handbook/unit/", query).context["cl"].result_list]

    page = viewer_client.get("/admin/handbook/unit/").text

    assert f'href="{get_entry("country:82").get_absolute_url()}">Germany</a>' in page
    assert ">1999<" in page
    assert "&lt;i&gt;Units&lt;/i&gt;" in page
    assert "<i>Units" not in page
    assert get_listed_names({"field-state": "closed"}) == ["Payroll"]
    assert get_listed_names({"parent": "a:1"}) == ["Finance"]
    assert get_listed_names({"state": "live", "q": "a:1"}) == ["Board"]
    assert viewer_client.get("/admin/handbook/no_such_list/").status_code == 404


def test_an_entrys_page_links_its_references_ancestors_and_children(units, viewer_client):
    response = viewer_client.get(get_entry("unit:a:2").get_absolute_url())

    assert [entry.name for entry in response.context["ancestors"]] == ["Board"]
    for key in ("unit:a:1", "unit:a:3", "country:82"):
        assert f'href="{get_entry(key).get_absolute_url()}"' in response.text
    assert "<i>Units" not in response.text


def test_an_entrys_page_only_links_to_the_referring_fields_after_the_first_five(viewer_client):
    for number in range(4):
        define_list(f"""
            name = "list_{number}"
            display = "id"
            fields = {{ owner = {{ kind = "reference", to = "country" }} }}
            source = {{ type = "kafka", topic = "list-{number}" }}
        """)
        apply_rows(f"list_{number}", {"id": "1", "owner": "82"})

    page = viewer_client.get(get_entry("country:82").get_absolute_url()).text

    assert f'href="{get_entry("list_2:1").get_absolute_url()}"' in page
    assert get_entry("list_3:1").get_absolute_url() not in page
    assert 'href="/admin/handbook/list_3/?owner=82"' in page


def test_an_entrys_page_and_the_home_page_link_an_open_conflict(viewer_client):
    deliver_messages(make_city("1", "Newer", version=5), make_city("1", "Other", version=2))

    assert get_admin_url(Conflict.objects.get()) in viewer_client.get("/admin/handbook/city/1/change/").text
    assert "1 conflict</a>" in viewer_client.get("/admin/").text


def test_a_disabled_list_leaves_the_sidebar(units, viewer_client):
    assert "/admin/handbook/unit/" in viewer_client.get("/admin/").text

    define_list(f"enabled = false\n{UNITS}")

    assert "/admin/handbook/unit/" not in viewer_client.get("/admin/").text


def test_no_list_can_take_the_url_of_another_admin_page():
    models = filter(admin.site.is_registered, apps.get_app_config("handbook").get_models())

    assert {model.__name__.lower() for model in models} <= RESERVED_LIST_NAMES
