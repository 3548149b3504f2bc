"""Writes what a Debezium connector would, in whichever order a test needs."""

import itertools

import orjson
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from django.db.models.functions import Now

from core.jobs.execution.worker import run_chunk
from core.jobs.models import Chunk
from handbook.services import runs
from tests.handbook.support import define_list
from tests.support.environment import KAFKA
from tests.support.kafka import make_unique_name, read_topic
from tests.support.waiting import wait_until


def advance_jobs(run=None):
    """Give each postponed job one attempt now, do the periodic task's work, and return the status of `run`."""
    Chunk.objects.filter(status="queued").update(not_before=Now())
    for chunk in Chunk.objects.ready():
        run_chunk(chunk.pk)
    runs.advance_runs()
    if run:
        run.refresh_from_db()
    return run and run.status


class ScriptedConnector:
    """It feeds the list `part` from a topic with two partitions: one for even ids, and one for odd ids."""

    def __init__(self, **client_settings):
        self.name, self._clock, self._client_settings = make_unique_name("db"), itertools.count(1), client_settings
        names = ("public.parts", "signals", "notifications")
        self.topic, self.signal_topic, self.notification_topic = (f"{self.name}.{name}" for name in names)
        client_settings = {"bootstrap.servers": KAFKA.address} | client_settings
        admin, self._producer = AdminClient(client_settings), Producer(client_settings)
        topics = [NewTopic(self.topic, 2), NewTopic(self.signal_topic, 1), NewTopic(self.notification_topic, 1)]
        for creation in admin.create_topics(topics).values():
            creation.result()
        define_list(
            f"""
            name = "part"
            fields = {{ name = {{ kind = "text" }} }}
            [source]
            type = "kafka"
            topic = "{self.topic}"
            envelope = "debezium"
            signal_topic = "{self.signal_topic}"
            notification_topic = "{self.notification_topic}"
            """
        )

    def send_changes(self, operation, ids):
        source = {"connector": "postgresql", "name": self.name, "schema": "public", "table": "parts"}
        for id in ids:
            after = None if operation == "d" else {"id": id, "name": f"Part {id}"}
            change = {"op": operation, "after": after, "source": source, "ts_ms": next(self._clock)}
            self._producer.produce(self.topic, orjson.dumps(change), orjson.dumps({"id": id}), id % 2)
        assert self._producer.flush(60) == 0

    def wait_for_signal(self):
        [message] = wait_until(lambda: advance_jobs() or read_topic(self.signal_topic, **self._client_settings))
        assert message.key() == self.name.encode()
        self.signal = orjson.loads(message.value())

    def send_completion(self, row_count, status="SUCCEEDED", signal_id=None):
        scan = {"scanned_collection": "public.parts", "total_rows_scanned": str(row_count), "status": status}
        for kind, data in (("TABLE_SCAN_COMPLETED", scan), ("COMPLETED", {})):
            notification = {"id": signal_id or self.signal["id"], "type": kind, "timestamp": next(self._clock)}
            notification["aggregate_type"] = "Incremental Snapshot"
            notification["additional_data"] = {"connector_name": self.name, **data}
            self._producer.produce(self.notification_topic, orjson.dumps(notification))
        assert self._producer.flush(60) == 0

    def delay_next_changes(self):
        """The next changes were created before the notifications that have been sent, and reach Kafka only now."""
        self._clock = itertools.count(1)
