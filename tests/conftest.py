"""Options of the whole run. The fixtures are in tests/support/."""

import pytest
from django.contrib import admin
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

pytest_plugins = [
    "tests.support.database",
    "tests.support.processes",
    "tests.support.services",
    "tests.support.users",
    "tests.support.browser",  # After the users, which it imports.
]


@pytest.fixture(scope="session", autouse=True)
def register_model_admins():
    """Production does this when it loads the URLs, which a test may not do."""
    admin.autodiscover()


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="Fail the run if a test was skipped.")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--fail-on-skip") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
