"""A Refdesk installation, driven only through its command and its HTTP interfaces."""

import os
import signal
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg
import redis

TIMEOUT_SECONDS = 240
TOPIC_PREFIX = "upgrade"
SETTINGS = {
    "REFDESK_SECRET_KEY": "test-only-" * 6,
    # The base64 of "test-only-upgrade-fixture-key-01".
    "REFDESK_ENCRYPTION_KEYS": "dGVzdC1vbmx5LXVwZ3JhZGUtZml4dHVyZS1rZXktMDE=",
    "REFDESK_TOPIC_PREFIX": TOPIC_PREFIX,
    "REFDESK_SNAPSHOT_ORDERS_TOPIC": f"{TOPIC_PREFIX}.orders",
    "REFDESK_SNAPSHOT_ORDERS_PER_DAY": "3",
    # A fixture gets older every day, and nothing in it may be pruned.
    "REFDESK_JOB_FILES_KEPT_DAYS": "36500",
    "REFDESK_SNAPSHOT_FILES_KEPT_DAYS": "36500",
    "INGESTION_TRANSPORT_LOG_DAYS": "36500",
}


@dataclass(frozen=True)
class Servers:
    postgres_url: str
    redis_url: str
    kafka_address: str


class Installation:
    def __init__(self, executable, home, servers, database_url):
        self.executable, self.home, self.servers, self.database_url = executable, home, servers, database_url
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url = f"http://{self.address}"
        self.environment = SETTINGS | {
            "PATH": os.environ["PATH"],
            "DATABASE_URL": database_url,
            "REDIS_URL": servers.redis_url,
            "KAFKA_BOOTSTRAP_SERVERS": servers.kafka_address,
            "REFDESK_HOME": str(home),
            "REFDESK_URL": self.url,
        }
        self._processes = {}

    def run_command(self, *arguments):
        """Run `refdesk *arguments`, require exit status 0, and return its standard output."""
        result = subprocess.run(
            [self.executable, *arguments],
            env=self.environment,
            cwd=self.home,
            capture_output=True,
            encoding="utf-8",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        assert result.returncode == 0, f"refdesk {' '.join(arguments)} failed:\n{result.stdout}\n{result.stderr}"
        return result.stdout

    def start_process(self, *arguments):
        log_path = self.home / f"{'-'.join(arguments[:2])}.log"
        with log_path.open("ab") as log:
            self._processes[log_path] = subprocess.Popen(
                [self.executable, *arguments],
                env=self.environment,
                cwd=self.home,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def start_web_server(self):
        self.start_process("serve", "--bind", self.address, "--workers", "1")
        self.wait_until(self._is_healthy, "the web server answers")

    def stop_processes(self):
        while self._processes:
            _, process = self._processes.popitem()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def wait_until(self, condition, description):
        """Poll `condition`, and return its first true result. Fails with the logs on timeout or if a process exits."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (result := condition()):
            if time.monotonic() > deadline or any(process.poll() is not None for process in self._processes.values()):
                logs = "\n".join(f"--- {path.name}\n{path.read_text()[-3000:]}" for path in self._processes)
                raise AssertionError(f"Timed out, or a process exited, while waiting until {description}.\n{logs}")
            time.sleep(0.2)
        return result

    def create_client(self, token=None):
        """An HTTP client for the API with `token`, or for the admin without."""
        return httpx.Client(
            base_url=f"{self.url}/api/v1/" if token else self.url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=TIMEOUT_SECONDS,
            follow_redirects=True,
            trust_env=False,
        )

    def _is_healthy(self):
        with suppress(httpx.TransportError), self.create_client() as client:
            return client.get("/healthz").is_success
        return False


@contextmanager
def create_installation(executable: Path, home: Path, servers: Servers):
    """Yield an installation that has an empty database of its own. Its processes are killed on exit."""
    database_name = f"upgrade_{uuid.uuid4().hex}"
    database_url = urlsplit(servers.postgres_url)._replace(path=f"/{database_name}").geturl()
    home.mkdir(exist_ok=True)
    with redis.Redis.from_url(servers.redis_url) as client:
        client.flushdb()
    with psycopg.connect(servers.postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database_name} TEMPLATE template0")
        installation = Installation(executable, home, servers, database_url)
        try:
            yield installation
        finally:
            installation.stop_processes()
            connection.execute(f"DROP DATABASE {database_name} WITH (FORCE)")
