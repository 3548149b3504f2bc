"""One round: a new cluster, steady load, the seed's faults, recovery, and the check."""

import threading
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import orjson

from sandbox.drills import checker, faults, jobs, resync
from sandbox.drills.checker.observed_state import read_observed_state
from sandbox.drills.client import UnexpectedResponse, WaitAborted
from sandbox.drills.cluster import PROCESSES, start_services
from sandbox.drills.context import RoundContext
from sandbox.drills.faults import Fault
from sandbox.drills.feed import FeedReader
from sandbox.drills.misbehaving_source import USER_DEFINITION
from sandbox.drills.pulls import PulledList
from sandbox.drills.remedies import settle_list
from sandbox.drills.source import TOPIC_CONFIG, TOPICS, UpstreamSimulator
from sandbox.suppliers import Acme

ADMINISTRATORS = ("first-administrator", "second-administrator")
FAULT_INTERVAL_SECONDS = 1.25
FAULTS_PER_BURST = 30
MAX_BURST_GAP_SECONDS = 20
# The pause between two runs of each workload.
WORKLOAD_INTERVAL_SECONDS = {"resync": 0, "feed": 0.5, "pull": 3, "sweep": 3, "load": 8, "snapshot": 15}


@dataclass(frozen=True)
class RoundPlan:
    seed: int
    faults: list[Fault]
    workloads: Collection[str]
    timeout_seconds: float


@dataclass
class RoundResult:
    # The description of each one that was injected.
    faults: list[str] = field(default_factory=list)
    # Each rule's name and message.
    violations: list[tuple[str, str]] = field(default_factory=list)
    # What the round was waiting for when its timeout expired.
    timeouts: list[str] = field(default_factory=list)


def run_round(home: Path, code_directory: Path, plan: RoundPlan) -> RoundResult:
    with ExitStack() as cleanup:
        cluster = cleanup.enter_context(start_services(home, code_directory))
        supplier = cleanup.enter_context(jobs.create_slow_supplier())
        arguments = supplier.url, supplier.accounts[0].secret, *ADMINISTRATORS
        tokens = orjson.loads(cluster.run_module("sandbox.drills.seed_database", *arguments))
        cluster.kafka.start()
        for name in PROCESSES:
            cluster.start_process(name)
        context = cleanup.enter_context(closing(RoundContext(cluster, tokens, plan.seed)))
        return cleanup.enter_context(closing(Round(context, supplier, plan))).run_plan()


