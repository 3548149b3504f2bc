from datetime import timedelta

import httpx
import pytest
from django.db import connection
from django.utils import timezone

from core.accounts.tokens import create_token
from core.observability.models import SchedulerHeartbeat
from core.observability.tasks import deliver_alerts
from sandbox.services.base import LOOPBACK, find_free_port


def test_health_needs_no_credentials_no_database_and_no_known_host_name(client):
    response = client.get("/healthz", headers={"Host": "10.1.2.3:8000"})

    assert response.status_code == 200
    assert response.json() == {"status": "ok"}


def test_ready_when_every_dependency_answers(client, db, kafka):
    response = client.get("/readyz")

    assert response.status_code == 200
    assert response.json() == {"status": "ok", "down": []}


def test_not_ready_when_the_file_store_cannot_be_written(client, db, kafka, settings, tmp_path):
    (tmp_path / "file").touch()
    settings.MEDIA_ROOT = tmp_path / "file"

    assert client.get("/readyz").json()["down"] == ["storage"]


def test_readiness_names_each_dependency_that_is_down_and_nothing_else(serve, kafka):
    closed_address = f"{LOOPBACK}:{find_free_port()}"
    url = serve(
        env={
            "DATABASE_URL": f"postgresql://refdesk:s3cret@{closed_address}/refdesk",
            "REDIS_URL": f"redis://{closed_address}",
            "REFDESK_SOURCE_KAFKA_BOOTSTRAP_SERVERS": closed_address,
        }
    )

    ready = httpx.get(f"{url}/readyz", timeout=60)

    assert ready.status_code == 503
    assert ready.json() == {"status": "unavailable", "down": ["postgresql", "redis", "source_kafka"]}
    assert httpx.get(f"{url}/healthz").status_code == 200
    assert httpx.get(f"{url}/metrics", headers={"Authorization": "Bearer rd_x"}).status_code == 503


@pytest.mark.parametrize(("heartbeat_age_minutes", "running"), [(0, True), (3, False)])
def test_periodic_work_that_has_stopped_shows_on_the_home_page_and_in_metrics(
    viewer_client, viewer_api, heartbeat_age_minutes, running
):
    deliver_alerts()
    if heartbeat_age_minutes:
        SchedulerHeartbeat.objects.update(recorded_at=timezone.now() - timedelta(minutes=heartbeat_age_minutes))

    assert ("No periodic task has run lately" not in viewer_client.get("/admin/").text) is running
    assert f"refdesk_periodic_work_running {running:.1f}" in viewer_api.get("/metrics").text


def test_the_first_request_after_postgresql_ended_its_sessions_is_answered(serve, viewer):
    url = serve()
    with httpx.Client(headers={"Authorization": f"Bearer {create_token(user=viewer, acting_user=viewer)}"}) as client:
        for _ in range(2):
            assert {client.get(f"{url}/api/v1/handbook/country").status_code for _ in range(10)} == {200}
            with connection.cursor() as cursor:
                cursor.execute(
                    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                    " WHERE datname = current_database() AND pid <> pg_backend_pid()"
                )
