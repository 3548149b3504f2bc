"""`refdesk up`, as a user runs it: on a home of its own, with nothing in the environment."""

import os
import re
import signal
import subprocess

import httpx
import psutil
import pytest

from sandbox.processes import REFDESK, ChildProcess
from sandbox.state_directory import write_environment
from tests.support.environment import strip_deployment_variables
from tests.support.waiting import has_ended, wait_until

pytestmark = pytest.mark.services


@pytest.fixture
def home(tmp_path):
    tmp_path.chmod(0o700)  # Like a clone under /root, which PostgreSQL's user cannot enter.
    return tmp_path / "my home"


@pytest.fixture
def environment(home):
    return strip_deployment_variables(os.environ) | {"REFDESK_HOME": str(home)}


@pytest.fixture
def start_stack(environment, tmp_path):
    started = []

    def start():
        started.append(
            child := ChildProcess([*REFDESK, "up"], log=tmp_path / f"up-{len(started)}.log", env=environment)
        )
        child.wait_until(lambda: "Ready: " in child.read_output())
        return child, re.search(r"^Ready: (\S+)", child.read_output(), re.MULTILINE)[1]

    yield start
    for child in started:
        child.stop()


def run_command(environment, *arguments):
    return subprocess.run([*REFDESK, *arguments], env=environment, capture_output=True, text=True, timeout=120)


def find_consumers(stack):
    children = psutil.Process(stack.pid).children()
    return {child for child in children if not has_ended(child) and "consumer" in child.cmdline()}


def can_log_in(url, password):
    with httpx.Client(base_url=url, timeout=60) as browser:
        csrf = browser.get("/admin/login/").cookies["csrftoken"]
        form = {"username": "admin", "password": password, "csrfmiddlewaretoken": csrf}
        return browser.post("/admin/login/", data=form).is_redirect


def test_up_serves_survives_kills_keeps_its_data_and_leaves_no_process(real_kafka, start_stack, home, environment):
    first, url = start_stack()
    password = re.search(r"Password: (\S+)", first.read_output())[1]
    assert httpx.get(f"{url}/readyz", timeout=60).json()["down"] == []
    assert (home / "env").stat().st_mode & 0o777 == 0o600
    token = run_command(environment, "token", "admin").stdout.strip()
    assert "already running" in run_command(environment, "up").stderr

    (consumer,) = find_consumers(first)
    consumer.kill()
    wait_until(lambda: find_consumers(first) - {consumer})

    orphans = psutil.Process(first.pid).children(recursive=True)
    first.signal(signal.SIGKILL)
    second, second_url = start_stack()
    wait_until(lambda: all(map(has_ended, orphans)))
    assert second_url == url
    assert "Password" not in second.read_output()
    assert can_log_in(url, password)
    assert httpx.get(f"{url}/metrics", headers={"Authorization": f"Bearer {token}"}).status_code == 200

    descendants = psutil.Process(second.pid).children(recursive=True)
    second.signal(signal.SIGINT)
    assert second.wait(timeout=90) == 0
    assert [process for process in descendants if not has_ended(process)] == []


@pytest.mark.parametrize("variable", ["DATABASE_URL", "REFDESK_SOURCE_KAFKA_BOOTSTRAP_SERVERS"])
def test_the_demo_refuses_services_that_it_did_not_start(environment, home, variable):
    refused = run_command(environment | {variable: os.environ["DATABASE_URL"]}, "demo", "--exit")

    assert refused.returncode == 1
    assert f"Unset {variable}." in refused.stderr
    assert not (home / "env").exists()


def test_a_later_start_keeps_the_secrets_and_the_lines_that_the_user_added(tmp_path):
    write_environment(tmp_path, {"REDIS_URL": "old"})
    file = tmp_path / "env"
    before = file.read_text() + "# Mine\nREFDESK_PUBLIC_LOOKUP=true\n"
    file.write_text(before)

    write_environment(tmp_path, {"REDIS_URL": "new"})

    assert file.read_text() == before.replace("REDIS_URL=old", "REDIS_URL=new")
