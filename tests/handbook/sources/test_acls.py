"""Refdesk's principal gets only the ACLs in the manual's table, on a broker that denies everything else."""

from pathlib import Path

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)
from django.core.management import call_command

from core.alerts import get_open_alerts
from core.jobs.models import Job
from core.kafka.topics import ensure_topics
from handbook.consumer.loop import run_consumer
from handbook.definitions.catalog import get_catalog
from handbook.publishing.publisher import run_publisher
from sandbox.services.base import LOOPBACK, find_free_port
from sandbox.services.kafka import Kafka
from tests.handbook.kafka_support import read_published_states, wait_for_publisher
from tests.handbook.sources.snapshot_support import ScriptedConnector, advance_jobs
from tests.handbook.support import start_run
from tests.support.waiting import wait_until

pytestmark = pytest.mark.services

MANUAL = Path(__file__).parents[3] / "docs/kafka-access.md"
LOGIN = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_refdesk="password";'
RESOURCE_TYPES = {"Topic": ResourceType.TOPIC, "Group": ResourceType.GROUP}
OPERATIONS = {operation.name.title().replace("_", ""): operation for operation in AclOperation}


@pytest.fixture
def superuser_settings(real_kafka, settings, tmp_path):
    """Refdesk logs in as `refdesk`. Returns the settings of a client that may do anything."""
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": LOGIN,
    }
    port = find_free_port()
    with Kafka(tmp_path / "broker", settings=properties, listeners={"SASL_PLAINTEXT": port}) as broker:
        login = {"sasl.mechanism": "PLAIN", "sasl.username": "refdesk", "sasl.password": "password"}
        settings.KAFKA = {"bootstrap.servers": f"{LOOPBACK}:{port}", "security.protocol": "SASL_PLAINTEXT", **login}
        yield {"bootstrap.servers": broker.address}


def read_documented_acls(names_by_placeholder):
    rows = [line.split(" | ") for line in MANUAL.read_text().splitlines() if line.startswith(("| Source", "| Ours"))]
    for _, resource, pattern, operations, _ in rows:
        placeholder, _, suffix = pattern.strip("`").partition(">")
        pattern_type = ResourcePatternType.PREFIXED if suffix.endswith("*") else ResourcePatternType.LITERAL
        for name in names_by_placeholder[placeholder.lstrip("<")]:
            resource_type = RESOURCE_TYPES.get(resource, ResourceType.TRANSACTIONAL_ID)
            target = (resource_type, name + suffix.rstrip("*"), pattern_type, "User:refdesk", "*")
            for operation in operations.split(", "):
                yield AclBinding(*target, OPERATIONS[operation], AclPermissionType.ALLOW)


def test_the_documented_acls_are_enough_to_consume_publish_verify_and_signal(
    own_topics, superuser_settings, run_loop, settings, client
):
    connector = ScriptedConnector(**superuser_settings)
    connector.send_changes("c", range(3))
    catalog = get_catalog()
    names = {
        "source topic": list(catalog.list_by_topic),
        "group": [catalog.consumer_group],
        "signal_topic": [connector.signal_topic],
        "notification_topic": [connector.notification_topic],
        "prefix": [settings.TOPIC_PREFIX],
    }
    admin = AdminClient(superuser_settings)
    for creation in admin.create_acls(list(read_documented_acls(names))).values():
        creation.result()
    with pytest.raises(KafkaException, match="AUTHORIZATION_FAILED"):
        ensure_topics(["not-ours"])
    stoppers = [run_loop(run_consumer), run_loop(run_publisher)]

    run = start_run("bootstrap", types=["part"])
    connector.wait_for_signal()
    connector.send_changes("r", range(3))
    connector.send_completion(3)
    wait_until(lambda: advance_jobs(run) == "completed", interval=0.3)
    stoppers.pop()()
    stoppers.append(run_loop(run_publisher))
    connector.send_changes("c", [3])

    wait_until(lambda: len(read_published_states("part", **superuser_settings)) == 4, interval=0.5)
    wait_for_publisher()
    call_command("handbook", "check")
    call_command("handbook", "verify")
    assert "kafka" not in client.get("/readyz").json().get("down", [])
    assert Job.objects.get().status == "completed"
    assert not get_open_alerts().exists()
    for stop in stoppers:
        stop()