class Round:
    def __init__(self, context: RoundContext, supplier: Acme, plan: RoundPlan) -> None:
        self._context, self._supplier, self._plan, self._log = context, supplier, plan, context.log
        self._threads = ThreadPoolExecutor(max_workers=len(plan.faults) + 10)
        self._faults_over, self._edits_over = threading.Event(), threading.Event()
        self._source = UpstreamSimulator(context.cluster.kafka.address, self._log, context.create_rng("source"))
        self._feed_reader = FeedReader(context.client, self._log)
        self._pulled_list = PulledList(context, context.create_rng("pull"))
        self._result, self._has_timed_out = RoundResult(), False

    def run_plan(self) -> RoundResult:
        context, restores = self._context, [fault for fault in self._plan.faults if fault.action == faults.RESTORE]
        self._run_step(self._load_lists)
        if not context.abort.is_set():
            self._run_workloads_under_faults([fault for fault in self._plan.faults if fault not in restores])
        self._run_step(self._wait_for_replica)
        if "feed" in self._plan.workloads:
            self._run_step(self._feed_reader.read_to_end)
        for fault in restores:
            self._run_step(partial(faults.inject_fault, context, fault, self._record_fault))
        self._run_step(self._sample_lists)
        _log_message(f"Checking {self._describe_workload()}.")
        is_complete = not context.abort.is_set()
        if is_complete:
            jobs.generate_reference_snapshots(self._log, context.cluster)
        observed = read_observed_state(context.cluster.postgres.address, context.cluster.kafka.address)
        self._result.violations = checker.find_violations(self._log, observed, is_complete=is_complete)
        if self._has_timed_out and not self._result.timeouts:
            self._result.timeouts.append("a process or a service to stop or start")
        return self._result

    def close(self) -> None:
        for event in (self._faults_over, self._edits_over, self._context.abort):
            event.set()
        self._threads.shutdown()
        self._pulled_list.close()

    def _load_lists(self) -> None:
        context = self._context
        for topic in TOPICS:
            context.topics.create_topic(topic, TOPIC_CONFIG)
        self._source.send_all_rows()
        for source in context.sources.values():
            context.topics.create_topic(source.topic)
            source.send_all_rows()
        context.client.put(f"admin/handbook/lists/{USER_DEFINITION['name']}", json=USER_DEFINITION)
        self._wait_for_replica()
        self._sample_lists()

    def _run_workloads_under_faults(self, plan: list[Fault]) -> None:
        editing = self._threads.submit(self._source.edit_until_stopped, self._edits_over)
        workloads, injections = self._start_workloads(), []
        for number, fault in enumerate(plan):
            self._supervise_processes(FAULT_INTERVAL_SECONDS)
            if number % FAULTS_PER_BURST == FAULTS_PER_BURST // 3 and "resync" in self._plan.workloads:
                self._wait_for_review()
            injections.append(self._threads.submit(faults.inject_fault, self._context, fault, self._record_fault))
        self._wait_with_timeout(injections)
        self._faults_over.set()
        _log_message(f"The concurrent faults are over, after {self._describe_workload()}.")
        self._wait_with_timeout(workloads)
        self._edits_over.set()
        editing.result()

    def _start_workloads(self) -> list[Future[None]]:
        context, client, log = self._context, self._context.client, self._log
        tasks: dict[str, Callable[[], None]] = {
            "resync": partial(resync.run_reconciliation, context, self._source, context.create_rng("resync")),
            "feed": self._feed_reader.read_to_end,
            "pull": self._pulled_list.pull_changes,
            "sweep": partial(jobs.run_sweep, client, log, self._supplier),
            "load": partial(jobs.run_load, client, log, context.create_rng("load")),
            "snapshot": partial(jobs.run_snapshot_job, client, log, context.cluster),
        }
        return [
            self._threads.submit(self._repeat_task, tasks[name], WORKLOAD_INTERVAL_SECONDS[name])
            for name in self._plan.workloads
        ]

    def _repeat_task(self, task: Callable[[], None], interval_seconds: float) -> None:
        """Repeat `task`. Its last run starts after the faults, which shows that its dependencies have recovered."""
        while not self._faults_over.is_set():
            task()
            self._faults_over.wait(interval_seconds)
        task()

    def _wait_for_review(self) -> None:
        """Suspend the faults until a review starts. Under continuous faults, no window completes its quiet period."""
        decision_count, deadline = len(self._log.requests), time.monotonic() + MAX_BURST_GAP_SECONDS
        while len(self._log.requests) == decision_count and time.monotonic() < deadline:
            self._supervise_processes(0.2)

    def _wait_for_replica(self) -> None:
        """This waits on offsets alone, so that a wrong result is left to the checker and cannot become a timeout."""
        self._context.client.wait_until("Kafka to store the source's messages", self._source.is_flushed)
        for topic in TOPICS:
            self._context.topics.wait_until_consumed(topic, is_idle=True)
        self._context.wait_until_published()

    def _sample_lists(self) -> None:
        for source in self._context.sources.values():
            settle_list(self._context, source, "no new fault")
        self._context.wait_until_published()

    def _run_step(self, step: Callable[[], None]) -> None:
        if not self._context.abort.is_set():
            self._wait_with_timeout([self._threads.submit(step)])

    def _wait_with_timeout(self, futures: Iterable[Future[None]]) -> None:
        """Abort the round if one of `futures` is rejected by the API, or none finishes within the timeout."""
        pending, deadline = set(futures), time.monotonic() + self._plan.timeout_seconds
        while pending:
            self._supervise_processes(0.2)
            for future in [future for future in pending if future.done()]:
                pending.remove(future)
                deadline = time.monotonic() + self._plan.timeout_seconds
                try:
                    future.result()
                except UnexpectedResponse:
                    self._context.abort.set()  # It is in the log, as a violation.
                except WaitAborted as awaited:
                    if self._has_timed_out:
                        self._result.timeouts.append(str(awaited))
            if time.monotonic() > deadline and not self._context.abort.is_set():
                self._has_timed_out = True
                self._context.abort.set()

    def _supervise_processes(self, seconds: float) -> None:
        time.sleep(seconds)
        for name in self._context.cluster.restart_exited_processes():
            _log_message(f"{name} had exited by itself, and was started again.")

    def _record_fault(self, description: str) -> None:
        self._result.faults.append(description)
        _log_message(description)

    def _describe_workload(self) -> str:
        log = self._log
        operations_by_name = {
            "events": log.events,
            "resyncs": log.reemissions,
            "decisions": log.requests,
            "list samples": log.samples,
            "loads": log.loads,
            "sweeps": log.sweeps,
            "snapshots": log.snapshots,
        }
        return ", ".join(f"{len(operations):,} {name}" for name, operations in operations_by_name.items())


def _log_message(line: str) -> None:
    print(f"  {time.strftime('%H:%M:%S')} {line}\n", end="", flush=True)
