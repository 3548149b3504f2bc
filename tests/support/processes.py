"""Real `refdesk` processes on the test services."""

import itertools
import os
import subprocess

import pytest

from core.observability.metrics_view import MULTIPROCESS_DIRECTORY_VARIABLE
from sandbox.processes import REFDESK, ChildProcess
from sandbox.services.base import LOOPBACK, find_free_port, is_port_open


def _build_environment(extra):
    # The test client's requests are counted in a directory of this process, which a server must not inherit.
    inherited = {name: value for name, value in os.environ.items() if name != MULTIPROCESS_DIRECTORY_VARIABLE}
    return {**inherited, "DJANGO_SETTINGS_MODULE": "config.settings", "PYTHONUNBUFFERED": "1", **(extra or {})}


@pytest.fixture
def spawn(transactional_db, tmp_path):
    """`spawn("worker", "jobs", env={...})` returns a ChildProcess. Teardown kills it and prints its output."""
    children = []
    numbers = itertools.count(1)

    def start_process(*arguments, env=None):
        log = tmp_path / f"{next(numbers)}-{arguments[0]}.log"
        children.append(ChildProcess([*REFDESK, *map(str, arguments)], log=log, env=_build_environment(env)))
        return children[-1]

    yield start_process
    for child in children:
        child.reap(timeout=0)
        print(f"--- {child.log.name}\n{child.read_output()[-8000:]}")


@pytest.fixture
def serve(spawn):
    """`serve("--workers", 2)` starts the production web server and returns its URL."""

    def start_server(*arguments, env=None):
        port = find_free_port()
        url = f"http://{LOOPBACK}:{port}"
        server = spawn("serve", "--bind", f"{LOOPBACK}:{port}", *arguments, env={"REFDESK_URL": url, **(env or {})})
        server.wait_until(lambda: is_port_open(port))
        return url

    return start_server


@pytest.fixture
def refdesk(transactional_db):
    """`refdesk("token", "admin")` runs a command to its end and returns the CompletedProcess."""

    def run_command(*arguments, env=None, **options):
        command = [*REFDESK, *map(str, arguments)]
        return subprocess.run(
            command, env=_build_environment(env), capture_output=True, text=True, check=False, **options
        )

    return run_command
