"""Reading the whole city list from the change feed and from an export, beside paging `GET handbook/city`."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any
from urllib.parse import quote

import orjson

from benchmarks.cities import CityReplicaBuilder
from benchmarks.harness import BenchmarkContext, BenchmarkResult, check_equal
from benchmarks.web import Client, get_user_with_role, run_web_server
from core.accounts.tokens import create_token
from handbook.models import Entry
from handbook.publishing.messages import ENVELOPE_KEYS

# The largest page that each route allows.
LIST_PAGE_SIZE, FEED_PAGE_SIZE = 1_000, 10_000
TARGETS = {"change_feed": 2, "export": 10}

type States = list[dict[str, Any]]


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    CityReplicaBuilder(bench.scale).grow_to(1)
    expected = {entry.external_id: entry.published_state for entry in Entry.objects.filter(type="city").iterator()}
    viewer = get_user_with_role("Viewer")
    headers = {"Authorization": f"Bearer {create_token(user=viewer, acting_user=viewer)}"}
    # Every time includes parsing each entry, which a paging client cannot avoid.
    readers: dict[str, Callable[[Client], States]] = {
        "paging": _read_pages,
        "change_feed": _read_change_feed,
        "export": _read_export,
    }
    with run_web_server(bench) as port:
        for _ in range(bench.rounds):
            for name, read_states in readers.items():
                with closing(Client(port, headers)) as client, bench.measure_time(name):
                    states = read_states(client)
                actual = {state["id"]: _strip_envelope(state) for state in states}
                check_equal(f"{name} gives the replica", actual == expected, True)
            lines = list(map(orjson.dumps, expected.values()))
            with bench.measure_time("parsing alone"):
                states = list(map(orjson.loads, lines))
    for name, target in TARGETS.items():
        yield bench.compare_timings(name, name, "paging", target=target)


def _read_pages(client: Client) -> States:
    states, query = [], ""
    while True:
        page = orjson.loads(client.fetch(f"/api/v1/handbook/city?limit={LIST_PAGE_SIZE}{query}"))
        states += page["items"]
        if not page["next"]:
            return states
        query = f"&cursor={quote(page['next'])}"


def _read_change_feed(client: Client) -> States:
    states, query = [], ""
    while True:
        page = orjson.loads(client.fetch(f"/api/v1/changes/city?limit={FEED_PAGE_SIZE}{query}"))
        states += page["items"]
        if not page["has_more"]:
            return states
        query = f"&cursor={quote(page['next'])}"


def _read_export(client: Client) -> States:
    return list(map(orjson.loads, client.fetch("/api/v1/exports/city.jsonl").splitlines()))


def _strip_envelope(state: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if name not in ENVELOPE_KEYS}
