"""What the workloads and the faults of one round share."""

import random
import threading

from sandbox.drills.client import Client
from sandbox.drills.cluster import Cluster
from sandbox.drills.misbehaving_source import TOPIC_BY_LIST, MisbehavingSource
from sandbox.drills.operation_log import OperationLog
from sandbox.drills.topics import TopicAdmin

_IS_PUBLISHED = """
    SELECT published_id >= (SELECT coalesce(max(id), 0) FROM handbook_change)
        AND NOT EXISTS (SELECT FROM handbook_deadletter WHERE NOT is_published)
    FROM handbook_publisherstate
"""


class RoundContext:
    def __init__(self, cluster: Cluster, token_by_username: dict[str, str], seed: int) -> None:
        self.cluster, self._seed = cluster, seed
        self.log = OperationLog()
        # Once it is set, every wait raises WaitAborted.
        self.abort = threading.Event()
        self.administrators = [Client(cluster.url, *item, self.log, self.abort) for item in token_by_username.items()]
        self.client = self.administrators[0]
        self.topics = TopicAdmin(cluster, self.client)
        self.sources = {
            name: MisbehavingSource(name, cluster.kafka.address, self.create_rng(name)) for name in TOPIC_BY_LIST
        }
        self.fault_rng = self.create_rng("faults")
        # The built-in lists have one active run between them.
        self.built_in_run_lock = threading.Lock()

    def create_rng(self, purpose: str) -> random.Random:
        return random.Random(f"{self._seed} {purpose}")

    def wait_until_published(self) -> None:
        self.client.wait_until("the publisher to send every change", lambda: self.topics.fetch_value(_IS_PUBLISHED))

    def close(self) -> None:
        for client in self.administrators:
            client.close()
