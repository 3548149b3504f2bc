"""A list that is pulled from a CSV file on loopback, whose server sometimes drops the connection partway."""

import itertools
import random
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from sandbox.drills.context import RoundContext
from sandbox.drills.jobs import wait_for_job
from sandbox.drills.operation_log import Rows
from sandbox.drills.remedies import archive_candidates, record_sample
from sandbox.drills.resync import RUNS_PATH, wait_for_report
from sandbox.services.base import LOOPBACK

LIST_NAME = "airport"
LIST_PATH = f"admin/handbook/lists/{LIST_NAME}"
ROW_COUNT, RENAMED_COUNT, REPLACED_COUNT = 900, 30, 5
TRUNCATION_PROBABILITY = 0.3


class FileServer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _FileHandler)
        self.content, self.is_truncating = b"", False


class _FileHandler(BaseHTTPRequestHandler):
    server: FileServer

    def do_GET(self) -> None:
        content = self.server.content
        # At a line's end, so that only the length shows that rows are missing.
        body = content[: content.index(b"\n", len(content) // 2) + 1] if self.server.is_truncating else content
        self.server.is_truncating = False
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""


class PulledList:
    def __init__(self, context: RoundContext, rng: random.Random) -> None:
        self._context, self._rng = context, rng
        self._numbers = itertools.count(1)
        self._rows: Rows = {}
        self._server = FileServer()
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def pull_changes(self) -> None:
        """Change the file, pull it, archive whatever the pull proposes, and log a sample."""
        client = self._context.client
        if not self._rows:
            source = {"type": "file", "url": f"http://{LOOPBACK}:{self._server.server_port}/airports.csv"}
            client.put(LIST_PATH, json={"fields": {"name": {"kind": "text", "required": True}}, "source": source})
        self._change_file()
        is_truncated = self._server.is_truncating = self._rng.random() < TRUNCATION_PROBABILITY
        status = self._run_pull()
        if is_truncated and status == "failed":
            status = self._run_pull()
        problems = set(client.get("admin/handbook/sync-state")["types"][LIST_NAME]["problems"])
        record_sample(self._context, LIST_NAME, self._rows, f"a pull that {status}", unexpected_problems=problems)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _change_file(self) -> None:
        chosen_ids = self._rng.sample(list(self._rows), min(RENAMED_COUNT + REPLACED_COUNT, len(self._rows)))
        rows = {id: values for id, values in self._rows.items() if id not in chosen_ids}
        rows |= {id: {"name": f"Airport {id} revision {next(self._numbers)}"} for id in chosen_ids[REPLACED_COUNT:]}
        while len(rows) < ROW_COUNT:
            number = next(self._numbers)
            rows[str(number)] = {"name": f"Airport {number}"}
        self._rows = rows
        self._server.content = "".join(["id,name\n", *(f"{id},{row['name']}\n" for id, row in rows.items())]).encode()

    def _run_pull(self) -> str:
        """Return the job's status."""
        client = self._context.client
        job = client.post(f"{LIST_PATH}/pull", tolerated_codes=["lane_busy"]) or next(
            job for job in client.list_items("jobs") if job["params"].get("list_name") == LIST_NAME
        )
        status = wait_for_job(client, job)["status"]
        for run in client.get("admin/handbook/sync-state")["active_runs"]:
            if run["types"] == [LIST_NAME] and wait_for_report(client, run["id"]) == "awaiting_review":
                archive_candidates(self._context, f"{RUNS_PATH}/{run['id']}", LIST_NAME)
        return str(status)
