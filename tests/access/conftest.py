"""A row of every model, so that a request can only be rejected because of the role."""

from types import SimpleNamespace

import pytest

from sandbox.suppliers import Acme
from tests.access.expectations import AREAS
from tests.support.transactions import roll_back_afterwards


@pytest.fixture
def sample_rows(shared_sample_rows, db):
    return shared_sample_rows


@pytest.fixture(scope="module")
def shared_sample_rows(django_db_setup, django_db_blocker):
    """Built once, in a transaction that holds each test's own."""
    with django_db_blocker.unblock(), roll_back_afterwards(), Acme(products=3, keys=1) as supplier:
        yield _create_sample_rows(supplier)


@pytest.fixture
def committed_sample_rows(transactional_db):
    with Acme(products=3, keys=1) as supplier:
        yield _create_sample_rows(supplier)


def _create_sample_rows(supplier):
    # `path_parameters` is by route prefix. `by_page` overrides the row used for a (model label, page).
    rows = SimpleNamespace(supplier=supplier, path_parameters={}, by_page={})
    for area in AREAS:
        area.create_sample_rows(rows)
    return rows
