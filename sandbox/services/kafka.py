import base64
import subprocess
import sys
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient

from sandbox.errors import DownloadFailed, SandboxError
from sandbox.processes import ChildProcess
from sandbox.services import downloads
from sandbox.services.base import LOOPBACK, Service, get_persistent_port, is_port_open, write_private_file

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL",
    "log.dirs": "data",
    # One node holds every replica, and the default 50 partitions of each internal topic are slow to create.
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "group.initial.rebalance.delay.ms": "0",
    # With no other broker to hand partitions to, a controlled shutdown only waits.
    "controlled.shutdown.enable": "false",
    # After a restart, the node cannot register again until its last session has expired.
    "broker.session.timeout.ms": "4000",
    "broker.heartbeat.interval.ms": "250",
    "log.cleaner.dedupe.buffer.size": str(32 * 1024 * 1024),
}
# The C1 compiler and the serial collector start faster and use less CPU.
JAVA_OPTIONS = ["-Xms256m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dlog4j2.level=WARN"]


class Kafka(Service):
    """Apache Kafka as one KRaft node."""

    environment_variable = "KAFKA_BOOTSTRAP_SERVERS"

    def __init__(
        self, directory: Path, *, settings: Mapping[str, str] | None = None, listeners: Mapping[str, int] | None = None
    ) -> None:
        """`settings` are broker properties; `listeners` are further ports by protocol, such as SASL_SSL."""
        super().__init__(directory)
        self._settings = settings or {}
        self._listeners = {"PLAINTEXT": self.port, **(listeners or {})}

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    def _spawn(self) -> ChildProcess:
        java = [str(downloads.find_java()), *JAVA_OPTIONS, "-cp", f"{downloads.install_kafka_jars()}/*"]
        self._write_properties()
        if not (self.directory / "data" / "meta.properties").exists():
            self._format_storage(java)
        return ChildProcess([*java, "kafka.Kafka", "server.properties"], log=self.log, cwd=self.directory)

    def _is_ready(self) -> bool:
        if not is_port_open(self.port):
            return False
        try:
            return bool(AdminClient({"bootstrap.servers": self.address, "log_level": 0}).list_topics(timeout=2).brokers)
        except KafkaException:
            return False

    def _write_properties(self) -> None:
        controller = f"{LOOPBACK}:{get_persistent_port(self.directory / 'controller-port')}"
        listeners = ",".join(f"{protocol}://{LOOPBACK}:{port}" for protocol, port in self._listeners.items())
        properties = {
            **SETTINGS,
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            # A static quorum keeps the address out of the stored metadata, so the port is free to change.
            "controller.quorum.voters": f"1@{controller}",
            **self._settings,
        }
        write_private_file(self.directory / "server.properties", "".join(f"{k}={v}\n" for k, v in properties.items()))

    def _format_storage(self, java: list[str]) -> None:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        formatted = subprocess.run(
            [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "--config=server.properties"],
            cwd=self.directory,
            capture_output=True,
            text=True,
            check=False,
        )
        if formatted.returncode:
            raise SandboxError(
                f"Kafka could not format {self.directory}: {(formatted.stdout + formatted.stderr).strip()}"
            )


class InMemoryKafka:
    """The cluster built into librdkafka. It does not compact, and silently drops data above 5 MiB a partition."""

    environment_variable = Kafka.environment_variable

    def __init__(self) -> None:
        # The cluster lives for as long as the client that made it.
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._owner.list_topics(timeout=10).brokers.values()
        self.address = f"{broker.host}:{broker.port}"

    def create_topics(self, names: Iterable[str]) -> None:
        """It ignores the admin API's request, but creates whichever topic a producer asks about."""
        for name in names:
            self._owner.list_topics(name, timeout=10)


def create_kafka_service(directory: Path) -> Kafka | InMemoryKafka:
    try:
        downloads.install_kafka_jars()
    except DownloadFailed as error:
        print(f"Using librdkafka's in-memory cluster in place of Apache Kafka. {error}", file=sys.stderr)
        return InMemoryKafka()
    return Kafka(directory)
