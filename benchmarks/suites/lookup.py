"""The lookup and resolve API beside a Django REST Framework viewset, on the same server and the same rows."""

import random
import subprocess
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import orjson
from django.db import connection

from benchmarks.cities import CityReplicaBuilder
from benchmarks.harness import (
    BASELINES_DIRECTORY,
    BenchmarkContext,
    BenchmarkResult,
    check_equal,
    create_baseline_environment,
)
from benchmarks.web import Client, get_user_with_role, run_web_server
from core.accounts.tokens import create_token
from handbook.models import Entry
from sandbox.processes import ChildProcess
from sandbox.services.base import LOOPBACK, find_free_port, is_port_open

CONNECTIONS = 4
PAGE_SIZE = 20

Request = tuple[str, bytes | None]


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    authorization: str

    def fetch_responses(self, requests: list[Request]) -> list[bytes]:
        def fetch_batch(batch: list[Request]) -> list[bytes]:
            with closing(Client(self.port, {"Authorization": self.authorization})) as client:
                return [client.fetch(*request) for request in batch]

        with ThreadPoolExecutor(CONNECTIONS) as threads:
            batches = threads.map(fetch_batch, (requests[start::CONNECTIONS] for start in range(CONNECTIONS)))
            return [response for batch in batches for response in batch]


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    CityReplicaBuilder(bench.scale).grow_to(1)
    with connection.cursor() as cursor:
        cursor.execute((BASELINES_DIRECTORY / "drf_lookup.sql").read_text())
    yield from _compare_servers(bench)


def _compare_servers(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    viewer = get_user_with_role("Viewer")
    with run_web_server(bench) as port, _start_drf_server(bench) as drf:
        servers = Server("Refdesk", port, f"Bearer {create_token(user=viewer, acting_user=viewer)}"), drf
        for name, requests in _build_requests(bench).items():
            if not bench.is_selected(name):
                continue
            for server, server_requests in zip(servers, requests, strict=True):
                server.fetch_responses(server_requests[:100])
            for _ in range(bench.rounds):
                entries = []
                for server, server_requests in zip(servers, requests, strict=True):
                    with bench.measure_time(f"{server.name} {name}"):
                        responses = server.fetch_responses(server_requests)
                    entries.append(list(map(_parse_entries, responses)))
                check_equal(f"both give the same entries for {name}", entries[0] == entries[1], True)
            ours, theirs = (len(requests[0]) / bench.get_median_time(f"{server.name} {name}") for server in servers)
            yield BenchmarkResult(name, ours / theirs, 2, f"Refdesk {ours:,.0f}, DRF {theirs:,.0f} requests a second")


def _build_requests(bench: BenchmarkContext) -> dict[str, tuple[list[Request], list[Request]]]:
    """Each kind of request, in the URL formats of Refdesk and of the viewset."""
    rng = random.Random(1)
    cities = Entry.objects.filter(type="city", is_archived=False)
    ids, names = zip(*cities.order_by("key").values_list("external_id", "search_name"), strict=True)
    # With fewer matches than a page, Refdesk would go on to names that only hold the query, which DRF does not.
    prefixes = [
        start for start, count in Counter(name[:3] for name in names).items() if count > PAGE_SIZE and start.isalpha()
    ]
    singles, queries = (
        rng.choices(ids, k=bench.scale_count(1_500)),
        rng.choices(prefixes, k=bench.scale_count(1_000)),
    )
    bodies = [orjson.dumps({"ids": rng.sample(ids, 100)}) for _ in range(bench.scale_count(400))]
    return {
        "by_id": (
            [(f"/api/v1/handbook/city/{id}", None) for id in singles],
            [(f"/cities/{id}/", None) for id in singles],
        ),
        "type_ahead": (
            [(f"/api/v1/handbook/city?q={query}&limit={PAGE_SIZE}", None) for query in queries],
            [(f"/cities/?q={query}", None) for query in queries],
        ),
        "resolve_100": (
            [("/api/v1/internal/handbook/city/resolve", body) for body in bodies],
            [("/cities/resolve/", body) for body in bodies],
        ),
    }


def _parse_entries(response: bytes) -> Any:
    content = orjson.loads(response)
    return content.get("items", content.get("results", content)) if isinstance(content, dict) else content


@contextmanager
def _start_drf_server(bench: BenchmarkContext) -> Iterator[Server]:
    shared = [f"{name}=={version(name)}" for name in ("django", "django-environ", "gunicorn")]
    python = create_baseline_environment(
        "djangorestframework==3.18.4", f"psycopg[binary]=={version('psycopg')}", *shared
    )
    token = subprocess.run(
        [python, BASELINES_DIRECTORY / "drf_lookup.py"], check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    port = find_free_port()
    options = [f"--bind={LOOPBACK}:{port}", "--workers=1", "--threads=4", "--preload", "--no-control-socket"]
    server = ChildProcess(
        [python, "-m", "gunicorn", *options, "drf_lookup"], log=bench.directory / "drf.log", cwd=BASELINES_DIRECTORY
    )
    try:
        server.wait_until(lambda: is_port_open(port))
        yield Server("DRF", port, f"Token {token.strip()}")
    finally:
        server.stop()
