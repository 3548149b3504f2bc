"""One table that an owner publishes as a CSV file, as a paged JSON API and in PostgreSQL."""

import csv
import io
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import orjson
import psycopg
from psycopg.conninfo import make_conninfo

from core.accounts.roles import get_system_user
from core.jobs.execution.worker import run_ready_chunks
from handbook.models import PublisherState
from handbook.replica.history import get_last_change_id
from handbook.services import pulls, runs
from ingestion.sweeps.connector_config import configure_source
from sandbox.services.base import LOOPBACK
from sources.models import Source
from tests.handbook.support import define_list

PASSWORD = "s3cret-of-the-owner"
COLUMNS = ["code", "name", "factor", "since", "is_metric", "symbol"]
FEED_SETTINGS = """
    limits = { retry_seconds = 0.001, attempts = 1 }
    [feeds.units]
    path = "/units"
    rows = "items"
    paging = { type = "page", param = "page", total = "total" }
"""
FIELDS = """
    key = ["code"]
    [fields]
    code = { kind = "identifier" }
    name = { kind = "text", required = true }
    factor = { kind = "number" }
    since = { kind = "date" }
    is_metric = { kind = "boolean" }
    symbol = { kind = "text", unique = true }
"""
PAGE_SIZE = 10


def make_unit(number, **values):
    unit = [f"U{number:03d}", f"Ünit {number}", number + 0.25, "2026-06-01", number % 2 == 0, f"u{number}"]
    return dict(zip(COLUMNS, unit, strict=True)) | values


class Owner(ThreadingHTTPServer):
    def __init__(self, connection, uri):
        super().__init__((LOOPBACK, 0), _Handler)
        self.url, self.connection, self.uri = f"http://{LOOPBACK}:{self.server_port}", connection, uri
        self.requests = []  # The path, the headers and the status of each.
        # With a list, the file has no Content-Length, and each download ends after the next of these line counts.
        self.unframed_line_counts = None
        self.publish_rows([make_unit(number) for number in range(30)])

    def publish_rows(self, rows, *, fail_at=None):
        """With `fail_at`, each form of the table breaks off before the row with that index."""
        self.rows, self.fail_at = rows, fail_at
        text = io.StringIO()
        csv.writer(text).writerows([COLUMNS, *(row.values() for row in rows)])
        self.file = text.getvalue().encode()
        self.connection.execute("TRUNCATE units")
        with self.connection.cursor().copy("COPY units FROM STDIN") as copy:
            for index, row in enumerate(rows):
                copy.write_row([*row.values(), int(index != fail_at)])

    def get_source(self, source_type):
        return {
            "file": f'url = "{self.url}/units.csv"',
            "http": 'source = "owner"\nfeed = "units"',
            "sql": 'query = "SELECT * FROM units WHERE 1 / divisor = 1"',
        }[source_type]

    def define_list(self, source_type, *, name="unit", source=None, fields=FIELDS):
        define_list(
            f'name = "{name}"\n{fields}\n[source]\ntype = "{source_type}"\n{source or self.get_source(source_type)}'
        )
        if source_type == "sql":
            pulls.set_secret(list_name=name, secret=self.uri, acting_user=get_system_user())


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        owner, url = self.server, urlsplit(self.path)
        if url.path == "/units":
            start = PAGE_SIZE * (int(parse_qs(url.query)["page"][0]) - 1)
            page = {"items": owner.rows[start : start + PAGE_SIZE], "total": len(owner.rows)}
            is_failing = owner.fail_at is not None and start + PAGE_SIZE > owner.fail_at
            self._respond(500 if is_failing else 200, orjson.dumps(page))
        elif url.path == "/units.csv":
            tag = f'"{hash((owner.file, owner.fail_at))}"'
            lines = owner.file.splitlines(keepends=True)
            body = b"".join(lines[: None if owner.fail_at is None else owner.fail_at + 1])
            if owner.unframed_line_counts:
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b"".join(lines[: owner.unframed_line_counts.pop(0)]))
            elif self.headers["If-None-Match"] == tag:
                self._respond(304, b"")
            else:
                self._respond(200, body, {"ETag": tag, "Content-Length": len(owner.file)})
        else:
            self._respond(404, b"")

    def _respond(self, status, body, headers=None):
        self.server.requests.append((self.path, self.headers, status))
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def create_owner_database(postgres):
    """Return a superuser's connection string, and the URI of a role that may read and write the table."""
    with psycopg.connect(postgres.address, autocommit=True) as connection:
        connection.execute("CREATE DATABASE owner")
        connection.execute(f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'")
    with psycopg.connect(conninfo := make_conninfo(postgres.address, dbname="owner")) as connection:
        columns = "code text, name text, factor numeric(8, 3), since date, is_metric bool, symbol text, divisor int"
        connection.execute(f"CREATE TABLE units ({columns}); GRANT ALL ON units TO reader")
    return conninfo, f"postgresql://reader:{PASSWORD}@{LOOPBACK}:{postgres.port}/owner"


@contextmanager
def run_owner(conninfo, uri):
    with psycopg.connect(conninfo, autocommit=True) as connection, Owner(connection, uri) as owner:
        threading.Thread(target=owner.serve_forever, args=[0.01], daemon=True).start()
        source = Source(name="owner", platform="http", base_url=owner.url)
        configure_source(source=source, text=FEED_SETTINGS, entity_type=None, acting_user=get_system_user())
        try:
            yield owner
        finally:
            owner.shutdown()


def run_jobs():
    """Also does what the publisher and the periodic task would, so that a bootstrap completes."""
    run_ready_chunks()
    PublisherState.objects.update(published_id=get_last_change_id())
    pulls.record_abandoned_pulls()
    runs.advance_runs()


def pull_list(list_name="unit"):
    job = pulls.start_pull(list_name=list_name, acting_user=get_system_user())
    run_jobs()
    job.refresh_from_db()
    return job
