import contextlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest.mock import patch

import psycopg
import pytest
from django.contrib.auth.models import Group
from django.core.exceptions import PermissionDenied
from django.db import DatabaseError, connection
from django.db.models.functions import Now

from core import audit
from core.alerts import get_open_alerts
from core.errors import InvalidInput, RateLimited, Refused
from core.jobs.execution import transitions
from core.jobs.execution.recovery import recover_lost_chunks
from core.jobs.execution.worker import run_chunk, run_ready_chunks
from core.jobs.lifecycle import cancel_job, retry_job
from core.jobs.models import Chunk, Job
from core.jobs.progress import get_progress
from core.jobs.work import LeaseLost, Postponed, RejectedRow, Work
from tests.jobs.steps import (
    GUARDED,
    RESUMABLE,
    call_in_other_connection,
    get_written_names,
    write_group,
    write_group_and_add_phase,
)
from tests.support.waiting import wait_until


def get_outcome(job):
    job.refresh_from_db()
    return job.status, job.rows_ok, job.rows_failed


def build_writing_step(name):
    return lambda work: write_group(work, name)


def build_raising_step(error):
    def step(work):
        write_group(work, "rolled back")
        raise error

    return step


def test_a_job_is_queued_then_running_then_completed(submit_job):
    seen = []

    def step(work):
        work.progress(1, 4, note="Reading")
        wait_until(lambda: call_in_other_connection(lambda: get_progress(work.job).percent == 25))
        seen.append(call_in_other_connection(lambda: Job.objects.get().status))
        work.count(ok=2, created=2)
        work.report(colour="red")

    job = submit_job(step)
    assert get_outcome(job) == ("queued", 0, 0)
    run_ready_chunks()
    assert seen == ["running"]
    assert get_outcome(job) == ("completed", 2, 0)
    assert job.result == {"created": 2, "colour": "red"}
    assert [event.action for event in audit.get_events(job)] == ["job.submitted"]


def test_bad_rows_are_kept_beside_the_good_ones(submit_job):
    def step(work):
        write_group(work, "good")
        work.record_row_errors([RejectedRow(7, "price", "Not a number: \0", {"z": "a\0b", "a": None})])

    job = submit_job(step)
    run_ready_chunks()
    assert get_outcome(job) == ("completed_with_errors", 1, 1)
    error = job.row_errors.get()
    assert error.row_number == 7
    assert error.column == "price"
    assert list(error.values.items()) == [("z", "a\0b"), ("a", None)]


def test_a_refusal_fails_the_job_at_once_and_writes_nothing(submit_job):
    job = submit_job(build_raising_step(InvalidInput("The file is empty.")))
    run_ready_chunks()
    assert get_outcome(job) == ("failed", 0, 0)
    assert job.error == "The file is empty."
    assert get_written_names() == []


def test_crashes_dead_letter_the_job_and_an_operator_can_retry_it(submit_job, operator, settings):
    settings.REFDESK_JOB_MAX_ATTEMPTS = 2
    job = submit_job(
        build_raising_step(KeyError("x")), build_raising_step(KeyError("y")), build_writing_step("at last")
    )
    run_ready_chunks()
    assert get_outcome(job) == ("dead_lettered", 0, 0)
    assert job.error == "Gave up after 2 attempts. The last: KeyError: 'y'"
    assert get_open_alerts().get().kind == "job_dead_lettered"

    retry_job(job_id=job.pk, acting_user=operator)
    run_ready_chunks()
    assert get_outcome(job) == ("completed", 1, 0)
    assert job.error == ""
    assert get_written_names() == ["at last"]
    assert not get_open_alerts().exists()


def test_a_postponed_step_waits_and_spends_no_attempt(submit_job, settings):
    settings.REFDESK_JOB_MAX_ATTEMPTS = 1
    job = submit_job(build_raising_step(Postponed("A load is running.", seconds=600)), build_writing_step("later"))
    run_ready_chunks()
    assert get_outcome(job) == ("queued", 0, 0)
    assert get_progress(job).note == "A load is running."
    Chunk.objects.update(not_before=Now())
    run_ready_chunks()
    assert get_outcome(job) == ("completed", 1, 0)
    assert get_written_names() == ["later"]
    assert job.chunks.get().attempts == 1


