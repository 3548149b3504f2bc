"""A list's `approval_threshold`."""

from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied
from django.db.models import F
from msgspec.structs import replace

from core.accounts.roles import get_system_user
from core.alerts import get_open_alerts
from core.jobs.execution.worker import run_ready_chunks
from core.models import AuditEvent
from handbook.definitions.format import dump_definition
from handbook.models import Approval, Candidate, Decision, Entry, UnapprovedArchive
from handbook.services import approvals, definitions, deletes, runs
from tests.handbook.support import RUNS, deliver_messages, get_state, make_city, make_tombstone, record_reemission
from tests.support.admin import get_page_url, run_action
from tests.support.users import ApiClient, create_user_token, make_user

pytestmark = pytest.mark.django_db
APPROVALS = "admin/handbook/approvals"
ARCHIVE_ALL = {"resolution": "archived", "filter": {}}


@pytest.fixture
def colleague_api(db):
    return ApiClient(create_user_token(make_user("Administrator", "colleague")))


def redefine_cities(user=None, **changes):
    definition = replace(definitions.get_stored_definition("city"), **changes)
    definitions.define_list(definition=definition, acting_user=user or get_system_user())


def get_archived_ids():
    return set(Entry.objects.filter(is_archived=True).values_list("external_id", flat=True))


def request_decision(api, run):
    """Return the URL of the approval."""
    response = api.post(f"{RUNS}/{run.pk}/decisions", ARCHIVE_ALL | {"reason": "Merged"})
    assert response.status_code == 202
    return f"{APPROVALS}/{response.json()['approval_id']}"


def test_no_route_lets_one_person_archive_past_the_threshold(
    report, administrator, administrator_api, administrator_client
):
    redefine_cities(administrator, approval_threshold=1, on_delete="archive")
    deliver_messages(make_tombstone("city", "50"), make_city("1050", "City 50"))
    deletes.process_queued_deletes()
    assert "approval_threshold" in get_open_alerts().get(kind=deletes.SUSPENDED_ALERT).message
    form, queued = {"_confirmed": 1, "expected_count": 1}, Candidate.objects.get(run=None)

    responses = [
        administrator_api.post("admin/handbook/city/7/archive"),
        administrator_api.post("admin/handbook/city/7/archive", {"replaced_by": "8"}),
        administrator_api.post(f"{RUNS}/{report.pk}/decisions", ARCHIVE_ALL),
        administrator_api.post("admin/handbook/deletes/decisions", ARCHIVE_ALL),
        administrator_api.post("admin/handbook/deletes/decisions", ARCHIVE_ALL | {"replace_with_twin": True}),
    ]
    selection = {"action": "archive_selected", "_selected_action": "city:7"}
    pages = [
        administrator_client.post("/admin/handbook/city/7/archive/", form, follow=True),
        administrator_client.post("/admin/handbook/city/", form | selection, follow=True),
        *(run_action(administrator_client, action, queued, **form) for action in ("archive", "replace")),
        *(
            administrator_client.post(get_page_url(Candidate, name), form, follow=True)
            for name in ("archive_group", "replace_group")
        ),
    ]

    assert {response.status_code for response in responses} == {202}
    assert all("Nothing has changed yet" in page.text for page in pages)
    assert Approval.objects.count() == len(responses)
    for approval in Approval.objects.all():
        assert administrator_api.post(f"{APPROVALS}/{approval.pk}/approve").json()["code"] == "own_request"
    assert get_archived_ids() == set()
    assert not Decision.objects.exists()


def test_splitting_a_decision_does_not_avoid_approval(hundred_cities, administrator_api, colleague_api):
    redefine_cities(approval_threshold=3)

    statuses = [
        api.post(f"admin/handbook/city/{id}/archive").status_code
        for id, api in enumerate([administrator_api, colleague_api, administrator_api, colleague_api])
    ]
    assert statuses == [200, 200, 202, 202]
    assert administrator_api.post("admin/handbook/city/0/archive").status_code == 200

    UnapprovedArchive.objects.update(archived_at=F("archived_at") - timedelta(days=8))
    assert administrator_api.post("admin/handbook/city/9/archive").status_code == 200


