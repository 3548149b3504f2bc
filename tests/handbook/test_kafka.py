"""The consumer and the publisher on real Kafka: as loops on threads, and as worker processes where they get killed."""

import signal
import threading

import orjson
import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connection, transaction

from core.alerts import get_open_alerts
from core.kafka.topics import get_cleanup_policies
from handbook.consumer.loop import run_consumer
from handbook.definitions.catalog import get_catalog
from handbook.models import Change, DeadLetter, Entry, PublishedTopic, PublisherState, ResyncRun, SourceTopic
from handbook.monitoring.status import get_consumer_status
from handbook.publishing.lease import LeaseLost
from handbook.publishing.messages import get_dead_letter_topic, get_topic_name
from handbook.publishing.publisher import run_publisher
from handbook.replica.writer import open_writer
from handbook.services import archiving, runs
from tests.handbook.kafka_support import (
    GERMANY,
    advance_until,
    assert_downstream_holds_replica,
    emit_cities,
    emit_messages,
    get_source_topic,
    get_versions_by_key,
    start_publisher,
    wait_for_live_cities,
    wait_for_publisher,
)
from tests.handbook.support import (
    RUNS,
    deliver_messages,
    get_entry,
    get_totals,
    make_cities,
    make_city,
    make_country,
    make_message,
    record_reemission,
    start_run,
)
from tests.support.kafka import read_topic, send_messages
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("own_topics")


def test_a_deleted_row_goes_from_bootstrap_through_review_to_its_republished_archive(run_loop, administrator_api):
    run_loop(run_consumer), run_loop(run_publisher)
    start_run("bootstrap", types=["country", "city"], quiet_seconds=1)
    emit_cities(range(30))
    emit_messages("country", [GERMANY])
    advance_until("completed")

    run = start_run(quiet_seconds=1)
    record_reemission(run, city=29)
    emit_messages("country", [GERMANY])
    emit_cities(range(1, 30))
    advance_until("awaiting_review")
    [candidate] = administrator_api.get(f"{RUNS}/{run.pk}/candidates").json()["items"]
    administrator_api.post(f"{RUNS}/{run.pk}/decisions", {"resolution": "archived", "candidate_ids": [candidate["id"]]})
    wait_for_publisher()

    events = [orjson.loads(message.value()) for message in read_topic(get_topic_name("city")) if message.key() == b"0"]
    assert [(message["event_type"], message["is_archived"]) for message in events] == [
        ("city-upserted", False),
        ("city-upserted", True),
    ]
    assert len({message["event_id"] for message in events}) == 2
    assert administrator_api.get(f"{RUNS}/{run.pk}").json()["status"] == "completed"
    assert get_cleanup_policies([get_topic_name("city")]) == {get_topic_name("city"): "compact"}
    assert_downstream_holds_replica()
    call_command("handbook", "verify")


def test_dead_letters_reach_their_topic_even_when_huge(run_loop):
    producer = Producer({**settings.KAFKA, "message.max.bytes": 5_000_000, "compression.type": "lz4"})
    for key, value in [(b"1", b"\xff"), (b"2", b"x" * 2_000_000), (None, None)]:
        producer.produce(get_source_topic("city"), value, key, partition=0, headers=[("trace", b"abc")])
    producer.flush()
    run_loop(run_consumer), run_loop(run_publisher)

    wait_until(lambda: DeadLetter.objects.filter(is_published=True).count() == 3)
    dead_letters = wait_until(lambda: len(read := read_topic(get_dead_letter_topic())) == 3 and read)

    by_key = {message.key(): (message.value(), dict(message.headers())) for message in dead_letters}
    value, headers = by_key[b"1"]
    assert value == b"\xff"
    assert headers["trace"] == b"abc"
    assert headers["__connect.errors.offset"] == b"0"
    assert headers["__connect.errors.exception.message"].startswith(b"The message is not")
    assert by_key[b"2"][1]["refdesk.truncated"] == b"true"
    assert len(DeadLetter.objects.get(entry_key="city:2").value) == 2_000_000