def test_phases_run_in_order_and_a_step_may_put_more_before_the_next(submit_job):
    def plan(work):
        work.then(write_group_and_add_phase, [{"name": "a"}, {"name": "b"}])
        work.then(write_group, [])
        work.then(write_group, [{"name": "last"}])

    job = submit_job(plan)
    run_ready_chunks()
    assert get_written_names() == ["a", "b", "a-child", "b-child", "last"]
    assert get_outcome(job) == ("completed", 5, 0)


def test_a_retry_does_only_the_unfinished_chunks(submit_job, operator):
    job = submit_job(lambda work: work.then(write_group, [{"name": "a"}, {"name": "b"}]))
    run_chunk(job.chunks.get().pk)
    run_chunk(Chunk.objects.ready().first().pk)
    cancel_job(job_id=job.pk, acting_user=operator)
    run_ready_chunks()
    assert get_outcome(job) == ("cancelled", 1, 0)
    assert get_written_names() == ["a"]
    retry_job(job_id=job.pk, acting_user=operator)
    run_ready_chunks()
    assert get_outcome(job) == ("completed", 2, 0)
    assert get_written_names() == ["a", "b"]


def test_a_repeated_message_does_not_run_a_chunk_twice(submit_job):
    def step(work):
        call_in_other_connection(lambda: run_chunk(work.chunk.pk))
        write_group(work, "once")

    job = submit_job(step)
    run_ready_chunks()
    run_chunk(job.chunks.get().pk)
    assert get_outcome(job) == ("completed", 1, 0)
    assert get_written_names() == ["once"]


@pytest.mark.parametrize(("checkpoint", "totals"), [({"page": 1}, (2, 1)), (None, (1, 0))])
def test_a_second_attempt_keeps_the_totals_only_up_to_a_checkpoint(submit_job, checkpoint, totals):
    resumed_from = []

    def first(work):
        with work.transaction():
            write_group(work, "page 1")
            work.record_row_errors([RejectedRow(2, "", "Bad.", {})])
            if checkpoint:
                work.save_checkpoint(checkpoint)
        with work.transaction():
            build_raising_step(OSError())(work)

    def second(work):
        resumed_from.append(work.checkpoint)
        work.count(ok=1)

    job = submit_job(first, second, kind=RESUMABLE)
    run_ready_chunks()
    assert get_outcome(job)[1:] == totals
    assert resumed_from == [checkpoint or {}]
    assert get_written_names() == ["page 1"]
    assert job.row_errors.count() == totals[1]


def test_threads_of_one_step_add_up_their_counts(submit_job):
    def step(work):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda _: call_in_other_connection(lambda: work.count(ok=1)), range(12)))

    job = submit_job(step, kind=RESUMABLE)
    run_ready_chunks()
    assert get_outcome(job) == ("completed", 12, 0)


def test_a_worker_whose_chunk_was_reclaimed_can_write_neither_data_nor_totals(submit_job):
    fenced = []

    def late(work):
        while Chunk.objects.filter_by_claim(work.chunk).update(lease_expires_at="2000-01-01T00:00Z"):
            call_in_other_connection(recover_lost_chunks)
        with contextlib.suppress(LeaseLost), work.transaction():
            write_group(work, "late")
        fenced.append(work.lost.is_set())

    job = submit_job(late, build_writing_step("on time"), kind=RESUMABLE)
    run_ready_chunks()
    assert fenced == [True]
    assert get_outcome(job) == ("completed", 1, 0)
    assert get_written_names() == ["on time"]


def test_cancelling_a_running_job_rolls_its_step_back(submit_job, operator):
    def step(work):
        write_group(work, "half")
        call_in_other_connection(lambda: cancel_job(job_id=work.job.pk, acting_user=operator))
        assert work.lost.wait(30)
        with pytest.raises(DatabaseError):
            Group.objects.count()
        reached.append(True)

    reached = []
    job = submit_job(step)
    run_ready_chunks()
    assert reached == [True]
    assert get_outcome(job) == ("cancelled", 0, 0)
    assert get_written_names() == []
    with pytest.raises(Refused, match="already ended as cancelled"):
        cancel_job(job_id=job.pk, acting_user=operator)


def test_a_live_worker_keeps_its_chunk_for_longer_than_one_lease(submit_job, settings):
    def slow(work):
        first_lease = Chunk.objects.get().lease_expires_at
        wait_until(lambda: Chunk.objects.get().lease_expires_at > first_lease)
        call_in_other_connection(recover_lost_chunks)
        write_group(work, "kept")

    job = submit_job(slow)
    run_ready_chunks()
    assert get_outcome(job) == ("completed", 1, 0)
    assert job.chunks.get().attempts == 1


