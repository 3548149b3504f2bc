"""The signal that starts an incremental snapshot, and the notifications that report on it."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson
from confluent_kafka import KafkaError, KafkaException, Producer
from msgspec import Struct

from core.errors import Refused
from core.fields.paths import resolve_path
from core.kafka.clients import TIMEOUT_SECONDS, get_source_cluster_config

INCREMENTAL_SNAPSHOT = "Incremental Snapshot"
# The parts of `source` that form a table's name in a signal, where they are not the schema and the table.
_NAME_PARTS_BY_CONNECTOR = {
    **dict.fromkeys(["mysql", "mariadb"], ("db", "table")),
    **dict.fromkeys(["sqlserver", "oracle"], ("db", "schema", "table")),
}


class SourceTable(Struct):
    connector_name: str  # The connector's `topic.prefix`.
    name: str


class TableScan(NamedTuple):
    row_count: int
    completed_at: int  # The connector's clock, in milliseconds.


def identify_table(topic: str, change_event: Any) -> SourceTable:
    """From any `change_event` of `topic`, or, if that is None, from the default name `<prefix>.<schema>.<table>`."""
    source = resolve_path(change_event, ("source",))
    if type(source) is dict and source.get("name") and source.get("table"):
        parts = _NAME_PARTS_BY_CONNECTOR.get(str(source.get("connector")), ("schema", "table"))
        return SourceTable(str(source["name"]), ".".join(str(source.get(part)) for part in parts))
    prefix, *names = topic.rsplit(".", 2)
    if len(names) < 2:
        raise Refused(f"The topic {topic} has no change event that names its table. Change one row of the table.")
    return SourceTable(prefix, ".".join(names))


def send_signal(signal_topic: str, signal_id: str, table: SourceTable) -> None:
    """Raises KafkaException unless the broker has acknowledged it."""
    # The connector takes the name as a regular expression, or literally if that matches no table that it has seen.
    pattern = table.name if re.fullmatch(r"[\w.]+", table.name) else re.escape(table.name)
    data = {"type": "incremental", "data-collections": [pattern]}
    value = orjson.dumps({"id": signal_id, "type": "execute-snapshot", "data": data})
    results: list[KafkaError | None] = []
    producer = Producer(get_source_cluster_config() | {"acks": "all", "message.timeout.ms": 2_000 * TIMEOUT_SECONDS})
    # The connector reads only partition 0, and only messages with its name as their key.
    producer.produce(signal_topic, value, table.connector_name, 0, on_delivery=lambda error, _: results.append(error))
    producer.flush()
    if error := results[0]:
        raise KafkaException(error)


def find_table_scan(notifications: Iterable[Any], signal_id: str, table: SourceTable) -> TableScan | str:
    """Return the scan that answers the signal, or what is still awaited. Raises Refused if the connector gave up.

    The connector labels all notifications with the id of its latest signal, so the id does not identify a scan: one
    that began earlier may end under it. The last scan of the table before the connector's queue is empty does.
    """
    is_acknowledged, scan, progress = False, None, ""
    for notification in _select_notifications(notifications, table.connector_name):
        is_acknowledged |= notification.get("id") == signal_id
        kind, data = notification.get("type"), notification["additional_data"]
        if not is_acknowledged:
            continue
        if kind == "IN_PROGRESS":
            progress = (
                f" It is at key {data.get('last_processed_key')} of {data.get('current_collection_in_progress')}."
            )
        elif kind == "TABLE_SCAN_COMPLETED" and data.get("scanned_collection") == table.name:
            scan = notification
        elif kind == "COMPLETED" and scan:
            return _read_scan(scan, table)
        elif kind in ("COMPLETED", "ABORTED"):
            raise Refused(f"The connector {table.connector_name} stopped the snapshot before finishing {table.name}.")
    if is_acknowledged:
        return f"Waiting for the connector {table.connector_name} to finish its snapshot.{progress}"
    return (
        f"Waiting for the connector {table.connector_name} to acknowledge the signal. If it does not, check that it "
        "runs, and its `signal.*` and `notification.*` settings."
    )


def _select_notifications(notifications: Iterable[Any], connector_name: str) -> list[dict[str, Any]]:
    selected = [
        item
        for item in notifications
        if resolve_path(item, ("aggregate_type",)) == INCREMENTAL_SNAPSHOT
        and resolve_path(item, ("additional_data", "connector_name")) == connector_name
        and type(item.get("timestamp")) is int
    ]
    return sorted(selected, key=lambda item: item["timestamp"])


def _read_scan(notification: dict[str, Any], table: SourceTable) -> TableScan:
    status, count = (str(notification["additional_data"].get(name)) for name in ("status", "total_rows_scanned"))
    if status not in ("SUCCEEDED", "EMPTY") or not count.isdecimal():
        raise Refused(f"The connector's snapshot of {table.name} ended with the status {status}. See its log.")
    return TableScan(0 if status == "EMPTY" else int(count), notification["timestamp"])