def test_a_cut_database_connection_loses_nothing_and_makes_no_dead_letter(run_loop):
    emit_messages("country", [GERMANY])
    emit_cities(range(5))
    run_loop(run_consumer)
    wait_for_live_cities(5)

    with open_writer(["city"]), connection.cursor() as cursor:
        emit_cities(range(5, 10))
        blocked = "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
        wait_until(lambda: cursor.execute(blocked).fetchall())

    wait_for_live_cities(10)
    assert get_totals("city", "applied", "stale", "dead_lettered") == {"applied": 10, "stale": 0, "dead_lettered": 0}


def test_a_window_outlives_a_consumer_that_is_down_for_longer_than_the_quiet_period(run_loop):
    emit_messages("country", [GERMANY])
    emit_cities(range(20))
    stop = run_loop(run_consumer)
    wait_for_live_cities(20)
    run = start_run(types=["city"], quiet_seconds=1)
    emit_cities(range(12))
    wait_until(lambda: run.progress.get().seen == 12)
    stop()
    emit_cities(range(12, 20))
    wait_until(
        lambda: (
            (
                get_consumer_status(get_catalog()).now - get_consumer_status(get_catalog()).watermarks_fetched_at
            ).total_seconds()
            > 2
        )
    )

    runs.advance_runs()
    assert ResyncRun.objects.get().window_is_open
    run_loop(run_consumer)

    advance_until("completed")


def test_a_transactional_source_shows_no_lag_and_its_aborted_events_are_ignored(run_loop):
    topic = get_source_topic("country")
    producer = Producer({**settings.KAFKA, "transactional.id": topic})
    producer.init_transactions(30)
    for name, end in [("Germany", producer.commit_transaction), ("Aborted", producer.abort_transaction)]:
        producer.begin_transaction()
        producer.produce(topic, orjson.dumps(GERMANY[1] | {"name": name}), b"82", partition=0)
        producer.flush()
        end(30)
    run_loop(run_consumer)

    wait_until(lambda: Entry.objects.exists() and SourceTopic.objects.get(name=topic).next_offsets["0"] == 4)
    wait_until(lambda: get_consumer_status(get_catalog()).caught_up_since)
    assert get_entry("country:82").name == "Germany"
    monitor = Consumer({**settings.KAFKA, "group.id": get_catalog().consumer_group})
    wait_until(lambda: monitor.committed([TopicPartition(topic, 0)], timeout=30)[0].offset == 4)
    monitor.close()


def test_a_recreated_topic_is_read_from_its_start_with_an_alert(run_loop):
    emit_messages("country", [GERMANY])
    emit_cities(range(20))
    run_loop(run_consumer)
    wait_for_live_cities(20)
    topic, admin = get_source_topic("city"), AdminClient(settings.KAFKA)

    admin.delete_topics([topic])[topic].result()
    wait_until(lambda: topic not in admin.list_topics().topics)
    emit_cities(["new"])

    wait_for_live_cities(21)
    assert "deleted and created again" in get_open_alerts().get(kind="source_topic_gap").message


def test_sigkill_in_mid_bootstrap_loses_nothing_and_counts_nothing_twice(spawn, own_topics):
    total = 30_000
    emit_messages("country", [GERMANY])
    emit_cities(range(total))
    consumer, publisher = (spawn("worker", role, env=own_topics) for role in ("consumer", "publisher"))
    wait_until(lambda: PublisherState.objects.get().held_until and get_totals("city", "live")["live"], interval=0.01)
    with open_writer(["city"]):
        consumer.signal(signal.SIGKILL), publisher.signal(signal.SIGKILL)
    emit_cities(range(100), "Renamed")
    new_workers = [spawn("worker", role, env=own_topics) for role in ("consumer", "consumer", "publisher")]

    wait_until(lambda: sum(get_totals("city", "applied", "stale").values()) >= total + 100, timeout=120)
    wait_for_publisher()

    assert get_totals("city", "live", "applied", "stale") == {"live": total, "applied": total + 100, "stale": 0}
    assert_downstream_holds_replica()
    for worker in new_workers:
        worker.signal(signal.SIGTERM)
    assert [worker.wait() for worker in new_workers] == [0, 0, 0]
    assert PublisherState.objects.get().holder is None