def test_deferred_checks_do_not_block_the_heartbeat_and_a_failed_one_logs_no_completion(submit_job, settings):
    def violate_foreign_key(work):
        Group.permissions.through.objects.create(group_id=-1, permission_id=-1)

    settings.REFDESK_JOB_MAX_ATTEMPTS = 1
    job = submit_job(violate_foreign_key)
    with patch.object(transitions, "log") as log, patch.object(Work, "_flush") as lock_chunk:
        run_ready_chunks()
    assert not lock_chunk.called
    assert get_outcome(job) == ("dead_lettered", 0, 0)
    assert [call.kwargs["status"] for call in log.info.mock_calls] == ["dead_lettered"]


def test_a_worker_whose_own_statement_blocks_its_heartbeat_keeps_its_chunk(submit_job, settings):
    def recover_then_unblock(holder):
        try:
            wait_until(lambda: Chunk.objects.filter(lease_expires_at__lt=Now() - timedelta(seconds=1)).exists())
            recover_lost_chunks()
        finally:
            holder.close()
            connection.close()

    def commit_slowly(work):
        holder = psycopg.connect(**connection.get_connection_params())
        holder.execute("SELECT pg_advisory_lock(1)")
        Chunk.objects.select_for_update(no_key=True).get()
        with ThreadPoolExecutor(1) as thread:
            recovery = thread.submit(recover_then_unblock, holder)
            connection.cursor().execute("SELECT pg_advisory_xact_lock(1)")
            recovery.result()
        write_group(work, "kept")

    settings.REFDESK_JOB_LEASE_SECONDS = 0.1
    job = submit_job(commit_slowly)
    run_ready_chunks()
    assert get_outcome(job) == ("completed", 1, 0)
    assert job.chunks.get().attempts == 1


def test_jobs_of_one_lane_run_in_order_and_a_retried_one_goes_last(submit_job, operator):
    first, second, third = (submit_job(lane="cursor") for _ in range(3))
    other = submit_job(lane="another")
    assert [chunk.job for chunk in Chunk.objects.ready()] == [first, other]
    assert get_progress(second).note == f"Waiting for job {first.pk}"
    cancel_job(job_id=first.pk, acting_user=operator)
    retry_job(job_id=first.pk, acting_user=operator)
    assert [chunk.job for chunk in Chunk.objects.ready()] == [second, other]
    with pytest.raises(Refused, match=f"Job {third.pk} .* has not finished"):
        submit_job(lane="cursor", exclusive=True)


def test_simultaneous_submissions_neither_overfill_the_queue_nor_repeat_a_key(submit_job, settings):
    settings.REFDESK_JOB_QUEUE_CAPACITY = 3

    def attempt(key):
        with contextlib.suppress(RateLimited):
            return call_in_other_connection(lambda: submit_job(idempotency_key=key).pk)

    with ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(attempt, ["same"] * 6))) == 1
        assert len(list(filter(None, threads.map(attempt, "abcdef")))) == 2
    assert attempt("same") is not None
    with pytest.raises(Refused, match="other inputs"):
        submit_job(idempotency_key="same", params={"different": True})


def test_a_kind_needs_its_permission_to_submit_cancel_and_run(submit_job, operator, administrator):
    with pytest.raises(PermissionDenied):
        submit_job(kind=GUARDED)
    job = submit_job(build_writing_step("forbidden"), kind=GUARDED, acting_user=administrator)
    with pytest.raises(PermissionDenied):
        cancel_job(job_id=job.pk, acting_user=operator)
    administrator.groups.clear()
    run_ready_chunks()
    assert get_outcome(job) == ("failed", 0, 0)
    assert get_written_names() == []


def test_a_chunk_is_sent_to_celery_once_and_again_after_redis_is_wiped(submit_job, redis_client):
    submit_job()
    recover_lost_chunks()
    assert redis_client.llen("jobs") == 1
    redis_client.flushall()
    recover_lost_chunks()
    assert redis_client.llen("jobs") == 1


def test_a_job_submitted_while_redis_is_down_is_sent_once_it_is_back(submit_job, redis_server, redis_client):
    redis_server.stop()
    try:
        job = submit_job()
    finally:
        redis_server.start()
    recover_lost_chunks()
    assert get_outcome(job) == ("queued", 0, 0)
    assert redis_client.llen("jobs") == 1
