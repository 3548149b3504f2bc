"""`refdesk serve` with slow clients and held locks."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import repeat
from urllib.parse import urlsplit

import httpx
import orjson
import pytest
from django.db import connection, transaction

from core.web import response_spool
from tests.handbook.support import apply_rows, define_list
from tests.support.users import create_user_token
from tests.support.waiting import wait_until

RESOLVE_PATH = "/api/v1/internal/handbook/city/resolve"
POST_HEAD = f"POST {RESOLVE_PATH} HTTP/1.1\r\nHost: localhost\r\n".encode()
PARTIAL_REQUESTS = [
    b"",
    POST_HEAD,
    POST_HEAD + b"Content-Length: 100\r\n\r\n{",
    POST_HEAD + b"Transfer-Encoding: chunked\r\n\r\n9\r\n{",
]


@pytest.fixture
def connect():
    with ExitStack() as cleanup:

        def send_bytes(url, content):
            address = urlsplit(url)
            client = cleanup.enter_context(socket.create_connection((address.hostname, address.port), timeout=60))
            client.sendall(content)
            return client

        yield send_bytes


def read_until_closed(client):
    return b"".join(iter(lambda: client.recv(65536), b""))


def create_api_client(url, user):
    return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {create_user_token(user)}"}, timeout=60)


def test_requests_are_served_while_64_clients_stall_at_each_stage(serve, connect, viewer):
    url = serve("--workers=1", "--client-timeout=600", env={"REFDESK_UPLOAD_LIMIT_MB": "1"})
    for content in PARTIAL_REQUESTS * 64:
        connect(url, content)

    with create_api_client(url, viewer) as api:
        assert api.get("/healthz").status_code == 200
        assert api.get("/admin/login/").status_code == 200
        assert api.get("/static/refdesk/admin.css").text.startswith("/*")
        assert api.post(RESOLVE_PATH, content=iter([b'{"ids":', b' ["1"]}'])).json()["missing"] == ["1"]
    too_large = read_until_closed(connect(url, POST_HEAD + b"Connection: close\r\nContent-Length: 9000000000\r\n\r\n"))
    assert too_large.startswith(b"HTTP/1.1 413")
    assert orjson.loads(too_large.partition(b"\r\n\r\n")[2])["code"] == "too_large"


def test_requests_are_served_while_downloads_stall_and_those_then_arrive_whole(serve, viewer):
    notes = {f"note_{number}": "x" * 10_000 for number in range(4)}
    fields = "".join(f'{name} = {{ kind = "text", max_length = 10000 }}\n' for name in notes)
    define_list(f'name = "page"\ndisplay = "id"\nsource = {{ type = "kafka", topic = "pages" }}\n[fields]\n{fields}')
    # 20 MB, which is more than the sockets buffer.
    apply_rows("page", *({"id": number, **notes} for number in range(500)))
    url = serve("--workers=1", "--threads=2", "--client-timeout=600")

    with create_api_client(url, viewer) as api, ExitStack() as downloading:
        downloads = [downloading.enter_context(api.stream("GET", "/api/v1/exports/page.jsonl")) for _ in range(4)]
        downloads.pop().close()
        assert api.get("/admin/login/").status_code == 200
        for download in downloads:
            assert sorted(int(orjson.loads(line)["id"]) for line in download.read().splitlines()) == list(range(500))


@pytest.mark.parametrize("max_bytes", [10, 10**9])
def test_a_spooled_response_has_every_chunk_and_then_its_generators_error(monkeypatch, max_bytes):
    monkeypatch.setattr(response_spool, "MAX_BYTES", max_bytes)
    chunks, received = [b"%d," % number * number for number in range(1000)], []

    def generate_chunks():
        yield from chunks
        raise OSError("The file changed.")

    with ThreadPoolExecutor(1) as executor, closing(response_spool.ResponseSpool()) as spool:
        executor.submit(spool.write_chunks, generate_chunks())
        with pytest.raises(OSError, match="The file changed"):
            received.extend(spool)

    assert b"".join(received) == b"".join(chunks)


def test_closing_a_spooled_response_stops_its_generator(monkeypatch):
    monkeypatch.setattr(response_spool, "MAX_BYTES", 10)

    with ThreadPoolExecutor(1) as executor, closing(response_spool.ResponseSpool()) as spool:
        writing = executor.submit(spool.write_chunks, repeat(b"x"))
        assert next(iter(spool)).startswith(b"x")

    assert writing.done()


def test_stalled_and_idle_connections_are_closed_after_their_timeouts(serve, connect, tmp_path):
    url = serve("--workers=1", "--client-timeout=1", "--keep-alive=1")
    # None of these clients closes its end, which must not hold up the others.
    in_headers = [connect(url, PARTIAL_REQUESTS[1]) for _ in range(64)]
    in_body = connect(url, PARTIAL_REQUESTS[2])
    idle = connect(url, b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
    truncated = connect(url, PARTIAL_REQUESTS[2])
    truncated.shutdown(socket.SHUT_WR)

    assert {read_until_closed(client) for client in in_headers} == {b""}
    assert read_until_closed(in_body).startswith(b"HTTP/1.1 408")
    assert b"Connection: keep-alive" in read_until_closed(idle)
    assert read_until_closed(truncated).startswith(b"HTTP/1.1 400")
    assert httpx.get(f"{url}/healthz", timeout=20).status_code == 200
    assert (tmp_path / "1-serve.log").read_text() == ""


def test_reads_go_on_while_writes_wait_for_a_lock_and_then_answer_503(serve, administrator):
    url = serve("--workers=1", "--threads=2")

    with (
        create_api_client(url, administrator) as api,
        ThreadPoolExecutor(4) as threads,
        transaction.atomic(),
        connection.cursor() as cursor,
    ):
        cursor.execute("LOCK core_auditevent IN SHARE MODE")
        start_run = {"url": "/api/v1/admin/handbook/resync-runs", "json": {"mode": "bootstrap"}}
        writes = [threads.submit(api.post, **start_run) for _ in range(4)]
        wait_until(lambda: cursor.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)

        assert api.get("/api/v1/jobs").status_code == 200
        assert not any(write.done() for write in writes)
        (response,) = wait_until(lambda: [write.result() for write in writes if write.done()])

    assert response.status_code == 503
    assert response.json()["code"] == "lock_timeout"
    assert response.headers["Retry-After"] == "5"
