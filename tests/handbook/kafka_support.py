"""Shorthands for tests that run the consumer and the publisher on real Kafka."""

from collections import defaultdict

import orjson
from confluent_kafka.admin import AdminClient
from django.db.models.functions import Now

from core.kafka.clients import get_target_cluster_config
from handbook.definitions.catalog import get_catalog
from handbook.models import Entry, PublisherState, ResyncRun
from handbook.publishing.lease import Lease
from handbook.publishing.messages import get_topic_name
from handbook.publishing.publisher import Publisher, TopicsChanged
from handbook.replica.history import get_last_change_id, iter_states
from handbook.services import runs
from tests.handbook.support import get_totals
from tests.support.kafka import read_topic, send_messages
from tests.support.waiting import wait_until

GERMANY = ("82", {"id": "82", "name": "Germany", "alpha2": "DE"})


def get_source_topic(list_name):
    return get_catalog()[list_name].topic


def emit_messages(list_name, messages, **client_settings):
    send_messages(get_source_topic(list_name), messages, **client_settings)


def emit_cities(ids, name="City", **client_settings):
    rows = ((str(id), {"id": id, "name": f"{name} {id}", "country_id": "82"}) for id in ids)
    emit_messages("city", rows, **client_settings)


def wait_for_live_cities(count):
    wait_until(lambda: get_totals("city", "live")["live"] == count)


def wait_for_publisher():
    wait_until(lambda: PublisherState.objects.get().published_id == get_last_change_id())


def get_versions_by_key(**client_settings):
    versions = defaultdict(list)
    for message in read_topic(get_topic_name("city"), **client_settings):
        versions[message.key().decode()].append(orjson.loads(message.value())["replica_version"])
    return versions


def read_published_states(list_name, **client_settings):
    messages = read_topic(get_topic_name(list_name), **client_settings)
    return {message.key().decode(): dict(list(orjson.loads(message.value()).items())[3:]) for message in messages}


def assert_downstream_holds_replica(**client_settings):
    replica = {state["id"]: state for state in map(orjson.loads, iter_states("city"))}
    assert read_published_states("city", **client_settings) == replica
    assert len(replica) == Entry.objects.filter(type="city").count()
    # Java's consumers read aborted transactions too, by default.
    all_versions = get_versions_by_key(**client_settings, **{"isolation.level": "read_uncommitted"})
    assert all(versions == sorted(versions) for versions in all_versions.values())


def start_publisher():
    """As after the last one's lease has expired."""
    PublisherState.objects.update(held_until=Now())
    lease = Lease()
    assert lease.try_acquire()

    def try_start():
        try:
            return Publisher(AdminClient(get_target_cluster_config()), lease)
        except TopicsChanged:
            return None

    return wait_until(try_start)


def advance_until(status):
    wait_until(lambda: runs.advance_runs() or ResyncRun.objects.first().status == status, interval=0.2)
