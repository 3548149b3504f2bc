import pytest
from django.apps import apps
from django.contrib import admin
from django.db import connection
from django.db.models import QuerySet
from django.test import Client
from django.test.utils import CaptureQueriesContext

from config.navigation import SECTIONS
from core import alerts, audit
from core.models import Alert, AuditEvent
from core.tables.csv_export import iter_csv_chunks
from core.web.admin.pagination import LargeTablePaginator

pytestmark = pytest.mark.django_db


def test_the_sidebar_leads_to_every_list():
    listed = {label for items in SECTIONS.values() for label, _, _ in items}

    unlisted = {
        model.__name__
        for model in filter(admin.site.is_registered, apps.get_models())
        if model._meta.label not in listed
    }

    assert unlisted == set()


def test_one_alert_is_raised_for_each_occurrence_and_shows_on_the_home_page(viewer_client):
    for messages in [{"a": "Down"}, {"a": "Still down"}, {}, {"a": "Down <again>"}]:
        alerts.set_alerts("outage", messages)

    occurrences = Alert.objects.order_by("id")
    assert [(alert.message, alert.cleared_at is None) for alert in occurrences] == [
        ("Still down", False),
        ("Down <again>", True),
    ]
    assert "Down &lt;again&gt;" in viewer_client.get("/admin/").text


def test_a_long_list_says_that_its_count_is_an_estimate(viewer, monkeypatch):
    monkeypatch.setattr("core.web.admin.pagination.MAX_EXACT_COUNT", 2)

    def add_row_and_count():
        audit.record_event("test.happened", actor=viewer)
        return str(LargeTablePaginator(AuditEvent.objects.all(), 50).count)

    assert [add_row_and_count()[:5] for _ in range(3)] == ["1", "2", "about"]


@pytest.mark.parametrize(("row_count", "page_number", "expected_count"), [(0, 1, 0), (3, 1, 3), (60, 2, 10)])
def test_a_page_of_few_matches_is_fetched_by_primary_key(viewer, viewer_client, row_count, page_number, expected_count):
    AuditEvent.objects.bulk_create(AuditEvent(actor=viewer, action="needle") for _ in range(row_count))
    audit.record_event("test.happened", actor=viewer)

    with CaptureQueriesContext(connection) as queries:
        changelist = viewer_client.get(f"/admin/core/auditevent/?q=needle&p={page_number}").context["cl"]

    assert [row.action for row in changelist.result_list] == ["needle"] * expected_count
    assert sum("needle" in query["sql"] and '"id" IN (' not in query["sql"] for query in queries) == 1


def test_no_cell_that_we_write_is_a_formula():
    cells = ["=A1", "+1", "-5", "-1+1", "@x", "\tx", "'=A1", "007", -5]

    assert "".join(iter_csv_chunks(["=h"], [cells])).splitlines() == ["'=h", "'=A1,'+1,-5,'-1+1,'@x,'\tx,''=A1,007,-5"]


def test_nothing_serves_without_a_secret(refdesk):
    result = refdesk("serve", env={"REFDESK_SECRET_KEY": ""})

    assert result.returncode == 1
    assert "REFDESK_SECRET_KEY is not set" in result.stderr


@pytest.mark.parametrize("estimated_rows", [3, 100_000])
def test_the_last_page_of_a_long_list_has_rows_whatever_the_estimate(
    viewer, viewer_client, monkeypatch, estimated_rows
):
    monkeypatch.setattr("core.web.admin.pagination.MAX_EXACT_COUNT", 60)
    monkeypatch.setattr(QuerySet, "explain", lambda *_, **__: f'[{{"Plan": {{"Plan Rows": {estimated_rows}}}}}]')
    AuditEvent.objects.bulk_create(AuditEvent(actor=viewer, action="test") for _ in range(170))

    changelist = viewer_client.get("/admin/core/auditevent/").context["cl"]
    for _ in range(3):  # Follow the link to the last page, which moves as the count improves.
        changelist = viewer_client.get(f"/admin/core/auditevent/?p={changelist.paginator.num_pages}").context["cl"]
        assert changelist.result_list
        assert changelist.page_num <= 4

    assert str(changelist.result_count) == "170"
    assert len(changelist.result_list) == 20


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/admin/waffle/switch/add/", 403, "This needs the Administrator role, which viewer does not have."),
        ("/admin/auth/user/", 403, "Only a superuser can manage users."),
        ("/admin/core/alert/add/", 403, "No role can add alerts"),
        ("/admin/nothing/<b>/", 404, "There is no page at /admin/nothing/&lt;b&gt;/."),
        ("/nothing", 404, "There is no page at /nothing."),
    ],
)
def test_an_error_page_names_the_cause_and_a_way_back(viewer_client, path, status, cause):
    response = viewer_client.get(path, headers={"Referer": "http://testserver/admin/core/alert/"})

    assert response.status_code == status
    assert cause in response.text
    assert 'href="http://testserver/admin/core/alert/">Go back' in response.text


def test_error_pages_lead_an_anonymous_user_to_the_login_page():
    client = Client(enforce_csrf_checks=True)

    assert "Go to the login page" in client.get("/nothing").text
    assert "The form has expired" in client.post("/admin/login/").text
