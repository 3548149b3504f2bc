"""Kafka logs that lose messages, hold a transaction open or deny access, and a database that goes back in time."""

import subprocess

import orjson
import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)
from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connection

from core.alerts import get_open_alerts
from handbook.consumer.loop import run_consumer
from handbook.definitions.catalog import get_catalog
from handbook.models import Entry, ResyncRun, SourceTopic
from handbook.monitoring.alerts import check_alerts
from handbook.monitoring.status import get_consumer_status, get_list_statuses
from handbook.publishing.messages import get_topic_name
from handbook.publishing.publisher import run_publisher
from handbook.services import runs
from sandbox.services.kafka import Kafka
from tests.handbook.kafka_support import (
    GERMANY,
    advance_until,
    assert_downstream_holds_replica,
    emit_cities,
    emit_messages,
    get_source_topic,
    get_versions_by_key,
    read_published_states,
    start_publisher,
    wait_for_live_cities,
    wait_for_publisher,
)
from tests.handbook.support import deliver_messages, make_cities, make_city, make_country, start_run
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("own_topics")


def get_problems(list_name):
    catalog = get_catalog()
    statuses = get_list_statuses(catalog, get_consumer_status(catalog))
    return next(status.problems for status in statuses if status.type == list_name)


@pytest.fixture(scope="module")
def private_broker(real_kafka, tmp_path_factory):
    """A broker that tests may stop, and which enforces the ACLs that exist."""
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    directory = tmp_path_factory.mktemp("broker")
    with Kafka(directory, settings=properties) as broker:
        yield broker, directory


@pytest.fixture
def broker_settings(private_broker, settings):
    """Refdesk uses the private broker. Returns the settings of another client of it."""
    settings.KAFKA = {"bootstrap.servers": private_broker[0].address}
    return settings.KAFKA


def copy_directory(source, target):
    subprocess.run(["rm", "-rf", target], check=True)
    subprocess.run(["cp", "-a", source, target], check=True)


@pytest.mark.services
def test_after_a_restore_of_the_broker_new_events_apply_and_our_topic_is_refilled(
    private_broker, broker_settings, run_loop
):
    broker, directory = private_broker
    emit_messages("country", [GERMANY], **broker_settings)
    emit_cities(range(10), **broker_settings)
    stoppers = [run_loop(run_consumer), run_loop(run_publisher)]
    wait_for_live_cities(10)
    wait_for_publisher()
    copy_directory(directory / "data", directory / "backup")
    emit_cities(range(10, 110), **broker_settings)
    wait_for_live_cities(110)
    wait_for_publisher()
    for stop in stoppers:
        stop()
    broker.stop()
    copy_directory(directory / "backup", directory / "data")
    broker.start()

    # These take the offsets of the lost events, so the log ends where it did before.
    emit_cities(range(110, 210), **broker_settings)
    run_loop(run_consumer), run_loop(run_publisher)

    wait_for_live_cities(210)
    wait_until(lambda: len(read_published_states("city", **broker_settings)) == 210)
    wait_for_publisher()
    assert_downstream_holds_replica(**broker_settings)
    assert "lost the end of partition 0" in get_open_alerts().get(kind="source_topic_gap").message
    wait_until(lambda: get_problems("city") == ["Gap in the topic"])


@pytest.mark.services
@pytest.mark.parametrize("operation", [AclOperation.ALL, AclOperation.READ], ids=["describe", "read"])
def test_a_topic_without_its_acl_stops_only_its_list_and_is_named(broker_settings, run_loop, operation):
    topic, admin = get_source_topic("currency"), AdminClient(broker_settings)
    emit_messages("currency", [("1", {"id": 1, "name": "Euro", "code": "EUR"})], **broker_settings)
    resource = (ResourceType.TOPIC, topic, ResourcePatternType.LITERAL, "User:ANONYMOUS", "*")
    acls = [
        AclBinding(*resource, operation, AclPermissionType.DENY),
        AclBinding(*resource, AclOperation.ALL, AclPermissionType.ALLOW),
    ]
    for creation in admin.create_acls(acls).values():
        creation.result()
    emit_messages("country", [GERMANY], **broker_settings)
    run_loop(run_consumer)

    wait_until(lambda: get_problems("country") == [] and "Topic not readable" in get_problems("currency"))
    check_alerts()
    assert topic in get_open_alerts().get(kind="source_topic_unreadable").message
    with pytest.raises(CommandError, match=topic):
        call_command("handbook", "check")

    for deletion in admin.delete_acls([AclBindingFilter(*resource, operation, AclPermissionType.DENY)]).values():
        deletion.result()
    wait_until(lambda: Entry.objects.filter(key="currency:1").exists() and get_problems("currency") == [])


