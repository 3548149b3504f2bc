"""The services and processes of one round, each of which can be stopped and started by name."""

import os
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import orjson

from sandbox.errors import SandboxError
from sandbox.processes import REFDESK, ChildProcess
from sandbox.services.base import LOOPBACK, find_free_port
from sandbox.services.kafka import Kafka
from sandbox.services.postgres import Postgres
from sandbox.services.redis import Redis
from sandbox.state_directory import write_environment

# Two of each role that has to take over from a peer. A name is its role, or its role and a suffix.
PROCESSES = ("web", "beat", "tasks", "consumer-1", "consumer-2", "publisher-1", "publisher-2", "jobs-1", "jobs-2")
# A round has far more faults than production, so jobs get more attempts and no retry delay.
SETTINGS = {"REFDESK_JOB_LEASE_SECONDS": "8", "REFDESK_JOB_MAX_ATTEMPTS": "30", "REFDESK_JOB_RETRY_SECONDS": "0"}


def get_role(name: str) -> str:
    return name.partition("-")[0]


class Cluster:
    def __init__(self, home: Path, code_directory: Path) -> None:
        """The processes import Refdesk from `code_directory`."""
        self.home = home
        self.postgres = Postgres(home / "postgres", disposable=True)
        self.kafka = Kafka(home / "kafka")
        self.redis = Redis(home / "redis")
        self.services = {"postgres": self.postgres, "kafka": self.kafka, "redis": self.redis}
        self._bind = f"{LOOPBACK}:{find_free_port()}"
        self.url = f"http://{self._bind}"
        self.processes: dict[str, ChildProcess] = {}
        # By process, service or list. Hold its lock while injecting a fault into it, or starting it.
        self.locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

        addresses = {service.environment_variable: service.address for service in self.services.values()}
        write_environment(home, {**addresses, **SETTINGS, "REFDESK_URL": self.url})
        (home / "logs").mkdir()
        # Nothing else is inherited, so no setting in the user's shell can lead a drill to a real server.
        inherited = {name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ}
        self.full_storage_marker = home / "storage-is-full"
        storage = {
            "BACKEND": "sandbox.drills.storage.FillableStorage",
            "OPTIONS": {"marker_path": str(self.full_storage_marker)},
        }
        self._environment: Mapping[str, str] = {
            **inherited,
            "REFDESK_HOME": str(home),
            "REFDESK_STORAGE": orjson.dumps(storage).decode(),
            "PYTHONPATH": str(code_directory),
        }

    def start_process(self, name: str) -> None:
        role = get_role(name)
        arguments = {"web": ["serve", "--bind", self._bind], "beat": ["beat"]}.get(role, ["worker", role])
        self.processes[name] = self.start_command(name, *arguments)

    def start_command(self, name: str, *arguments: str) -> ChildProcess:
        """Start a command. Its log and its database sessions are named `name`."""
        environment = {**self._environment, "PGAPPNAME": name}
        return ChildProcess([*REFDESK, *arguments], log=self.home / "logs" / f"{name}.log", env=environment)

    def run_module(self, module: str, *arguments: str) -> str:
        command = [sys.executable, "-P", "-m", module, *arguments]
        completed = subprocess.run(command, env=self._environment, capture_output=True, text=True, check=False)
        if completed.returncode:
            raise SandboxError(f"{module} failed:\n{completed.stderr}")
        return completed.stdout

    def restart_exited_processes(self) -> list[str]:
        """Restart the processes that exited without an injected fault, and return their names."""
        exited = []
        for name in PROCESSES:
            if self.locks[name].acquire(blocking=False):
                if not self.processes[name].running:
                    self.processes[name].reap()
                    self.start_process(name)
                    exited.append(name)
                self.locks[name].release()
        return exited


@contextmanager
def start_services(home: Path, code_directory: Path) -> Iterator[Cluster]:
    """Kafka, the slowest, has been launched but may not be ready yet."""
    cluster = Cluster(home, code_directory)
    with ExitStack() as cleanup:
        for service in cluster.services.values():
            cleanup.callback(service.stop)
        cleanup.callback(lambda: [child.reap(timeout=0) for child in list(cluster.processes.values())])
        cluster.kafka.launch()
        cluster.postgres.start()
        cluster.redis.start()
        yield cluster
