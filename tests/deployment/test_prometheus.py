import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import orjson
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from core.alerts import raise_alert
from sandbox.processes import ChildProcess
from sandbox.services.base import LOOPBACK, find_free_port
from tests.support.kafka import make_unique_name, send_messages
from tests.support.users import create_user_token
from tests.support.waiting import wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARD = orjson.loads((DEPLOY / "grafana/dashboards/handbook-sync-overview.json").read_bytes())

pytestmark = [
    pytest.mark.services,
    pytest.mark.skipif(
        not (shutil.which("prometheus") and shutil.which("promtool")),
        reason="needs prometheus and promtool: `apt-get install prometheus`, or `brew install prometheus`",
    ),
]


@pytest.fixture
def prometheus(tmp_path, viewer):
    """Start Prometheus on the shipped configuration, pointed at these servers, and return a function that asks it."""
    started, port = [], find_free_port()

    def run_query(query):
        with suppress(httpx.ConnectError):
            response = httpx.get(f"http://{LOOPBACK}:{port}/api/v1/query", params={"query": query}, timeout=30)
            if response.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                return [float(series["value"][1]) for series in response.raise_for_status().json()["data"]["result"]]
        return []

    def start_prometheus(*urls):
        directory = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
        (directory / "token").write_text(f"{create_user_token(viewer)}\n")
        shipped = (directory / "prometheus.yml").read_text()
        targets = ", ".join(f'"{url.removeprefix("http://")}"' for url in urls)
        local = shipped.replace('"web:8000"', targets).replace("/run/secrets/refdesk_metrics_token", "token")
        (directory / "prometheus.yml").write_text(local.replace("15s", "1s"))
        command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        started.append(
            ChildProcess([*command, f"--web.listen-address={LOOPBACK}:{port}"], log=directory / "log", cwd=directory)
        )
        return run_query

    yield start_prometheus
    for server in started:
        server.reap(timeout=0)


def test_the_rules_pass_their_own_tests():
    subprocess.run(["promtool", "test", "rules", DEPLOY / "prometheus/rules.test.yml"], check=True)


def test_prometheus_reads_right_totals_from_two_web_hosts_and_two_consumers(
    real_kafka, spawn, serve, prometheus, tmp_path
):
    topic = make_unique_name()
    admin = AdminClient({"bootstrap.servers": real_kafka.address})
    admin.create_topics([NewTopic(topic, num_partitions=4)])[topic].result()
    others = "".join(f'[{kind}]\ntopic = "{topic}-{kind}"\n' for kind in ("country", "city", "currency"))
    (tmp_path / "mapping.toml").write_text(f'group = "{topic}"\n[language]\ntopic = "{topic}"\n{others}')
    environment = {"REFDESK_HANDBOOK_MAPPING": str(tmp_path / "mapping.toml")}
    for _ in range(2):
        spawn("worker", "consumer", env=environment)
    hosts = [serve("--workers", 2, env=environment) for _ in range(2)]
    run_query = prometheus(*hosts)

    def count_assigned_consumers():
        members = admin.describe_consumer_groups([topic])[topic].result().members
        return sum(bool(member.assignment.topic_partitions) for member in members)

    wait_until(lambda: count_assigned_consumers() == 2)
    languages = [(a + b, {"id": a + b, "name": a + b, "code": a + b}) for a in "abcdefghij" for b in "abcdefghij"]
    send_messages(topic, [*languages, *languages[:30], *[(str(number), b"not JSON") for number in range(7)]])
    raise_alert("drill", "Only a drill.")
    for host in hosts:
        for _ in range(20):  # Each on a new connection, which either of the host's processes may take.
            httpx.get(f"{host}/admin/login/", timeout=30)

    expected = {
        "handbook_sync_applied_events_total": [100, 100],
        "handbook_sync_stale_events_total": [30, 30],
        "handbook_sync_dlq_total": [7, 7],
        'handbook_entries{aggregate="language"}': [100, 100],
        "handbook_consumer_lag": [0, 0],
        'django_http_responses_total_by_status_view_method_total{view="admin:login"}': [20, 20],
        'ALERTS{alertname="RefdeskAlertOpen", kind="drill", alertstate="firing"}': [1],
    }
    with suppress(pytest.fail.Exception):  # The assertion says which total is wrong.
        wait_until(lambda: all(run_query(query) == totals for query, totals in expected.items()), interval=0.2)
    assert {query: run_query(query) for query in expected} == expected

    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            wait_until(lambda target=target: run_query(target["expr"].replace("$__rate_interval", "1m")), timeout=10)
    rules = (DEPLOY / "prometheus/rules.yml").read_text()
    assert [name for name in re.findall(r"\b(?:refdesk|django)_\w+", rules) if not run_query(name)] == []
