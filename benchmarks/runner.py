"""Runs one suite on services of its own."""

import os
import secrets
from dataclasses import replace
from importlib import import_module

import django
from cryptography.fernet import Fernet
from django.core.management import call_command

from benchmarks import suites
from benchmarks.harness import BenchmarkContext, BenchmarkResult
from sandbox.services.kafka import Kafka
from sandbox.services.postgres import Postgres
from sandbox.services.redis import Redis


def run_suite_with_services(module: str, bench: BenchmarkContext) -> list[BenchmarkResult]:
    """In a process of its own, since Django's settings are read only once."""
    home = bench.directory
    with Postgres(home / "postgres") as postgres, Redis(home / "redis") as redis, Kafka(home / "kafka") as kafka:
        for name in [name for name in os.environ if name.startswith("REFDESK_") and name != "REFDESK_CACHE"]:
            del os.environ[name]
        os.environ.update(
            {service.environment_variable: service.address for service in (postgres, redis, kafka)},
            DJANGO_SETTINGS_MODULE="config.settings",
            REFDESK_HOME=str(home),
            REFDESK_LOG_LEVEL="warning",
            REFDESK_SECRET_KEY=secrets.token_urlsafe(50),
            REFDESK_ENCRYPTION_KEYS=Fernet.generate_key().decode(),
        )
        django.setup()
        call_command("migrate", verbosity=0)
        results = import_module(f"{suites.__name__}.{module}").run_suite(bench)
        return [replace(result, name=f"{module}.{result.name}") for result in results if bench.is_selected(result.name)]
