import pytest
from django.core.files.base import ContentFile
from django.test.client import MULTIPART_CONTENT

from core.jobs.execution.worker import run_ready_chunks
from core.jobs.metrics import collect_metrics
from core.jobs.models import Job
from tests.entities.support import get_stored_attributes

pytestmark = pytest.mark.usefixtures("product")

SCORE = {"kind": "quality_score", "type": "product"}


def post_file(api, content, headers=None, **fields):
    form = {"kind": "entity_ingest", "type": "product", "source": "acme", "file": ContentFile(content, "a.csv")}
    return api.post("jobs", form | fields, MULTIPART_CONTENT, headers=headers)


def test_a_file_is_posted_followed_and_its_errors_paged(operator_api, viewer_api):
    submitted = post_file(operator_api, b"sku,title\nA,Lamp\nB,\nC,\n", key="sku")
    assert submitted.status_code == 202
    assert submitted.json()["status"] == "queued"
    run_ready_chunks()
    path = f"jobs/{submitted.json()['id']}"
    job = viewer_api.get(path).json()
    assert job["status"] == "completed_with_errors"
    assert job["rows_ok"] == 1
    assert job["rows_failed"] == 2
    assert job["progress"]["percent"] == 100
    assert job["submitted_by"] == "operator"
    assert list(get_stored_attributes()) == ["A"]

    page = viewer_api.get(f"{path}/errors?limit=1").json()
    assert page["items"] == [
        {"row": 3, "column": "title", "reason": "A value is required.", "values": {"sku": "B", "title": None}}
    ]
    assert viewer_api.get(f"{path}/errors?cursor={page['next']}").json()["items"][0]["row"] == 4
    assert b"C,,4,title" in viewer_api.get(f"{path}/errors?format=csv").getvalue()
    assert [item["id"] for item in viewer_api.get("jobs?kind=entity_ingest").json()["items"]] == [job["id"]]
    assert viewer_api.get("jobs?status=failed").json()["items"] == []


def test_a_load_takes_repeated_mapping_fields(operator_api):
    post_file(operator_api, b"a,b,Name\n1,2,Lamp\n3,4,?\n", key=["a", "b"], column=["title=Name", "brand=a"], null="?")
    run_ready_chunks()
    assert get_stored_attributes("brand") == {"1:2": "1"}


def test_a_job_is_cancelled_and_retried(operator_api, viewer_api):
    path = f"jobs/{operator_api.post('jobs', SCORE).json()['id']}"
    assert operator_api.post(f"{path}/retry").status_code == 409
    assert viewer_api.post(f"{path}/cancel").status_code == 403
    assert operator_api.post(f"{path}/cancel").json()["status"] == "cancelled"
    assert operator_api.post(f"{path}/retry").json()["status"] == "queued"
    assert operator_api.post("jobs/999999/cancel").status_code == 404


def test_a_full_queue_answers_429_until_a_job_ends(operator_api, settings):
    settings.REFDESK_JOB_QUEUE_CAPACITY = 1
    operator_api.post("jobs", SCORE)
    refused = operator_api.post("jobs", SCORE)
    assert refused.status_code == 429
    assert refused["Retry-After"] == "60"
    assert refused.json()["code"] == "busy"
    run_ready_chunks()
    assert operator_api.post("jobs", SCORE).status_code == 202


def test_an_idempotency_key_makes_one_job_and_refuses_another_file(operator_api):
    key = {"Idempotency-Key": "monday"}
    first, second = (post_file(operator_api, b"key,title\nA,Lamp\n", key) for _ in range(2))
    other = post_file(operator_api, b"key,title\nA,Fan\n", key)
    assert first.json()["id"] == second.json()["id"] == Job.objects.get().pk
    assert other.status_code == 409
    assert other.json()["code"] == "idempotency_key_reused"


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"kind": "polish"}, 422, "one of entity_ingest"),
        ({"kind": "entity_remove", "type": "product"}, 422, "one of entity_ingest"),
        ({"kind": "quality_score", "type": "planet"}, 404, "The types are product."),
        ({"kind": "quality_score", "dry_run": True}, 422, "only `kind` and `type`"),
        ({"kind": "quality_score", "tpye": "product"}, 422, "tpye"),
        ({"kind": "entity_ingest", "type": "product", "source": "a"}, 422, "multipart/form-data"),
        ("{", 422, "Cannot parse"),
    ],
)
def test_a_bad_submission_is_rejected_with_its_cause(operator_api, body, status, cause):
    response = operator_api.post("jobs", body)
    assert response.status_code == status
    assert Job.objects.count() == 0
    assert cause in response.json()["detail"]


def test_a_viewer_submits_nothing(viewer_api):
    assert viewer_api.post("jobs", SCORE).status_code == post_file(viewer_api, b"key,title\n").status_code == 403


def test_metrics_count_jobs_rows_and_waiting_chunks(operator_api):
    post_file(operator_api, b"key,title\nA,Lamp\nB,Fan\nC,\n")
    run_ready_chunks()
    operator_api.post("jobs", SCORE)
    samples = {
        (item.name, *item.labels.values()): item.value for family in collect_metrics() for item in family.samples
    }
    assert samples["refdesk_jobs", "quality_score", "queued"] == samples["refdesk_job_chunks_ready",] == 1
    assert samples["refdesk_job_rows", "entity_ingest", "completed_with_errors", "ok"] == 2
