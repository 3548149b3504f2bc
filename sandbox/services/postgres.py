import os
import pwd
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import psycopg

from sandbox.errors import SandboxError
from sandbox.processes import ChildProcess
from sandbox.services import downloads
from sandbox.services.base import LOOPBACK, Service, get_persistent_password

SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "timezone": "UTC",
    "max_connections": "200",
    # Sized for bulk loads on a laptop. Nothing here weakens durability.
    "shared_buffers": "512MB",
    "work_mem": "32MB",
    "maintenance_work_mem": "256MB",
    "max_wal_size": "4GB",
    "random_page_cost": "1.1",
}
DISPOSABLE_SETTINGS = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "128MB"}
# upper(), lower() and pg_trgm know non-ASCII letters only under a UTF-8 locale. These two are always installed.
LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"


def find_program(name: str) -> Path:
    """Return the path of a PostgreSQL program, such as `pg_dump`."""
    return downloads.install_conda_package("postgresql=18") / name


class Postgres(Service):
    environment_variable = "DATABASE_URL"

    def __init__(self, directory: Path, *, disposable: bool = False, wal_level: str = "replica") -> None:
        """A `disposable` server skips disk syncs, so it is only for tests."""
        super().__init__(directory)
        self._disposable = disposable
        self._wal_level = wal_level
        self._password = get_persistent_password(self.directory / "password")
        self._data = self.directory / "data"

    @property
    def address(self) -> str:
        return f"postgresql://refdesk:{self._password}@{LOOPBACK}:{self.port}/postgres"

    def _spawn(self) -> ChildProcess:
        if not self._data.exists():
            self._initialize_cluster()
        settings = SETTINGS | (DISPOSABLE_SETTINGS if self._disposable else {})
        settings |= {"port": str(self.port), "wal_level": self._wal_level}
        return ChildProcess(
            [find_program("postgres"), *(f"--{name}={value}" for name, value in settings.items())],
            log=self.log,
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to disconnect.
            **_get_popen_options(self._data),
        )

    def _is_ready(self) -> bool:
        try:
            psycopg.connect(self.address, connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True

    def _initialize_cluster(self) -> None:
        temporary_path = self.directory / "data.new"
        shutil.rmtree(temporary_path, ignore_errors=True)
        temporary_path.mkdir(mode=0o700)
        options = ["--username=refdesk", "--auth=scram-sha-256", "--pwprompt", "--encoding=UTF8", f"--locale={LOCALE}"]
        created = subprocess.run(
            [find_program("initdb"), *options, *(["--no-sync"] if self._disposable else [])],
            input=f"{self._password}\n" * 2,
            start_new_session=True,  # Without a terminal, the prompt reads the input above.
            capture_output=True,
            text=True,
            check=False,
            **_get_popen_options(temporary_path),
        )
        if created.returncode:
            raise SandboxError(f"PostgreSQL could not create its data in {temporary_path}: {created.stderr.strip()}")
        temporary_path.rename(self._data)


def _get_popen_options(data: Path) -> dict[str, Any]:
    """Return the `Popen` options for a PostgreSQL program on `data`. Those programs refuse to run as root."""
    environment = {"PATH": os.defpath, "LC_ALL": LOCALE, "PGDATA": str(data)}
    if os.geteuid() != 0:
        return {"env": environment}
    nobody = pwd.getpwnam("nobody")
    os.chown(data, nobody.pw_uid, nobody.pw_gid)
    if sys.platform == "linux":
        # The child changes directory before it drops privileges, so this link resolves despite a private parent.
        environment["PGDATA"] = "/proc/self/cwd"
    return {"env": environment, "cwd": data, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
