import pytest

from sandbox.suppliers import Acme
from tests.sweeps.helpers import add_source, run_sweep


@pytest.fixture
def acme(db):
    with Acme(products=45, keys=3) as simulator:
        yield simulator


@pytest.fixture
def source(acme):
    return add_source(acme)


@pytest.fixture
def swept_source(acme, source):
    assert run_sweep(source).status == "completed"
    acme.log.clear()
    return source
