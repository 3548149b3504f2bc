import itertools
import signal

import pytest
from django.core.management import CommandError
from django.db.models.functions import Now

from core.jobs.execution import worker
from core.jobs.models import Chunk, Job
from core.kafka import clients
from core.kafka.topics import ensure_topics
from snapshots import metrics, tasks
from snapshots.models import Delivery, Snapshot
from tests.snapshots.contract import parse_orders, reassemble_snapshots
from tests.snapshots.helpers import (
    build_orders_config,
    generate_content,
    get_alert_kinds,
    get_outcomes,
    run_snapshot_command,
    set_schedule_switch,
)
from tests.support.kafka import read_topic
from tests.support.waiting import wait_until

pytestmark = pytest.mark.django_db(transaction=True)


def read_sent_dates(topic):
    return [message.key().decode() for message in read_topic(topic) if "sha256" in dict(message.headers())]


def collect_samples():
    return {
        (sample.name, *sample.labels.values()): sample.value
        for item in metrics.collect_metrics()
        for sample in item.samples
    }


def test_the_messages_are_the_files_lines(topics, tmp_path):
    sent = run_snapshot_command("--day", 7, "--days", 2)
    written = run_snapshot_command("--day", 7, "--days", 2, "--out", tmp_path)
    messages = read_topic(topics["orders"])

    assert sent == [item | {"outcome": "sent"} for item in written]
    assert list(Snapshot.objects.order_by("day").values_list("sha256", flat=True)) == [item["sha256"] for item in sent]
    for item in sent:
        content = (tmp_path / f"orders-{item['date']}.jsonl").read_bytes()
        day_messages = [message for message in messages if message.key().decode() == item["date"]]
        headers = [dict(message.headers()) for message in day_messages]
        assert [message.value() for message in day_messages] == content.splitlines()
        assert [int(header["row"]) for header in headers] == list(range(1, len(parse_orders(content)) + 1))
        assert [header.get("sha256") for header in headers] == [None] * (len(headers) - 1) + [item["sha256"].encode()]


def test_each_config_has_an_inventory_of_its_own_which_verifying_uses(topics):
    run_snapshot_command("--day", 2)
    run_snapshot_command("--day", 2, "--seed", 5)
    before = len(read_topic(topics["orders"]))

    assert [item["outcome"] for item in run_snapshot_command("--verify")] == ["verified", "verified"]
    assert len(run_snapshot_command("--verify", "--seed", 5)) == 1
    assert len(read_topic(topics["orders"])) == before
    with pytest.raises(CommandError, match="no such snapshot"):
        run_snapshot_command("--verify", "--day", 9)


def test_a_snapshot_that_differs_from_its_inventory_entry_is_not_sent_and_alerts_until_it_matches(topics):
    (first,) = run_snapshot_command("--day", 1)
    Snapshot.objects.update(sha256="0" * 64)

    for arguments in (["--day", 1], ["--verify"]):
        with pytest.raises(CommandError, match="but the inventory says 000"):
            run_snapshot_command(*arguments)
    assert len(read_topic(topics["orders"])) == first["rows"]
    assert get_outcomes() == [(0, "sent"), (0, "mismatched"), (0, "mismatched")]
    assert get_alert_kinds() == ["snapshot_mismatched"]

    Snapshot.objects.update(sha256=first["sha256"])
    run_snapshot_command("--verify")
    assert get_alert_kinds() == []


def test_a_compacted_topic_is_refused(topics):
    ensure_topics([topics["orders"]], {"cleanup.policy": "compact"})
    wait_until(
        lambda: topics["orders"] in clients.AdminClient(clients.get_target_cluster_config()).list_topics().topics
    )
    with pytest.raises(CommandError, match="is compacted"):
        run_snapshot_command("--day", 1)
    assert get_outcomes() == [(0, "failed")]


def test_a_viewer_cannot_send_or_verify(topics, viewer):
    for arguments in (["--day", 1], ["--verify"]):
        with pytest.raises(CommandError, match="needs the Operator role"):
            run_snapshot_command(*arguments, "--user", viewer.username)


def test_simulated_orders_are_not_scheduled_unless_switched_on(topics, set_clock):
    set_clock(day=5, hour=12)
    tasks.send_due_snapshots()
    assert Job.objects.count() == 0
    assert get_alert_kinds() == []


