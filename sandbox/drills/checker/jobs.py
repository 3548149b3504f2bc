"""However often a job was interrupted, its totals and its data are those of one run without faults."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import orjson

from sandbox.drills.checker.observed_state import ObservedState
from sandbox.drills.operation_log import OperationLog


def check_loads_are_exact(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    for load in log.loads:
        jobs = [job for job in observed.jobs if job.params.get("source") == load.source]
        good = len(load.records)
        yield from _describe_differences(
            load.source, jobs=(len(jobs), 1), total=(observed.record_counts.get(load.source), good)
        )
        for job in jobs:
            yield from _describe_differences(
                f"Job {job.id}",
                status=(job.status, "completed_with_errors"),
                rows_ok=(job.rows_ok, good),
                rows_failed=(job.rows_failed, len(load.bad_rows)),
                created=(job.result.get("created"), good),
                bad_rows=(job.bad_rows, load.bad_rows),
            )
        if wrong := _find_differing_keys(load.records, observed.records.get(load.source, {})):
            yield f"{load.source}: {len(wrong)} records differ from the file, such as {wrong[0]}."


def check_sweeps_are_exact(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    for number, sweep in enumerate(log.sweeps, 1):
        if wrong := _find_differing_keys(sweep.supplied, sweep.offered):
            yield f"After sweep {number}, {len(wrong)} offers differ from the supplier's, such as {wrong[0]}."
    for job in observed.jobs:
        if job.kind == "sweep" and log.sweeps:
            yield from _describe_differences(
                f"Job {job.id}",
                status=(job.status, "completed"),
                # Each product comes once in the catalog, and once with its price.
                rows_ok=(job.rows_ok, 2 * len(log.sweeps[0].supplied)),
                delisted=(job.result.get("delisted", 0), 0),
            )


def check_snapshots_are_complete(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    """A reader drops repeats, and takes a snapshot as complete when its hash comes."""
    lines: dict[str, dict[int, bytes]] = defaultdict(dict)
    complete = {}
    for row in observed.snapshot_rows:
        if lines[row.date].setdefault(row.number, row.line) != row.line:
            yield f"Row {row.number} of the snapshot of {row.date} was sent in two forms."
        if row.sha256:
            complete[row.date] = b"".join(line + b"\n" for _, line in sorted(lines[row.date].items()))
            if hashlib.sha256(complete[row.date]).hexdigest() != row.sha256:
                yield f"The hash of the snapshot of {row.date} does not fit the rows before it."

    jobs = [job for job in observed.jobs if "days" in job.params]
    jobs_of_day = Counter(day for job in jobs for day in job.params["days"])
    for day, file in log.snapshots.items():
        date = orjson.loads(file.partition(b"\n")[0])["snapshot_date"]
        yield from _describe_differences(
            f"Day {day}", jobs=(jobs_of_day[day], 1), complete=(complete.get(date) == file, True)
        )
    for job in jobs:
        rows = sum(log.snapshots.get(day, b"").count(b"\n") for day in job.params["days"])
        yield from _describe_differences(f"Job {job.id}", status=(job.status, "completed"), rows_ok=(job.rows_ok, rows))


def _describe_differences(subject: str, **actual_and_expected: tuple[object, object]) -> Iterator[str]:
    for name, (actual, expected) in actual_and_expected.items():
        if actual != expected:
            yield f"{subject}: `{name}` is {actual}, not {expected}."


def _find_differing_keys(expected: dict[str, Any], actual: dict[str, Any]) -> list[str]:
    return sorted(key for key in expected.keys() | actual.keys() if expected.get(key) != actual.get(key))
