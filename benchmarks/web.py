"""A web server to measure, and an HTTP client with little overhead."""

from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection

from django.contrib.auth.models import Group, User

from benchmarks.harness import BenchmarkContext, check_equal
from sandbox.services.base import LOOPBACK, find_free_port, is_port_open


class Client:
    def __init__(self, port: int, headers: dict[str, str]) -> None:
        self._connection, self._headers = HTTPConnection(LOOPBACK, port), headers

    def fetch(self, path: str, body: bytes | None = None) -> bytes:
        headers = self._headers | {"Content-Type": "application/json"} if body else self._headers
        self._connection.request("POST" if body else "GET", path, body, headers)
        response = self._connection.getresponse()
        check_equal(f"the status of {path}", response.status, 200)
        return response.read()

    def close(self) -> None:
        self._connection.close()


@contextmanager
def run_web_server(bench: BenchmarkContext) -> Iterator[int]:
    """One process of `refdesk serve`, which leaves a core for the client and PostgreSQL. Yields its port."""
    port = find_free_port()
    with bench.start_process("serve", "--bind", f"{LOOPBACK}:{port}", "--workers", 1) as server:
        server.wait_until(lambda: is_port_open(port))
        yield port


def get_user_with_role(role: str) -> User:
    user, _ = User.objects.get_or_create(username=role.lower(), is_staff=True)
    user.groups.add(Group.objects.get(name=role))
    return user
