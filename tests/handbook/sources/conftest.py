import pytest

from tests.handbook.sources.pull_support import create_owner_database, run_owner


@pytest.fixture(scope="session")
def owner_database(postgres):
    return create_owner_database(postgres)


@pytest.fixture
def owner(db, owner_database, monkeypatch):
    """Pulls read 10 rows at a time, so that its 30 take several batches."""
    monkeypatch.setattr("handbook.pulls.job.BATCH_SIZE", 10)
    with run_owner(*owner_database) as owner:
        yield owner