def test_waiting_during_a_run_does_not_reset_the_count(report, administrator_api):
    redefine_cities(approval_threshold=2)
    administrator_api.post("admin/handbook/city/0/archive")
    UnapprovedArchive.objects.update(archived_at=F("archived_at") - timedelta(days=8))
    type(report).objects.update(window_started_at=F("window_started_at") - timedelta(days=9))

    assert administrator_api.post("admin/handbook/city/1/archive").status_code == 202


@pytest.mark.parametrize("max_synchronous_rows", [10, 1])
def test_approving_archives_what_is_still_missing_in_the_requesters_name(
    report, administrator, administrator_api, colleague_api, monkeypatch, max_synchronous_rows
):
    monkeypatch.setattr("handbook.services.bulk.MAX_SYNCHRONOUS_ROWS", max_synchronous_rows)
    redefine_cities(approval_threshold=3)
    url = request_decision(administrator_api, report)
    approvals.check_approval_alerts()
    assert "Archive 3 candidates. Cities in Germany" in get_open_alerts().get(kind="approval_pending").message
    deliver_messages(make_city("0"))

    assert colleague_api.post(f"{url}/approve").status_code == 200
    run_ready_chunks()

    assert get_archived_ids() == {"1", "2"}
    assert Decision.objects.values_list("actor__username", "approved_by__username").get() == (
        "administrator",
        "colleague",
    )
    assert (
        colleague_api.get(url).json()["closed_by"] == AuditEvent.objects.get(action="approval.approved").actor.username
    )
    assert colleague_api.post(f"{url}/approve").json()["code"] == "approval_closed"


def test_candidates_that_became_suspect_need_the_approvers_acknowledgement(report, administrator_api, colleague_api):
    redefine_cities(approval_threshold=3)
    url = request_decision(administrator_api, report)
    record_reemission(report, city=100)

    assert colleague_api.post(f"{url}/approve").json()["code"] == "suspect"
    assert colleague_api.get(url).json()["status"] == "pending"
    assert colleague_api.post(f"{url}/approve", {"acknowledge_suspect": True}).json()["done"] == 3
    assert colleague_api.get(url).json()["status"] == "approved"


def test_a_request_ends_by_rejection_withdrawal_or_cancellation(
    report, administrator, administrator_api, colleague_api
):
    redefine_cities(approval_threshold=3)

    for api, status in ((colleague_api, "rejected"), (administrator_api, "withdrawn")):
        assert api.post(f"{request_decision(administrator_api, report)}/reject").json()["status"] == status
    url = request_decision(administrator_api, report)
    runs.cancel_run(run_id=report.pk, acting_user=administrator)

    assert colleague_api.post(f"{url}/approve").json()["code"] == "approval_closed"
    assert colleague_api.get(APPROVALS).json()["items"] == []
    assert get_archived_ids() == set()


def test_an_approved_replacement_of_one_entry_keeps_its_successor(hundred_cities, administrator_api, colleague_api):
    redefine_cities(approval_threshold=1)
    approval_id = administrator_api.post("admin/handbook/city/6/archive", {"replaced_by": "7"}).json()["approval_id"]

    colleague_api.post(f"{APPROVALS}/{approval_id}/approve")

    assert get_state("city:6")["replaced_by"] == "7"


def test_lowering_the_protection_needs_approval(administrator_api, colleague_api, viewer_client):
    def put_threshold(threshold):
        document = dump_definition(replace(definitions.get_stored_definition("city"), approval_threshold=threshold))
        return administrator_api.put("admin/handbook/lists/city", document, content_type="application/json")

    assert [put_threshold(threshold).status_code for threshold in (0, 10, 5, 6)] == [422, 200, 200, 202]
    with pytest.raises(PermissionDenied, match="named administrator"):
        redefine_cities(approval_threshold=None)
    outdated = Approval.objects.get()
    assert "+approval_threshold = 6" in viewer_client.get(get_page_url(outdated, "change", outdated.pk)).text
    redefine_cities(title="Towns")
    assert "has changed since" in colleague_api.post(f"{APPROVALS}/{outdated.pk}/approve").json()["detail"]

    approval_id = put_threshold(None).json()["approval_id"]
    assert definitions.get_stored_definition("city").approval_threshold == 5
    colleague_api.post(f"{APPROVALS}/{approval_id}/approve")
    assert definitions.get_stored_definition("city").approval_threshold is None