def test_a_publisher_that_died_before_noting_its_success_does_not_send_a_key_backwards():
    deliver_messages(make_country(), make_city("1", "A"), make_city("1", "B"), make_city("2"))
    start_publisher().send_changes()
    PublisherState.objects.update(published_id=0)
    PublishedTopic.objects.update(end_offsets={})
    deliver_messages(make_city("1", "C"))

    new_publisher = start_publisher()
    while new_publisher.send_changes():
        pass

    assert get_versions_by_key() == {"1": [1, 2, 3], "2": [1, 1]}


def test_a_paused_publisher_that_comes_back_is_fenced(administrator, monkeypatch):
    deliver_messages(make_country(), make_city("1"))
    paused_publisher = start_publisher()
    paused_publisher.send_changes()
    archiving.archive_entries(keys=["city:1"], acting_user=administrator)
    send_now = paused_publisher._producer.send

    def pause_then_send(*message):
        archiving.restore_entries(keys=["city:1"], acting_user=administrator)
        new_publisher = start_publisher()
        while new_publisher.send_changes():
            pass
        send_now(*message)

    monkeypatch.setattr(paused_publisher._producer, "send", pause_then_send)
    with pytest.raises(KafkaException, match=r"(?i)fenced|epoch"):
        paused_publisher.send_changes()
    with pytest.raises(LeaseLost):
        paused_publisher.send_changes()

    assert get_versions_by_key(**{"isolation.level": "read_uncommitted"}) == {"1": [1, 2, 3]}


def test_archive_then_restore_keep_their_order_with_two_publishers_running(run_loop, administrator):
    deliver_messages(make_country(), make_city("1"))
    stoppers = [run_loop(run_publisher), run_loop(run_publisher)]
    for round_number in range(20):
        archiving.archive_entries(keys=["city:1"], acting_user=administrator)
        archiving.restore_entries(keys=["city:1"], acting_user=administrator)
        if round_number == 10:
            wait_for_publisher()
            stoppers[0]()
    wait_for_publisher()

    assert get_versions_by_key() == {"1": list(range(1, 42))}


def test_no_change_can_commit_after_a_later_numbered_one_was_published():
    deliver_messages(make_country(), make_city("1"), make_city("2"))
    publisher = start_publisher()

    def republish(key):
        change = Change.objects.get(entry=key)
        Change.objects.create(entry_id=key, occurred_at=change.occurred_at, cause="republished", state=change.state)

    concurrent_thread = threading.Thread(target=lambda: (republish("city:2"), connection.close()))
    with transaction.atomic(), connection.cursor() as cursor:
        republish("city:1")
        concurrent_thread.start()
        wait_until(
            lambda: cursor.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted").fetchall()
        )
    concurrent_thread.join()
    publisher.send_changes()

    assert get_versions_by_key() == {"1": [1, 1], "2": [1, 1]}


def test_verify_finds_what_differs_and_repair_fixes_it_without_going_backwards(run_loop, capsys):
    deliver_messages(make_country(), *make_cities(range(4)), make_message("city", None, key="3"))
    run_loop(run_publisher)
    wait_for_publisher()
    forged = {"id": "0", "name": "Forged", "replica_version": 7}
    send_messages(get_topic_name("city"), [("0", forged), ("1", None), ("2", b"junk")], partitioner="murmur2_random")

    with pytest.raises(CommandError, match="differ from the replica in 3 entries"):
        call_command("handbook", "verify")
    assert "'city 1' is missing from the topic" in capsys.readouterr().out
    call_command("handbook", "verify", "--repair")
    call_command("handbook", "verify")
    assert get_entry("city:0").replica_version == 8
    assert get_entry("city:1").replica_version == 1

    send_messages(get_topic_name("city"), [("unknown", forged)])
    with pytest.raises(CommandError, match="Only the topic has those keys"):
        call_command("handbook", "verify", "--repair")


def test_a_topic_that_is_not_compacted_raises_an_alert():
    admin = AdminClient(settings.KAFKA)
    admin.create_topics([NewTopic(get_topic_name("city"), 1, 1)])[get_topic_name("city")].result()
    publisher = start_publisher()

    wait_until(lambda: publisher.check_compaction() or get_open_alerts().exists())

    assert get_open_alerts().get().subject == get_topic_name("city")
