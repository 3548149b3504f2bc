import datetime as dt

import pytest

from tests.support.kafka import make_unique_name


@pytest.fixture
def topics(settings, real_kafka):
    settings.SNAPSHOT_TOPICS = {"orders": make_unique_name("orders"), "handbook": make_unique_name("handbook")}
    settings.SNAPSHOT_LIST_TOPIC_PREFIX = f"{make_unique_name('list')}-"
    settings.REFDESK_SNAPSHOT_ORDERS_PER_DAY = 40
    return settings.SNAPSHOT_TOPICS


@pytest.fixture
def set_clock(time_machine):
    """`set_clock(day, hour)` moves Python's clock, not PostgreSQL's, to that day of the default config."""

    def move(day, hour=0.1):
        time_machine.move_to(dt.datetime(2026, 6, 1, tzinfo=dt.UTC) + dt.timedelta(days=day, hours=hour))

    return move
