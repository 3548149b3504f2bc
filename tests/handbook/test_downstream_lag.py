"""The lag of the consumer groups that read our topics."""

from contextlib import closing
from datetime import timedelta

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)
from django.db.models import F

from handbook.metrics import collect_metrics
from handbook.models import DownstreamLag
from handbook.monitoring.downstream import get_downstream_status
from handbook.publishing.messages import get_topic_name
from handbook.tasks import measure_downstream_lag
from sandbox.services.kafka import InMemoryKafka, Kafka
from tests.handbook.kafka_support import start_publisher
from tests.handbook.support import deliver_messages, make_cities, make_country
from tests.support.kafka import read_topic
from tests.support.waiting import wait_until

pytestmark = pytest.mark.services


@pytest.fixture
def cluster(own_topics, settings, tmp_path):
    """The client settings of a broker that enforces the ACLs that exist."""
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with Kafka(tmp_path / "broker", settings=properties) as broker:
        settings.KAFKA = {"bootstrap.servers": broker.address}
        yield settings.KAFKA


def commit_messages(cluster, group, messages):
    offsets = {item.partition(): TopicPartition(item.topic(), item.partition(), item.offset() + 1) for item in messages}
    with closing(Consumer({**cluster, "group.id": group})) as consumer:
        consumer.commit(offsets=list(offsets.values()), asynchronous=False)


def restrict_resource(cluster, resource_type, name):
    """Once a resource has any ACL, nobody else may use it."""
    acl = AclBinding(
        resource_type, name, ResourcePatternType.LITERAL, "User:other", "*", AclOperation.ALL, AclPermissionType.ALLOW
    )
    admin = AdminClient(cluster)
    admin.create_acls([acl])[acl].result()


def measure_status():
    measure_downstream_lag()
    return get_downstream_status()


def get_metric_values(name):
    [metric] = (metric for metric in collect_metrics() if metric.name == name)
    return {sample.labels.get("group"): sample.value for sample in metric.samples}


def test_each_groups_lag_is_shown_and_a_missing_acl_is_named(cluster, viewer_client):
    deliver_messages(make_country(), *make_cities(range(30)))
    start_publisher().send_changes()
    messages = wait_until(lambda: len(found := read_topic(get_topic_name("city"), **cluster)) == 30 and found)
    commit_messages(cluster, "search", messages)
    commit_messages(cluster, "billing", messages[:1])

    assert measure_status().lags == [("billing", "city", 29), ("search", "city", 0)]
    assert get_metric_values("handbook_downstream_lag") == {"billing": 29, "search": 0}
    assert get_metric_values("handbook_downstream_lag_complete") == {None: 1}
    assert "billing" in viewer_client.get("/admin/").text

    restrict_resource(cluster, ResourceType.GROUP, "billing")
    wait_until(lambda: "Describe ACL for 1 group: billing" in measure_status().problem)
    restrict_resource(cluster, ResourceType.BROKER, "kafka-cluster")
    wait_until(lambda: "Describe ACL for the cluster" in measure_status().problem)
    assert get_downstream_status().lags == [("search", "city", 0)]
    assert "lacks the Describe ACL" in viewer_client.get("/admin/").text
    assert get_metric_values("handbook_downstream_lag_complete") == {None: 0}

    DownstreamLag.objects.update(measured_at=F("measured_at") - timedelta(minutes=4))
    assert get_metric_values("handbook_downstream_lag") == {}


def test_a_broker_without_acls_reports_no_problem(own_topics):
    assert measure_status().problem == ""


def test_a_broker_that_cannot_list_groups_is_reported(db, settings):
    broker = InMemoryKafka()
    settings.KAFKA = {"bootstrap.servers": broker.address}

    assert measure_status().problem.startswith("Kafka did not report it")
