"""`$REFDESK_HOME`: its lock, and the `env` file through which every other command finds the running stack."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cryptography.fernet import Fernet

from sandbox.errors import SandboxError
from sandbox.processes import open_exclusive_log, try_lock
from sandbox.services.base import write_private_file


@contextmanager
def lock_home(home: Path) -> Iterator[None]:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (home / "lock").open("ab") as lock:
        if not try_lock(lock):
            raise SandboxError(f"Refdesk is already running from {home}. Stop it, or set another REFDESK_HOME.")
        # After a SIGKILL, the last run's processes can still hold their ports briefly.
        for log in home.glob("*/*.log"):
            with open_exclusive_log(log):
                pass
        yield


def write_environment(home: Path, addresses: Mapping[str, str], **defaults: str) -> None:
    """Record the addresses, add the secrets and `defaults` once, and keep any line that the user added."""
    file = home / "env"
    lines = file.read_text().splitlines() if file.exists() else []
    present = {line.partition("=")[0] for line in lines}
    generated = {"REFDESK_SECRET_KEY": secrets.token_hex(40), "REFDESK_ENCRYPTION_KEYS": Fernet.generate_key().decode()}
    lines = [
        *(f"{name}={value}" for name, value in addresses.items()),
        *(line for line in lines if line.partition("=")[0] not in addresses),
        *(f"{name}={value}" for name, value in (generated | defaults).items() if name not in present),
    ]
    write_private_file(file, "".join(f"{line}\n" for line in lines))
