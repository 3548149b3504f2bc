"""Real worker processes, blocked at a known row by a lock that the test holds, and then killed or paused."""

import signal
from contextlib import contextmanager

import psutil
import psycopg
import pytest
from celery import signature
from django.db import connection

from core.accounts.roles import get_system_user
from core.jobs.execution.recovery import recover_lost_chunks
from core.jobs.models import Job
from ingestion.entities.models import Record
from ingestion.entities.services.recomputations import start_recomputation
from tests.entities.support import get_errors, get_outcome, load_file, run_job, submit_load
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("product")]

ROWS = 3_000
# Wide enough for several batches, with bad rows in item.
FILE = "key,title,price,padding\n" + "".join(
    f"k{number:04},Lamp {number},{number if number % 500 else 'x'},{'.' * 1500}\n" for number in range(ROWS)
)
LATE_KEY = "k2990"


@pytest.fixture(autouse=True)
def real_celery(settings):
    settings.CELERY_TASK_ALWAYS_EAGER = False


@pytest.fixture
def start_worker(spawn):
    def start(concurrency=1, lease_seconds=60):
        env = {"REFDESK_JOB_LEASE_SECONDS": str(lease_seconds), "REFDESK_CHUNK_ROWS": "1000"}
        return spawn("worker", "jobs", "--concurrency", concurrency, env=env)

    return start


@contextmanager
def hold_row_lock(statement, *parameters):
    """Hold the row that `statement` locks. Gives a function that returns once a worker is waiting for it."""
    with psycopg.connect(**connection.get_connection_params()) as holder:
        holder.execute(statement, parameters)
        yield lambda: wait_until(
            lambda: holder.execute(
                "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"
            ).fetchone()
        )
        holder.rollback()


def block_load(product):
    return hold_row_lock(
        "INSERT INTO entities_record (entity_type_id, source, key, label, attributes, digest)"
        " VALUES (%s, 'acme', %s, '', '{}', 0)",
        product.pk,
        LATE_KEY,
    )


def block_chunk():
    return hold_row_lock("SELECT 1 FROM entities_record WHERE source = 'acme' AND key = %s FOR UPDATE", LATE_KEY)


def wait_for_end(job):
    """Run recovery, as beat would, until the job ends."""
    wait_until(lambda: recover_lost_chunks() or not Job.objects.get(pk=job.pk).is_active)
    job.refresh_from_db()
    return job


def get_state(job, source="acme"):
    records = Record.objects.filter(source=source).order_by("key")
    data = list(records.values_list("key", "label", "attributes", "quality", "quality_reasons"))
    return get_outcome(job), job.result, get_errors(job), data


def get_attempts(job):
    return list(job.chunks.values_list("attempts", flat=True))


def start_scoring():
    return start_recomputation(kind="quality_score", entity_type="product", acting_user=get_system_user())


@pytest.fixture
def expected_load_state():
    expected = get_state(load_file(FILE, source="control"), "control")
    assert expected[0] == ("completed_with_errors", 2994, 6)
    return expected


@pytest.fixture
def expected_scoring_state():
    load_file(FILE)
    expected = get_state(run_job(start_scoring()))
    assert expected[:2] == (("completed", 2994, 0), {"changed": 2994})
    Record.objects.update(quality=None, quality_reasons=None)
    return expected


def test_a_load_survives_sigkill_and_a_wiped_redis_with_nothing_but_beat_to_help(
    product, spawn, start_worker, expected_load_state, redis_client
):
    killed_worker = start_worker()
    spawn("worker", "tasks", "--concurrency", 1)
    spawn("beat")
    with block_load(product) as wait_until_blocked:
        job = submit_load(FILE)
        wait_until_blocked()
        killed_worker.signal(signal.SIGKILL)
        # The dead worker's statement is still waiting for our lock, so only its heartbeat session can tell.
        wait_until(lambda: redis_client.llen("jobs") and Job.objects.get(pk=job.pk).status == "queued")
    redis_client.flushall()
    start_worker()
    wait_until(lambda: not Job.objects.active().exists())
    job.refresh_from_db()
    assert get_state(job) == expected_load_state
    assert get_attempts(job) == [2]
    assert product.sources.get(name="acme").record_count == 2994


def test_sigkill_during_a_chunk_redoes_only_that_chunk(start_worker, expected_scoring_state):
    pool = start_worker()
    with block_chunk() as wait_until_blocked:
        job = start_scoring()
        wait_until_blocked()
        [child] = psutil.Process(pool.pid).children()
        child.kill()
    assert get_state(wait_for_end(job)) == expected_scoring_state
    assert get_attempts(job) == [1, 1, 1, 2]


def test_a_load_paused_past_its_lease_is_taken_over_and_writes_nothing_when_it_resumes(
    product, start_worker, expected_load_state
):
    paused_worker = start_worker(lease_seconds=1)
    with block_load(product) as wait_until_blocked:
        job = submit_load(FILE)
        wait_until_blocked()
        paused_worker.signal(signal.SIGSTOP)
    start_worker()
    wait_for_end(job)
    paused_worker.signal(signal.SIGCONT)
    wait_until(lambda: "job-chunk-fenced" in paused_worker.read_output())
    assert get_state(wait_for_end(job)) == expected_load_state
    assert get_attempts(job) == [2]


def test_a_chunk_paused_past_its_lease_is_taken_over_and_writes_nothing_when_it_resumes(
    start_worker, expected_scoring_state
):
    paused_worker = start_worker(lease_seconds=1)
    with block_chunk() as wait_until_blocked:
        job = start_scoring()
        wait_until_blocked()
        paused_worker.signal(signal.SIGSTOP)
    start_worker()
    wait_for_end(job)
    paused_worker.signal(signal.SIGCONT)
    wait_until(lambda: "job-chunk-fenced" in paused_worker.read_output())
    assert get_state(wait_for_end(job)) == expected_scoring_state
    assert get_attempts(job) == [1, 1, 1, 2]


def test_a_job_that_outlasts_the_visibility_timeout_runs_once(product, start_worker, expected_load_state, redis_client):
    redis_client.flushall()
    start_worker(concurrency=2)
    with block_load(product) as wait_until_blocked:
        job = submit_load(FILE)
        wait_until_blocked()
        # Redis redelivers what is unacknowledged, so there must be nothing; and a second delivery must be harmless.
        wait_until(lambda: not redis_client.exists("unacked"))
        signature("jobs.run_chunk", kwargs={"chunk_id": job.chunks.get().pk}).apply_async(queue="jobs")
        wait_until(lambda: not redis_client.exists("jobs", "unacked"))
    assert get_state(wait_for_end(job)) == expected_load_state
    assert get_attempts(job) == [1]
