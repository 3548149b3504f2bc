"""The state after a round, read with plain SQL and a plain Kafka consumer. Times are Unix times."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
import psycopg
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition
from psycopg.rows import args_row

State = dict[str, Any]
TIMEOUT_SECONDS = 120
ENVELOPE_KEYS = ("event_type", "event_id", "occurred_at")


class Change(NamedTuple):
    key: str
    at: float
    actor: str | None
    note: str | None  # The event's id, if the source made the change.
    state: State


class Run(NamedTuple):
    id: int
    status: str
    started_at: float
    reported_at: float | None


class Candidate(NamedTuple):
    run: int
    key: str
    resolution: str
    resolved_by: str | None
    resolved_at: float | None
    decision: int | None


class Job(NamedTuple):
    id: int
    kind: str
    status: str
    params: dict[str, Any]
    rows_ok: int
    rows_failed: int
    result: dict[str, Any]
    bad_rows: list[int]


class SnapshotRow(NamedTuple):
    date: str
    number: int
    line: bytes
    sha256: str | None


@dataclass
class ObservedState:
    entries: dict[str, State] = field(default_factory=dict)
    history: dict[str, list[Change]] = field(default_factory=dict)
    published: dict[str, list[State]] = field(default_factory=dict)
    # The versions that a reader of uncommitted messages gets, which include those of aborted transactions.
    sent_versions: dict[str, list[int]] = field(default_factory=dict)
    # This and the dead letters are of the audited lists only, as are `runs` and `candidates`.
    messages_counted: int = 0
    dead_letters: list[bytes] = field(default_factory=list)
    published_dead_letters: list[bytes] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    # By source: its records' attributes by key, and the total that Refdesk keeps of them.
    records: dict[str, dict[str, Any]] = field(default_factory=dict)
    record_counts: dict[str, int] = field(default_factory=dict)
    snapshot_rows: list[SnapshotRow] = field(default_factory=list)


_ENTRIES = "SELECT key, state::json FROM handbook_entry"
_HISTORY = """
    SELECT entry_id, date_part('epoch', occurred_at), username, note, state::json
    FROM handbook_change AS change LEFT JOIN auth_user ON auth_user.id = actor_id ORDER BY change.id
"""
_COUNTED = "SELECT sum(applied + stale + dead_lettered)::int FROM handbook_liststate WHERE type IN ('country', 'city')"
_DEAD_LETTERS = "SELECT value FROM handbook_deadletter WHERE type IN ('country', 'city')"
_RUNS = """
    SELECT id, status, date_part('epoch', window_started_at), date_part('epoch', report_built_at)
    FROM handbook_resyncrun WHERE types = '{city}' ORDER BY id
"""
_CANDIDATES = """
    SELECT run_id, entry_id, resolution, username, date_part('epoch', resolved_at), decision_id
    FROM handbook_candidate LEFT JOIN auth_user ON auth_user.id = resolved_by_id WHERE type = 'city'
"""
_JOBS = """
    SELECT id, kind, status, params, rows_ok, rows_failed, result,
        ARRAY(SELECT row_number FROM jobs_rowerror WHERE job_id = job.id ORDER BY 1)
    FROM jobs_job AS job ORDER BY id
"""
_RECORDS = "SELECT source, json_object_agg(key, attributes) FROM entities_record GROUP BY source"


def read_observed_state(database_url: str, kafka_address: str) -> ObservedState:
    with psycopg.connect(database_url) as database:

        def fetch_rows[T](kind: type[T], query: str) -> list[T]:
            return database.cursor(row_factory=args_row(kind)).execute(query).fetchall()

        observed = ObservedState(
            entries=dict(database.execute(_ENTRIES).fetchall()),
            history=defaultdict(list),
            published=defaultdict(list),
            messages_counted=database.execute(_COUNTED).fetchall()[0][0],
            dead_letters=[value for (value,) in database.execute(_DEAD_LETTERS)],
            runs=fetch_rows(Run, _RUNS),
            candidates=fetch_rows(Candidate, _CANDIDATES),
            jobs=fetch_rows(Job, _JOBS),
            records=dict(database.execute(_RECORDS).fetchall()),
            record_counts=dict(database.execute("SELECT name, record_count FROM entities_recordsource").fetchall()),
        )
        for change in fetch_rows(Change, _HISTORY):
            observed.history[change.key].append(change)

    for message in _read_published_topics(kafka_address, "read_committed"):
        key, value = (message.key() or b"").decode(), message.value() or b""
        headers: dict[str, Any] = dict(message.headers() or [])
        match (message.topic() or "").split("."):
            case [*_, "dlq", "v1"]:
                if headers["__connect.errors.topic"].endswith((b"-country", b"-city")):
                    observed.published_dead_letters.append(value)
            case [*_, entry_type, "v1"]:
                observed.published[f"{entry_type}:{key}"].append(orjson.loads(value))
            case _:
                sha256 = headers["sha256"].decode() if "sha256" in headers else None
                observed.snapshot_rows.append(SnapshotRow(key, int(headers["row"]), value, sha256))
    for message in _read_published_topics(kafka_address, "read_uncommitted"):
        match (message.topic() or "").split("."):
            case [*_, entry_type, "v1"] if entry_type != "dlq":
                versions = observed.sent_versions.setdefault(f"{entry_type}:{(message.key() or b'').decode()}", [])
                versions.append(orjson.loads(message.value() or b"")["replica_version"])
    return observed


def _read_published_topics(address: str, isolation_level: str) -> Iterator[Message]:
    """From offset 0 to the end, as a downstream service would."""
    settings = {"group.id": "drills", "enable.auto.commit": False, "isolation.level": isolation_level}
    with closing(Consumer({"bootstrap.servers": address, "enable.partition.eof": True, **settings})) as consumer:
        unread = {
            (name, number)
            for name, topic in consumer.list_topics(timeout=TIMEOUT_SECONDS).topics.items()
            if name == "orders" or name.startswith("pin.handbook.")
            for number in topic.partitions
        }
        consumer.assign([TopicPartition(name, number, OFFSET_BEGINNING) for name, number in unread])
        while unread:
            if (message := consumer.poll(TIMEOUT_SECONDS)) is None:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            if not (error := message.error()):
                yield message
            elif error.code() == KafkaError._PARTITION_EOF:
                unread -= {(message.topic(), message.partition())}
            else:
                raise KafkaException(error)
