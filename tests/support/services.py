import pytest
import redis

from sandbox.services.kafka import Kafka
from tests.support.environment import KAFKA, POSTGRES, REDIS


@pytest.fixture(scope="session")
def postgres():
    with POSTGRES:
        yield POSTGRES


@pytest.fixture(scope="session")
def redis_server():
    with REDIS:
        yield REDIS


@pytest.fixture(autouse=True)
def redis_client(redis_server):
    """Redis, emptied, and started again if the last test stopped it."""
    redis_server.start()
    with redis.Redis.from_url(redis_server.address) as client:
        client.flushall()
        yield client


@pytest.fixture(scope="session")
def kafka():
    """The broker that the settings name. Topics outlive a test, so each test uses names of its own."""
    if isinstance(KAFKA, Kafka):
        with KAFKA:
            yield KAFKA
    else:
        yield KAFKA


@pytest.fixture(scope="session")
def real_kafka(kafka):
    """For tests that need compaction, fencing, the admin API or large topics."""
    if not isinstance(kafka, Kafka):
        pytest.skip("needs Apache Kafka, which could not be downloaded from Maven Central")
    return kafka
