"""The job that takes a run's Debezium lists through their snapshots, one after another, and closes the window.

It holds no worker while it waits: each attempt does what it can, saves a checkpoint, and is postponed.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka import Message as KafkaMessage
from confluent_kafka.admin import OffsetSpec
from msgspec import Struct

from core.alerts import get_open_alerts
from core.errors import Refused
from core.jobs.work import Postponed, Work
from core.kafka.clients import get_source_cluster_config, open_admin_client
from core.kafka.topics import describe_topics, fetch_offsets, read_offset_ranges
from handbook.connector_snapshots import signals
from handbook.connector_snapshots.evidence import ScanEvidence
from handbook.consumer.decoding import get_decoder
from handbook.consumer.preview import read_latest_messages
from handbook.definitions.catalog import Catalog, get_catalog
from handbook.definitions.format import KafkaSource
from handbook.formats.registry import RegistryUnavailable
from handbook.formats.schema_nodes import UnreadableMessage
from handbook.models import ResyncRun, SourceTopic
from handbook.monitoring.status import GAP_ALERT
from handbook.resync.lifecycle import get_run, lock_active_run
from handbook.resync.window import confirm_reemission

POLL_SECONDS = 3
# The topic is read again after this many times as long as reading it took.
REREAD_BACKOFF_FACTOR = 5

_AUTHORIZATION_ERRORS = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)

# By partition.
type Offsets = dict[str, int]


class Snapshot(Struct):
    """The stored progress of one list."""

    signal_id: str
    table: signals.SourceTable
    # By topic, where it ended before the signal.
    start_offsets: dict[str, Offsets]
    is_sent: bool = False
    notified_at: float | None = None
    # Set once no more rows are awaited: what the consumer must reach.
    end_offsets: Offsets | None = None
    row_count: int = 0
    # Why the rows that arrived may not be all that the table has.
    warning: str = ""


def run_snapshots(work: Work, *, run_id: int, list_names: list[str]) -> None:
    catalog, run = get_catalog(), get_run(run_id)
    if not run.window_is_open:
        raise Refused(f"The window of run {run_id} closed before the snapshot was complete.")
    snapshots = msgspec.convert(work.checkpoint, dict[str, Snapshot])
    try:
        for name in list_names:
            SnapshotDriver(work, catalog, run, name, snapshots).advance_snapshot()
    except KafkaException as error:
        if error.args[0].code() in _AUTHORIZATION_ERRORS:
            raise Refused(f"The source's ACLs do not allow the snapshot: {error.args[0].str()}.") from None
        raise Postponed(f"Waiting for the source's cluster: {error.args[0].str()}.", seconds=POLL_SECONDS) from None
    except RegistryUnavailable as error:
        raise Postponed(str(error), seconds=POLL_SECONDS) from None
    warnings = {name: snapshot.warning for name, snapshot in snapshots.items() if snapshot.warning}
    with work.transaction(), lock_active_run(run_id, timeout_seconds=None) as (writer, run):
        if run.window_is_open:
            counts = dict.fromkeys(name for name in list_names if name not in warnings)
            confirm_reemission(writer, run, counts, list(warnings.values()))
        work.count(ok=sum(snapshot.row_count for snapshot in snapshots.values()))
        work.report(run=str(run))


class SnapshotDriver:
    def __init__(
        self, work: Work, catalog: Catalog, run: ResyncRun, list_name: str, snapshots: dict[str, Snapshot]
    ) -> None:
        source = catalog[list_name].definition.source
        snapshot = snapshots.get(list_name)
        if not (isinstance(source, KafkaSource) and source.signal_topic) or (
            snapshot and snapshot.start_offsets.keys() != {source.topic, source.notification_topic}
        ):
            raise Refused(f"The source of {list_name} changed during the snapshot.")
        self._work, self._run, self._list_name, self._snapshots = work, run, list_name, snapshots
        self._source, self._group = source, catalog.consumer_group
        self._decoder = get_decoder(catalog, list_name)

    def advance_snapshot(self) -> None:
        """Return once the consumer has applied the whole snapshot. Raises Postponed until then, or Refused."""
        if (snapshot := self._snapshots.get(self._list_name)) is None:
            snapshot = self._snapshots[self._list_name] = self._prepare_snapshot()
            self._save_checkpoint()
        if not snapshot.is_sent:
            signals.send_signal(self._source.signal_topic, snapshot.signal_id, snapshot.table)
            snapshot.is_sent = True
            self._save_checkpoint()
        if snapshot.end_offsets is None:
            self._verify_rows(snapshot, self._read_scan(snapshot))
            self._save_checkpoint()
        consumed = SourceTopic.objects.filter(name=self._source.topic).values_list("next_offsets", flat=True).first()
        if any((consumed or {}).get(partition, 0) < end for partition, end in (snapshot.end_offsets or {}).items()):
            raise Postponed(f"Waiting for the consumer to read {self._source.topic}.", seconds=POLL_SECONDS)
        gaps = get_open_alerts().filter(kind=GAP_ALERT, subject=self._source.topic)
        if gaps.filter(raised_at__gte=self._run.window_started_at).exists():
            raise Refused(f"The topic {self._source.topic} lost messages during the snapshot.")

    def _prepare_snapshot(self) -> Snapshot:
        source = self._source
        if not _fetch_end_offsets(source.signal_topic):
            raise Refused(f"The `signal_topic` {source.signal_topic} does not exist. Create it with one partition.")
        change_events = filter(None, map(self._deserialize_value, read_latest_messages(source.topic, self._group, 3)))
        table = signals.identify_table(source.topic, next(change_events, None))
        start_offsets = {topic: _fetch_end_offsets(topic) for topic in (source.topic, source.notification_topic)}
        return Snapshot(str(uuid.uuid4()), table, start_offsets)

    def _read_scan(self, snapshot: Snapshot) -> signals.TableScan:
        topic = self._source.notification_topic
        notifications = map(self._deserialize_value, self._read_messages(snapshot, topic, _fetch_end_offsets(topic)))
        scan = signals.find_table_scan(notifications, snapshot.signal_id, snapshot.table)
        if isinstance(scan, str):
            raise Postponed(scan, seconds=POLL_SECONDS)
        if snapshot.notified_at is None:
            snapshot.notified_at = time.time()
            self._save_checkpoint()
        return scan

    def _verify_rows(self, snapshot: Snapshot, scan: signals.TableScan) -> None:
        started_at, end_offsets = time.time(), _fetch_end_offsets(self._source.topic)
        evidence = ScanEvidence(scan, list(map(int, end_offsets)))
        for message in self._read_messages(snapshot, self._source.topic, end_offsets):
            self._work.progress(evidence.key_count, scan.row_count)
            position = (message.partition() or 0, message.offset() or 0)
            evidence.add_message(*position, message.key(), self._deserialize_value(message))
        summary = f"The connector scanned {scan.row_count:,} rows of {snapshot.table.name}"
        if not scan.row_count:
            snapshot.warning = f"The connector found {snapshot.table.name} empty."
        elif not evidence.is_complete:
            if started_at - (snapshot.notified_at or 0) < self._run.quiet_seconds:
                delay = max(POLL_SECONDS, REREAD_BACKOFF_FACTOR * (time.time() - started_at))
                raise Postponed(f"{summary}. Waiting for the last of them.", seconds=delay)
            if evidence.is_short:
                raise Refused(f"{summary}, and only {evidence.key_count:,} reached {self._source.topic}.")
            snapshot.warning = f"{summary}, but edits during the scan make it uncertain that all have arrived."
        snapshot.row_count = scan.row_count
        snapshot.end_offsets = {str(partition): offset for partition, offset in evidence.next_offsets.items()}

    def _read_messages(self, snapshot: Snapshot, topic: str, end_offsets: Offsets) -> Iterator[KafkaMessage]:
        starts = snapshot.start_offsets[topic]
        ranges = {(topic, int(key)): range(starts.get(key, 0), end) for key, end in end_offsets.items()}
        return read_offset_ranges(get_source_cluster_config(), ranges, group=self._group)

    def _deserialize_value(self, message: KafkaMessage) -> Any:
        with suppress(UnreadableMessage):
            return self._decoder.deserialize(value)[0] if (value := message.value()) else None
        return None

    def _save_checkpoint(self) -> None:
        self._work.save_checkpoint(msgspec.to_builtins(self._snapshots))


def _fetch_end_offsets(topic: str) -> Offsets:
    """Empty if `topic` does not exist."""
    with open_admin_client(get_source_cluster_config()) as admin:
        metadata, denied_names = describe_topics(admin, [topic])
        if denied_names:
            raise KafkaException(KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED, f"no Describe ACL for {topic}"))
        return fetch_offsets(admin, metadata, OffsetSpec.latest()).get(topic, {})
