import sys

import psutil
import pytest

from sandbox.errors import SandboxError
from sandbox.processes import ChildProcess
from sandbox.supervisor import Supervisor
from tests.support.waiting import has_ended, wait_until


def test_a_killed_parent_takes_its_children_and_theirs_with_it(tmp_path):
    program = (
        "import time; from sandbox.processes import ChildProcess; "
        "child = ChildProcess(['sh', '-c', 'sleep 300 & echo started; wait']); time.sleep(300)"
    )
    parent = ChildProcess([sys.executable, "-c", program], log=tmp_path / "parent.log")
    parent.wait_until(lambda: "started" in parent.read_output())
    descendants = psutil.Process(parent.pid).children(recursive=True)

    psutil.Process(parent.pid).kill()

    assert len(descendants) == 3  # The shell, its `sleep`, and the watchdog.
    wait_until(lambda: all(map(has_ended, descendants)))
    parent.reap()


def test_a_program_that_keeps_failing_stops_the_supervisor_with_its_log_tail(tmp_path):
    supervisor = Supervisor()
    supervisor.add_process(
        "worker", lambda: ChildProcess(["sh", "-c", "echo bad setting; exit 1"], log=tmp_path / "worker.log")
    )

    with pytest.raises(SandboxError, match=r"(?s)`worker` keeps failing.*bad setting"):
        wait_until(supervisor.restart_exited_processes)