def test_a_log_that_ends_before_our_offset_is_read_on_from_its_end(run_loop):
    emit_messages("country", [GERMANY])
    emit_cities(range(5))
    stop = run_loop(run_consumer)
    wait_for_live_cities(5)
    stop()
    SourceTopic.objects.filter(name=get_source_topic("city")).update(next_offsets={"0": 105})
    run_loop(run_consumer)
    wait_until(get_open_alerts().filter(kind="source_topic_gap").exists)

    emit_cities(range(5, 10))

    wait_for_live_cities(10)


def test_retention_that_overtakes_a_running_consumer_raises_an_alert(run_loop):
    topic = get_source_topic("city")
    emit_messages("country", [GERMANY])
    emit_cities(range(5))
    run_loop(run_consumer)
    wait_for_live_cities(5)
    # The consumer cannot read these while their transaction is open.
    producer = Producer({**settings.KAFKA, "transactional.id": topic})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topic, b"{}", b"lost")
    producer.flush()

    admin = AdminClient(settings.KAFKA)
    for deletion in admin.delete_records([TopicPartition(topic, 0, 6)]).values():
        deletion.result()
    producer.commit_transaction(30)
    emit_cities(["next"])

    wait_for_live_cities(6)
    assert "dropped messages" in get_open_alerts().get(kind="source_topic_gap").message


def test_a_transaction_that_the_source_leaves_open_keeps_the_window_open(run_loop):
    topic = get_source_topic("city")
    emit_messages("country", [GERMANY])
    emit_cities(range(20))
    run_loop(run_consumer)
    wait_for_live_cities(20)
    run = start_run(types=["city"], quiet_seconds=1)
    emit_cities(range(12))
    producer = Producer({**settings.KAFKA, "transactional.id": topic})
    producer.init_transactions(30)
    producer.begin_transaction()
    for id in range(12, 20):
        producer.produce(topic, orjson.dumps({"id": id, "name": f"City {id}", "country_id": "82"}), str(id))
    producer.flush()
    wait_until(lambda: run.progress.get().seen == 12)
    last_key_at = ResyncRun.objects.get().last_new_key_at

    wait_until(lambda: (get_consumer_status(get_catalog()).watermarks_fetched_at - last_key_at).total_seconds() > 3)
    runs.advance_runs()
    assert ResyncRun.objects.get().window_is_open
    assert get_problems("city") == ["Catching up"]

    producer.commit_transaction(30)
    advance_until("completed")


def test_our_topic_is_published_again_after_it_was_deleted(run_loop):
    deliver_messages(make_country(), *make_cities(range(30)))
    run_loop(run_publisher)
    wait_for_publisher()
    topic, admin = get_topic_name("city"), AdminClient(settings.KAFKA)

    admin.delete_topics([topic])[topic].result()

    wait_until(lambda: topic in admin.list_topics().topics and len(read_published_states("city")) == 30)
    assert_downstream_holds_replica()
    call_command("handbook", "verify")


def test_a_topic_that_someone_else_created_in_its_place_is_refilled_too():
    deliver_messages(make_country(), *make_cities(range(3)))
    start_publisher().send_changes()
    topic, admin = get_topic_name("city"), AdminClient(settings.KAFKA)
    admin.delete_topics([topic])[topic].result()
    wait_until(lambda: topic not in admin.list_topics().topics)
    admin.create_topics([NewTopic(topic, 1, 1)])[topic].result()
    wait_until(lambda: topic in admin.list_topics().topics)

    start_publisher().send_changes()

    assert_downstream_holds_replica()


def test_after_a_restore_of_postgresql_no_version_goes_backwards():
    tables = [name for name in connection.introspection.table_names() if name.startswith("handbook_")]
    deliver_messages(make_country(), make_city("1", "A"))
    start_publisher().send_changes()
    with connection.cursor() as cursor:
        cursor.execute("".join(f"CREATE TEMPORARY TABLE backup_{name} AS TABLE {name};" for name in tables))
    later_events = [make_city("1", "B"), make_city("1", "C"), make_city("2", "A"), make_city("2", "B")]
    deliver_messages(*later_events)
    start_publisher().send_changes()
    with connection.cursor() as cursor:
        restore = (
            f"DELETE FROM {name}; INSERT INTO {name} TABLE backup_{name}; DROP TABLE backup_{name};" for name in tables
        )
        cursor.execute(f"BEGIN; {''.join(restore)} COMMIT")

    # The consumer has applied one event again when the publisher starts, and applies the others afterwards.
    deliver_messages(later_events[0])
    publisher = start_publisher()
    deliver_messages(*later_events[1:])
    publisher.send_changes()

    assert get_versions_by_key() == {"1": [1, 2, 3, 4, 5], "2": [1, 2, 3, 4]}
    assert_downstream_holds_replica()
