import threading

import pytest

from core.kafka.worker_threads import run_with_restarts
from tests.handbook.file_support import load  # noqa: F401
from tests.handbook.support import deliver_messages, make_cities, make_country, run_reconciliation
from tests.support.kafka import make_unique_name


@pytest.fixture
def germany(db):
    deliver_messages(make_country())


@pytest.fixture
def hundred_cities(germany):
    """Cities 0 to 99."""
    deliver_messages(*make_cities(range(100)))


@pytest.fixture
def report(hundred_cities):
    """A run awaiting review of cities 0, 1 and 2, with the source's counts met."""
    return run_reconciliation(make_country(), *make_cities(range(3, 100)), city=97)


@pytest.fixture
def use_mapping(settings, tmp_path):
    def use(text):
        path = tmp_path / f"{make_unique_name()}.toml"
        path.write_text(text)
        settings.HANDBOOK_MAPPING = str(path)

    return use


@pytest.fixture
def own_topics(real_kafka, transactional_db, settings, use_mapping):
    """Topics and a group that no other test has used. Returns the environment that gives them to a worker."""
    settings.TOPIC_PREFIX = name = make_unique_name()
    lists = (
        f'[{list_name}]\ntopic = "{name}.after-{list_name}"\n'
        for list_name in ("country", "city", "currency", "language")
    )
    use_mapping(f'group = "{name}"\n' + "".join(lists))
    return {"REFDESK_TOPIC_PREFIX": name, "REFDESK_HANDBOOK_MAPPING": settings.HANDBOOK_MAPPING}


@pytest.fixture
def run_loop(own_topics):
    """`run_loop(run_consumer)` runs a worker's loop on a thread, and returns the function that stops it."""
    stoppers = []

    def start(loop):
        stopping = threading.Event()
        thread = threading.Thread(target=run_with_restarts, args=(loop, stopping))
        thread.start()
        stoppers.append(lambda: (stopping.set(), thread.join()))
        return stoppers[-1]

    yield start
    for stop in stoppers:
        stop()
