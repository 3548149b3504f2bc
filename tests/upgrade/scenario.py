"""What an operator does after an upgrade. The generator runs it on the release, and the test on the current code."""

import itertools
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property

import orjson

from tests.upgrade import archive, reads, topics
from tests.upgrade.comparison import NEW_TIMESTAMP, mask_timestamps, remove_keys
from tests.upgrade.installation import TOPIC_PREFIX, create_installation
from tests.upgrade.reads import DEAD_LETTERS, RUNS, get_items, get_json, post_json
from tests.upgrade.supplier import serve_supplier

ACTIVE_STATUSES = ("queued", "running")
RETRYABLE_STATUSES = ("failed", "dead_lettered", "cancelled")


class Scenario:
    def __init__(self, installation, supplier, api, manifest):
        self.installation, self.supplier, self.api, self.manifest = installation, supplier, api, manifest
        self.cluster_ids = {}
        self._started_at = datetime.now(UTC)

    @cached_property
    def stored_state(self):
        """The reads before any worker has run."""
        installation, api, manifest = self.installation, self.api, self.manifest
        return {
            "entries": reads.read_entries(api, manifest),
            "history": reads.read_history(api, manifest),
            "lookups": reads.read_lookups(api, manifest),
            "sync_state": reads.read_sync_state(api),
            "runs": reads.read_runs(api),
            "dead_letters": reads.read_dead_letters(api),
            "jobs": reads.read_jobs(api, manifest),
            "sources": reads.read_sources(api, manifest),
            "matching": reads.read_matching(api, manifest),
            "exports": reads.read_exports(installation, manifest["exports"]),
            "tokens": reads.read_tokens(installation, manifest),
            "metrics": reads.read_metrics(installation, api),
            "admin": reads.read_admin(installation, manifest),
        }

    def finish_work(self):
        """Start the workers, finish all unfinished work, and return the reads after it."""
        job_statuses = {job["id"]: job["status"] for job in self.stored_state["jobs"].values()}
        self._resume_replication()
        jobs = self._finish_jobs(job_statuses)
        operations = self._finish_review()
        self._wait_for_publisher()
        installation, api, manifest = self.installation, self.api, self.manifest
        state = {
            "jobs": jobs,
            "operations": operations,
            "entries": reads.read_entries(api, manifest),
            "lookups": reads.read_lookups(api, manifest),
            "sync_state": reads.read_sync_state(api),
            # A replay and an undo write their `reason` in the words of the running release.
            "runs": remove_keys(reads.read_runs(api), "reason"),
            "dead_letters": remove_keys(reads.read_dead_letters(api), "reason"),
            "sources": reads.read_sources(api, manifest),
            "records": reads.read_exports(installation, manifest["final_exports"]),
            "published_events": self._read_published_events(),
            "published_dead_letters": self._read_published_dead_letters(),
            "topic_verification": orjson.loads(installation.run_command("handbook", "verify", "--json")),
            "snapshots": orjson.loads(installation.run_command("snapshot", "--verify", "--json")),
            "next_reconciliation": self._run_empty_reconciliation(),
        }
        installation.stop_processes()
        # Cluster ids depend on the matching engine, which may improve. The test checks the decisions on its own.
        for record in itertools.chain(*state["records"].values()):
            self.cluster_ids[record["source"], record["key"]] = record.pop("cluster_id")
        return mask_timestamps(state, self._started_at)

    def _resume_replication(self):
        def has_caught_up():
            state = get_json(self.api, "admin/handbook/sync-state")
            return state["consumer_alive"] and not any(each["lag"] for each in state["types"].values())

        self.installation.start_process("worker", "consumer")
        self.installation.start_process("worker", "publisher")
        self.installation.wait_until(has_caught_up, "the consumer has no lag")

    def _wait_for_publisher(self):
        def is_published():
            return not any(each["unpublished"] for each in reads.read_sync_state(self.api)["types"].values())

        self.installation.wait_until(is_published, "every change is published")

    def _finish_jobs(self, job_statuses):
        self.installation.start_process("worker", "jobs", "--concurrency", "1")
        self.installation.start_process("worker", "tasks", "--concurrency", "1")
        self.installation.start_process("beat")
        self._wait_for_jobs()
        # One at a time, so that their results do not depend on scheduling.
        for job_id, status in job_statuses.items():
            if status in RETRYABLE_STATUSES and job_id not in self.manifest["unretryable_job_ids"]:
                post_json(self.api, f"jobs/{job_id}/retry?overwrite=true")
                self._wait_for_jobs()
        return {
            f"job {job_id}": _summarize_job(get_json(self.api, f"jobs/{job_id}"))
            for job_id, status in job_statuses.items()
            if status in ACTIVE_STATUSES + RETRYABLE_STATUSES and job_id not in self.manifest["unretryable_job_ids"]
        }

    def _wait_for_jobs(self):
        def is_idle():
            # One request, since a job could pass between two that filter by status.
            return all(job["status"] not in ACTIVE_STATUSES for job in get_json(self.api, "jobs", limit=1000)["items"])

        self.installation.wait_until(is_idle, "no job is queued or running")

    def _finish_review(self):
        run = f"{RUNS}/{self.manifest['review_run_id']}"
        archive_all = {"resolution": "archived", "filter": {}, "acknowledge_suspect": True, "reason": "Upgraded"}
        outcomes = {
            "undo": post_json(self.api, f"{run}/decisions/{self.manifest['decision_id_to_undo']}/undo"),
            "archive": post_json(self.api, f"{run}/decisions", **archive_all),
            "keep": post_json(self.api, f"{run}/decisions", resolution="kept", filter={}),
            "replay": post_json(self.api, f"{DEAD_LETTERS}/replay", filter={}),
        }
        return {name: {"done": each["done"], "skipped": len(each["skipped"])} for name, each in outcomes.items()}

    def _run_empty_reconciliation(self):
        """Every unarchived entry becomes a candidate, which exposes its last event time and its deletion flag."""
        run = f"{RUNS}/{post_json(self.api, RUNS, mode='reconciliation')['id']}"
        post_json(self.api, f"{run}/close")
        self.installation.wait_until(lambda: get_json(self.api, run)["status"] != "running", "the report is built")
        return {
            f"{candidate['type']}:{candidate['external_id']}": {
                "is_deleted_at_source": candidate["evidence"]["finding"] == "deleted",
                "last_sign_of_life": candidate["evidence"]["last_sign_of_life"],
                "earlier_runs": candidate["evidence"]["earlier_runs"],
            }
            for candidate in get_items(self.api, f"{run}/candidates")
        }

    def _read_published_events(self):
        events_by_key = {}
        for name in self.manifest["entry_ids"]:
            for message in self._read_topic(name):
                event = mask_timestamps(orjson.loads(message.value()), self._started_at)
                if event["occurred_at"] == NEW_TIMESTAMP:
                    del event["event_id"]  # It encodes the time.
                key = f"{name}:{message.key().decode()}"
                events_by_key.setdefault(key, []).append(event | {"partition": message.partition()})
        return events_by_key

    def _read_published_dead_letters(self):
        letters = [
            {
                "key": topics.decode_bytes(message.key()),
                "value": topics.decode_bytes(message.value()),
                "headers": {name: topics.decode_bytes(value) for name, value in message.headers()},
            }
            for message in self._read_topic("dlq")
        ]
        letters.sort(key=lambda letter: (letter["key"] or "", letter["value"] or ""))
        return remove_keys(letters, "__connect.errors.exception.message")

    def _read_topic(self, name):
        return topics.read_messages(self.installation.servers.kafka_address, f"{TOPIC_PREFIX}.{name}.v1")


@contextmanager
def upgrade_fixture(fixture_directory, executable, home, servers):
    """Restore the fixture, migrate it with `executable`, start the web server, and yield a Scenario."""
    manifest = archive.read_json(fixture_directory / archive.MANIFEST_FILE)
    with (
        serve_supplier() as supplier,
        create_installation(executable, home, servers) as installation,
        archive.restore_fixture(installation, supplier, fixture_directory),
        installation.create_client(manifest["tokens"]["administrator"]) as api,
    ):
        installation.run_command("migrate")
        installation.start_web_server()
        yield Scenario(installation, supplier, api, manifest)


def _summarize_job(job):
    # The counts of a matching job depend on the engine. `load_job` is prose.
    counts = () if job["kind"].startswith("match_") else ("rows_ok", "rows_failed", "result")
    return remove_keys({name: job[name] for name in ("kind", "status", "error", *counts)}, "load_job")
