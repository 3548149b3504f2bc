"""Sweeps in a real worker, interrupted while the supplier blocks one batch."""

import signal
from threading import Event

import pytest

from core.accounts.roles import get_system_user
from core.jobs.execution.recovery import recover_lost_chunks
from core.jobs.execution.worker import run_ready_chunks
from ingestion.sweeps.models import Cursor, Offer
from ingestion.sweeps.services.sweeps import start_sweep
from sandbox.suppliers import Acme
from sources.models import Credential
from tests.support.waiting import wait_until
from tests.sweeps.helpers import (
    add_source,
    count_responses,
    get_expected_offers,
    get_stored_offers,
    intercept_requests,
    match_batch,
    run_sweep,
)

COMPARED_FIELDS = ("sku", "name", "price", "currency", "stock", "attributes", "scope", "customer", "delisted_at")


@pytest.fixture
def acme(transactional_db, settings):
    settings.CELERY_TASK_ALWAYS_EAGER = False
    with Acme(products=150, keys=3) as simulator:
        yield simulator


@pytest.fixture
def blocked_sweep(acme, source, spawn):
    """A sweep that has stored the prices up to AC-000049, its worker, and the event that lets it go on."""
    release = Event()
    intercept_requests(acme, match_batch("AC-000050"), lambda request: release.wait() and None, times=1)
    job = start_sweep(source_name=source.name, acting_user=get_system_user())
    worker = spawn("worker", "jobs")
    wait_until(lambda: Cursor.objects.filter(position={"after": "AC-000049"}).exists())
    yield job, worker, release
    release.set()


def wait_for_status(job):
    wait_until(lambda: job.refresh_from_db() or not job.is_active)
    return job.status


def get_offer_rows(source):
    return list(source.offers.order_by("sku").values_list(*COMPARED_FIELDS))


def assert_matches_uninterrupted_sweep(acme, source):
    reference = add_source(acme, name="reference", keys=1)
    wait_for_status(run_sweep(reference))
    assert get_offer_rows(source) == get_offer_rows(reference)
    assert get_stored_offers(source) == get_expected_offers(acme)


def test_a_killed_sweep_resumes_without_a_gap(acme, source, blocked_sweep):
    job, worker, _ = blocked_sweep

    worker.signal(signal.SIGKILL)
    # Later batches had been fetched, but none may be stored ahead of the cursor.
    assert Offer.objects.exclude(price=None).count() == 50
    wait_until(lambda: recover_lost_chunks() or run_ready_chunks() or job.refresh_from_db() or not job.is_active)

    assert job.status == "completed"
    assert job.rows_ok == 300
    assert set(count_responses(acme, "/v1/products").values()) == {1}
    refetched = [query[0][1] for query, times in count_responses(acme, "/v1/offers").items() if times > 1]
    assert all(ids > "AC-000050" for ids in refetched)
    assert_matches_uninterrupted_sweep(acme, source)


def test_a_primary_deactivated_in_mid_sweep_hands_its_offers_to_the_next(acme, source, blocked_sweep):
    job, _, release = blocked_sweep
    first, second, _ = source.credentials.all()

    Credential.objects.filter(pk=first.pk).update(is_active=False)
    release.set()

    assert wait_for_status(job) == "completed"
    assert source.offers.get(sku="AC-000149").owner == second
    assert_matches_uninterrupted_sweep(acme, source)
