from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from django.db import connection, connections, transaction

from core.jobs.models import Job
from core.models import Alert
from core.observability.scheduler_heartbeat import is_scheduler_running
from tests.support.admin import get_page_url
from tests.support.extra_services import run_pgbouncer
from tests.support.kafka import make_unique_name, read_topic, send_messages
from tests.support.users import create_logged_in_client, create_user_token
from tests.support.waiting import wait_until

pytestmark = pytest.mark.services

SHOW_PARAMETERS = "SELECT current_setting('idle_in_transaction_session_timeout'), current_setting('jit')"


@pytest.fixture
def pooled_urls(tmp_path_factory, postgres, transactional_db):
    with run_pgbouncer(tmp_path_factory.mktemp("pgbouncer"), postgres.address) as urls:
        yield urls


@contextmanager
def connect_through(url):
    direct, parts = connections["default"], httpx.URL(url)
    connections["default"] = pooled = direct.copy()
    pooled.settings_dict.update(PORT=parts.port, NAME=parts.path[1:])
    try:
        yield
    finally:
        pooled.close()
        connections["default"] = direct


def fetch_parameters():
    with connection.cursor() as cursor:
        return cursor.execute(SHOW_PARAMETERS).fetchone()


def test_in_transaction_mode_parameters_apply_to_each_transaction_and_do_not_outlast_it(pooled_urls):
    assert fetch_parameters() == ("2min", "off")
    with connect_through(pooled_urls["transaction"]):
        with transaction.atomic():
            connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            assert fetch_parameters() == ("2min", "off")
        assert fetch_parameters()[0] == "0"


def test_in_transaction_mode_an_iterator_streams_from_one_session_while_other_queries_run(pooled_urls):
    Alert.objects.bulk_create(Alert(kind="test", subject=str(number)) for number in range(20))

    with connect_through(pooled_urls["transaction"]):
        rows = [Alert.objects.get(pk=row.pk) for row in Alert.objects.iterator(chunk_size=2)]

    assert rows == list(Alert.objects.all())


def test_an_event_and_a_load_pass_through_workers_in_session_mode_and_the_web_server_in_transaction_mode(
    pooled_urls, real_kafka, spawn, serve, refdesk, administrator, tmp_path
):
    topic = make_unique_name()
    others = "".join(f'[{kind}]\ntopic = "{topic}-{kind}"\n' for kind in ("country", "city", "currency"))
    (tmp_path / "mapping.toml").write_text(f'group = "{topic}"\n[language]\ntopic = "{topic}"\n{others}')
    (tmp_path / "type.toml").write_text('name = "product"\n[attributes]\nprice = { kind = "number" }\n')
    (tmp_path / "rows.csv").write_text("key,price\n1,10\n2,not a number\n")
    environment = {"REFDESK_HANDBOOK_MAPPING": str(tmp_path / "mapping.toml"), "REFDESK_TOPIC_PREFIX": topic}
    session_mode = environment | {"DATABASE_URL": pooled_urls["session"]}
    send_messages(topic, [("af", {"id": "af", "name": "Afrikaans", "code": "af"})])
    for role in ("consumer", "publisher", "tasks", "jobs"):
        spawn("worker", role, "--concurrency=1", env=session_mode)
    spawn("beat", env=session_mode)
    url = serve("--workers=1", env=environment | {"DATABASE_URL": pooled_urls["transaction"]})

    assert refdesk("entity_type", tmp_path / "type.toml", env=session_mode).returncode == 0
    load = refdesk("load", "product", tmp_path / "rows.csv", "--source=acme", "--json", env=session_mode, timeout=120)
    assert '"rows_ok":1' in load.stdout
    wait_until(lambda: read_topic(f"{topic}.language.v1"), interval=0.5)
    wait_until(is_scheduler_running)

    headers = {"Authorization": f"Bearer {create_user_token(administrator)}"}
    cookies = {"sessionid": create_logged_in_client(administrator).cookies["sessionid"].value}
    with httpx.Client(base_url=url, headers=headers, cookies=cookies, timeout=60) as client:
        with ThreadPoolExecutor(4) as threads:
            responses = threads.map(client.get, ["/api/v1/handbook/language/af"] * 100)
            assert {response.json()["name"] for response in responses} == {"Afrikaans"}
        job_id = client.get("/api/v1/jobs").json()["items"][0]["id"]
        assert "not a number" in client.get(get_page_url(Job, "errors", job_id)).text
        assert client.post("/api/v1/admin/handbook/language/af/archive", json={"reason": "Test"}).status_code == 200
        assert client.get("/admin/").status_code == 200
        assert client.get("/metrics").status_code == 200
