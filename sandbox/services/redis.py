from pathlib import Path

import redis

from sandbox.processes import ChildProcess
from sandbox.services import downloads
from sandbox.services.base import LOOPBACK, Service, get_persistent_password, is_port_open, write_private_file


class Redis(Service):
    environment_variable = "REDIS_URL"

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._password = get_persistent_password(self.directory / "password")

    @property
    def address(self) -> str:
        return f"redis://:{self._password}@{LOOPBACK}:{self.port}/0"

    def _spawn(self) -> ChildProcess:
        configuration = self.directory / "redis.conf"
        # Nothing is saved: PostgreSQL holds all state, and unfinished work is dispatched again.
        write_private_file(configuration, f'bind {LOOPBACK}\nport {self.port}\nrequirepass {self._password}\nsave ""\n')
        server = downloads.install_conda_package("redis-server") / "redis-server"
        return ChildProcess([server, configuration], log=self.log, cwd=self.directory)

    def _is_ready(self) -> bool:
        if not is_port_open(self.port):
            return False
        with redis.Redis.from_url(self.address) as client:
            return bool(client.ping())