def test_after_three_missed_nights_each_day_is_sent_in_order_and_none_again(topics, set_clock):
    set_schedule_switch("orders", on=True)
    for day in (0, 1, 1, 2):
        set_clock(day)
        tasks.send_due_snapshots()
    assert get_outcomes() == [(0, "sent"), (1, "sent")]

    set_clock(day=5, hour=9)
    assert collect_samples()["refdesk_snapshot_days_late", "orders"] == 3
    tasks.send_due_snapshots()
    tasks.send_due_snapshots()

    assert get_outcomes() == [(day, "sent") for day in range(5)]
    assert sorted(read_sent_dates(topics["orders"])) == [f"2026-06-0{day}" for day in range(1, 6)]
    assert collect_samples()["refdesk_snapshot_days_late", "orders"] == 0
    assert collect_samples()["refdesk_snapshots_sent_total", "orders"] == 5
    assert collect_samples()["refdesk_snapshot_rows_sent_total", "orders"] == len(read_topic(topics["orders"]))


def test_the_schedule_counts_days_sent_manually_only_in_its_own_config_and_its_own_days_in_any(
    topics, set_clock, settings
):
    set_schedule_switch("orders", on=True)
    run_snapshot_command("--day", 1)
    run_snapshot_command("--day", 2, "--seed", 5)
    set_clock(day=2)
    tasks.send_due_snapshots()
    assert list(Delivery.objects.filter(scheduled=True).values_list("snapshot__day", flat=True)) == [1]

    settings.REFDESK_SNAPSHOT_SEED = 9
    tasks.send_due_snapshots()
    assert Delivery.objects.filter(scheduled=True, snapshot__day=1).count() == 1


def test_a_mismatched_day_does_not_block_later_days(topics, set_clock):
    set_schedule_switch("orders", on=True)
    run_snapshot_command("--day", 1)
    Delivery.objects.update(outcome="failed")
    Snapshot.objects.update(sha256="0" * 64)
    set_clock(day=2, hour=3)

    tasks.send_due_snapshots()
    tasks.send_due_snapshots()
    assert get_outcomes() == [(0, "failed"), (0, "mismatched")]
    Job.objects.update(finished_at=build_orders_config().get_day_end(0))
    tasks.send_due_snapshots()

    assert get_outcomes()[2:] == [(1, "sent")]
    assert get_alert_kinds() == ["snapshot_mismatched", "snapshot_missed"]


def test_a_broker_that_fails_in_mid_send_leaves_the_day_unsent_until_a_retry_sends_it_all(
    topics, real_kafka, set_clock, settings, monkeypatch
):
    set_schedule_switch("orders", on=True)
    set_clock(day=3, hour=5)
    config, send, numbers = build_orders_config(), clients.OrderedProducer.send, itertools.count()
    files = {config.get_date(day).isoformat(): generate_content(config, day) for day in range(3)}
    middle_of_day_one = files["2026-06-01"].count(b"\n") + 30

    def send_until_the_broker_hangs(sender, *message):
        if next(numbers) == middle_of_day_one:
            sender.flush()
            real_kafka.process.signal(signal.SIGSTOP)
        send(sender, *message)

    monkeypatch.setattr(clients.OrderedProducer, "send", send_until_the_broker_hangs)
    # The broker appends the requests in flight when it resumes. Five requests of one message cannot complete the day.
    assert files["2026-06-02"].count(b"\n") > 30 + 5
    settings.KAFKA = settings.KAFKA | {
        "batch.num.messages": 1,
        "message.timeout.ms": 3_000,
        "request.timeout.ms": 1_000,
        "socket.timeout.ms": 1_000,
    }
    try:
        tasks.send_due_snapshots()
    finally:
        real_kafka.process.signal(signal.SIGCONT)

    assert get_outcomes() == [(0, "sent"), (1, "failed")]
    assert list(reassemble_snapshots(read_topic(topics["orders"]))) == ["2026-06-01"]
    tasks.send_due_snapshots()
    assert Job.objects.get().status == "queued"
    assert get_alert_kinds() == ["snapshot_missed"]

    Chunk.objects.update(not_before=Now())
    worker.run_ready_chunks()
    tasks.send_due_snapshots()

    messages, job = read_topic(topics["orders"]), Job.objects.get()
    assert get_outcomes() == [(0, "sent"), (1, "sent"), (2, "sent")]
    assert reassemble_snapshots(messages) == files
    assert read_sent_dates(topics["orders"]).count("2026-06-01") == 1
    assert len(messages) - 30 >= job.rows_ok == sum(content.count(b"\n") for content in files.values())
    assert job.status == "completed"
    assert get_alert_kinds() == []
