"""`python -m sandbox.drills`: prints the numbers of faults, violations and timeouts last."""

import argparse
import shutil
import sys
import tempfile
import time
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from sandbox.drills import faults, mutations
from sandbox.drills.runner import WORKLOAD_INTERVAL_SECONDS, RoundPlan, RoundResult, run_round
from sandbox.errors import SandboxError
from sandbox.supervisor import handle_stop_signals

FAULTS_PER_ROUND = 100
EXAMPLES_PER_RULE = 5
VIOLATION_EXIT_STATUS, TIMEOUT_EXIT_STATUS = 1, 3


def main() -> int:
    options, results = _parse_options(), []
    for seed, planned_count in enumerate(range(0, options.faults, FAULTS_PER_ROUND), options.seed):
        count = min(FAULTS_PER_ROUND, options.faults - planned_count)
        planned_faults = faults.plan_faults(seed, count, options.only or faults.ACTIONS)
        workloads = list(dict.fromkeys(options.workloads or WORKLOAD_INTERVAL_SECONDS))
        results.append(
            _run_and_report_round(RoundPlan(seed, planned_faults, workloads, options.timeout), options.guards)
        )
    print(_summarize_results(results))
    return get_exit_status(results)


def get_exit_status(results: list[RoundResult]) -> int:
    if any(result.violations for result in results):
        return VIOLATION_EXIT_STATUS
    return TIMEOUT_EXIT_STATUS if any(result.timeouts for result in results) else 0


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m sandbox.drills", description="Run Refdesk under faults.")
    add_option = parser.add_argument
    add_option("--seed", type=int, default=1, help="the first round's; each later round takes the next")
    add_option("--faults", type=int, default=200, help=f"in all, in rounds of {FAULTS_PER_ROUND}")
    add_option("--only", nargs="+", choices=faults.ACTIONS, help="inject only these faults")
    add_option("--workloads", nargs="+", choices=WORKLOAD_INTERVAL_SECONDS, help="run only these workloads")
    add_option("--timeout", type=float, default=300, help="seconds without progress after which a round is aborted")
    add_option("--break", dest="guards", action="append", choices=mutations.MUTATIONS, help="remove this guard")
    options = parser.parse_args()
    if options.faults < 1:
        parser.error(f"--faults must be 1 or more; got {options.faults}")
    return options


def _run_and_report_round(plan: RoundPlan, guards: list[str] | None) -> RoundResult:
    home, started = Path(tempfile.mkdtemp(prefix=f"refdesk-drill-{plan.seed}-")), time.monotonic()
    print(f"Round with seed {plan.seed}, in {home}", flush=True)
    code_directory = mutations.create_mutated_copy(guards, home / "code") if guards else mutations.PROJECT_ROOT
    result = run_round(home, code_directory, plan)
    _print_violations(result.violations)
    for awaited in result.timeouts:
        print(f"TIMED OUT after {plan.timeout_seconds:g} s, waiting for {awaited}")
    print(f"Seed {plan.seed}: {_summarize_results([result])}, {time.monotonic() - started:.0f} s", flush=True)
    if result.violations or result.timeouts:
        print(f"Its logs and data stay in {home}")
    else:
        shutil.rmtree(home)
    return result


def _summarize_results(results: list[RoundResult]) -> str:
    names = ("faults", "violations", "timeouts")
    return ", ".join(f"{sum(len(getattr(result, name)) for result in results)} {name}" for name in names)


def _print_violations(violations: list[tuple[str, str]]) -> None:
    for rule, group in groupby(violations, itemgetter(0)):
        messages = [message for _, message in group]
        print(f"VIOLATED, {len(messages)} times: {rule.removeprefix('check_').replace('_', ' ')}")
        for message in messages[:EXAMPLES_PER_RULE]:
            print(f"  {message}")


if __name__ == "__main__":
    try:
        with handle_stop_signals():
            sys.exit(main())
    except SandboxError as error:
        sys.exit(str(error))
    sys.exit("The drill was interrupted.")
