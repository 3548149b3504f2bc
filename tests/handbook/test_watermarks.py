"""Our position in a source topic: whether it counts as caught up, and where it moves after a truncation."""

import time
from datetime import timedelta

from confluent_kafka import Producer
from django.db.models import F
from django.utils import timezone

from core.kafka.clients import get_source_cluster_config, open_admin_client
from handbook.consumer import watermarks
from handbook.consumer.gaps import rewind_partition
from handbook.definitions.catalog import get_catalog
from handbook.models import SourceTopic
from tests.handbook.kafka_support import GERMANY, emit_messages, get_source_topic
from tests.handbook.support import deliver_messages, make_country


def test_a_second_consumers_fetch_does_not_count_messages_in_flight_as_lag(own_topics, monkeypatch):
    name, started_at = get_source_topic("country"), timezone.now()

    def fetch_caught_up_since(seconds):
        monkeypatch.setattr(watermarks, "get_database_time", lambda: started_at + timedelta(seconds=seconds))
        with open_admin_client(get_source_cluster_config()) as admin:
            watermarks.refresh_watermarks(admin, [name])
        return SourceTopic.objects.get(name=name).caught_up_since

    emit_messages("country", [GERMANY])
    fetch_caught_up_since(-1)
    SourceTopic.objects.update(next_offsets=F("end_offsets"))
    assert fetch_caught_up_since(0) == started_at
    emit_messages("country", [GERMANY])

    assert fetch_caught_up_since(1) == started_at
    assert fetch_caught_up_since(1.02) == started_at
    assert fetch_caught_up_since(2) is None


def test_a_rewind_reads_no_consumed_message_again_although_some_were_stamped_ahead_or_behind(own_topics):
    name, now, skew = get_source_topic("country"), int(1000 * time.time()), 55 * 60_000
    surviving, lost, new = [now - 9000, now + skew, now - 8000], [now - 7000, now - skew], [now + skew // 2] * 3
    for offset, timestamp in enumerate(surviving + lost):
        deliver_messages(make_country(time=timestamp) | {"offset": offset})
    producer = Producer(get_source_cluster_config())
    for timestamp in surviving + new:
        producer.produce(name, b"{}", partition=0, timestamp=timestamp)
    assert producer.flush(60) == 0

    with open_admin_client(get_source_cluster_config()) as admin:
        rewind_partition(admin, get_catalog(), name, "0")

    assert SourceTopic.objects.get(name=name).next_offsets == {"0": len(surviving)}
