"""Runs Refdesk on one machine: embedded services for those that the environment does not name, then the processes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings

from handbook.definitions.format import load_built_in_definitions
from handbook.publishing.messages import get_dead_letter_topic, get_topic_name
from sandbox.errors import DownloadFailed, SandboxError
from sandbox.processes import REFDESK, ChildProcess
from sandbox.services import downloads
from sandbox.services.base import LOOPBACK, Service, get_persistent_port, is_port_free, is_port_open
from sandbox.services.kafka import InMemoryKafka, Kafka, create_kafka_service
from sandbox.services.postgres import Postgres
from sandbox.services.redis import Redis
from sandbox.state_directory import lock_home, write_environment
from sandbox.supervisor import Supervisor

# The in-memory cluster cannot create its topic on request.
DEMO_LIST_NAME = "subdivision"
WORKERS = {
    "consumer": ["worker", "consumer"],
    "publisher": ["worker", "publisher"],
    "tasks": ["worker", "tasks"],
    "jobs": ["worker", "jobs"],
    "beat": ["beat"],
}


@dataclass
class Stack:
    url: str
    has_real_kafka: bool
    _supervisors: list[Supervisor]

    def restart_exited_processes(self) -> None:
        for supervisor in self._supervisors:
            supervisor.restart_exited_processes()


@contextmanager
def run_stack(home: Path, *, for_demo: bool = False) -> Iterator[Stack]:
    """Start everything under `home`. With `for_demo`, external services are rejected and Kafka may be in-memory."""
    with lock_home(home), ExitStack() as cleanup:
        services, processes = Supervisor(), Supervisor()
        # Callbacks run in reverse order, so the workers stop before the services.
        cleanup.callback(services.stop)
        cleanup.callback(processes.stop)

        kafka = create_kafka_service(home / "kafka") if for_demo else Kafka(home / "kafka")
        available = [kafka, Postgres(home / "postgres"), Redis(home / "redis")]
        addresses = {
            service.environment_variable: os.environ.get(service.environment_variable) or service.address
            for service in available
        }
        # A shell that has sourced our own `env` file names the embedded services too.
        external_variables = [
            service.environment_variable
            for service in available
            if addresses[service.environment_variable] != service.address
        ]
        if for_demo and external_variables:
            raise SandboxError(
                f"The demo puts sample data only into services that it starts. Unset {external_variables[0]}."
            )
        embedded = [
            service
            for service in available
            if isinstance(service, Service) and service.environment_variable not in external_variables
        ]
        url, port = _resolve_web_address(home)
        write_environment(home, {**addresses, "REFDESK_URL": url})

        if kafka in embedded:
            _require_kafka_download()
        for service in embedded:
            services.add_process(service.log.stem, service.launch)
        # Kafka is the slowest to start, and migrating does not need it.
        for service in embedded:
            if service is not kafka:
                service.start()
        with run_in_child_process("demo" if for_demo else "up", "--prepare") as initializer:
            if initializer.wait(timeout=None):
                raise SandboxError("The database could not be prepared. The cause is above.")
        if isinstance(kafka, InMemoryKafka):
            list_topics = map(get_topic_name, [*load_built_in_definitions(), DEMO_LIST_NAME])
            kafka.create_topics([*list_topics, get_dead_letter_topic(), *settings.SNAPSHOT_TOPICS.values()])
        elif kafka in embedded:
            kafka.start()

        _start_processes(processes, home / "logs", port)
        print(f"Logs: {home / 'logs'}\nReady: {url}", flush=True)
        yield Stack(url, not isinstance(kafka, InMemoryKafka), [services, processes])


@contextmanager
def run_in_child_process(*arguments: str) -> Iterator[ChildProcess]:
    """Run a `refdesk` command in the foreground. This process read its settings before the services had addresses."""
    child = ChildProcess(
        [*REFDESK, *arguments], env={"REFDESK_LOG_LEVEL": "WARNING", **os.environ, "PYTHONUNBUFFERED": "1"}
    )
    try:
        yield child
    finally:
        child.stop()


def _resolve_web_address(home: Path) -> tuple[str, int]:
    """A REFDESK_URL on loopback chooses the port. Any other is a proxy's, in front of a port that we choose."""
    configured_url = urlsplit(os.environ.get("REFDESK_URL", ""))
    if configured_url.hostname in (LOOPBACK, "localhost") and configured_url.scheme == "http" and configured_url.port:
        if not is_port_free(configured_url.port):
            raise SandboxError(
                f"Port {configured_url.port}, which REFDESK_URL names, is taken. Choose another, or unset it."
            )
        return configured_url.geturl().rstrip("/"), configured_url.port
    port = get_persistent_port(home / "port")
    return configured_url.geturl().rstrip("/") or f"http://{LOOPBACK}:{port}", port


def _require_kafka_download() -> None:
    try:
        downloads.install_kafka_jars()
    except DownloadFailed as error:
        raise SandboxError(f"{error} Set KAFKA_BOOTSTRAP_SERVERS to a broker of your own.") from error


def _start_processes(supervisor: Supervisor, logs: Path, port: int) -> None:
    logs.mkdir(exist_ok=True)
    for name, arguments in {"web": ["serve", "--bind", f"{LOOPBACK}:{port}"], **WORKERS}.items():
        supervisor.add_process(name, partial(ChildProcess, [*REFDESK, *arguments], log=logs / f"{name}.log"))
    while not is_port_open(port):
        supervisor.restart_exited_processes()
