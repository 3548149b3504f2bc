"""Faults of Refdesk's processes and of its services."""

import signal
import time
from contextlib import suppress

import psycopg
import redis

from sandbox.drills.cluster import PROCESSES, Cluster, get_role
from sandbox.drills.context import RoundContext

BUSY_POLL_TIMEOUT_SECONDS = 1.5

_IN_TRANSACTION = (
    "SELECT application_name FROM pg_stat_activity WHERE starts_with(application_name, %(role)s) AND state <> 'idle'"
)
# Each query finds a process of the role that is in a critical section. A random target is usually idle.
_BUSY_PROCESS_QUERIES = {
    "consumer": f"{_IN_TRANSACTION} AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted)",
    "publisher": """
        SELECT application_name FROM pg_stat_activity, handbook_publisherstate
        WHERE starts_with(application_name, %(role)s) AND published_id < (SELECT max(id) FROM handbook_change)
        ORDER BY query_start DESC
    """,
    "jobs": "SELECT NULL FROM pg_stat_activity WHERE starts_with(application_name, 'refdesk work')",
    "web": _IN_TRANSACTION,
    "tasks": _IN_TRANSACTION,
}


def kill_process(context: RoundContext, name: str, seconds: float) -> None:
    context.cluster.processes[name].reap(timeout=0)
    time.sleep(seconds)
    context.cluster.start_process(name)


def pause_process(context: RoundContext, name: str, seconds: float) -> None:
    context.cluster.processes[name].signal(signal.SIGSTOP)
    time.sleep(seconds)
    context.cluster.processes[name].signal(signal.SIGCONT)


def restart_process(context: RoundContext, name: str, seconds: float) -> None:
    context.cluster.processes[name].stop()
    time.sleep(seconds)
    context.cluster.start_process(name)


def run_extra_process(context: RoundContext, name: str, seconds: float) -> None:
    context.cluster.start_process(name)
    time.sleep(seconds)
    context.cluster.processes[name].stop()


def restart_service(context: RoundContext, name: str, seconds: float) -> None:
    context.cluster.services[name].stop()
    time.sleep(seconds)
    context.cluster.services[name].start()


def crash_service(context: RoundContext, name: str, seconds: float) -> None:
    server = context.cluster.services[name].launch()
    # SIGQUIT takes PostgreSQL's backends down too, with no checkpoint. After SIGKILL they would linger.
    server.signal(signal.SIGQUIT if name == "postgres" else signal.SIGKILL)
    server.reap()
    restart_service(context, name, seconds)


def flush_redis(context: RoundContext, name: str, seconds: float) -> None:
    with redis.Redis.from_url(context.cluster.redis.address) as client:
        client.flushall()


def find_busy_process(cluster: Cluster, target: str) -> str | None:
    """Return a process of the role of `target` that is in a critical section, if one soon is."""
    role, deadline = get_role(target), time.monotonic() + BUSY_POLL_TIMEOUT_SECONDS
    if role in _BUSY_PROCESS_QUERIES:
        with suppress(psycopg.OperationalError), psycopg.connect(cluster.postgres.address, autocommit=True) as database:
            while time.monotonic() < deadline:
                if busy := database.execute(_BUSY_PROCESS_QUERIES[role], {"role": role}).fetchone():
                    name = busy[0] or target
                    if name in PROCESSES and not cluster.locks[name].locked():
                        return name
                time.sleep(0.02)
    return None
