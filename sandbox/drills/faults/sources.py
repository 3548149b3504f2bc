"""Faults of a list's source and topics. Each ends with a sample of the list, which the checker compares."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sandbox.drills.cluster import PROCESSES, Cluster, get_role
from sandbox.drills.context import RoundContext
from sandbox.drills.remedies import CONFLICTS, DELETES, GAP, fetch_problems, record_sample, settle_list

# Longer than the broker holds a fetch request, which would otherwise carry the messages to a paused consumer.
FETCH_EXPIRY_SECONDS = 0.7
_COUNT_REPUBLISHED = "SELECT count(*) FROM handbook_change WHERE cause = 'republished' AND starts_with(entry_id, %s)"


def skew_clock(context: RoundContext, list_name: str, seconds: float) -> None:
    source = context.sources[list_name]
    source.skew_clock()
    settle_list(context, source, "clock skew")


def reset_versions(context: RoundContext, list_name: str, seconds: float) -> None:
    source = context.sources[list_name]
    source.reset_versions()
    settle_list(context, source, "a version reset", {CONFLICTS})
    source.edit_rows()
    settle_list(context, source, "edits that followed a version reset")


def recreate_ids(context: RoundContext, list_name: str, seconds: float) -> None:
    """Unless `seconds` is 0, the deleted entries are archived before their ids come back."""
    source = context.sources[list_name]
    deleted = source.delete_rows()
    if seconds:
        settle_list(context, source, "deletes", {DELETES})
    source.recreate_rows(deleted)
    settle_list(context, source, "recreated ids")


def swap_codes(context: RoundContext, list_name: str, seconds: float) -> None:
    source = context.sources[list_name]
    source.rotate_codes()
    settle_list(context, source, "a swap of codes")


def expire_messages(context: RoundContext, list_name: str, seconds: float) -> None:
    """Retention deletes edits and tombstones while the consumers are paused."""
    source = context.sources[list_name]
    with context.cluster.locks["kafka"], _pause_consumers(context.cluster):
        time.sleep(FETCH_EXPIRY_SECONDS)
        source.edit_rows()
        source.delete_rows()
        context.client.wait_until(f"Kafka to store the messages of {source.topic}", source.is_flushed)
        context.topics.delete_records(source.topic)
    source.edit_rows()
    # An extra consumer may have read the tombstones in time.
    settle_list(context, source, "the expiry of unread messages", {GAP, DELETES})


def recreate_source_topic(context: RoundContext, list_name: str, seconds: float) -> None:
    source = context.sources[list_name]
    # So that the new topic's offsets cannot equal the stored ones before the consumer has noticed it.
    source.send_all_rows()
    fetch_problems(context, source)
    context.topics.delete_topic(source.topic)
    context.topics.create_topic(source.topic)
    source.reconnect()
    source.edit_rows()
    settle_gap(context, list_name, "the recreation of its topic")


def delete_published_topic(context: RoundContext, list_name: str, seconds: float) -> None:
    source, topic = context.sources[list_name], f"pin.handbook.{list_name}.v1"
    context.wait_until_published()
    with expect_republishing(context, list_name):
        context.topics.delete_topic(topic)
        source.edit_rows()
    settle_list(context, source, f"the deletion of {topic}")


def settle_gap(context: RoundContext, list_name: str, fault: str) -> None:
    """The topic lost only messages that had been consumed. What followed must apply unaided, and raise an alert."""
    source = context.sources[list_name]
    problems = fetch_problems(context, source)
    record_sample(context, list_name, source.get_rows(), fault, missing_problems={GAP} - problems)
    settle_list(context, source, f"{fault}, and a reconciliation", {GAP})


@contextmanager
def expect_republishing(context: RoundContext, list_name: str) -> Iterator[None]:
    """After the block, wait until the publisher has noticed that the list's published topic lost events."""

    def count_republished() -> int:
        return int(context.topics.fetch_value(_COUNT_REPUBLISHED, f"{list_name}:"))

    count = count_republished()
    yield
    context.client.wait_until(f"the publisher to republish {list_name}", lambda: count_republished() > count)


@contextmanager
def _pause_consumers(cluster: Cluster) -> Iterator[None]:
    with ExitStack() as cleanup:
        names = [name for name in PROCESSES if get_role(name) == "consumer"]
        for name in names:
            cleanup.enter_context(cluster.locks[name])
        for name in names:
            cluster.processes[name].signal(signal.SIGSTOP)
            cleanup.callback(cluster.processes[name].signal, signal.SIGCONT)
        yield


ACTIONS = {
    "skew-clock": skew_clock,
    "reset-versions": reset_versions,
    "recreate-ids": recreate_ids,
    "swap-codes": swap_codes,
    "expire-messages": expire_messages,
    "recreate-topic": recreate_source_topic,
    "delete-published-topic": delete_published_topic,
}
