import contextlib
import random
import secrets
import socket
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Self

from sandbox.processes import ChildProcess

LOOPBACK = "127.0.0.1"
# Below the ephemeral port range, so an outgoing connection cannot take a chosen port before it is bound.
PORTS = range(15_000, 32_000)


def is_port_free(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_server((LOOPBACK, port)):
        return True
    return False


def is_port_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def find_free_port() -> int:
    rng = random.SystemRandom()
    while not is_port_free(port := rng.choice(PORTS)):
        pass
    return port


def get_persistent_port(file: Path) -> int:
    """Return the port stored in `file` if it is free, so that addresses survive a restart. Otherwise replace it."""
    if not (file.exists() and is_port_free(port := int(file.read_text()))):
        port = find_free_port()
        file.write_text(str(port))
    return port


def get_persistent_password(file: Path) -> str:
    if not file.exists():
        write_private_file(file, secrets.token_hex(16))
    return file.read_text()


def write_private_file(file: Path, text: str) -> None:
    """Atomically replace `file` with one that only its owner can read."""
    temporary_path = file.with_name(f"{file.name}.new")
    temporary_path.touch(mode=0o600)
    temporary_path.write_text(text)
    temporary_path.replace(file)


class Service(ABC):
    """A server with its state in `directory`. Its address is known before it starts, and it can be started again."""

    environment_variable: ClassVar[str]  # Through which Refdesk finds it.

    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory = directory.absolute()
        self.log = self.directory / f"{type(self).__name__.lower()}.log"
        self.port = get_persistent_port(directory / "port")
        self.process: ChildProcess | None = None

    @property
    @abstractmethod
    def address(self) -> str: ...

    @abstractmethod
    def _spawn(self) -> ChildProcess: ...

    @abstractmethod
    def _is_ready(self) -> bool: ...

    def launch(self) -> ChildProcess:
        """Start the server, unless it is running, without waiting until it is ready."""
        if not (self.process and self.process.running):
            self.stop()
            self.process = self._spawn()
        return self.process

    def start(self) -> None:
        self.launch().wait_until(self._is_ready)

    def stop(self) -> None:
        if self.process:
            self.process.stop()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
