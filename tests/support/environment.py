"""The temporary home and the services of one pytest run. Each server starts when a test first needs it."""

import atexit
import os
import secrets
import shutil
import tempfile
from pathlib import Path

import pytest
from cryptography.fernet import Fernet

from sandbox.services.kafka import create_kafka_service
from sandbox.services.postgres import Postgres
from sandbox.services.redis import Redis

HOME = Path(tempfile.mkdtemp(prefix="refdesk-tests-"))
atexit.register(shutil.rmtree, HOME, ignore_errors=True)

POSTGRES = Postgres(HOME / "postgres", disposable=True)
REDIS = Redis(HOME / "redis")
KAFKA = create_kafka_service(HOME / "kafka")

# Whatever could point a test at real servers.
DEPLOYMENT_PREFIXES = (
    "REFDESK_",
    "DATABASE_",
    "REDIS_",
    "KAFKA_",
    "CELERY_",
    "EMAIL_",
    "OTEL_",
    "PROMETHEUS_",
    "PG",
    "AWS_",
)


def strip_deployment_variables(environment):
    return {
        name: value
        for name, value in environment.items()
        if name == "REFDESK_CACHE" or not name.startswith((*DEPLOYMENT_PREFIXES, "DJANGO_"))
    }


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests():
    """Before pytest-django, which loads the settings here if the environment names any. They read it only once."""
    for name in os.environ.keys() - strip_deployment_variables(os.environ).keys():
        del os.environ[name]
    os.environ.update(
        {service.environment_variable: service.address for service in (POSTGRES, REDIS, KAFKA)},
        DJANGO_SETTINGS_MODULE="tests.support.settings",
        AWS_EC2_METADATA_DISABLED="true",
        REFDESK_HOME=str(HOME),
        REFDESK_URL="http://localhost",
        REFDESK_SECRET_KEY=secrets.token_urlsafe(50),
        REFDESK_ENCRYPTION_KEYS=Fernet.generate_key().decode(),
    )
    return (yield)
