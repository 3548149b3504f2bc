"""One reconciliation: the source drops cities, and two administrators decide the candidates concurrently."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sandbox.drills.client import Client
from sandbox.drills.context import RoundContext
from sandbox.drills.operation_log import QUIET_SECONDS, DecisionRequest, OperationLog
from sandbox.drills.source import TOPICS, UpstreamSimulator

RUNS_PATH = "admin/handbook/resync-runs"
DROPPED_COUNT, RESENT_COUNT = 40, 20
# So that a review lasts through several faults.
REVIEW_DELAY_SECONDS = 1.2
RESEND_DELAY_SECONDS = 0.7


def run_reconciliation(context: RoundContext, source: UpstreamSimulator, rng: random.Random) -> None:
    # Lets a fault that waits for the lock take it.
    time.sleep(0.1)
    with context.built_in_run_lock:
        with source.restrict_edits():
            dropped = source.drop_cities(DROPPED_COUNT)
            run = _run_window(context, source)
        with ThreadPoolExecutor() as threads:
            reviews = [
                threads.submit(_review_candidates, client, run, context.log, random.Random(rng.random()))
                for client in context.administrators
            ]
            for city in dropped[:RESENT_COUNT]:
                source.resend_cities([city])
                time.sleep(rng.uniform(0, RESEND_DELAY_SECONDS))
        for review in reviews:
            review.result()


def start_reconciliation(client: Client, list_name: str, *, quiet_seconds: int) -> int:
    """Return the run's id."""
    body = {"mode": "reconciliation", "types": [list_name], "quiet_seconds": quiet_seconds}
    if run := client.post(RUNS_PATH, json=body, tolerated_codes=["run_active"]):
        return int(run["id"])
    return int(next(run["id"] for run in client.list_items(RUNS_PATH) if run["types"] == [list_name]))


def wait_for_report(client: Client, run: int) -> str:
    """Return the run's status."""

    def get_final_status() -> str | None:
        status: str = client.get(f"{RUNS_PATH}/{run}")["status"]
        return None if status == "running" else status

    return client.wait_until(f"the report of run {run}", get_final_status)


def _run_window(context: RoundContext, source: UpstreamSimulator) -> int:
    client = context.client
    client.wait_until("Kafka to store the source's edits", source.is_flushed)
    for topic in TOPICS:
        context.topics.wait_until_consumed(topic, is_idle=False)
    run = start_reconciliation(client, "city", quiet_seconds=QUIET_SECONDS)
    sent = context.log.reemissions[run] = source.reemit_cities()
    client.wait_until("Kafka to store the re-emission", lambda: all(event.stored_at for event in sent))
    client.post(f"{RUNS_PATH}/{run}/reemission", json={"counts": {"city": len(sent)}}, tolerated_codes=["run_ended"])
    wait_for_report(client, run)
    return run


def _review_candidates(client: Client, run: int, log: OperationLog, rng: random.Random) -> None:
    """Both administrators work from the top of the same list, so they keep choosing the same rows."""
    while pending := client.list_items(f"{RUNS_PATH}/{run}/candidates", resolution="pending"):
        top = pending[: max(10, len(pending) // 3)]
        chosen = rng.sample(top, (len(top) + 1) // 2)
        resolution = rng.choices(["archived", "kept"], [3, 1])[0]
        request = DecisionRequest(run, client.username, resolution, {f"city:{item['external_id']}" for item in chosen})
        log.requests.append(request)
        time.sleep(rng.uniform(0, REVIEW_DELAY_SECONDS))
        body: dict[str, Any] = {"resolution": resolution, "candidate_ids": [item["id"] for item in chosen]}
        body |= {"acknowledge_suspect": True, "reason": "A drill."}
        if response := client.post(f"{RUNS_PATH}/{run}/decisions", json=body, tolerated_codes=["not_under_review"]):
            request.decision, request.done = response["decision_id"], response["done"]
