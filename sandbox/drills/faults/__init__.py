"""Plans the faults of a seed, and injects and reverts each one."""

import random
from collections.abc import Callable, Collection
from dataclasses import dataclass

from sandbox.drills.cluster import PROCESSES, get_role
from sandbox.drills.context import RoundContext
from sandbox.drills.faults import processes, resources, restores, sources
from sandbox.drills.misbehaving_source import TOPIC_BY_LIST

# The long ones outlast the consumer's session and the publisher's and the jobs' leases, so a peer takes over.
PAUSE_SECONDS = (1, 3, 6, 12)
DOWN_SECONDS = (0, 0, 1, 3)
EXTRA_PROCESS_SECONDS = 12
# It discards data, so it runs alone, after the workloads have ended.
RESTORE = "restore"

# Each takes the context, the target and a duration in seconds.
ACTIONS: dict[str, Callable[[RoundContext, str, float], None]] = {
    "kill": processes.kill_process,
    "pause": processes.pause_process,
    "leave": processes.restart_process,
    "join": processes.run_extra_process,
    "restart": processes.restart_service,
    "crash": processes.crash_service,
    "wipe": processes.flush_redis,
    "lock": resources.hold_list_lock,
    "fill": resources.fill_storage,
    RESTORE: restores.restore_service,
    **sources.ACTIONS,
}
# Each kind of fault, and its weight among those that a round has beyond one of each.
FAULT_WEIGHTS = {
    **{(action, role): 3 for action in ("kill", "pause") for role in ("consumer", "publisher", "jobs")},
    **{(action, role): 1 for action in ("kill", "pause") for role in ("tasks", "beat", "web")},
    **{(action, list_name): 1 for action in sources.ACTIONS for list_name in TOPIC_BY_LIST},
    ("join", "consumer"): 1,
    ("leave", "consumer"): 1,
    ("restart", "postgres"): 0.5,
    ("crash", "postgres"): 0.5,
    ("restart", "redis"): 1,
    ("wipe", "redis"): 2,
    ("lock", "city"): 0.5,
    ("fill", "storage"): 0.5,
    # These take longest, so once a round is enough.
    ("restart", "kafka"): 0,
    ("crash", "kafka"): 0,
    (RESTORE, "kafka"): 0,
    (RESTORE, "postgres"): 0,
}


@dataclass(frozen=True)
class Fault:
    action: str
    # A process, a service or a list. If another process of its role is busy, that one is targeted instead.
    target: str
    seconds: float


def plan_faults(seed: int, count: int, actions: Collection[str] = ACTIONS) -> list[Fault]:
    """Every kind with one of `actions` once, as far as `count` goes, and the rest by weight."""
    rng = random.Random(seed)
    weights = {kind: weight for kind, weight in FAULT_WEIGHTS.items() if kind[0] in actions}
    kinds = rng.sample(list(weights), min(count, len(weights)))
    kinds += rng.choices(list(weights), list(weights.values()) if any(weights.values()) else None, k=count - len(kinds))
    rng.shuffle(kinds)
    faults = []
    for action, role in kinds:
        if action == "join":
            faults.append(Fault(action, f"{role}-3", EXTRA_PROCESS_SECONDS))
        else:
            target = rng.choice([name for name in PROCESSES if get_role(name) == role] or [role])
            faults.append(Fault(action, target, rng.choice(PAUSE_SECONDS if action == "pause" else DOWN_SECONDS)))
    return faults


def inject_fault(context: RoundContext, fault: Fault, log_message: Callable[[str], None]) -> None:
    """Return once `fault` has been reverted. Faults overlap, but those with one target are serialized."""
    is_signal = fault.action in ("kill", "pause")
    busy_process = processes.find_busy_process(context.cluster, fault.target) if is_signal else None
    target = busy_process or fault.target
    with context.cluster.locks[target]:
        if not context.abort.is_set():
            log_message(f"{fault.action} {target}{' (busy)' if busy_process else ''}, {fault.seconds} s")
            ACTIONS[fault.action](context, target, fault.seconds)
