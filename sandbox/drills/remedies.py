"""What an administrator does about the problems that a list reports, once its source is idle."""

import math
import time
from collections.abc import Set
from contextlib import nullcontext

from sandbox.drills.context import RoundContext
from sandbox.drills.misbehaving_source import BUILT_IN_LIST, MisbehavingSource
from sandbox.drills.operation_log import Rows, SyncSample
from sandbox.drills.resync import RUNS_PATH, start_reconciliation, wait_for_report

GAP, CONFLICTS, DELETES = "Gap in the topic", "Conflicts", "Deletes to decide"
# These end without an administrator.
TRANSIENT_PROBLEMS = {"Consumer down", "Catching up", "No source topic"}
MAX_REMEDY_COUNT = 8


def settle_list(context: RoundContext, source: MisbehavingSource, fault: str, allowed: Set[str] = frozenset()) -> None:
    """Remedy the list's problems, then log its entries beside the source's rows.

    `allowed` are the problems that `fault` may cause.
    """
    remedies = {CONFLICTS: _accept_conflicts, DELETES: _archive_deletes, GAP: _reconcile_list}
    remedied: list[str] = []
    while (problems := fetch_problems(context, source)) & remedies.keys() and len(remedied) < MAX_REMEDY_COUNT:
        remedied.append(next(problem for problem in remedies if problem in problems))
        remedies[remedied[-1]](context, source)
    record_sample(
        context, source.list_name, source.get_rows(), fault, unexpected_problems=(set(remedied) - allowed) | problems
    )


def fetch_problems(context: RoundContext, source: MisbehavingSource) -> set[str]:
    """Wait until the consumer has read all that `source` sent. An empty result means that the list is in sync."""

    def fetch_status() -> dict[str, list[str]] | None:
        status = context.client.get("admin/handbook/sync-state")["types"][source.list_name]
        return None if TRANSIENT_PROBLEMS.intersection(status["problems"]) else status

    _wait_until_consumed(context, source)
    return set(context.client.wait_until(f"a consumer of {source.list_name} with no lag", fetch_status)["problems"])


def record_sample(
    context: RoundContext,
    list_name: str,
    source_rows: Rows,
    fault: str,
    *,
    unexpected_problems: Set[str] = frozenset(),
    missing_problems: Set[str] = frozenset(),
) -> None:
    entries = {entry["id"]: entry for entry in context.client.list_items(f"handbook/{list_name}")}
    context.log.samples.append(
        SyncSample(list_name, fault, source_rows, entries, unexpected_problems, missing_problems)
    )


def _wait_until_consumed(context: RoundContext, source: MisbehavingSource) -> None:
    context.client.wait_until(f"Kafka to store the messages of {source.topic}", source.is_flushed)
    context.topics.wait_until_consumed(source.topic, is_idle=True)


def _accept_conflicts(context: RoundContext, source: MisbehavingSource) -> None:
    body = {"filter": {"type": source.list_name}, "reason": "A drill."}
    context.client.post("admin/handbook/conflicts/accept", json=body)


def _archive_deletes(context: RoundContext, source: MisbehavingSource) -> None:
    archive_candidates(context, "admin/handbook/deletes", source.list_name)


def archive_candidates(context: RoundContext, path: str, list_name: str) -> None:
    """If that needs an approval, the requester tries to give it, and then the other administrator gives it."""
    requester, approver = context.administrators
    confirmation = {"acknowledge_suspect": True, "reason": "A drill."}
    body = {"resolution": "archived", "filter": {"type": list_name}, **confirmation}
    response = requester.post(f"{path}/decisions", json=body, tolerated_codes=["not_under_review"])
    if response and "approval_id" in response:
        approve_path = f"admin/handbook/approvals/{response['approval_id']}/approve"
        requester.post(approve_path, json=confirmation, tolerated_codes=["own_request"])
        context.log.approval_periods.append((started_at := time.time(), math.inf))
        approver.post(approve_path, json=confirmation, tolerated_codes=["approval_closed"])
        context.log.approval_periods[-1] = started_at, time.time()


def _reconcile_list(context: RoundContext, source: MisbehavingSource) -> None:
    """The window is closed by request, since the drill knows when the re-emission is complete."""
    client = context.client
    with context.built_in_run_lock if source.list_name == BUILT_IN_LIST else nullcontext():
        run_id = start_reconciliation(client, source.list_name, quiet_seconds=3600)
        source.send_all_rows()
        _wait_until_consumed(context, source)
        client.post(f"{RUNS_PATH}/{run_id}/reemission", json={"counts": {source.list_name: len(source.get_rows())}})
        client.post(f"{RUNS_PATH}/{run_id}/close", tolerated_codes=["window_closed", "run_ended"])
        if wait_for_report(client, run_id) == "awaiting_review":
            archive_candidates(context, f"{RUNS_PATH}/{run_id}", source.list_name)
